"""Taking a run's `RestartPoints` from a search: along its best path, or across its archive."""

from collections.abc import Callable

import numpy as np

from oppo_actors.envs.batch import Start
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.restarts.points import MAX_POINTS, PlayedSteps, RestartPoints, lives_in, pack_path, pack_start
from oppo_actors.search.entries import Entry
from oppo_actors.search.paths import Path, replayed


class NoMilestone(ValueError):
    """A path has neither a positive reward nor an end to learn the way to."""


def points_along(envs: EnvFactory, path: Path) -> RestartPoints:
    """Replay a path on the search's own task, and return its states as far as its last milestone.

    Of a path that has more than `MAX_POINTS` steps, the states are evenly spaced.
    """
    stride = max(-(-len(path) // MAX_POINTS), 1)
    starts = []
    frames = []
    masks = []
    rewards = []
    lives = []
    has_terminated = False
    for moment in replayed(envs, path):
        if moment.outcome is not None:
            rewards.append(float(moment.outcome.score_gains[0]))
            lives.append(lives_in(moment.envs, 0))
            has_terminated = bool(moment.outcome.terminated[0])
        if moment.steps == len(path):
            break
        mask = moment.envs.action_mask()
        frames.append(moment.frame.copy())
        masks.append(np.zeros(0, bool) if mask is None else mask[0])
        if moment.steps % stride == 0:
            starts.append(pack_start(Start(moment.envs.quick_snapshot(0), moment.frame)))

    played = PlayedSteps(np.array(frames), path.actions, np.array(rewards, np.float32), np.array(masks))
    milestone_steps = np.flatnonzero(played.rewards > 0) + 1
    if not len(milestone_steps):
        if not has_terminated:
            raise NoMilestone
        milestone_steps = np.array([len(path)])
    length = milestone_steps[-1]
    steps = np.arange(0, length, stride)
    return RestartPoints(
        packed_starts=starts[: len(steps)],
        steps=steps,
        weights=np.ones(len(steps)),
        milestone_steps=milestone_steps,
        milestone_rewards=played.rewards[milestone_steps - 1].clip(min=0),
        milestone_lives=np.array(lives)[milestone_steps - 1],
        packed_path=pack_path(PlayedSteps(*(column[:length] for column in played))),
    )


def points_across(entries: np.ndarray, start_of: Callable[[Entry], Start]) -> RestartPoints:
    """Return the states of an archive's `entries`, given a function that reads an entry's `Start`.

    They are weighted as the search's plain rule has it, by 1/√(seen + 1). Of more than `MAX_POINTS`, a fixed sample
    is taken.
    """
    chosen = entries[np.sort(np.random.default_rng(0).permutation(len(entries))[:MAX_POINTS])]
    return RestartPoints(
        packed_starts=[pack_start(start_of(Entry._make(row))) for row in chosen.tolist()],
        steps=chosen["length"].astype(np.int64),
        weights=1 / np.sqrt(chosen["seen"] + 1.0),
        milestone_steps=np.zeros(0, np.int64),
        milestone_rewards=np.zeros(0, np.float32),
        milestone_lives=np.zeros(0, np.int64),
        packed_path=np.zeros(0, np.uint8),
    )
