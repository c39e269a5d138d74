"""This module shows a bonus one round again and again, and follows its novelty and that of another round."""

import math
from dataclasses import dataclass

from oppo_actors.bonuses.cells import Cells
from oppo_actors.rollout.segment import join
from oppo_dist.probe.bonus_run import BonusRun
from oppo_dist.probe.recording import Round
from oppo_dist.probe.visits import keys_of


@dataclass(frozen=True)
class Repetition:
    repeats: list[int]  # How often the bonus had learned from the round when the next two were measured.
    repeated: list[float]  # Mean novelties, as are the next.
    unseen: list[float]
    repeated_left: float  # The last mean divided by the first, as is the next.
    unseen_left: float
    unseen_in_repeated_cells: float  # The share of the other round's steps whose cell the repeated round has too.


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def learn_again(run: BonusRun, round_: Round) -> float:
    """Score a round from a cleared episodic memory and learn from it. Return its mean novelty."""
    run.begin_episodes()
    return float(run.step(round_).novelty.mean(dtype=float))


def repeat(run: BonusRun, familiar: Round, other: Round, times: int, cells: Cells) -> Repetition:
    """Have the bonus learn from `familiar` that many times. It never learns from `other`."""
    repeats = [0, *(2**power for power in range(times.bit_length()))]
    means, unseen = [], []
    for done in range(times + 1):
        if done in repeats:
            unseen.append(run.peek(other))
        means.append(learn_again(run, familiar) if done < times else run.peek(familiar))
    known, others = (keys_of(cells, join(each), "next_state") for each in (familiar, other))
    shared = sum(map(set(known).__contains__, others)) / len(others)
    repeated = [means[done] for done in repeats]
    return Repetition(repeats, repeated, unseen, ratio(means[-1], means[0]), ratio(unseen[-1], unseen[0]), shared)
