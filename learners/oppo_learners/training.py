"""The gradient steps behind a `Learner`: its optimiser, target network and replay, on a device and among its peers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from oppo_actors.determinism import seeded
from oppo_actors.devices import place
from oppo_actors.errors import BrokenRule
from oppo_actors.streams import Purpose, stream
from oppo_learners.encoders.agent_network import as_agent_network
from oppo_learners.experience import Experience
from oppo_learners.on_policy.passes import Passes, RoundValues, ValuesOf, passes_over
from oppo_learners.on_policy.trainer import RoundTrainer, RowTargets
from oppo_learners.optim.adam import Adam
from oppo_learners.optim.loss_terms import logged_by_running_loss, same_term_names
from oppo_learners.optim.target_network import TargetNetwork
from oppo_learners.optim.torch_optimizer import TorchOptimizer
from oppo_learners.parts import LearnerParts
from oppo_learners.replay.buffer import PrioritizedReplay, Replay
from oppo_learners.replay.episodes import EpisodeReplay
from oppo_learners.replay.log import ReplayLog
from oppo_learners.replay.schedule import ReplaySchedule
from oppo_learners.replay.sizes import Column
from oppo_learners.replay.trainer import ReplayTrainer

Metrics = dict[str, float]
Loss = Callable[[Any], Tensor]


class ReplayPlan(NamedTuple):
    """The replay that a learner has asked for. Only a copy that trains builds it."""

    capacity: int
    batch_size: int
    n_step: int
    prioritized: bool
    noise_shape: tuple[int, ...]
    columns: Mapping[str, Column]


class LearnerTraining:
    """Collects what a learner's constructor asks for. Once `start` has been called, it makes the gradient steps."""

    network: nn.Module
    optimizer: Adam | TorchOptimizer

    def __init__(self, parts: LearnerParts[Any], is_users_learner: bool) -> None:
        self.parts = parts
        self.target: TargetNetwork[Any] | None = None
        self.replay_plan: ReplayPlan | None = None
        self.episode_capacity: int | None = None  # That of the `EpisodeReplay`, if the learner has asked for one.
        self.follows_network_settings = False  # Whether the constructor has asked what the setting `network` names.
        self.bf16_layers: list[str] = []
        self.built_in_modules: list[nn.Module] = []  # The network's, as a built-in base class made them.
        self.replay_trainer: ReplayTrainer | None = None
        self.episode_replay: EpisodeReplay | None = None

        self.metrics: Metrics = {}
        self.updates = 0
        """The gradient steps of this round."""
        self.times_stored = 0
        """How often this round has been added to the replay."""
        self._terms_by_names: dict[tuple[str, ...], list[Tensor]] = {}  # This round's updates, for each loss.
        self._shard_rng: np.random.Generator | None = None

        self.is_users_learner = is_users_learner
        # A user's code may decide things in Python, which a CUDA graph would freeze. It may also draw from the global
        # generators, for which threads would race.
        self._has_user_code = is_users_learner or parts.network_source is not None
        self._device = parts.hardware.device
        self._world = parts.world
        self._has_images = parts.env.modality == "images"

    @property
    def replay(self) -> Replay | None:
        return None if self.replay_trainer is None else self.replay_trainer.replay

    @property
    def any_replay(self) -> Replay | EpisodeReplay | None:
        """The learner's one replay, of either kind."""
        return self.episode_replay if self.replay is None else self.replay

    @property
    def replay_log(self) -> ReplayLog | EpisodeReplay | None:
        """What hands a checkpoint the rounds that have entered that replay."""
        return self.episode_replay if self.replay_trainer is None else self.replay_trainer.log

    def start(self, network: nn.Module, trained: nn.Module, optimizer: torch.optim.Optimizer | None) -> None:
        """Build the optimiser and the replay. `network` and `trained` must be on their device already.

        `optimizer` is the learner's own, if it has one. Otherwise Adam trains the parameters of `trained`.
        """
        experiment = self.parts.experiment
        self.network = network
        if optimizer is None:
            self.optimizer = Adam(
                trained, experiment.lr, experiment.adam_epsilon, experiment.max_grad_norm, self._world
            )
        else:
            self.optimizer = TorchOptimizer(optimizer, experiment.max_grad_norm, self._world)
        if self.target is not None:
            place(self.target.network, self.parts.hardware)
        if self.parts.hardware.bf16:
            for name in self.bf16_layers:
                self._cache_bf16_weights(name)
        if self.replay_plan is not None:
            self.replay_trainer = self._build_replay_trainer(self.replay_plan)
        if self.episode_capacity is not None:
            self.episode_replay = self._build_episode_replay(self.episode_capacity)

    def begin_round(self, round_: int, lr_factor: float) -> None:
        """Clear the last round's metrics, and set the learning rate to `lr_factor` times the first one."""
        experiment = self.parts.experiment
        if isinstance(self.optimizer, Adam):
            lr = experiment.lr * lr_factor
            self.optimizer.begin_round(lr)
        else:
            lr = self.optimizer.begin_round(lr_factor if experiment.anneal_frames else None)
        self.metrics = {"lr": lr}
        self.updates = 0
        self.times_stored = 0
        self._terms_by_names = {}
        self._shard_rng = stream(experiment.seed, Purpose.USER_LEARN, self._world.rank, round_)

    def global_generators(self, round_: int) -> AbstractContextManager[None]:
        """Return the block, with seeded global generators, in which a round is learned.

        What a user's `update` draws from them must be the same on all of the run's learners. What is drawn for a shard
        of a batch, such as dropout's masks, must differ. A built-in `update` draws only for shards.
        """
        seed = self.parts.experiment.seed
        if self.is_users_learner:
            return seeded(stream(seed, Purpose.USER_UPDATE, round_=round_), self._device)
        return seeded(stream(seed, Purpose.USER_LEARN, self._world.rank, round_), self._device)

    def log(self, name: str, value: Any) -> None:
        logged_by_loss = logged_by_running_loss()
        if logged_by_loss is not None:
            logged_by_loss[name] = value
        elif isinstance(value, Tensor):
            self.metrics[name] = value.double().mean().item()
        else:
            self.metrics[name] = float(np.mean(value))

    def passes(self, experience: Experience) -> Passes:
        return passes_over(experience, as_agent_network(self.network), self._world, self._has_images)

    def round_values(self, experience: Experience, values_of: ValuesOf, recorded: np.ndarray | None) -> RoundValues:
        experiment = self.parts.experiment
        if experiment.policy_lag > 0:
            recorded = None
        return self.passes(experience).values(values_of, recorded, experiment.bootstrap_truncated)

    def train_on_round(
        self,
        experience: Experience,
        loss: Loss,
        targets: RowTargets,
        *,
        epochs: int,
        minibatches: int,
        shuffle: bool,
        adjust_targets: Callable[[RowTargets, Tensor], RowTargets] | None,
    ) -> dict[str, Tensor]:
        passes = self.passes(experience)
        passes.check_minibatches(minibatches, shuffle)
        # Only images are heavy enough for threads.
        is_threaded = self._device.type == "cpu" and self._has_images and not self._backward_has_user_code(loss)
        num_threads = self.parts.hardware.threads if is_threaded else 1
        trainer = RoundTrainer(loss, passes, self.optimizer, self._world, num_threads)
        with self.on_shards():
            terms = trainer.train(targets, epochs, minibatches, experience.rng if shuffle else None, adjust_targets)
        self.log_updates(trainer.term_names, terms)
        return dict(zip(trainer.term_names, terms.unbind(1), strict=True))

    def store_in_replay(self, experience: Experience, reward: Tensor, columns: Mapping[str, Any]) -> None:
        trainer = self._started_replay_trainer()
        shape = experience.segment.shape
        if reward.shape != shape:
            raise BrokenRule(f"store_in_replay takes rewards [T, N], here {list(shape)}, and got {list(reward.shape)}")
        self.times_stored += 1
        arrays = {name: as_array(column) for name, column in columns.items()}
        trainer.add(experience.round, experience.segment, as_array(reward), arrays)

    def train_on_replay(
        self, experience: Experience, loss: Loss, schedule: ReplaySchedule, standard_metrics: Sequence[str]
    ) -> None:
        trainer = self._started_replay_trainer()
        if not self.times_stored:
            raise BrokenRule("call store_in_replay before train_on_replay, in every round")
        self._check_schedule(schedule)
        if self._world.rounding_may_differ:  # Each learner may have just derived a buffer from the replay by itself.
            self._world.broadcast_buffers(self.network)
            if self.target is not None:
                self._world.broadcast_buffers(self.target.network)

        for name in ("loss", *standard_metrics):  # They stay so in a round with no update.
            self.metrics.setdefault(name, math.nan)
        events = list(schedule.events(experience.steps))
        updates = trainer.updates(loss, events.count("update"), experience.rng)
        names: list[str] = []
        terms = []
        with self.on_shards():
            for event in events:
                if event == "update":
                    terms.append(next(updates))
                    names = same_term_names(names, trainer.term_names)
                elif self.target is not None:
                    self.target.copy_online()
                else:
                    raise BrokenRule("target_every_steps needs a target network: call add_target_network first")
        if terms:
            self.log_updates(names, torch.stack(terms))

    @contextmanager
    def on_shards(self) -> Iterator[None]:
        """Run a block in which each of the run's learners computes the gradients of its own shards."""
        generators: AbstractContextManager[None] = nullcontext()
        if self.is_users_learner and self._shard_rng is not None:
            generators = seeded(self._shard_rng, self._device)
            # Its `update` may have made a backward pass of its own, or cut the gradients off Adam's shared buffer.
            if isinstance(self.optimizer, Adam):
                self.optimizer.add_parameters(())
            self.optimizer.clear_gradients()
            if self.bf16_layers:  # It may also have changed weights through `.data`, which their copies would miss.
                torch.autograd.graph.increment_version(self.optimizer.parameters)
        with generators:
            yield

    def log_updates(self, names: list[str], terms: Tensor) -> None:
        """Add the terms [updates, names] of some updates' losses to this round's, and log the mean of each."""
        self.updates += len(terms)
        earlier = self._terms_by_names.setdefault(tuple(names), [])
        earlier.append(terms)
        self.metrics.update(zip(names, torch.cat(earlier).mean(0).tolist(), strict=True))

    def _backward_has_user_code(self, loss: Loss) -> bool:
        """Return whether a user's code runs between a batch's rows and their gradients.

        None does in a subclass that leaves a built-in loss, and the built-in network, as they are.
        """
        if not self.is_users_learner or self.parts.network_source is not None:
            return self._has_user_code
        modules = list(self.network.modules())
        has_hooks = any(module._forward_hooks or module._forward_pre_hooks for module in modules)
        is_same_network = modules == self.built_in_modules and not has_hooks
        trains_all = all(parameter.requires_grad for parameter in self.optimizer.parameters)
        is_built_in_loss = getattr(loss, "__module__", "").startswith("oppo_learners.")
        return not (is_built_in_loss and is_same_network and trains_all and isinstance(self.optimizer, Adam))

    def _check_schedule(self, schedule: ReplaySchedule) -> None:
        assert self.replay_plan is not None
        for name, period in schedule._asdict().items():
            least = 0 if name == "min_replay_steps" else 1
            if period is not None and not (isinstance(period, int | np.integer) and period >= least):
                raise BrokenRule(f"{name} should be a whole number of at least {least}, and is {period!r}")
        experiment = self.parts.experiment
        least = experiment.num_envs * self.replay_plan.n_step
        if experiment.rollout_steps < self.replay_plan.n_step and schedule.min_replay_steps < least:
            raise BrokenRule(f"min_replay_steps must be at least {least}, so that an n-step window has closed")

    def _started_replay_trainer(self) -> ReplayTrainer:
        if self.replay_trainer is None:
            raise BrokenRule("the learner has no replay: call self.add_replay in its constructor")
        return self.replay_trainer

    def _build_replay_trainer(self, plan: ReplayPlan) -> ReplayTrainer:
        if as_agent_network(self.network).core is not None:
            raise ValueError("a recurrent network cannot be trained from a replay, whose batches are single steps")
        parts = self.parts
        replay_type = PrioritizedReplay if plan.prioritized else Replay
        replay = replay_type(
            parts.experiment, parts.env, self._device, capacity=plan.capacity, n_step=plan.n_step, columns=plan.columns
        )
        return ReplayTrainer(
            replay,
            self.optimizer,  # type: ignore[arg-type]  # Only a graph needs more of Adam than `TorchOptimizer` has.
            self._world,
            self._device,
            batch_size=plan.batch_size,
            noise_shape=plan.noise_shape,
            allows_graph=isinstance(self.optimizer, Adam) and not self._has_user_code,
        )

    def _build_episode_replay(self, capacity: int) -> EpisodeReplay:
        """Return a replay of rewarded episodes. In a run that restarts along a search's path, it holds that path."""
        if self.replay_plan is not None:
            raise BrokenRule("a learner has one replay, so one that calls add_replay cannot have self-imitation too")
        parts = self.parts
        path = None if parts.restart_points is None else parts.restart_points.path()
        if path is not None and parts.experiment.clip_rewards:
            path = path._replace(rewards=path.rewards.clip(-1, 1))
        is_first = self._world.rank == 0
        return EpisodeReplay(
            parts.experiment, parts.env, self._device, capacity=capacity, demonstration=path, is_logged=is_first
        )

    def _cache_bf16_weights(self, layer_name: str) -> None:
        if self.target is not None:
            self.target.network.get_submodule(layer_name).bfloat16()
        layer = self.network.get_submodule(layer_name)
        # Only the CPU kernel reads the copies, and only our Adam keeps them up to date.
        if layer.product is not functional.linear and isinstance(self.optimizer, Adam):
            self.optimizer.keep_bf16_copies([weight for weight in layer.parameters() if weight.ndim == 2])


def as_array(value: Any) -> np.ndarray:
    return value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)
