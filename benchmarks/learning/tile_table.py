"""The manual's tables of a tile study, from its folder.

usage: tile_table.py STUDY
"""

import sys
from pathlib import Path

import numpy as np

from oppo_dist import load_run

SPAN, BUDGET = 200_000, 1_000_000
RATIO_AT = (10_000, 100_000, 300_000, 600_000, BUDGET)


def mean_until(table, column, end, span):
    frames = table["frames"].to_numpy()
    return table[column].to_numpy()[(end - span < frames) & (frames <= end)].mean()


if __name__ == "__main__":
    for method in sorted(Path(sys.argv[1], "bandit_tile").iterdir()):
        runs = [load_run(folder) for folder in method.glob("seed-*")]
        first, last = (
            np.array([mean_until(run.episodes, "goal", end, SPAN) for run in runs]) for end in (SPAN, BUDGET)
        )
        goals = " | ".join(f"{each.mean():.3f} ± {each.std(ddof=1):.3f}" for each in (first, last))
        print(f"| {method.name} | {goals} | {(last > 0.45).sum()} of {len(runs)} |")
        for column in (name for name in runs[0].metrics.column_names if name.endswith("_count_ratio")):
            ratios = [np.median([mean_until(run.metrics, column, end, 10_000) for run in runs]) for end in RATIO_AT]
            print(f"| {column} |", " | ".join(f"{ratio:.2g}" for ratio in ratios), "|")
