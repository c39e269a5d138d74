"""Finds what a learner's constructor asks for, by calling it, so that a learner need not state its sizes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from oppo_actors.determinism import seeded, threads
from oppo_actors.devices import PLAIN_CPU
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.sources import Sources
from oppo_learners.acting import construct, policy_of
from oppo_learners.encoders.building import network_source
from oppo_learners.learner import Learner
from oppo_learners.own_state.attributes import OwnState
from oppo_learners.parts import LearnerParts
from oppo_learners.replay.sizes import ReplaySize, bytes_per_transition
from oppo_learners.settings import Experiment


class LearnerSizes(NamedTuple):
    """The memory that a learner's parts take."""

    trained_bytes: int  # The parameters of its network and of its other modules that have gradients.
    fixed_bytes: int  # The other parameters and the buffers of those modules.
    target_bytes: int
    replay: ReplaySize
    replay_batch_size: int  # 0 without a replay.


_measured: dict[str, LearnerSizes] = {}  # A study asks about each of its runs, and its seeds have the same sizes.


def measure_learner(cls: type[Learner[Any]], experiment: Experiment, env: EnvInfo, sources: Sources) -> LearnerSizes:
    key = repr((cls, experiment.model_dump(exclude={"seed"}), env))
    if key not in _measured:
        parts = LearnerParts(experiment, env, None, PLAIN_CPU, network_source=network_source(experiment, sources))
        with threads(1), seeded(np.random.default_rng(0)):
            _measured[key] = _sizes_of(construct(cls, parts, experiment.algo_kwargs), env)
    return _measured[key]


def _sizes_of(learner: Learner[Any], env: EnvInfo) -> LearnerSizes:
    policy_of(learner)  # It refuses a learner that cannot act, before any worker has started.
    modules = nn.ModuleList([learner.network, OwnState(learner).modules])
    trained_bytes = _bytes(parameter for parameter in modules.parameters() if parameter.requires_grad)
    fixed_bytes = _bytes([*modules.parameters(), *modules.buffers()]) - trained_bytes
    target = learner._training.target
    target_bytes = 0 if target is None else _bytes([*target.network.parameters(), *target.network.buffers()])
    plan = learner._training.replay_plan
    if plan is None:
        return LearnerSizes(trained_bytes, fixed_bytes, target_bytes, ReplaySize(), 0)
    replay = ReplaySize("", plan.capacity, bytes_per_transition(env, plan.columns))
    return LearnerSizes(trained_bytes, fixed_bytes, target_bytes, replay, plan.batch_size)


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
