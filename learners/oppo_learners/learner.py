"""`Learner`, the base class of every learner, built in or a user's. `docs/guides/own-learner.md` is its manual."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.arrays import Arrays
from oppo_actors.determinism import seeded
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.errors import BrokenRule
from oppo_actors.fields import Flat
from oppo_actors.nn.policy_graph import PolicyGraph
from oppo_actors.rollout.policy import (
    LOG_PROBS,
    Policy,
    PolicyInputs,
    PolicyOutput,
    epsilon_greedy_log_probs,
    exploring_actions,
)
from oppo_actors.sources import Source
from oppo_actors.streams import Purpose, stream
from oppo_learners.encoders.building import build_whole_encoder
from oppo_learners.experience import Experience
from oppo_learners.on_policy.passes import RoundValues, ValuesOf
from oppo_learners.on_policy.trainer import RowTargets, as_row_targets
from oppo_learners.optim.target_network import TargetNetwork
from oppo_learners.q_values import masked
from oppo_learners.replay.buffer import Replay
from oppo_learners.replay.schedule import ReplaySchedule
from oppo_learners.replay.sizes import NO_COLUMNS, Column, least_capacity
from oppo_learners.settings import E
from oppo_learners.training import LearnerTraining, Loss, ReplayPlan

METRIC_PREFIX = "algo_"


class Learner(ABC, Generic[E]):
    """An algorithm: how it acts, and how it learns from a round. It never sees ranks, shards or transports.

    A subclass's constructor sets `self.network`, and may ask for a replay and a target network. Its arguments after
    `env` become the settings `algo_kwargs.*`. The subclass defines `act`, `update` and `loss`.

    Each actor has a copy of the learner, which only acts, and which gets the weights of `self.network` and nothing
    else. The copy that learns is checkpointed with all its attributes, and any module among them is trained too.

    Not public: `smoke_test`, `batch_size`, `policy_graph`, `bf16`, `network_source`, `act_with`, `cache_bf16_weights`,
    `records_log_probs`, `replay` and `log_standard`. The built-in learners use them, and they may change.
    """

    # What a subclass may state about itself.

    defaults: ClassVar[Any] = {
        "images": {"network": "nature"},
        "grids": {"network": "grid"},
        "vectors": {"network": "mlp"},
    }
    """Its defaults for the run's settings, on top of its base classes'.

    The keys `vectors`, `grids` and `images` hold those for one kind of observation. It may instead be a class method
    that takes the `EnvInfo` and returns such a mapping.
    """
    uses: ClassVar[tuple[str, ...]] = "bonus.beta", "bonus.root", "bonus.clip_total"
    """The settings that it reads among those that not every learner does. The others are refused."""
    is_value_based: ClassVar[bool] = False
    """Whether it has a value for each action. It is then refused on an environment whose actions are not `Discrete`."""
    evaluates_with_memory: ClassVar[bool] = True
    """Set it to False if `act` uses its memory only to explore in training. A trained policy then needs no `reset`."""
    smoke_test: ClassVar[Flat] = {}
    """Settings with which the doctor's round of 16 steps makes two updates."""

    @classmethod
    def bonus_defaults(cls, values: Flat, env: EnvInfo, is_count: bool) -> Flat:
        """Return defaults for `bonus.*` that depend on the bonus, or on the other settings' `values`.

        `is_count` says whether the novelty stands for 1/n after n visits.
        """
        return {}

    @classmethod
    def unused_settings(cls, values: Flat) -> dict[str, str]:
        """Return the keys that have no effect under the settings in `values`, each with the reason."""
        return {}

    @classmethod
    def check(cls, experiment: E) -> None:
        """Raise `ValueError` if the learner cannot train with these settings."""

    @classmethod
    def batch_size(cls, experiment: E) -> int:
        """Return the transitions in one update, for the estimate of memory. With a replay, its batch size counts."""
        return experiment.steps_per_round

    # What a subclass defines.

    network: nn.Module
    """What the actors get the weights of. The constructor must set it."""

    def __init__(self, env: EnvInfo) -> None:
        if "_training" not in vars(self):
            raise BrokenRule(f"a run builds its learner: give the class {type(self).__name__} as the setting algo")
        self.env = env

    def act(self, inputs: PolicyInputs, rng: np.random.Generator) -> Any:
        """Return an action for each environment, or a pair of those and a dict of extras for `update`.

        It runs on the actors, without gradients, and may keep nothing between calls but in `inputs.memory`.
        """
        policy = self._inner_policy
        if policy is None:
            raise NotImplementedError(f"{type(self).__name__} must define act")
        policy.is_greedy = self.is_greedy
        policy.records_log_probs = self.records_log_probs
        return policy.act(inputs, rng)

    def initial_memory(self) -> Arrays:
        """Return the arrays that `act` remembers of one episode, as they are at its start."""
        return {} if self._inner_policy is None else self._inner_policy.initial_memory()

    @abstractmethod
    def update(self, experience: Experience) -> None:
        """Learn from one round."""

    def loss(self, batch: Any) -> Tensor:
        """Return the loss of each row of a batch, [rows]. An update minimises its mean over the whole batch.

        It may be given any part of a batch, so a row's loss must not depend on the other rows. `train_on_round` gives
        it a `RoundBatch`, and `train_on_replay` a `ReplayBatch`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define loss")

    def policy_graph(self) -> PolicyGraph | None:
        """Return `act` in the form that `export` writes, or None if it has no such form."""
        return None

    # What a subclass's constructor may use.

    @property
    def experiment(self) -> E:
        """The run's settings, such as `experiment.gamma` and `experiment.bonus.beta`."""
        return self._training.parts.experiment

    @property
    def device(self) -> torch.device:
        """Where the network lies, once the constructor has returned."""
        return self._training.parts.hardware.device

    @property
    def bf16(self) -> bool:
        """Whether large layers should compute in bf16. The encoder from `build_encoder` sees to that itself."""
        return self._training.parts.hardware.bf16

    @property
    def network_source(self) -> Source | None:
        """The user's file, if the setting `network` names one."""
        self._training.follows_network_settings = True
        return self._training.parts.network_source

    def build_encoder(self) -> tuple[nn.Module, int]:
        """Return a new encoder of the kind that the setting `network` names, and its number of features.

        It takes observations as the environment gives them, and follows `normalize_observations` and `precision`.
        """
        return build_whole_encoder(self.experiment, self.env, self.network_source, self.bf16)

    def act_with(self, policy: Policy) -> None:
        """Act with a `Policy` object over `self.network`, in place of defining `act` and `initial_memory`."""
        self._inner_policy = policy

    def add_target_network(self, build: Callable[[], nn.Module] | None = None) -> TargetNetwork[Any]:
        """Return a frozen copy of `self.network`, which `train_on_replay` brings up to date.

        With `build`, which makes another such network, it starts with weights of its own, as in Dopamine.
        """
        training = self._training
        if "network" not in vars(self):
            raise BrokenRule("set self.network before add_target_network, which copies it")
        if training.target is not None:
            raise BrokenRule("a learner has one target network, which is a copy of all of self.network")
        with seeded(stream(self.experiment.seed, Purpose.TARGET_INIT)):
            network: Any = copy.deepcopy(self.network) if build is None else build()
        training.target = TargetNetwork(network, online=self.network)
        return training.target

    def add_replay(
        self,
        *,
        capacity: int,
        batch_size: int,
        n_step: int = 1,
        prioritized: bool = False,
        noise_shape: tuple[int, ...] = (0,),
        columns: Mapping[str, Column] = NO_COLUMNS,
    ) -> None:
        """Give the learner a `replay`. Each batch from it comes with standard normal numbers of `noise_shape`.

        `columns` declares what else `store_in_replay` is given for each step. A batch has those as `batch.columns`.
        """
        if self._training.replay_plan is not None:
            raise BrokenRule("a learner has one replay, and add_replay was called twice")
        for name, value in {"capacity": capacity, "batch_size": batch_size, "n_step": n_step}.items():
            if not isinstance(value, int | np.integer) or value < 1:
                raise ValueError(f"the replay's {name} should be a whole number of at least 1, and is {value!r}")
        for name, column in columns.items():
            if not isinstance(column, Column):
                raise ValueError(f"the replay's column {name} should be a Column(shape, dtype), and is {column!r}")
        least = least_capacity(self.experiment, n_step)
        if capacity < least:
            raise ValueError(f"the replay's capacity ({capacity}) must be at least {least}, about two rounds")
        self._training.replay_plan = ReplayPlan(capacity, batch_size, n_step, prioritized, noise_shape, columns)

    def cache_bf16_weights(self, layer_name: str) -> None:
        """Under bf16, round a large `Dense` layer's weights when they change, and not in every forward pass.

        It is only a speed-up, and is right only if nothing but the optimiser changes those weights.
        """
        self._training.bf16_layers.append(layer_name)

    # What a subclass's `act` may use.

    is_greedy = False
    """Whether an evaluation has asked for the best action, with no sampling, no ε and no noise."""
    records_log_probs = False
    """Whether the run's bonus may read the extra `log_probs`, which is each action's log-probability."""

    def epsilon_greedy(
        self, q_values: Tensor, epsilon: float, rng: np.random.Generator, action_mask: np.ndarray | None = None
    ) -> PolicyOutput:
        """Choose the action with the largest of `q_values` [B, actions] or, with probability ε, a random one.

        Pass it `inputs.action_mask`, and both are chosen among the legal actions.
        """
        rows, num_actions = q_values.shape
        if self.is_greedy:
            epsilon = 0.0
        best = masked(q_values, action_mask).argmax(1).numpy()
        explores = rng.random(rows) < epsilon
        actions = np.where(explores, exploring_actions(rng, rows, num_actions, action_mask), best)
        extras = {}
        if self.records_log_probs:
            extras[LOG_PROBS] = epsilon_greedy_log_probs(actions, best, epsilon, num_actions, action_mask)
        return PolicyOutput(actions, extras)

    @staticmethod
    def masked(values: Tensor, action_mask: Tensor | np.ndarray | None) -> Tensor:
        """Return Q-values or logits [rows, ..., actions] with those of the illegal actions far below all others.

        It serves `loss` too. In a run without masks the mask is None, and the values stay as they are.
        """
        return masked(values, action_mask)

    # What a subclass's `update` and `loss` may use.

    @property
    def replay(self) -> Replay | None:
        """The replay from `add_replay`, or None for a learner that has none."""
        return self._training.replay

    def log(self, name: str, value: Tensor | np.ndarray | float) -> None:
        """Record the metric `algo_NAME` of this round. A tensor or an array is averaged.

        Inside `loss`, give one number or one for each row: the metric is then the mean over all the round's updates.
        Elsewhere, a later value replaces an earlier one.
        """
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise BrokenRule(f"a metric's name should be made of letters, digits and underscores, and is {name!r}")
        self._training.log(METRIC_PREFIX + name, value)

    def log_standard(self, name: str, value: Tensor | float) -> None:
        """Do as `log` does for a metric that the manual lists, such as `entropy`, whose name has no prefix."""
        self._training.log(name, value)

    def round_values(
        self, experience: Experience, values_of: ValuesOf, recorded: np.ndarray | None = None
    ) -> RoundValues:
        """Return the `value` of each of the round's states, the `next_value` and the `next_value_across_resets`.

        `values_of` picks the values [rows] or [rows, K] out of the network's outputs, and each result is then [T, N]
        or [T, N, K]. `next_value` is 0 after a terminal state. The third, for a return that ignores episodes, goes on
        to the next episode's first state. `recorded` has the values that the policy noted while acting. They save a
        forward pass, unless `policy_lag` has made them stale.
        """
        return self._training.round_values(experience, values_of, recorded)

    def train_on_round(
        self,
        experience: Experience,
        targets: RowTargets | Mapping[str, Tensor],
        *,
        epochs: int = 1,
        minibatches: int = 1,
        shuffle: bool = False,
        adjust_targets: Callable[[RowTargets, Tensor], RowTargets] | None = None,
        loss: Loss | None = None,
    ) -> dict[str, Tensor]:
        """Make an update for each minibatch of each epoch. Log the mean loss, and return each update's terms by name.

        `targets` is a dict of tensors [T, N, ...], or a `NamedTuple` of tensors with T × N rows. A batch has its own
        rows of them as `batch.targets.NAME`, and a dict's also as `batch.targets["NAME"]`. For a change that depends on
        a whole minibatch, `adjust_targets` is called with the targets and the minibatch's rows. `loss` takes the place
        of `self.loss`.
        """
        return self._training.train_on_round(
            experience,
            loss or self.loss,
            as_row_targets(targets, experience.segment.shape),
            epochs=epochs,
            minibatches=minibatches,
            shuffle=shuffle,
            adjust_targets=adjust_targets,
        )

    def store_in_replay(self, experience: Experience, reward: Tensor | None = None, **columns: Any) -> None:
        """Add the round's transitions to the replay. Call it once in every round.

        `reward` [T, N] is by default `experience.total_reward`, which includes any bonus. Each of the
        `columns` that `add_replay` declared is [T, N, ...].
        """
        self._training.store_in_replay(experience, experience.total_reward if reward is None else reward, columns)

    def train_on_replay(
        self,
        experience: Experience,
        *,
        min_replay_steps: int,
        steps_per_update: int,
        target_every_steps: int | None = None,
        standard_metrics: Sequence[str] = (),
    ) -> None:
        """Make the updates, and the copies to the target network, that fall due in this round. Log the mean loss.

        The periods are in steps, counted over all environments. Nothing is due in the first `min_replay_steps`.
        In a round with no update the loss is NaN, and so are the `standard_metrics` that `loss` would have logged.
        """
        schedule = ReplaySchedule(min_replay_steps, steps_per_update, target_every_steps)
        self._training.train_on_replay(experience, self.loss, schedule, standard_metrics)

    _training: LearnerTraining  # Set before the constructor runs, by `construct`.
    _inner_policy: Policy | None = None


def is_learner_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Learner) and value is not Learner
