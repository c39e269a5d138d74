"""Run oppo-dist and its peers in turn, several times, and print the median ratios. Run nothing beside it.

Each peer is installed from its released package into an environment of its own, under benchmarks/.peers.

usage: compare.py [ppo] [rainbow] [hopper] [minigrid] [e3b] [ngu] [--repeats N] [--fp32]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import rlexplore

from oppo_dist.bench.workloads import end_to_end, workload
from oppo_dist.resources import machine

HERE = Path(__file__).parent
ROUNDS = 2
LIGHT_ROUNDS = 12
ON_OURS = "rlexplore"  # The one peer that runs in oppo-dist's own environment, with a few packages from a folder.
PEERS = {  # For each workload: a name, its environment, and its script's command line.
    "ppo": [
        ("Stable-Baselines3", "ppo", ["sb3_ppo.py", "1", "dummy"]),
        ("Stable-Baselines3, subprocesses", "ppo", ["sb3_ppo.py", "1", "subproc"]),
        ("RLlib", "ppo", ["rllib_ppo.py", "1"]),
    ],
    "rainbow": [("Dopamine", "dopamine", ["dopamine_rainbow.py", "1000"])],
    "hopper": [("Stable-Baselines3", "ppo", ["sb3_hopper.py", "5"])],
    "minigrid": [
        ("Stable-Baselines3", ON_OURS, ["sb3_minigrid.py", "2", "dummy"]),
        ("Stable-Baselines3, subprocesses", ON_OURS, ["sb3_minigrid.py", "2", "subproc"]),
    ],
    **{name.lower(): [("RLeXplore", ON_OURS, ["sb3_minigrid.py", "2", "dummy", name])] for name in ("E3B", "NGU")},
}
WITHOUT_DEPENDENCIES = {"dopamine": ["dopamine-rl==4.1.2"]}
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def install(environment):
    folder = HERE / ".peers" / environment
    if environment == ON_OURS:
        rlexplore.install()
    elif not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [folder / "bin/pip", "install", "--quiet"]
        subprocess.run([*pip, "-r", HERE / f"peers/{environment}-requirements.txt"], env=CLEAN, check=True)
        for package in WITHOUT_DEPENDENCIES.get(environment, []):
            subprocess.run([*pip, "--no-deps", package], env=CLEAN, check=True)
        (folder / "ready").touch()


def peer_rate(environment, script, *arguments):
    """Run a peer's script, and return the frames per second that it prints last."""
    folder = HERE / ".peers" / environment
    python = sys.executable if environment == ON_OURS else folder / "bin/python"
    path = {"PYTHONPATH": folder} if environment == ON_OURS else {}
    result = subprocess.run(
        [python, HERE / "peers" / script, *arguments], env=CLEAN | path, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stderr)
    return float(result.stdout.split()[-1])


def compare(name, repeats, only_fp32):
    is_light = workload(name).resolved.envs.info.modality != "images"
    precisions = ["fp32", "bf16"] if machine.has_fast_bf16() and not (is_light or only_fp32) else ["fp32"]
    rounds = LIGHT_ROUNDS if is_light else ROUNDS
    ratios = {precision: [] for precision in precisions}
    for _, environment, _ in PEERS[name]:
        install(environment)
    for _ in range(repeats):
        theirs = {peer: peer_rate(environment, *command) for peer, environment, command in PEERS[name]}
        ours = {each: end_to_end(workload(name, device="cpu", precision=each), rounds) for each in precisions}
        rates = theirs | {f"oppo-dist, {each}": result.frames_per_second for each, result in ours.items()}
        print(f"{name}, frames/s:", "; ".join(f"{who} {rate:,.0f}" for who, rate in rates.items()), flush=True)
        for precision, result in ours.items():
            ratios[precision].append(result.frames_per_second / max(theirs.values()))
    for precision, each in ratios.items():
        print(f"{name}, {precision}: {median(each):.2f} times the fastest peer ({min(each):.2f} to {max(each):.2f})")
    if not (machine.has_fast_bf16() or is_light):
        print(f"{name}, bf16: not measured, since this processor has none")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("workloads", nargs="*", default=list(PEERS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fp32", action="store_true", help="Leave out bf16.")
    arguments = parser.parse_args()
    for name in arguments.workloads:
        compare(name, arguments.repeats, arguments.fp32)
