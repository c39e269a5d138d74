"""Train with the defaults on tasks whose rewards have each size, and print each seed's share of the best score.

python benchmarks/learning/reward_scales.py rainbow --frames 6k
"""

import argparse
import tempfile
from pathlib import Path

import scaled_tasks

from oppo_dist import Config, train

TASKS = "Doors", "Lock", "Track"
SIZES = 0.01, 1, 10_000, -0.01, -1, -10_000


def share_of_best(task, size, **settings):
    env = f"{Path(scaled_tasks.__file__)}:{task}"
    config = Config(env=env, env_kwargs={"size": size}, runtime="inline", learner_threads=1, **settings)
    with tempfile.TemporaryDirectory() as folder:
        score = scaled_tasks.mean_score(train(config, folder))
    return getattr(scaled_tasks, task)(size).share_of_best(score)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("algo")
    parser.add_argument("--frames", required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--sizes", nargs="+", type=float, default=SIZES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings = {"algo": arguments.algo, "frames": arguments.frames} | dict(each.split("=", 1) for each in arguments.set)
    print(f"| Size | {' | '.join(arguments.tasks)} |\n|---|{'---|' * len(arguments.tasks)}")
    for size in arguments.sizes:
        cells = []
        for task in arguments.tasks:
            shares = [share_of_best(task, size, seed=seed, **settings) for seed in arguments.seeds]
            cells.append(", ".join(f"{share:.1%}" for share in shares))
        print(f"| {size:,g} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
