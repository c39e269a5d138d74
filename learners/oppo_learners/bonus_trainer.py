"""The learner trains a learned bonus on each round's fresh transitions, with the trainer defined here."""

from functools import partial

import numpy as np
import torch
from torch.nn.modules.batchnorm import _NormBase

from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.bonuses.state import StateGuard, is_user_defined
from oppo_actors.determinism import seeded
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
        bonus: LearnedBonus,
        device: torch.device,
        world: ProcessGroup = SINGLE_LEARNER,
    ) -> None:
        self.bonus = bonus
        self.optimizer = Adam(bonus, settings.bonus.lr, ADAM_EPSILON, world=world)
        self._settings, self._device, self._world = settings, device, world
        # What a user's bonus learns may depend on which rows it sees together. So its batches are the same on every
        # device and, if it keeps statistics of them, on every learner.
        self._chunks = partial(
            chunks, device=device, images=env.modality == "images", as_on_cpu=is_user_defined(type(bonus))
        )
        norms = [layer for layer in bonus.modules() if isinstance(layer, _NormBase)]
        self._sharding, self._copies = (SINGLE_LEARNER, world.size) if norms else (world, 1)
        self._fewest_rows = 2 if any(isinstance(layer, torch.nn.BatchNorm1d) for layer in norms) else 1
        self._guard = StateGuard(bonus)

    def observe(self, transitions: Transitions) -> None:
        with torch.no_grad():
            for rows in self._chunks(np.arange(len(transitions))):
                self.bonus.observe(transitions[rows])
        self._broadcast_buffers()

    def train(self, transitions: Transitions, round_: int) -> float:
        """Train on one round. Return the mean loss, or NaN if `bonus.train_fraction` happened to keep no row."""
        settings, bonus = self._settings, self._settings.bonus
        rng = stream(settings.seed, Purpose.BONUS_TRAIN, round_=round_)
        total, samples = torch.zeros((), device=self._device), 0
        self.optimizer.begin_round(bonus.lr)
        with seeded(rng, self._device):
            self.observe(transitions)
            for minibatch in bonus.epochs * env_minibatches(len(transitions), settings.num_envs, bonus.minibatches):
                kept = minibatch[rng.random(len(minibatch)) < bonus.train_fraction]
                for rows in self._chunks(kept[self._sharding.shard(len(kept))]):
                    if len(rows) < self._fewest_rows:  # One row has no variance.
                        continue
                    loss = self.bonus.loss(transitions[rows]).sum() / self._copies
                    (loss / len(kept)).backward()
                    total += loss.detach()
                if len(kept):
                    self.optimizer.step()
                    samples += len(kept)
        self._broadcast_buffers()
        self._guard.check()
        return (self._world.sum(total) / samples).item()

    @torch.no_grad()
    def _broadcast_buffers(self) -> None:
        """Give all learners the first one's buffers, such as RND's moments, which each updates from the whole round."""
        for buffer in self.bonus.buffers() if self._world.rounding_may_differ else ():
            if buffer.is_floating_point():
                buffer.copy_(self._world.broadcast(buffer.contiguous()))
