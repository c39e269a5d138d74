"""The mean scores of the Amidar study, from its folder.

We average the episodes that ended in the first million frames. Dopamine lets the last episode end, and so averages
those that began in it. Each row has both.

usage: amidar_table.py STUDY
"""

import sys
from pathlib import Path

import numpy as np

from oppo_actors.envs.atari_game import FRAME_SKIP
from oppo_dist import load_run

SPAN = 1_000_000


def standard_error(scores):
    """Return the error of the mean, from differences of neighbours, which leave out the rise due to learning."""
    return np.sqrt(np.mean(np.diff(scores) ** 2) / 2 / len(scores))


if __name__ == "__main__":
    for folder in sorted(Path(sys.argv[1], "amidar").glob("*/seed-*")):
        run = load_run(folder)
        ends, lengths, scores = (run.episodes[name].to_numpy() for name in ("frames", "length", "score"))
        starts = ends - lengths * FRAME_SKIP * run.config["num_envs"]
        ended = scores[ends <= SPAN]
        begun = scores[starts < SPAN]
        cells = len(ended), f"{ended.mean():.1f} ± {standard_error(ended):.1f}", f"{begun.mean():.1f}"
        print("", folder.parent.name, folder.name, *cells, "", sep=" | ")
