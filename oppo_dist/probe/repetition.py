"""The repetition test: a bonus learns from one round again and again. That round's novelty should fall."""

import math
from dataclasses import dataclass

from oppo_actors.bonuses.cells import AnyCells
from oppo_actors.rollout.segment import join
from oppo_dist.probe.bonus_run import BonusRun
from oppo_dist.probe.recording import Round
from oppo_dist.probe.visits import keys_of


@dataclass(frozen=True)
class Repetition:
    """Mean novelties of the repeated round, and of an unseen round from which the bonus never learns."""

    repeats: list[int]  # How often the bonus had learned from the round, at each measurement.
    repeated: list[float]
    unseen: list[float]
    repeated_left: float  # The last of `repeated`, divided by the first.
    unseen_left: float  # The last of `unseen`, divided by the first.
    unseen_in_repeated_cells: float  # The share of the unseen round's steps whose cell the repeated round visits too.


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def learn_again(run: BonusRun, round_: Round) -> float:
    """Score a round from a cleared episodic memory and learn from it. Return its mean novelty."""
    run.begin_episodes()
    return float(run.step(round_).novelty.mean(dtype=float))


def repeat(run: BonusRun, familiar: Round, other: Round, times: int, cells: AnyCells) -> Repetition:
    """Have the bonus learn from `familiar` `times` times, and measure it after 0, 1, 2, 4, ... of them.

    The bonus only scores `other`, and never learns from it.
    """
    measured_at = [0, *(2**power for power in range(times.bit_length()))]
    familiar_means = []  # After 0, 1, 2, ... `times` repeats.
    unseen = []
    for done in range(times + 1):
        if done in measured_at:
            unseen.append(run.peek(other))
        # A round is scored before it is learned from, so `learn_again` gives the novelty after `done` repeats.
        familiar_means.append(learn_again(run, familiar) if done < times else run.peek(familiar))

    familiar_cells = set(keys_of(cells, join(familiar), "next_state"))
    other_cells = keys_of(cells, join(other), "next_state")
    return Repetition(
        repeats=measured_at,
        repeated=[familiar_means[done] for done in measured_at],
        unseen=unseen,
        repeated_left=ratio(familiar_means[-1], familiar_means[0]),
        unseen_left=ratio(unseen[-1], unseen[0]),
        unseen_in_repeated_cells=sum(cell in familiar_cells for cell in other_cells) / len(other_cells),
    )
