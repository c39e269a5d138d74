"""From an experiment to its policy and its learner."""

import torch

from oppo_actors.actor import Policy
from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.envs.base import EnvInfo
from oppo_actors.exact import place, seeded, threads
from oppo_actors.streams import Purpose, stream
from oppo_learners.learner import Hardware, Learner
from oppo_learners.ppo.learner import PPOLearner
from oppo_learners.ppo.networks import actor_critic
from oppo_learners.ppo.policy import SampledPolicy
from oppo_learners.rainbow.learner import RainbowLearner
from oppo_learners.rainbow.networks import QNetwork
from oppo_learners.rainbow.policy import GreedyPolicy
from oppo_learners.settings import Experiment


def build_policy(experiment: Experiment, env: EnvInfo, bf16: bool = False) -> Policy:
    """A policy on the CPU, to load weights into."""
    with threads(1), seeded(stream(experiment.seed, Purpose.NETWORK_INIT)):
        policy: Policy
        if experiment.algo == "rainbow":
            policy = GreedyPolicy(QNetwork(experiment, env, bf16), experiment.rainbow)
        else:
            policy = SampledPolicy(actor_critic(experiment, env, bf16))
    place(policy.network, torch.device("cpu"))
    return policy


def build_learner(experiment: Experiment, env: EnvInfo, bonus: LearnedBonus | None, hardware: Hardware) -> Learner:
    # One thread, because orthogonal initialisation depends on the count.
    with threads(1), seeded(stream(experiment.seed, Purpose.NETWORK_INIT)):
        if experiment.algo != "rainbow":
            return PPOLearner(experiment, env, actor_critic(experiment, env, hardware.bf16), bonus, hardware)
        network = QNetwork(experiment, env, hardware.bf16)
        with seeded(stream(experiment.seed, Purpose.TARGET_INIT)):  # Dopamine's target starts out different.
            target = QNetwork(experiment, env, hardware.bf16)
        return RainbowLearner(experiment, env, network, target, bonus, hardware)
