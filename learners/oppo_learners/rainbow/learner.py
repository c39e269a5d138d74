"""Rainbow's learner, which adds each round to the replay and then makes the updates that the replay ratio asks for."""

import torch
from torch import Tensor

from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.nn.policy_graph import PolicyGraph
from oppo_learners.experience import Experience
from oppo_learners.learner import Learner
from oppo_learners.q_values import masked
from oppo_learners.rainbow.loss import cross_entropy, expected_values, target_distribution
from oppo_learners.rainbow.network import QNetwork
from oppo_learners.rainbow.policy import GreedyGraph, GreedyPolicy, epsilon
from oppo_learners.rainbow.settings import RainbowExperiment
from oppo_learners.rainbow.support import fitted_radius, radius_of, resize
from oppo_learners.replay.buffer import Replay, ReplayBatch
from oppo_learners.replay.schedule import ReplaySchedule

SUPPORT_SAMPLE = 256
"""The support is fitted to the largest value among this many transitions."""


class Rainbow(Learner[RainbowExperiment]):
    """C51 on n-step transitions from a prioritised replay. A bonus is added to the reward before it is stored.

    A variant overrides `reward`, `target` or `loss`.
    """

    network: QNetwork
    replay: Replay
    is_value_based = True

    def __init__(self, env: EnvInfo) -> None:
        def build_network() -> QNetwork:
            return QNetwork(self.experiment, env, self.bf16, self.network_source)

        super().__init__(env)
        self.network = build_network()
        rainbow = self.experiment.rainbow
        self.act_with(GreedyPolicy(self.network, rainbow))
        self.target_network = self.add_target_network(build_network)
        self.cache_bf16_weights("hidden")
        self.add_replay(
            capacity=rainbow.replay_capacity,
            batch_size=rainbow.batch_size,
            n_step=rainbow.n_step,
            prioritized=True,
            noise_shape=(2, self.network.noise_size),  # For the target network, and for the online one.
        )
        self.schedule = ReplaySchedule(rainbow.min_replay_steps, rainbow.steps_per_update, rainbow.target_every_steps)

    @property
    def num_features(self) -> int:
        """The width of `self.network.features(observations)`, for a module of a subclass's own to read."""
        return self.network.num_features

    def policy_graph(self) -> PolicyGraph:
        return GreedyGraph(GreedyPolicy(self.network, self.experiment.rainbow), self.experiment)

    def update(self, experience: Experience) -> None:
        rainbow = self.experiment.rainbow
        self.store_in_replay(experience, self.reward(experience))
        if rainbow.fits_support and "update" in self.schedule.events(experience.steps):
            self._fit_support()

        self.train_on_replay(experience, **self.schedule._asdict(), standard_metrics=["target_value"])
        self.log_standard("epsilon", epsilon(experience.steps.start, rainbow))
        self.log_standard("replay_size", len(self.replay))
        self.log_standard("max_priority", self.replay.max_priority)
        if rainbow.fits_support:
            self.log_standard("v_max", self.network.support[-1])

    def reward(self, experience: Experience) -> Tensor:
        """Return the rewards [T, N] to store: the environment's, plus the weighted bonus."""
        return experience.total_reward

    def target(self, batch: ReplayBatch) -> Tensor:
        """Return the distribution of the return that each row should predict, [rows, atoms]."""
        target_network = self.target_network.network
        return target_distribution(
            target_network.with_noise(batch.next_state, batch.noise[0]),
            reward=batch.reward,
            discount=batch.discount,
            support=target_network.support,
            onto=self.network.support,
            next_mask=batch.next_action_mask,
        )

    def loss(self, batch: ReplayBatch) -> Tensor:
        with torch.no_grad():
            target = self.target(batch)
        self.log_standard("target_value", expected_values(target, self.network.support))
        return cross_entropy(self.network.with_noise(batch.state, batch.noise[1]), batch.action, target)

    @torch.no_grad()
    def _fit_support(self) -> None:
        """Fit the online network's support to the rewards and values in the replay.

        If the support widens, the target network keeps its own until the next copy, so that no target's value
        changes. If it narrows, so does the target network's: its values are larger than these rewards can make them.
        """
        target_network = self.target_network.network
        sample = self.replay.evenly_spaced(SUPPORT_SAMPLE)
        logits = target_network.without_noise(sample.next_state)
        q_values = expected_values(logits.softmax(2), target_network.support)
        values = sample.discount * masked(q_values, sample.next_action_mask).amax(1)
        reward, discount = self.replay.rewards_and_discounts()
        radius = fitted_radius(
            radius_of(self.network.support), reward=reward, discount=discount, largest_value=values.abs().max()
        )
        resize(self.network.support, radius)
        target_network.support *= (radius / radius_of(target_network.support)).clamp(max=1)
