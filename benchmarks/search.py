"""Go-Explore's speed on Montezuma's Revenge. Run nothing beside it.

usage: search.py [core|actors|cells]...

core:   one process's rate, as a share of the bare emulator's, which is timed in turn with each round.
actors: the rate with two actors on Ray, over that with one.
cells:  a round's time at 100,000 cells, over that at 10,000. The cells are so fine that most steps find a new one.
"""

import sys
import tempfile
import time
from statistics import median

import numpy as np

from oppo_actors.envs.emulator import Emulator
from oppo_dist import Config, train

SEARCH = {"algo": "go_explore", "env": "MontezumaRevenge", "seed": 100, "runtime": "inline", "frames": "1B"}
FINE_CELLS = """\
def every_state(ram):
    return ram
"""
ROUNDS = 6
BARE_FRAMES = 16_000
HELD_FRAMES = 80


def bare_rate(ale, rng):
    """Frames a second of nothing but `act`, with random actions that are held as long as the search's."""
    legal = ale.getMinimalActionSet()
    actions = [legal[index] for index in rng.integers(len(legal), size=BARE_FRAMES // HELD_FRAMES).repeat(HELD_FRAMES)]
    seconds = 0.0
    frames = 0
    while frames < len(actions):
        ale.reset_game()
        began = time.perf_counter()
        for action in actions[frames:]:
            ale.act(action)
            frames += 1
            if ale.game_over():  # After that, `act` would emulate nothing.
                break
        seconds += time.perf_counter() - began
    return frames / seconds


def rounds_of(until, between=lambda metrics: None, **settings):
    """Return each round's metrics, but for the first's. A round's time includes any checkpoint before it."""
    rounds = []

    def callback(result):
        rounds.append(dict(result.metrics))
        between(rounds[-1])
        return until(rounds)

    with tempfile.TemporaryDirectory() as out:
        train(Config(**SEARCH | settings), out, callback=callback)
    return rounds[1:]


def spread(values):
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def core():
    ale = Emulator("montezuma_revenge").ale
    rng = np.random.default_rng(0)
    for cells in "ram", "downscale":
        rounds = rounds_of(
            lambda done: len(done) > ROUNDS, lambda row: row.update(bare=bare_rate(ale, rng)), cells=cells
        )
        rate = median(row["frames_per_second"] for row in rounds)
        shares = [row["frames_per_second"] / row["bare"] for row in rounds]
        print(f"{cells} cells: {rate:,.0f} frames/s, {spread(shares)} of the bare emulator's rate", flush=True)


def actors():
    rates = {1: [], 2: []}
    for count in 1, 2, 2, 1:
        rounds = rounds_of(lambda done: len(done) > ROUNDS, runtime="ray", actors=count)
        rates[count] += [row["frames_per_second"] for row in rounds]
    ratios = [two / one for one, two in zip(rates[1], rates[2], strict=True)]
    print(f"one actor {median(rates[1]):,.0f} frames/s, and two {spread(ratios)} times that", flush=True)


def cells():
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        file.write(FINE_CELLS)
        file.flush()
        settings = {"cells": f"{file.name}:every_state", "num_envs": 64, "checkpoint_every": 1}
        rounds = rounds_of(lambda done: done[-1]["archive_cells"] > 110_000, **settings)
    seconds = {}
    for size in 10_000, 100_000:
        nearest = sorted(rounds, key=lambda row: abs(row["archive_cells"] - size))[:3]
        frames = nearest[0]["frames"] / (nearest[0]["round"] + 1)
        seconds[size] = median(frames / row["frames_per_second"] for row in nearest)
        bytes_each = nearest[0]["archive_bytes"] / nearest[0]["archive_cells"]
        print(f"{size:,} cells of {bytes_each:,.0f} bytes: a round with its checkpoint takes {seconds[size]:.2f} s")
    print(f"that is {seconds[100_000] / seconds[10_000]:.2f} times as long", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["core", "actors", "cells"]:
        {"core": core, "actors": actors, "cells": cells}[name]()
