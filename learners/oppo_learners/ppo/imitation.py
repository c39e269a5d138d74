"""Self-imitation (Oh et al. 2018): further updates towards past actions whose return beat the value."""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oppo_actors.devices import upload
from oppo_learners.experience import Experience
from oppo_learners.optim.batching import chunks
from oppo_learners.ppo.networks import REWARD_HEAD, ActorCritic
from oppo_learners.ppo.policy import VALUES
from oppo_learners.training import LearnerTraining

VALUE_WEIGHT = 0.01
MAX_ADVANTAGE = 1.0
MIN_ADVANTAGE = 1e-6
"""A step whose return is below its value is drawn as if it had this advantage, since the value may fall again."""
PRIORITY_EXPONENT = 0.6
IMPORTANCE_EXPONENT = 0.1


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
        next_value = values.next_value[..., REWARD_HEAD]
        self._replay.add(experience.round, experience.segment, reward.numpy(), next_value.numpy())
        self._training.times_stored += 1

    def train(self, rng: np.random.Generator) -> None:
        """Make the round's updates, if there is anything to imitate yet."""
        training = self._training
        stored_steps = len(self._replay)
        training.log("imitation_steps", stored_steps)
        if not stored_steps:
            training.metrics |= dict.fromkeys(ImitationTerms._fields, math.nan)
            return
        shape = self._settings.imitation_updates, self._settings.imitation_batch_size
        uniforms = upload(rng.random(shape), self._parts.hardware.device)
        value_unit = self._value_unit()
        with training.on_shards():
            means = [self._step(uniform, value_unit) for uniform in uniforms]
        training.log_updates(list(ImitationTerms._fields), torch.stack(means))

    def _step(self, uniform: Tensor, value_unit: float) -> Tensor:
        """Draw a batch, make an update and renew the batch's priorities. Return the means of the terms."""
        world = self._parts.world
        priorities = self._replay.priorities
        batch_size = len(uniform)
        slots = world.agree(self._replay.draw(uniform))
        importance = priorities.values[slots] ** -IMPORTANCE_EXPONENT
        weights = self._settings.self_imitation * importance / importance.max() / batch_size

        terms = torch.zeros(batch_size, len(ImitationTerms._fields), device=slots.device)
        own_rows = np.arange(batch_size)[world.shard(batch_size)]
        for rows in chunks(own_rows, slots.device, images=self._parts.env.modality == "images"):
            of_chunk = self._terms(slots[rows], value_unit)
            (weights[rows] * of_chunk.imitation_loss).sum().backward()
            terms[rows] = torch.stack(of_chunk, dim=1).detach()
        self._training.optimizer.step()

        advantage = ImitationTerms(*world.sum(terms).unbind(1)).imitation_advantage
        # A diverged value must reach the learner's check at the end of the round, and not break the sampling first.
        priorities.set(slots, advantage.nan_to_num().clamp(min=MIN_ADVANTAGE) ** PRIORITY_EXPONENT)
        return terms.mean(0)

    def _terms(self, slots: Tensor, value_unit: float) -> ImitationTerms:
        batch = self._replay.at(slots)
        features, _ = self._network.features(batch.state, None)
        outputs = self._network.legal_outputs(features, batch.action_mask)
        log_prob = self._network.actions.distribution(outputs.policy).log_prob(batch.action)
        value = outputs.value[:, REWARD_HEAD]
        return imitation_loss(log_prob, value / value_unit, batch.discounted_return / value_unit)

    def _reward_unit(self) -> float:
        scale = self._network.reward_scale
        return 1.0 if scale is None else scale.scale.item()

    def _value_unit(self) -> float:
        """Return the unit in which PPO's own loss measures the reward's values."""
        popart = self._network.popart
        return self._reward_unit() * (1.0 if popart is None else popart.scale[REWARD_HEAD].item())
