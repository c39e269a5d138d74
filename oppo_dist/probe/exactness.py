"""A run repeats and resumes bit for bit only if its bonus does. This module tries both."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from oppo_actors.rollout.segment import Segment
from oppo_dist.config.resolve import Resolved
from oppo_dist.probe.bonus_run import BonusRun
from oppo_dist.probe.recording import Round, record

ROUNDS = 4


@dataclass(frozen=True)
class Check:
    ok: bool
    detail: str


@dataclass(frozen=True)
class Exactness:
    deterministic: Check
    restores: Check


def check_exactness(config: Resolved, warm_up: Sequence[Segment], steps: int) -> Exactness:
    """Compare a first copy with a second, and with one that is rebuilt from its checkpoint after every round.

    This must come before any other use of the bonus, which could already have filled a global of the user's file.
    """
    rounds = record(config, ROUNDS, steps).rounds
    first, second, resumed = (list(_checksums(config, warm_up, rounds, resume=each)) for each in (False, False, True))
    deterministic = _compare(first, second, "Look for a global variable, or a generator of the bonus's own")
    advice = "Look for state that a checkpoint misses" if deterministic.ok else "Make it deterministic first"
    return Exactness(deterministic, _compare(first, resumed, advice))


def _checksums(
    config: Resolved, warm_up: Sequence[Segment], rounds: Sequence[Round], *, resume: bool
) -> Iterator[tuple[str, int]]:
    """Yield a description and a checksum of each thing that a copy computes, in order."""
    run = BonusRun.started(config, warm_up)
    for number, round_ in enumerate(rounds):
        if resume and number:
            run = BonusRun.restored(config, run.checkpoint())
        result = run.step(round_)
        yield f"the novelty in round {number}", zlib.crc32(result.novelty.tobytes())
        yield f"the scaled bonus in round {number}", zlib.crc32(result.scaled.tobytes())
        for name, array in run.weights[-1].items():
            yield f"{name.replace('bonus/', 'self.', 1)} after round {number}", zlib.crc32(array.tobytes())


def _compare(expected: Sequence[tuple[str, int]], found: Sequence[tuple[str, int]], advice: str) -> Check:
    for one, other in zip(expected, found, strict=True):
        if one != other:
            return Check(False, f"The first difference is {one[0]}. {advice}.")
    return Check(True, f"All {ROUNDS} rounds agree bit for bit.")
