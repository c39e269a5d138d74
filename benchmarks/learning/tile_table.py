"""The figures of a tile study for the manual, from its folder.

For each method it prints the true mean reward of the goal reached, in the first and the last 200,000 steps, and how
many seeds end on the far goal: those whose last mean is above 0.45. A ratio to 1/n is the median seed's, over 10,000
steps.

usage: tile_table.py STUDY
"""

import sys
from pathlib import Path

import numpy as np

from oppo_dist import load_run
from oppo_dist.report.loading import RATIOS
from oppo_dist.report.statistics import moving_average

SPAN = 200_000
BUDGET = 1_000_000
RATIO_AT = (10_000, 100_000, 300_000, 600_000, BUDGET)


def means_until(table, column, ends, span):
    return moving_average(table["frames"].to_numpy(), table[column].to_numpy(), np.array(ends), span)


if __name__ == "__main__":
    for method in sorted(Path(sys.argv[1], "bandit_tile").iterdir()):
        runs = [load_run(folder) for folder in method.glob("seed-*")]
        first, last = np.transpose([means_until(run.episodes, "goal", (SPAN, BUDGET), SPAN) for run in runs])
        goals = " | ".join(f"{each.mean():.3f} ± {each.std(ddof=1):.3f}" for each in (first, last))
        print(f"| {method.name} | {goals} | {(last > 0.45).sum()} of {len(runs)} |")
        for column in (name for name in RATIOS if name in runs[0].metrics.column_names):
            ratios = np.median([means_until(run.metrics, column, RATIO_AT, 10_000) for run in runs], axis=0)
            print(f"| {column} |", " | ".join(f"{ratio:.2g}" for ratio in ratios), "|")
