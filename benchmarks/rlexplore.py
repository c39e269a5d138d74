"""Score the same walks with RLeXplore's bonuses and with ours, and remove their differences one at a time.

The walks are random, in 4 rooms of 4 to 256 states, and have 2,048 steps in 4 rounds. One fixed embedding replaces both
libraries' encoders, and the two share RND's errors and the ensemble's weights. So this compares scoring, and not
networks, training or whitening. peers/rlexplore_pairs.py explains each difference.

The first run installs RLeXplore's released package under benchmarks/.peers. The exit status is 1 if more than rounding
remains, or if a stated difference makes none. docs/reference/learning.md has the results.

usage: rlexplore.py [e3b] [ride] [ngu] [re3] [disagreement] [--seed N]
"""

import argparse
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from peers.rlexplore_walks import Walks

HERE = Path(__file__).parent
ROUNDING = 1e-4  # Relative to each score. Their E3B updates an inverse matrix in float32.
ZERO = 1e-6


def install():
    folder = HERE / ".peers/rlexplore"
    requirements = HERE / "peers/rlexplore-requirements.txt"
    ready = folder / "ready"
    if not ready.exists() or ready.read_text() != requirements.read_text():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        subprocess.run([*pip, "--target", folder, "-r", requirements], check=True)
        ready.write_text(requirements.read_text())
    return folder


def is_rounding(ours, theirs):
    return np.allclose(theirs, ours, rtol=ROUNDING, atol=ZERO)


def show(label, ours, theirs, note=""):
    largest = np.abs(ours - theirs).max()
    correlation = np.corrcoef(ours.ravel(), theirs.ravel())[0, 1]
    print(f"  {largest:10.3g} {correlation:12.6f} {note:>10}  {label}", flush=True)


def account(name, pair, differences, walks):
    """Remove the differences one by one, and print how the scores agree. Return whether exactly these explain all."""

    def scores(removed):
        torch.manual_seed(walks.seed)
        return pair(walks, set(removed))

    ours, theirs = scores([])
    print(f"\n{name}: our scores have mean {ours.mean():.3g} and maximum {ours.max():.3g}")
    print(f"  {'largest':>10} {'correlation':>12} {'if kept':>10}  difference removed")
    show("none", ours, theirs)
    idle = []
    for count, difference in enumerate(differences, 1):
        ours, theirs = scores(differences[:count])
        kept = scores(each for each in differences if each != difference)
        show(difference.value, ours, theirs, f"{np.abs(kept[0] - kept[1]).max():.3g}")
        if is_rounding(*kept):
            idle.append(difference.name)
    if idle:
        print(f"  FAILED: these make no difference on these walks: {', '.join(idle)}")
    print("  The rest is rounding." if is_rounding(ours, theirs) else "  FAILED: the rest is more than rounding.")
    return is_rounding(ours, theirs) and not idle


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bonuses", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    sys.path.insert(0, str(install()))
    from peers.rlexplore_pairs import PAIRS  # It imports what was just installed.

    if unknown := set(arguments.bonuses) - set(PAIRS):
        parser.error(f"choose from {', '.join(PAIRS)}, not {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    walks = Walks(arguments.seed)
    print(f"rllte-core {version('rllte-core')}: {walks.ended.size} steps, of which {walks.ended.sum()} end an episode")
    print("Each line also removes those above it. 'If kept' is the largest difference with all others removed.")
    results = [account(name, *PAIRS[name], walks) for name in arguments.bonuses or PAIRS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
