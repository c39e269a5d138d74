"""A replay of the episodes that earned a reward, with each step's return, for self-imitation (Oh et al. 2018).

Such episodes can be rare, so it keeps them however old they are, until newer ones need the room. It is checkpointed as
`ReplayLog` does it: each round's episodes are written once.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oppo_actors.arrays import Arrays, by_prefix, decode, encode, prefixed
from oppo_actors.determinism import to_arrays
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.restarts.points import PlayedSteps
from oppo_actors.rollout.segment import Segment
from oppo_learners.replay.sizes import action_dtype
from oppo_learners.replay.sum_tree import SumTree
from oppo_learners.settings import Experiment


class ReturnBatch(NamedTuple):
    """Steps of stored episodes. Every tensor has a row for each."""

    state: Tensor
    action: Tensor
    action_mask: Tensor | None
    discounted_return: Tensor


class _HeldEpisode(NamedTuple):
    """Where an episode lies in the replay, and the round in which it ended."""

    round: int
    slots: range


class EpisodeReplay:
    """Holds the latest `capacity` steps of rewarded episodes, and any `demonstration` for good.

    An episode lies in consecutive slots, and is dropped as a whole. A slot that holds nothing has the priority 0,
    and so have the `demonstration_slots`, which are for the caller to draw from.
    """

    def __init__(
        self,
        experiment: Experiment,
        env: EnvInfo,
        device: torch.device,
        *,
        capacity: int,
        demonstration: PlayedSteps | None = None,
        is_logged: bool = True,
    ) -> None:
        """Without `is_logged` it keeps nothing for `take_delta`, which only a run's first learner is asked for."""
        self._env = env
        self._device = device
        self._gamma = experiment.gamma
        self._is_logged = is_logged
        self._capacity = capacity
        self._longest = max(capacity // experiment.num_envs, 1)
        size = capacity + (0 if demonstration is None else len(demonstration.actions))

        # Left uninitialised, so that on a CPU memory is taken only as the replay fills.
        self._frames = torch.empty(size, *env.frame_shape, dtype=getattr(torch, env.dtype), device=device)
        self._age = torch.zeros(size, dtype=torch.int64, device=device)  # The steps of its episode before each.
        self._action = torch.zeros(size, *env.actions.shape, dtype=getattr(torch, action_dtype(env)), device=device)
        self._masks = torch.ones(size, env.mask_size, dtype=torch.bool, device=device)
        self._return = torch.zeros(size, device=device)
        self.priorities = SumTree(size, device)

        self._cursor = 0  # The slot after the newest episode.
        self._held: deque[_HeldEpisode] = deque()
        self._unfinished: list[list[PlayedSteps]] = [[] for _ in range(experiment.num_envs)]
        self._unsaved: dict[int, bytes] = {}
        self.demonstration_slots = range(capacity, size)
        self._demonstration_rewards = np.zeros(0) if demonstration is None else demonstration.rewards
        if demonstration is not None:
            self._write(self.demonstration_slots, self._with_returns(demonstration, last_value=0.0))

    def __len__(self) -> int:
        """Return the number of steps that `draw` chooses from."""
        return int(self.priorities.values.count_nonzero())

    def add(self, round_: int, segment: Segment, reward: np.ndarray, next_value: np.ndarray) -> None:
        """Take in a round, with `reward` [T, N] in place of its raw rewards.

        An episode's return goes on with `next_value` [T, N] after its last step. So does that of an episode which
        grows too long to wait for, and which is stored in pieces.
        """
        episodes = []
        for env in range(segment.shape[1]):
            episodes += self._finished_episodes(segment, reward, next_value, env)
        if not episodes:
            return
        entry = {"cursor/slot": np.array(self._cursor)}
        for number, episode in enumerate(episodes):
            entry |= prefixed(str(number), episode._asdict())
        if self._is_logged:
            self._unsaved[round_] = encode(entry)
        self._feed(round_, entry)

    def clip_demonstration(self, limit: float) -> None:
        """Work out the demonstration's returns anew, with its rewards clipped to ± `limit`."""
        returns = discounted_returns(self._demonstration_rewards.clip(-limit, limit), self._gamma, last_value=0.0)
        self._return[self._capacity :] = torch.tensor(returns, device=self._device)

    def draw(self, uniform: Tensor) -> Tensor:
        """Draw a slot from each of N equal slices of the total priority, given N float64 numbers in [0, 1)."""
        count = len(uniform)
        return self.priorities.find((torch.arange(count, device=self._device) + uniform) / count)

    def at(self, slots: Tensor) -> ReturnBatch:
        mask = self._masks[slots] if self._env.has_action_masks else None
        return ReturnBatch(self._observations(slots), self._action[slots], mask, self._return[slots])

    def state(self) -> Arrays:
        """Return the priorities and the unfinished episodes. A checkpoint has the stored ones from `take_delta`."""
        unfinished: Arrays = {}
        for env, pieces in enumerate(self._unfinished):
            if pieces:
                unfinished |= prefixed(str(env), PlayedSteps.joined(pieces)._asdict())
        packed = np.frombuffer(encode(unfinished) if unfinished else b"", np.uint8)
        return to_arrays({"priorities": self.priorities.values}) | {"unfinished_episodes": packed}

    def restore(self, state: Arrays) -> None:
        priorities = torch.tensor(state["priorities"], device=self._device)
        self.priorities.set(torch.arange(len(priorities), device=self._device), priorities)
        packed = state["unfinished_episodes"].tobytes()
        self._unfinished = [[] for _ in self._unfinished]
        for env, arrays in by_prefix(decode(packed) if packed else {}).items():
            self._unfinished[int(env)] = [PlayedSteps(**arrays)]

    def take_delta(self) -> tuple[int, dict[int, bytes]]:
        """Return the oldest round of which the replay still holds an episode, and the rounds not yet handed out."""
        unsaved = self._unsaved
        self._unsaved = {}
        return self._held[0].round if self._held else 0, unsaved

    def refill(self, rounds: dict[int, bytes]) -> None:
        """Take back rounds that `take_delta` gave. They must come in order, from the oldest that it held."""
        for round_, encoded in rounds.items():
            self._feed(round_, decode(encoded))

    def _finished_episodes(
        self, segment: Segment, reward: np.ndarray, next_value: np.ndarray, env: int
    ) -> list[PlayedSteps]:
        """Add one environment's round to its unfinished episode. Return the rewarded episodes that it completes."""
        steps = len(reward)
        frames = segment.frames[segment.stack - 1 : -1, env]
        masks = np.zeros((steps, 0), bool) if segment.action_masks is None else segment.action_masks[:-1, env]
        played = PlayedSteps(frames, segment.actions[:, env], reward[:, env], masks)
        ended = segment.ended[:, env]
        pieces = self._unfinished[env]
        episodes = []
        begin = 0
        for end in np.union1d(np.flatnonzero(ended) + 1, [steps]).tolist():
            pieces.append(PlayedSteps(*(column[begin:end].copy() for column in played)))
            begin = end
            if ended[end - 1] or sum(len(piece.rewards) for piece in pieces) >= self._longest:
                if any((piece.rewards > 0).any() for piece in pieces):
                    episodes.append(self._with_returns(PlayedSteps.joined(pieces), next_value[end - 1, env]))
                pieces.clear()
        return episodes

    def _with_returns(self, episode: PlayedSteps, last_value: float) -> PlayedSteps:
        """Return the episode with each step's discounted return in place of its reward."""
        return episode._replace(rewards=discounted_returns(episode.rewards, self._gamma, last_value))

    def _feed(self, round_: int, entry: Arrays) -> None:
        episodes = by_prefix(entry)
        self._cursor = episodes.pop("cursor")["slot"].item()
        for arrays in episodes.values():
            episode = PlayedSteps(**{name: column[-self._capacity :] for name, column in arrays.items()})
            slots = self._make_room(len(episode.actions))
            self._write(slots, episode)
            self._set_priorities(slots, 1.0)  # The highest.
            self._held.append(_HeldEpisode(round_, slots))
        oldest = self._held[0].round
        self._unsaved = {number: data for number, data in self._unsaved.items() if number >= oldest}

    def _make_room(self, length: int) -> range:
        """Return the slots for the next episode, having dropped the oldest ones as far as they are in its way."""
        if self._cursor + length > self._capacity:
            self._drop_those_starting_in(range(self._cursor, self._capacity))
            self._cursor = 0
        slots = range(self._cursor, self._cursor + length)
        self._drop_those_starting_in(slots)
        self._cursor = slots.stop
        return slots

    def _drop_those_starting_in(self, slots: range) -> None:
        while self._held and self._held[0].slots.start in slots:
            self._set_priorities(self._held.popleft().slots, 0.0)

    def _write(self, slots: range, episode: PlayedSteps) -> None:
        """Store an episode whose `rewards` are returns."""
        columns = self._frames, self._action, self._return, self._masks, self._age
        for stored, values in zip(columns, (*episode, np.arange(len(slots))), strict=True):
            stored[slots.start : slots.stop] = torch.tensor(values, device=self._device)

    def _set_priorities(self, slots: range, priority: float) -> None:
        indices = torch.arange(slots.start, slots.stop, device=self._device)
        self.priorities.set(indices, torch.full((), priority, device=self._device))

    def _observations(self, slots: Tensor) -> Tensor:
        """Return the stacks that end in these slots, with blanks for the frames from before an episode's start."""
        steps_back = torch.arange(self._env.stack - 1, -1, -1, device=self._device)
        is_in_episode = steps_back <= self._age[slots][:, None]
        frames = self._frames[slots[:, None] - steps_back * is_in_episode]
        frames.flatten(2).mul_(is_in_episode.to(frames.dtype)[:, :, None])
        return frames.view(len(slots), *self._env.observation_shape)


def discounted_returns(rewards: np.ndarray, gamma: float, last_value: float) -> np.ndarray:
    """Return Rₜ = rₜ + γ Rₜ₊₁ for each of an episode's steps, where R after the last step is `last_value`."""
    returns = np.empty(len(rewards), np.float32)
    total = float(last_value)
    for step, reward in reversed(list(enumerate(rewards.tolist()))):
        total = reward + gamma * total
        returns[step] = total
    return returns
