"""The learner shows each round to a learned or an episodic bonus, and trains it, with the trainer defined here."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch.nn.modules.batchnorm import _NormBase

from oppo_actors.bonuses.base import ActorBonus, is_trained, loss_method, losses_of
from oppo_actors.bonuses.logs import collecting, means
from oppo_actors.bonuses.results import backpropagate
from oppo_actors.bonuses.state import StateGuard, is_user_defined
from oppo_actors.determinism import seeded
from oppo_actors.devices import upload
from oppo_actors.envs.base import EnvInfo
from oppo_actors.rollout.transitions import Transitions
from oppo_actors.settings import ActingSettings
from oppo_actors.streams import Purpose, stream
from oppo_learners.optim.adam import Adam
from oppo_learners.optim.batching import chunks, env_minibatches
from oppo_learners.process_group import SINGLE_LEARNER, ProcessGroup

ADAM_EPSILON = 1e-8


class BonusTrainer:
    """This has its own optimiser and random stream, so a bonus whose weight is 0 leaves the agent untouched."""

    def __init__(
        self,
        settings: ActingSettings,
        env: EnvInfo,
        bonus: ActorBonus,
        device: torch.device,
        world: ProcessGroup = SINGLE_LEARNER,
    ) -> None:
        self.bonus = bonus
        self.optimizer = Adam(bonus, settings.bonus.lr, ADAM_EPSILON, world=world) if is_trained(bonus) else None
        self._settings, self._device, self._world = settings, device, world
        # What a user's bonus learns may depend on which rows it sees together. So its batches are the same on every
        # device and, if it keeps statistics of them, on every learner.
        self._chunks = partial(
            chunks, device=device, images=env.modality == "images", as_on_cpu=is_user_defined(type(bonus))
        )
        norms = [layer for layer in bonus.modules() if isinstance(layer, _NormBase)]
        self._sharding, self._copies = (SINGLE_LEARNER, world.size) if norms else (world, 1)
        self._fewest_rows = 2 if any(isinstance(layer, torch.nn.BatchNorm1d) for layer in norms) else 1
        self._guard, self._warm_ups = StateGuard(bonus), 0
        self.is_optimising = False

    def warm_up(self, transitions: Transitions) -> None:
        self._warm_ups += 1
        with seeded(stream(self._settings.seed, Purpose.BONUS_TRAIN, self._warm_ups), self._device):
            self._observe(transitions)

    def train(self, transitions: Transitions, round_: int, logged: Mapping[str, float]) -> dict[str, float]:
        """Train on one round, given the means of what its scoring logged. Return those of what training logs.

        Among them is the `loss`, which is NaN if `bonus.train_fraction` happened to keep no row.
        """
        rng = stream(self._settings.seed, Purpose.BONUS_TRAIN, round_=round_)
        with seeded(rng, self._device), collecting() as own:
            with torch.no_grad():
                self.bonus.observe_logged(logged)
            self._observe(transitions)
            loss = {} if self.optimizer is None else {"loss": self._optimise(self.optimizer, transitions, round_, rng)}
        self._guard.check()
        return loss | means([own])

    def _observe(self, transitions: Transitions) -> None:
        with torch.no_grad():
            for rows in self._chunks(np.arange(len(transitions))):
                self.bonus.observe(transitions[rows])

    def _optimise(self, optimizer: Adam, transitions: Transitions, round_: int, rng: np.random.Generator) -> float:
        settings, bonus = self._settings, self._settings.bonus
        total, samples = torch.zeros((), device=self._device), 0
        for_rows = stream(settings.seed, Purpose.BONUS_ROWS, round_=round_)
        optimizer.begin_round(bonus.lr)
        self.is_optimising = True
        for _ in range(bonus.epochs):
            transitions = transitions.with_uniform(upload(for_rows.random(len(transitions)), self._device))
            for minibatch in env_minibatches(len(transitions), settings.num_envs, bonus.minibatches):
                kept = minibatch[rng.random(len(minibatch)) < bonus.train_fraction]
                for rows in self._chunks(kept[self._sharding.shard(len(kept))]):
                    if len(rows) >= self._fewest_rows:  # One row has no variance.
                        loss = losses_of(self.bonus, transitions[rows]).sum() / self._copies
                        backpropagate(self.bonus, loss_method(self.bonus), loss / len(kept))
                        total += loss.detach()
                if len(kept):
                    optimizer.step()
                    samples += len(kept)
        self.is_optimising = False
        return (self._world.sum(total) / samples).item()
