"""These functions build an experiment's policy and its learner, with the same initial weights in every process."""

from typing import Any

from oppo_actors.determinism import seeded, threads
from oppo_actors.devices import CPU, Hardware, place
from oppo_actors.envs.base import EnvInfo
from oppo_actors.rollout.actor import Policy
from oppo_actors.streams import Purpose, stream
from oppo_learners.learner import Learner, LearnerParts
from oppo_learners.registry import ALGORITHMS
from oppo_learners.settings import Experiment


def build_policy(experiment: Experiment, env: EnvInfo, hardware: Hardware = CPU) -> Policy:
    with threads(1), seeded(stream(experiment.seed, Purpose.NETWORK_INIT)):
        policy = ALGORITHMS[experiment.algo].build_policy(experiment, env, hardware.bf16)
    place(policy.network, hardware)
    return policy


def build_learner(parts: LearnerParts[Any]) -> Learner[Any]:
    with threads(1), seeded(stream(parts.experiment.seed, Purpose.NETWORK_INIT)):  # Initial weights vary with threads.
        return ALGORITHMS[parts.experiment.algo].build_learner(parts)
