"""Playing a group for a round, and recording its steps as a segment."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_actors.envs.action_masks import has_legal_action
from oppo_actors.envs.batch import EnvBatch, Steps
from oppo_actors.envs.measures import places_among
from oppo_actors.rollout.bonus_inputs import InfoRecorder, recorded_log_probs
from oppo_actors.rollout.group import Episode, Group
from oppo_actors.rollout.policy import Policy
from oppo_actors.rollout.segment import Segment


class RecordedEpisode(NamedTuple):
    """A finished episode that a spot check could replay."""

    episode: Episode
    recording: bytes


@dataclass(frozen=True)
class Rollout:
    """All that a group's round produces: the segment for the learner, and the rest for the driver's tables.

    `places` and `first_rewarded_step` measure the policy, so restarted episodes count for neither.
    """

    segment: Segment
    episodes: list[Episode]
    places: dict[str, list[int]]
    """For each `Place` that the family declares, the ids that were reached, in unfinished episodes too."""
    recorded_episodes: list[RecordedEpisode]
    first_rewarded_step: int | None = None
    """The first step at which any environment got a positive reward."""
    logged: dict[str, tuple[float, int]] = field(default_factory=dict)
    """The sum and the number of the values that the bonus logged, by name."""


class _MaskRecorder:
    """Gathers a segment's `action_masks` and `next_action_masks`, from where a batch of environments is now."""

    def __init__(self, envs: EnvBatch, steps: int) -> None:
        self._envs = envs
        self.masks = np.empty((steps + 1, len(envs), envs.info.mask_size), bool)
        self.next_masks = np.empty_like(self.masks[1:])
        self.masks[0] = envs.action_mask()

    def add(self, step: int, steps: Steps) -> None:
        """A target takes a maximum over a last state's actions, so if it has none, those of the state before count."""
        self.masks[step + 1] = self._envs.action_mask()
        self.next_masks[step] = self.masks[step + 1]
        for ending in steps.endings:
            mask = ending.last_action_mask
            is_usable = mask is not None and has_legal_action(mask[None], self._envs.info.actions)[0]
            self.next_masks[step, ending.row] = mask if is_usable else self.masks[step, ending.row]


def collect(
    group: Group,
    policy: Policy,
    run_steps: Sequence[int | None],
    policy_rng: np.random.Generator,
    env_rng: np.random.Generator,
) -> Rollout:
    """Take one step for each of `run_steps`, which are what the policy is told as `PolicyInputs.step`."""
    info = group.envs.info
    shape = (len(run_steps), len(group.envs))
    frames = np.empty((info.stack + shape[0], shape[1], *info.frame_shape), info.dtype)
    frames[: info.stack] = group.stacks.frames.swapaxes(0, 1)
    actions = np.empty(shape + info.actions.shape, info.actions.dtype)
    rewards = np.empty(shape, np.float32)
    terminated = np.empty(shape, bool)
    truncated = np.empty(shape, bool)
    is_from_reset = np.empty(shape, bool)
    first_memory = {name: array.copy() for name, array in group.history.memory.items()}
    places: dict[str, set[int]] = {name: set() for name in places_among(group.envs.measures)}
    extras = []
    last_frames = []
    episodes = []
    recorded_episodes = []
    info_recorder = InfoRecorder(group.envs) if group.envs.bonus_keys else None
    mask_recorder = _MaskRecorder(group.envs, len(run_steps)) if info.has_action_masks else None

    for step, run_step in enumerate(run_steps):
        is_from_reset[step] = ~group.is_restarted
        choice, steps, finished = group.step(policy, policy_rng, env_rng, run_step, step)
        actions[step] = choice.actions
        extras.append(choice.extras)
        frames[info.stack + step] = steps.outcome.frames
        rewards[step] = steps.outcome.rewards
        terminated[step] = steps.outcome.terminated
        truncated[step] = steps.outcome.truncated
        if info_recorder is not None:
            info_recorder.add(steps)
        if mask_recorder is not None:
            mask_recorder.add(step, steps)
        for name, ids in steps.places.items():
            places[name].update(ids[is_from_reset[step]].tolist())
        for ending, episode in zip(steps.endings, finished, strict=True):
            last_frames.append(ending.last_frame)
            episodes.append(episode)
            if ending.report.recording is not None:
                recorded_episodes.append(RecordedEpisode(episode, ending.report.recording))

    stacked_extras = _stack_extras(extras)
    bonus_inputs = {} if info_recorder is None else info_recorder.arrays()
    if policy.records_log_probs:
        bonus_inputs |= recorded_log_probs(stacked_extras, shape)
    segment = Segment(
        frames=frames,
        last_frames=np.array(last_frames, info.dtype).reshape(-1, *info.frame_shape),
        actions=actions,
        rewards=rewards,
        terminated=terminated,
        truncated=truncated,
        novelty=np.zeros(shape, np.float32),
        extras=stacked_extras,
        first_memory=first_memory,
        bonus_inputs=bonus_inputs,
        action_masks=None if mask_recorder is None else mask_recorder.masks,
        next_action_masks=None if mask_recorder is None else mask_recorder.next_masks,
    )
    _add_places_of_episodes(places, group, episodes)
    sorted_places = {name: sorted(ids) for name, ids in places.items()}
    rewarded_steps = ((rewards > 0) & is_from_reset).nonzero()[0].tolist()
    return Rollout(segment, episodes, sorted_places, recorded_episodes, min(rewarded_steps, default=None))


def _stack_extras(of_each_step: Sequence[Arrays]) -> Arrays:
    names = of_each_step[0].keys()
    for extras in of_each_step:
        if extras.keys() != names:
            raise ValueError(f"the policy's extras were {sorted(names)} at one step, and {sorted(extras)} at another")
    return {name: np.stack([extras[name] for extras in of_each_step]) for name in names}


def _add_places_of_episodes(places: dict[str, set[int]], group: Group, finished: Sequence[Episode]) -> None:
    """Add the places that episodes list. Those include where each began, to which no step has led."""
    for name, visited in group.tally.visited.items():
        places[name].update(np.flatnonzero(visited[~group.is_restarted].any(axis=0)).tolist())
        for episode in finished:
            if not episode.is_restarted:
                places[name].update(episode.place_ids(name))
