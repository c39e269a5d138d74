"""Self-imitation (Oh et al. 2018): further updates towards past actions whose return beat the value."""

import math
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oppo_actors.devices import upload
from oppo_learners.experience import Experience
from oppo_learners.optim.batching import chunks
from oppo_learners.ppo.networks import REWARD_HEAD, ActorCritic
from oppo_learners.ppo.policy import VALUES
from oppo_learners.replay.episodes import ReturnBatch
from oppo_learners.training import LearnerTraining

VALUE_WEIGHT = 0.01
MAX_ADVANTAGE = 1.0
MIN_ADVANTAGE = 1e-6
"""A step whose return is below its value is drawn as if it had this advantage, since the value may fall again."""
PRIORITY_EXPONENT = 0.6
IMPORTANCE_EXPONENT = 0.1
PATH_SHARE = 0.5
"""The share of a batch that is drawn evenly from a search's path. By priority, a step would not be drawn again once
it is learned, and so would be forgotten."""


class ImitationTerms(NamedTuple):
    """The loss and the capped advantage of each of N stored steps, named as the metrics are."""

    imitation_loss: Tensor
    imitation_advantage: Tensor


def imitation_loss(log_prob: Tensor, value: Tensor, discounted_return: Tensor) -> ImitationTerms:
    """Return −A ln π + 0.01 A² / 2, where A = max(R − V, 0). All arguments are [N].

    No gradient passes through the first A. Above `MAX_ADVANTAGE`, neither term's gradient grows any further.
    """
    advantage = (discounted_return - value).clamp(min=0)
    capped = advantage.detach().clamp(max=MAX_ADVANTAGE)
    value_loss = capped * (advantage - capped / 2)  # Huber's loss, which is A² / 2 up to the cap.
    return ImitationTerms(-capped * log_prob + VALUE_WEIGHT * value_loss, capped)


class SelfImitation:
    """One round's self-imitation, for PPO's network and with its optimiser. It concerns the reward and no bonus."""

    def __init__(self, training: LearnerTraining, network: ActorCritic) -> None:
        assert training.episode_replay is not None
        self._training = training
        self._network = network
        self._replay = training.episode_replay
        self._parts = training.parts
        self._settings = training.parts.experiment.ppo

    def store(self, experience: Experience) -> None:
        """Add the round's episodes to the replay. Their returns are in the reward's own units, which never change."""
        passes = self._training.passes(experience)
        recorded = experience.segment.extras[VALUES]
        values = passes.values(attrgetter("value"), recorded, self._parts.experiment.bootstrap_truncated)
        reward = experience.reward
        if self._settings.reward_clip:
            limit = self._settings.reward_clip * self._reward_unit()
            reward = reward.clamp(-limit, limit)
            self._replay.clip_demonstration(limit)
        next_value = values.next_value[..., REWARD_HEAD]
        self._replay.add(experience.round, experience.segment, reward.numpy(), next_value.numpy())
        self._training.times_stored += 1

    def clone_path(self, rng: np.random.Generator) -> None:
        """Fit the policy to a search's path, if the replay holds one: behaviour cloning."""
        if not self._replay.demonstration_slots:
            return
        batch_size = self._settings.imitation_batch_size
        with self._training.on_shards():
            for slots in self._slots_on_path(rng, (self._settings.cloning_updates, batch_size)):
                for rows in self._own_chunks(batch_size):
                    (self._cloning_loss(slots[rows]).sum() / batch_size).backward()
                self._training.optimizer.step()
                self._training.updates += 1

    def train(self, rng: np.random.Generator) -> None:
        """Make the round's updates, if there is anything to imitate yet."""
        training = self._training
        batch_size = self._settings.imitation_batch_size
        updates = self._settings.imitation_updates
        stored_steps = len(self._replay)
        training.log("imitation_steps", stored_steps)
        if self._replay.demonstration_slots:
            path_rows = int(PATH_SHARE * batch_size) if stored_steps else batch_size
        elif stored_steps:
            path_rows = 0
        else:
            training.metrics |= dict.fromkeys(ImitationTerms._fields, math.nan)
            return
        path_slots = self._slots_on_path(rng, (updates, path_rows))
        uniforms = upload(rng.random((updates, batch_size - path_rows)), self._parts.hardware.device)
        value_unit = self._value_unit()
        with training.on_shards():
            means = [self._step(*draws, value_unit) for draws in zip(path_slots, uniforms, strict=True)]
        training.log_updates(list(ImitationTerms._fields), torch.stack(means))

    def _slots_on_path(self, rng: np.random.Generator, shape: tuple[int, int]) -> Tensor:
        path = self._replay.demonstration_slots
        return upload(rng.integers(path.start, path.stop, shape), self._parts.hardware.device)

    def _step(self, path_slots: Tensor, uniform: Tensor, value_unit: float) -> Tensor:
        """Make an update on these steps of the path, and on a stored step for each number in `uniform`.

        Renew those steps' priorities, and return the means of the terms.
        """
        world = self._parts.world
        priorities = self._replay.priorities
        drawn_slots = world.agree(self._replay.draw(uniform))
        slots = torch.cat([path_slots, drawn_slots])
        weights = torch.full_like(slots, self._settings.self_imitation / len(slots), dtype=torch.float32)
        if len(drawn_slots):
            importance = priorities.values[drawn_slots] ** -IMPORTANCE_EXPONENT
            weights[len(path_slots) :] *= importance / importance.max()

        terms = torch.zeros(len(slots), len(ImitationTerms._fields), device=slots.device)
        for rows in self._own_chunks(len(slots)):
            of_chunk = self._terms(slots[rows], value_unit)
            (weights[rows] * of_chunk.imitation_loss).sum().backward()
            terms[rows] = torch.stack(of_chunk, dim=1).detach()
        self._training.optimizer.step()

        advantage = ImitationTerms(*world.sum(terms).unbind(1)).imitation_advantage[len(path_slots) :]
        # A diverged value must reach the learner's check at the end of the round, and not break the sampling first.
        priorities.set(drawn_slots, advantage.nan_to_num().clamp(min=MIN_ADVANTAGE) ** PRIORITY_EXPONENT)
        return terms.mean(0)

    def _terms(self, slots: Tensor, value_unit: float) -> ImitationTerms:
        batch = self._replay.at(slots)
        log_prob, values = self._log_prob_and_values(batch)
        return imitation_loss(log_prob, values[:, REWARD_HEAD] / value_unit, batch.discounted_return / value_unit)

    def _cloning_loss(self, slots: Tensor) -> Tensor:
        """Return −ln π, plus a loss that holds the values near 0.

        Cloning makes the features grow. Free values would grow with them, and their errors would then undo the policy.
        """
        log_prob, values = self._log_prob_and_values(self._replay.at(slots))
        values = self._network.in_learned_units(values)
        return functional.huber_loss(values, torch.zeros_like(values), reduction="none").sum(1) - log_prob

    def _log_prob_and_values(self, batch: ReturnBatch) -> tuple[Tensor, Tensor]:
        features, _ = self._network.features(batch.state, None)
        outputs = self._network.legal_outputs(features, batch.action_mask)
        return self._network.actions.distribution(outputs.policy).log_prob(batch.action), outputs.value

    def _own_chunks(self, batch_size: int) -> Iterator[Tensor]:
        """Yield this learner's rows of a batch, as many at a time as suit one forward pass."""
        own_rows = np.arange(batch_size)[self._parts.world.shard(batch_size)]
        return chunks(own_rows, self._parts.hardware.device, images=self._parts.env.modality == "images")

    def _reward_unit(self) -> float:
        scale = self._network.reward_scale
        return 1.0 if scale is None else scale.scale.item()

    def _value_unit(self) -> float:
        """Return the unit in which PPO's own loss measures the reward's values."""
        popart = self._network.popart
        return self._reward_unit() * (1.0 if popart is None else popart.scale[REWARD_HEAD].item())
