"""This module holds the base class of the learners, which does all that does not depend on the algorithm."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.bonuses.base import ActorBonus
from oppo_actors.bonuses.registry import spec_of
from oppo_actors.bonuses.state import (
    StateGuard,
    learner_only_modules,
    load_shared_state,
    shared_state,
    without_learner_only,
)
from oppo_actors.determinism import load_module, seeded, threads, to_arrays, without_tf32
from oppo_actors.devices import Hardware, place
from oppo_actors.envs.base import EnvInfo
from oppo_actors.rollout.segment import Segment
from oppo_actors.rollout.transitions import Transitions
from oppo_actors.sources import Source
from oppo_actors.streams import Purpose, stream
from oppo_learners.bonus_reward import BonusReward, count_visits
from oppo_learners.bonus_trainer import BonusTrainer
from oppo_learners.encoders.normalizer import Normalizer
from oppo_learners.optim.adam import Adam
from oppo_learners.optim.batching import chunks
from oppo_learners.process_group import SINGLE_LEARNER, ProcessGroup
from oppo_learners.settings import E

Metrics = dict[str, float]


@dataclass(frozen=True)
class LearnerParts(Generic[E]):
    """A learner is built from these parts. `bonus` is the run's learned or episodic bonus, if it has one."""

    experiment: E
    env: EnvInfo
    bonus: ActorBonus | None
    hardware: Hardware
    world: ProcessGroup = SINGLE_LEARNER
    network_source: Source | None = None


@dataclass(frozen=True)
class UpdateResult:
    updates: int
    metrics: Metrics


class Learner(ABC, Generic[E]):
    """A subclass defines `_update`. This class clips the rewards, scales and trains the bonus, and saves the state."""

    def __init__(self, parts: LearnerParts[E], network: nn.Module) -> None:
        experiment, env, bonus, hardware = parts.experiment, parts.env, parts.bonus, parts.hardware
        self._experiment, self._env, self._hardware, self._device = experiment, env, hardware, hardware.device
        place(network, hardware)
        self._network, self._world = network, parts.world
        self._is_own_network = parts.network_source is not None
        self._guard = StateGuard(network) if self._is_own_network else None
        self._optimizer = Adam(network, experiment.lr, experiment.adam_epsilon, experiment.max_grad_norm, self._world)
        self._bonus_reward = BonusReward(experiment.bonus, experiment.num_envs)
        self._trainer = None if bonus is None else BonusTrainer(experiment, env, bonus, hardware.device, self._world)
        self._modules = {"network": network} | ({} if bonus is None else {"bonus": bonus})
        self._learner_only = nn.ModuleList() if bonus is None else learner_only_modules(bonus)
        self._bonus_decay = 1.0  # This round's factor on the bonus's weight.
        self._uploaded: tuple[Segment, Transitions] | None = None
        is_compared = env.is_one_hot and experiment.bonus.is_on and not spec_of(experiment.bonus.name).is_exact
        self._visits = np.zeros(env.frame_shape if is_compared else 0, np.int64)

    @abstractmethod
    def _update(self, segment: Segment, reward: Tensor, bonus: Tensor | None, round_: int) -> UpdateResult:
        """Train the network on a whole round. `reward` is clipped, `bonus` scaled; both are [T, N] on the CPU.

        The bonus's weight is to be multiplied by `self._bonus_decay`.
        """

    def warm_up(self, segment: Segment) -> None:
        assert self._trainer is not None
        with threads(self._hardware.threads), without_tf32():
            self._trainer.warm_up(self._transitions(segment))
            self._take_first_learners_weights()

    def learn(self, segment: Segment, round_: int, logged: Mapping[str, float] | None = None) -> UpdateResult:
        """Train the network and any bonus on one whole round. `logged` has the means of what its scoring logged."""
        experiment = self._experiment
        metrics, logged = {"lr": self._learning_rate(round_)}, dict(logged or {})
        with threads(self._hardware.threads), without_tf32(), torch.enable_grad():
            reward, bonus = torch.tensor(segment.rewards), None
            if experiment.reward_free:
                reward.zero_()
            if experiment.bonus.is_on:
                novelty = torch.tensor(segment.novelty)
                bonus = self._bonus_reward(novelty)
                metrics |= {
                    "novelty_mean": novelty.mean().item(),
                    "novelty_max": novelty.max().item(),
                    "bonus_mean": bonus.mean().item(),
                }
                if experiment.bonus_anneal_frames or experiment.bonus_half_life_frames:
                    metrics["bonus_decay"] = self._bonus_decay = self._decay(round_)
                if self._visits.size:
                    metrics |= self._compare_with_counts(segment, novelty, bonus)
            self._optimizer.begin_round(metrics["lr"])
            reward = reward.clamp(-1, 1) if experiment.clip_rewards else reward
            with seeded(stream(experiment.seed, Purpose.USER_LEARN, self._world.rank, round_), self._device):
                result = self._update(segment, reward, bonus, round_)
            self._update_statistics(segment)
            if self._trainer is not None:
                logged = self._trainer.train(self._transitions(segment), round_, logged) | logged
            metrics |= {f"bonus_{name}": mean for name, mean in logged.items()}
            self._take_first_learners_weights()
            self._check_finite(round_)
        self._uploaded = None
        return UpdateResult(result.updates, metrics | result.metrics)

    def threads_spin(self) -> bool:
        """Say whether the threads wait by spinning just now, as oneDNN's do in a bf16 convolution's gradient."""
        return self._hardware.bf16 and self._trainer is not None and self._trainer.is_optimising

    def weights(self) -> Arrays:
        """Return what the actors need, which is the network and any learned bonus with its input statistics."""
        with threads(self._hardware.threads):
            states = {name: shared_state(module) for name, module in self._modules.items()}
            return to_arrays({f"{name}/{key}": each for name, state in states.items() for key, each in state.items()})

    def state(self) -> Arrays:
        """Return what a checkpoint needs besides `weights`, such as the optimisers' moments."""
        state = prefixed("optimizer", self._optimizer.state()) | {"visits": self._visits.copy()}
        state |= prefixed("bonus_reward", to_arrays(self._bonus_reward.state_dict()))
        state |= prefixed("bonus_own", to_arrays(self._learner_only.state_dict()))
        optimizer = self._trainer and self._trainer.optimizer
        return state | (prefixed("bonus_optimizer", optimizer.state()) if optimizer else {})

    def restore(self, weights: Arrays, state: Arrays) -> None:
        for name, module in self._modules.items():
            load_shared_state(module, under(name, weights))
        load_module(self._learner_only, under("bonus_own", state))
        self._optimizer.restore(under("optimizer", state))
        self._visits = state["visits"].copy()
        load_module(self._bonus_reward, under("bonus_reward", state))
        if self._trainer is not None and self._trainer.optimizer is not None:
            self._trainer.optimizer.restore(under("bonus_optimizer", state))

    def inherit(self, weights: Arrays, state: Arrays) -> None:
        """Before the first round, replace a part of the weights and of the state by a parent run's."""
        self.restore(self.weights() | weights, self.state() | state)

    def replicated_state(self) -> Arrays:
        """Return what must be identical on all of a run's learners."""
        return self.weights()

    def take_replay_delta(self) -> tuple[int, dict[int, bytes]]:
        """Return the oldest round that the replay still covers, and the encoded rounds that no checkpoint has yet."""
        return 0, {}

    def refill_replay(self, rounds: dict[int, bytes]) -> None:
        """Take back rounds that `take_replay_delta` gave, oldest first. This comes before `restore`."""

    def sampler(self, rng: np.random.Generator) -> Callable[[], object] | None:
        """Return a function that draws one batch from the replay, for the benchmark to time."""
        return None

    def _transitions(self, segment: Segment) -> Transitions:
        """Return the segment's transitions on the device. The agent and the bonus share one upload."""
        if self._uploaded is None or self._uploaded[0] is not segment:
            self._uploaded = segment, Transitions.of(segment, self._device, self._experiment.bonus.scored)
        return self._uploaded[1]

    @torch.no_grad()
    def _update_statistics(self, segment: Segment) -> None:
        """Show the round to any normaliser. That comes last, so that the update saw its inputs as the actors did."""
        for module in self._network.modules():
            if isinstance(module, Normalizer):
                for rows in chunks(
                    np.arange(segment.actions.size), self._device, images=self._env.modality == "images"
                ):
                    module.moments.update(self._transitions(segment)[rows].state)
        for buffer in self._network.buffers() if self._world.size > 1 else ():  # BatchNorm's differ by their shards.
            if buffer.dtype != torch.bool:
                buffer.copy_(self._world.from_first(buffer.clone(memory_format=torch.contiguous_format)))
        if self._guard is not None:
            self._guard.check()

    def _take_first_learners_weights(self) -> None:
        """Make the learners agree, where their devices may round differently.

        Summed gradients are the same everywhere, but each learner derives some state from the whole round by itself:
        PopArt's moments and the layer that it rescales, input statistics, and whatever a bonus changes in `observe`.
        """
        if not self._world.rounding_may_differ:
            return
        for module in self._modules.values():
            agreed = {
                name: self._world.copy_of_first(tensor, self._device, same_shape=not name.endswith("_extra_state"))
                for name, tensor in shared_state(module).items()
            }
            if self._world.rank:
                with without_learner_only(module):
                    module.load_state_dict(agreed)

    def _compare_with_counts(self, segment: Segment, novelty: Tensor, bonus: Tensor) -> Metrics:
        counts = count_visits(self._transitions(segment).frame.cpu().numpy().argmax(1), self._visits)
        ratios = (float((counts * each.numpy().ravel()).mean()) for each in (novelty, bonus))
        return dict(zip(("novelty_count_ratio", "bonus_count_ratio"), ratios, strict=True))

    def _learning_rate(self, round_: int) -> float:
        return self._experiment.lr * max(
            0.0, 1 - self._frames_before(round_) / (self._experiment.anneal_frames or math.inf)
        )

    def _decay(self, round_: int) -> float:
        experiment, frames = self._experiment, self._frames_before(round_)
        linear = max(0.0, 1 - frames / (experiment.bonus_anneal_frames or math.inf))
        return linear * 0.5 ** (frames / (experiment.bonus_half_life_frames or math.inf))

    def _frames_before(self, round_: int) -> int:
        return round_ * self._experiment.steps_per_round * self._env.frames_per_step

    def _check_finite(self, round_: int) -> None:
        sums = [weight.detach().sum() for module in self._modules.values() for weight in module.parameters()]
        if not torch.stack(sums).isfinite().all():
            raise FloatingPointError(f"the weights stopped being finite in round {round_}; try a lower learning rate")
