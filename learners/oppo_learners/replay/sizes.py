"""A replay's need for memory and its smallest capacity, known without loading torch."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from oppo_actors.envs.env_info import EnvInfo
from oppo_learners.settings import Experiment

INDEX_BYTES = 2 * 8
"""A transition's age and next slot, which are int64."""
VALUE_BYTES = 3 * 4
"""A transition's reward, discount and priority, which are float32."""
ATARI_CAPACITY = 1_000_000
ATARI_BYTES = ATARI_CAPACITY * 84 * 84


class Column(NamedTuple):
    """Something of a learner's own that a replay keeps for each step, such as a mask or a second reward."""

    shape: tuple[int, ...] = ()
    dtype: str = "float32"

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


NO_COLUMNS: Mapping[str, Any] = MappingProxyType({})


class ReplaySize(NamedTuple):
    """The size of a learner's replay. The default stands for a learner that has none."""

    setting: str = ""  # The key that sets the capacity, for messages.
    capacity: int = 0
    bytes_each: int = 0

    @property
    def bytes(self) -> int:
        return self.capacity * self.bytes_each


def action_dtype(env: EnvInfo) -> str:
    """Return the type in which a replay holds actions. Integers are int64, as torch needs them for indexing."""
    return "int64" if np.issubdtype(env.actions.dtype, np.integer) else env.actions.dtype


def bytes_per_transition(env: EnvInfo, columns: Mapping[str, Column] = NO_COLUMNS) -> int:
    action_bytes = math.prod(env.actions.shape) * np.dtype(action_dtype(env)).itemsize
    own_bytes = sum(column.bytes for column in columns.values())
    return env.frame_bytes + env.mask_size + action_bytes + INDEX_BYTES + VALUE_BYTES + own_bytes


def episode_replay_size(setting: str, capacity: int, env: EnvInfo) -> ReplaySize:
    """Return the size of an `EpisodeReplay`, whose unfinished episodes may take as much again as its stored ones."""
    return ReplaySize(setting, capacity, 2 * bytes_per_transition(env))


def least_capacity(experiment: Experiment, n_step: int) -> int:
    """Return the capacity below which a round could overwrite transitions that are not complete yet.

    In the worst case every step ends an episode by truncation, and so takes a second slot for its last frame. The
    replay must hold such a round, the n-step windows that were open before it, and the frames of their first stack.
    """
    return experiment.num_envs * (2 * (experiment.rollout_steps + n_step) + 8)


def default_capacity_for_images(env: EnvInfo) -> int:
    """Return Atari's capacity or, for larger frames, as many whole thousands as fit in the same memory."""
    thousands = ATARI_BYTES // env.frame_bytes // 1000
    return min(1000 * thousands, ATARI_CAPACITY)


def check_capacity(experiment: Experiment, key: str, capacity: int, n_step: int = 1) -> None:
    """Raise `ValueError` if the capacity, which the setting `key` gives, is below `least_capacity`."""
    least = least_capacity(experiment, n_step)
    if capacity < least:
        raise ValueError(f"{key} ({capacity}) must be at least {least}, about two rounds")
