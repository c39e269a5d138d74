"""A segment seen as a batch of transitions, whose frames are stacked only when they are asked for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from oppo_actors.devices import upload
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.bonus_inputs import INFO_AFTER, INFO_BEFORE, LACKS_BEFORE
from oppo_actors.rollout.policy import LOG_PROBS
from oppo_actors.rollout.segment import Segment

_COLUMNS = ("_state", "_next_state", "action", "reward", "done", "env", "_uniform", "action_mask", "next_action_mask")
"""The fields that have a row for each transition."""


class _PartOfBlock(NamedTuple):
    """Where one step's batch lies in a block of several steps, and what has been computed for the whole block."""

    block: "Transitions"
    rows: slice
    results: dict[object, Tensor]


class _BatchInfo(Mapping[str, Tensor]):
    """`Transitions.info`: the declared keys' values at one end of each step. Asking for another is a clear error."""

    def __init__(self, bonus_inputs: Mapping[str, Tensor], prefix: str) -> None:
        start = f"{prefix}/"
        self._values = {name.removeprefix(start): each for name, each in bonus_inputs.items() if name.startswith(start)}
        self._masks = bonus_inputs if prefix == INFO_BEFORE else {}

    def __getitem__(self, key: str) -> Tensor:
        if key not in self._values:
            raise BrokenRule(f"batch.info has no {key!r}: add it to the bonus's info_keys, which are {list(self)}")
        lacking = self._masks.get(f"{LACKS_BEFORE}/{key}")
        if lacking is not None and lacking.any():
            raise BrokenRule(
                f"the bonus reads info[{key!r}] of the state before a step, but the environment's reset does not give "
                "that key. Have reset return it, or score the next state with bonus.scored=next_state"
            )
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


@dataclass(frozen=True)
class Transitions:
    """A batch of N transitions, by step and then by environment. Index it like a tensor to get fewer.

    Public: `state`, `action`, `next_state`, `frame`, `reward`, `done`, `env`, `info`, `log_prob`, `action_mask`,
    `next_action_mask`, `uniform`, `scoring`, `len` and indexing.
    """

    _pool: Tensor  # Every frame, once. Entry 0 is the blank that precedes an episode.
    _state: Tensor  # [N, S] indices in the pool
    _next_state: Tensor
    action: Tensor  # [N, *action shape]; whole numbers are int64
    reward: Tensor  # [N], raw
    done: Tensor  # [N]; whether the step ended its episode, by termination or by truncation
    env: Tensor  # [N], int64; the environment's index in the run
    _score_next: bool  # Whether `frame` comes from `next_state`.
    _uniform: Tensor | None = None
    _part_of_block: _PartOfBlock | None = None
    _bonus_inputs: Mapping[str, Tensor] = field(default_factory=dict)  # `Segment.bonus_inputs`, each [N, ...]
    action_mask: Tensor | None = None  # [N, actions]: which are legal in `state`. None if the run has no masks.
    next_action_mask: Tensor | None = None  # The same for `next_state`. It always allows some action.

    @classmethod
    def of(
        cls, segment: Segment, device: torch.device | str = "cpu", scored: str = "next_state", first_env: int = 0
    ) -> "Transitions":
        steps, envs = segment.shape
        state, next_state = _pool_indices(segment)
        actions = segment.actions.astype(np.int64 if segment.actions.dtype.kind == "i" else segment.actions.dtype)
        masks = None if segment.action_masks is None else segment.action_masks[:-1]
        return cls(
            _pool=upload(segment.frame_pool(), device),
            _state=upload(state.reshape(-1, segment.stack), device),
            _next_state=upload(next_state.reshape(-1, segment.stack), device),
            action=upload(actions.reshape(-1, *actions.shape[2:]), device),
            reward=upload(segment.rewards.flatten(), device),
            done=upload(segment.ended.flatten(), device),
            env=upload(np.tile(first_env + np.arange(envs), steps), device),
            _score_next=scored == "next_state",
            _bonus_inputs=_uploaded_bonus_inputs(segment, device),
            action_mask=_uploaded_masks(masks, device),
            next_action_mask=_uploaded_masks(segment.next_action_masks, device),
        )

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, rows: slice | Tensor | np.ndarray) -> "Transitions":
        columns = {name: column[rows] for name, column in self._columns().items()}
        inputs = {name: column[rows] for name, column in self._bonus_inputs.items()}
        return replace(self, **columns, _part_of_block=None, _bonus_inputs=inputs)  # type: ignore[arg-type]

    def steps(self, size: int, rows_at_once: int) -> Iterator["Transitions"]:
        """Yield each step's `size` rows in turn. `precomputed` works on blocks of about `rows_at_once` rows."""
        block_size = max(rows_at_once // size, 1) * size
        for block_start in range(0, len(self), block_size):
            block = self[block_start : block_start + block_size]
            results: dict[object, Tensor] = {}
            for start in range(0, len(block), size):
                rows = slice(start, start + size)
                yield replace(block[rows], _part_of_block=_PartOfBlock(block, rows, results))

    def precomputed(self, method: Callable[["Transitions"], Tensor]) -> Tensor:
        """Return `method(self)`, for a method that treats each row alone, such as an embedding.

        An episodic bonus sees one small batch for each step. Calling the method once for many `steps` is much faster.
        """
        if self._part_of_block is None:
            return method(self)
        block, rows, results = self._part_of_block
        key = (method, self._score_next)
        if key not in results:
            results[key] = method(replace(block, _score_next=self._score_next))
        return results[key][rows]

    def scoring(self, which: Literal["state", "next_state"]) -> "Transitions":
        """Return this batch with `frame` and `info` taken from `state` or from `next_state`.

        Use it to score both ends of a transition, as NovelD does.
        """
        return replace(self, _score_next={"state": False, "next_state": True}[which])

    def reusable_copy(self) -> "Transitions":
        """Return a copy that `overwrite` can fill with any round of this size, as a CUDA graph's fixed input.

        Its pool has room for a last frame at every step, since rounds differ in how many episodes end.
        """
        spare_frames = self._pool.new_zeros(len(self), *self._pool.shape[1:])
        all_rows = torch.arange(len(self), device=spare_frames.device)
        return replace(self[all_rows], _pool=torch.cat([self._pool, spare_frames]))

    def overwrite(self, other: "Transitions") -> None:
        """Copy another batch into this `reusable_copy`."""
        self._pool[: len(other._pool)] = other._pool
        for name, column in self._columns().items():
            column.copy_(getattr(other, name))

    def with_uniform(self, uniform: Tensor) -> "Transitions":
        return replace(self, _uniform=uniform)

    @cached_property
    def uniform(self) -> Tensor:
        """A fresh float64 number in [0, 1) for each row, [N].

        In `loss`, a row gets the same number however the rows are shared among learners.
        """
        if self._uniform is not None:
            return self._uniform
        return torch.rand(len(self), dtype=torch.float64).to(self.action.device)

    @cached_property
    def state(self) -> Tensor:
        """The observations before each step, [N, *observation_shape]. In a stack, the newest frame comes last."""
        return self._observations(self._state)

    @cached_property
    def next_state(self) -> Tensor:
        """The observations after each step. An episode ends on its true last state, never on the next one's first."""
        return self._observations(self._next_state)

    @cached_property
    def frame(self) -> Tensor:
        """The newest frame, [N, *frame_shape], of the state that `bonus.scored` names."""
        indices = self._next_state if self._score_next else self._state
        return self._pool.index_select(0, indices[:, -1])

    @cached_property
    def info(self) -> Mapping[str, Tensor]:
        """For each of the bonus's `info_keys`, the environment's values [N, ...] in the state that `frame` shows.

        Whole numbers are int64, booleans stay so, and other numbers are float32.
        """
        return _BatchInfo(self._bonus_inputs, INFO_AFTER if self._score_next else INFO_BEFORE)

    @property
    def log_prob(self) -> Tensor:
        """Each action's log-probability under the policy that took it, [N]."""
        if LOG_PROBS not in self._bonus_inputs:
            raise BrokenRule(
                "the bonus reads batch.log_prob, but this run's learner does not record it. Its policy must return "
                f"each action's log-probability as the extra {LOG_PROBS!r}"
            )
        return self._bonus_inputs[LOG_PROBS]

    def _columns(self) -> dict[str, Tensor]:
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return {name: column for name, column in columns.items() if column is not None}

    def _observations(self, indices: Tensor) -> Tensor:
        frames = self._pool.index_select(0, indices.reshape(-1))
        if indices.shape[1] == 1:
            return frames
        return frames.unflatten(0, indices.shape).flatten(1, -3)  # The stack and any channels become one axis.


def _uploaded_masks(masks: np.ndarray | None, device: torch.device | str) -> Tensor | None:
    return None if masks is None else upload(masks.reshape(-1, masks.shape[-1]), device)


def _uploaded_bonus_inputs(segment: Segment, device: torch.device | str) -> dict[str, Tensor]:
    """Return a segment's `bonus_inputs` with a row for each transition. A mask that marks no row is left out."""
    inputs = {}
    for name, array in segment.bonus_inputs.items():
        if name.startswith(LACKS_BEFORE) and not array.any():
            continue
        dtype = {"b": np.bool_, "f": np.float32}.get(array.dtype.kind, np.int64)
        inputs[name] = upload(array.reshape(segment.size, *array.shape[2:]).astype(dtype), device)
    return inputs


def _pool_indices(segment: Segment) -> tuple[np.ndarray, np.ndarray]:
    """Return where the frames of each state and each next state lie in the segment's frame pool, both [T, B, S]."""
    steps, envs = segment.shape
    stack = segment.stack
    ended = segment.ended
    num_frames = (stack + steps) * envs
    index = 1 + np.arange(num_frames).reshape(-1, envs)

    # A frame of an earlier episode is replaced by the blank at index 0.
    episode_of_frame = np.concatenate([np.zeros((stack, envs), int), ended.cumsum(0)])
    episode_of_step = episode_of_frame[stack - 1 : -1]
    layers = []
    for depth in range(stack):
        rows = slice(depth, depth + steps)
        layers.append(np.where(episode_of_frame[rows] == episode_of_step, index[rows], 0))
    state = np.stack(layers, axis=-1)

    newest = index[stack:].copy()
    newest[ended] = 1 + num_frames + np.arange(len(segment.last_frames))
    next_state = np.concatenate([state[..., 1:], newest[..., None]], axis=-1)
    return state, next_state
