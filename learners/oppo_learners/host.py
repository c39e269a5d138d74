"""`LearnerHost`, through which the engine trains and checkpoints a learner of any algorithm."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.bonuses.state import load_shared_state, shared_state
from oppo_actors.determinism import threads, to_arrays, without_tf32
from oppo_actors.devices import place
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.segment import Segment
from oppo_actors.streams import Purpose, stream
from oppo_learners.bonus.pipeline import BonusPipeline, ScaledBonus
from oppo_learners.encoders.normalizer import Normalizer
from oppo_learners.experience import Experience, UploadedRound
from oppo_learners.learner import Learner
from oppo_learners.optim.adam import Adam
from oppo_learners.optim.batching import chunks
from oppo_learners.optim.blame import located
from oppo_learners.own_state.attributes import OwnState
from oppo_learners.replay.buffer import Replay
from oppo_learners.training import Metrics


@dataclass(frozen=True)
class UpdateResult:
    """What a learner reports about one round."""

    updates: int  # The number of gradient steps.
    metrics: Metrics
    summary: Metrics = field(default_factory=dict)  # Those of the metrics that the run's summary shows too.


class LearnerHost:
    """Does all for a constructed learner that does not depend on its algorithm: the bonus, checkpoints and checks."""

    def __init__(self, learner: Learner[Any]) -> None:
        self.learner = learner
        self.training = learner._training
        parts = self.training.parts
        self.experiment = parts.experiment
        self.env = parts.env
        self.network = learner.network
        self._hardware = parts.hardware
        self._device = parts.hardware.device
        self._world = parts.world

        self._own = OwnState(learner)
        place(self.network, parts.hardware)
        place(self._own.modules, parts.hardware)
        self.training.start(self.network, self._own.trained_by_default(), self._own.main_optimizer)
        self._own.watch()
        self._bonus = BonusPipeline(self.experiment, parts.env, parts.bonus, parts.hardware, parts.world)
        self._actor_modules = {"network": self.network}  # The modules whose weights the actors get.
        if parts.bonus is not None:
            self._actor_modules["bonus"] = parts.bonus

    @property
    def replay(self) -> Replay | None:
        return self.training.replay

    def warm_up(self, segment: Segment) -> None:
        """Show the bonus a segment of random play, before the first round."""
        with threads(self._hardware.threads), without_tf32():
            self._bonus.warm_up(UploadedRound(segment, self._device, self.experiment.bonus.scored))
            self._agree_on_weights()

    def learn(self, segment: Segment, round_: int, logged: Mapping[str, float] | None = None) -> UpdateResult:
        """Train the network and any bonus on one whole round. `logged` has the means of what its scoring logged."""
        experiment = self.experiment
        training = self.training
        uploaded = UploadedRound(segment, self._device, experiment.bonus.scored)
        frames_before = round_ * experiment.steps_per_round * self.env.frames_per_step
        lr_factor = max(0.0, 1 - frames_before / (experiment.anneal_frames or math.inf))
        with threads(self._hardware.threads), without_tf32(), torch.enable_grad():
            bonus = self._bonus.scale(uploaded, frames_before)
            experience = self._experience(uploaded, round_, bonus)
            training.begin_round(round_, lr_factor)
            with training.global_generators(round_):
                self.learner.update(experience)
            self._check_update(experience)
            self._update_statistics(uploaded)
            self._own.check(round_)
            bonus_metrics = self._bonus.train(uploaded, round_, dict(logged or {}))
            self._agree_on_weights()
            self._check_finite(round_)
        metrics = {"lr": training.metrics["lr"]} | bonus.metrics | bonus_metrics | training.metrics
        return UpdateResult(training.updates, metrics)

    def weights(self) -> Arrays:
        """Return what the actors need, which is the network and any learned bonus with its input statistics."""
        weights: Arrays = {}
        with threads(self._hardware.threads):
            for name, module in self._actor_modules.items():
                weights |= prefixed(name, to_arrays(shared_state(module)))
        return weights

    def state(self) -> Arrays:
        """Return what a checkpoint needs besides `weights` and the rounds of `take_replay_delta`."""
        training = self.training
        state = prefixed("optimizer", training.optimizer.state()) if isinstance(training.optimizer, Adam) else {}
        state |= self._bonus.state() | self._own.state()
        if training.target is not None:
            state |= prefixed("target", training.target.state())
        if training.any_replay is not None:
            state |= training.any_replay.state()
        return state

    def restore(self, weights: Arrays, state: Arrays) -> None:
        training = self.training
        for name, module in self._actor_modules.items():
            load_shared_state(module, under(name, weights))
        if isinstance(training.optimizer, Adam):
            training.optimizer.restore(under("optimizer", state))
        self._bonus.restore(state)
        self._own.restore(state)
        if training.target is not None:
            training.target.restore(under("target", state))
        if training.any_replay is not None:
            training.any_replay.restore(state)

    def inherit(self, weights: Arrays, state: Arrays) -> None:
        """Before the first round, replace a part of the weights and of the state by a parent run's.

        A target network starts as a copy of the parent's network.
        """
        target = prefixed("target", under("network", weights))
        self.restore(self.weights() | weights, self.state() | state | target)

    def replicated_state(self) -> Arrays:
        """Return what must be identical on all of a run's learners."""
        state = self.weights() | self._own.replicated_state(with_data=not self._world.rounding_may_differ)
        replay = self.training.any_replay
        return state if replay is None else state | replay.state()

    def take_replay_delta(self) -> tuple[int, dict[int, bytes]]:
        """Return the oldest round that the replay still covers, and the encoded rounds that no checkpoint has yet."""
        log = self.training.replay_log
        return (0, {}) if log is None else log.take_delta()

    def refill_replay(self, rounds: dict[int, bytes]) -> None:
        """Take back rounds that `take_replay_delta` gave, oldest first. Call it before `restore`."""
        if self.training.replay_log is not None:
            self.training.replay_log.refill(rounds)

    def _experience(self, uploaded: UploadedRound, round_: int, bonus: ScaledBonus) -> Experience:
        experiment = self.experiment
        reward = torch.tensor(uploaded.segment.rewards)
        if experiment.reward_free:
            reward.zero_()
        if experiment.clip_rewards:
            reward.clamp_(-1, 1)
        return Experience(
            round=round_,
            steps=range(round_ * experiment.steps_per_round, (round_ + 1) * experiment.steps_per_round),
            reward=reward,
            bonus=bonus.reward,
            bonus_decay=bonus.decay,
            rng=stream(experiment.seed, Purpose.LEARN, round_=round_),
            uploaded=uploaded,
            bonus_settings=experiment.bonus,
        )

    def _check_update(self, experience: Experience) -> None:
        """Refuse an update that broke the replay, or with which the run's bonus or its decay would have no effect."""
        update = self.learner.update
        if self.replay is not None and self.training.times_stored != 1:
            raise BrokenRule(
                f"{located(update)} must call store_in_replay once in every round, and called it "
                f"{self.training.times_stored} times"
            )
        if self.training.episode_replay is not None and self.training.times_stored != 1:
            raise BrokenRule(f"self-imitation is a part of the built-in update, so {located(update)} must call it once")
        if self.training.is_users_learner and (unread := experience.unread_part_of_bonus()):
            raise BrokenRule(
                f"{located(update)} does not read experience.{unread}, so the run's settings for it would be ignored. "
                "Learn from experience.total_reward, which has the bonus with its weight and its decay"
            )

    @torch.no_grad()
    def _update_statistics(self, uploaded: UploadedRound) -> None:
        """Show the round to any normaliser. That comes last, so that the update saw its inputs as the actors did."""
        for module in (*self.network.modules(), *self._own.modules.modules()):
            if isinstance(module, Normalizer):
                all_rows = np.arange(len(uploaded.transitions))
                for rows in chunks(all_rows, self._device, images=self.env.modality == "images"):
                    module.moments.update(uploaded.transitions[rows].state)
        # BatchNorm's statistics differ between the learners, each of which has seen only its own shards.
        self._world.broadcast_buffers(self.network)
        self._world.broadcast_buffers(self._own.modules)

    def _agree_on_weights(self) -> None:
        """Give all learners the first one's weights, if their devices may round differently.

        Summed gradients are the same everywhere, but each learner derives some state from the whole round by itself:
        PopArt's moments and the layer that it rescales, input statistics, and whatever a bonus changes in `observe`.
        """
        for module in self._trained_modules():
            self._world.agree_on_state(module, self._device)

    def _check_finite(self, round_: int) -> None:
        sums = [weight.detach().sum() for module in self._trained_modules() for weight in module.parameters()]
        if not torch.stack(sums).isfinite().all():
            raise FloatingPointError(f"the weights stopped being finite in round {round_}; try a lower learning rate")

    def _trained_modules(self) -> list[nn.Module]:
        return [*self._actor_modules.values(), self._own.modules]
