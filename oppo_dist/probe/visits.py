"""The true visit counts of recorded play, over the whole run and within each episode."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from oppo_actors.bonuses.cells import AnyCells, cells_for
from oppo_actors.bonuses.fitted_cells import FittedCells
from oppo_actors.rollout.segment import Segment
from oppo_actors.rollout.transitions import Transitions
from oppo_dist.config.resolve import Resolved


def cells_of(config: Resolved, first_play: Segment) -> AnyCells:
    """Return the cells of a built-in bonus that counts some, and otherwise the default ones.

    `first_play` is the first segment that the bonus sees, to which it may fit its bins.
    """
    own = dict(config.experiment.bonus) if config.bonus_source is None else {}
    cells = cells_for(config.envs.info, **{key: own[key] for key in ("side", "levels", "bin_width") if key in own})
    cells.observe(Transitions.of(first_play))
    return cells


def approximation(cells: AnyCells, segments: Sequence[Segment]) -> str | None:
    """Say how the cells merge observations that differ, or return None if each observation has a cell of its own."""
    has_fractions = any(segment.frames.dtype.kind == "f" and (segment.frames % 1).any() for segment in segments)
    if isinstance(cells, FittedCells):
        return "real numbers are sorted into bins that are fitted to the first play" if has_fractions else None
    if cells.env.modality == "images":
        return f"images are shrunk to {cells.side} × {cells.side}, with {cells.levels} levels"
    if cells.env.dtype == "uint8":
        return None
    if cells.bin_width <= 1 and not has_fractions:
        return None
    return f"real numbers are rounded to multiples of {cells.bin_width:g}"


def keys_of(cells: AnyCells, segment: Segment, scored: str) -> list[int]:
    """Return the cell of each transition's `state` or `next_state`, by step and then by environment."""
    return cells.keys_of(Transitions.of(segment, scored=scored).frame)


def lifelong_visits(rounds: Sequence[Sequence[int]], earlier: Sequence[int], lag: int | None) -> np.ndarray:
    """Return, for each visit, 1 + the visits to its cell that the bonus has learned from by then.

    An online bonus, whose `lag` is None, has learned from all of them. Any other has learned from whole rounds only,
    and not from the last `lag`. `earlier` are the visits that it has learned from before the first round.
    """
    known = Counter(earlier)
    counts = []
    for number, keys in enumerate(rounds):
        if lag is not None and number > lag:
            known.update(rounds[number - lag - 1])
        for key in keys:
            counts.append(known[key] + 1)
            if lag is None:
                known[key] += 1
    return np.array(counts)


def episode_visits(cells: AnyCells, segments: Sequence[Segment], scored: str) -> np.ndarray:
    """Return each visit's number among its episode's visits to the cell. An episode's first state is a visit too."""
    episodes: list[Counter[int]] = [Counter() for _ in range(segments[0].shape[1])]
    counts = []
    for segment in segments:
        steps = zip(keys_of(cells, segment, "state"), keys_of(cells, segment, "next_state"), strict=True)
        for (step, env), (before, after) in zip(np.ndindex(segment.shape), steps, strict=True):
            seen = episodes[env]
            visits_before = seen.setdefault(before, 1)  # Only an episode's first state is not counted yet.
            seen[after] += 1
            counts.append(seen[after] if scored == "next_state" else visits_before)
            if segment.terminated[step, env] or segment.truncated[step, env]:
                seen.clear()
    return np.array(counts)
