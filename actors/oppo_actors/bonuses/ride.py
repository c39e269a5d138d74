"""The `ride` bonus: rewarding impact-driven exploration."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import EpisodicBonus
from oppo_actors.bonuses.cells import BinWidth, Levels, Side, unused_cell_settings
from oppo_actors.bonuses.defaults import WHOLE_TRANSITIONS, by_modality, with_cells
from oppo_actors.bonuses.e3b import Features
from oppo_actors.bonuses.episodic_count import EpisodicCount
from oppo_actors.bonuses.inputs import before_and_after, two_layers, unused_warm_up
from oppo_actors.bonuses.inverse_dynamics import InverseDynamics
from oppo_actors.bonuses.memories import Memory
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Share
from oppo_actors.rollout.transitions import Transitions

ForwardShare = Annotated[Share, Field(description="The forward model's share of the loss.")]
SPEC = BonusSpec(
    # A return that stops at the goal makes wandering pay better than reaching it.
    defaults=with_cells(by_modality(vectors={"bonus.episodic": False})),
    unused_settings=lambda env: unused_cell_settings(env) | unused_warm_up(env) | WHOLE_TRANSITIONS,
)


def impact(before: Tensor, after: Tensor, inverse_visits: Tensor) -> Tensor:
    """Return ‖φ(s′) − φ(s)‖ / √n, given features [B, D] and 1/n [B]."""
    return (after - before).norm(dim=1) * inverse_visits.sqrt()


class RIDE(EpisodicBonus):
    """Rewarding impact-driven exploration (Raileanu and Rocktäschel 2020).

    The novelty is how far a step moves the learned features, so it pays for actions that change something. It is
    divided by the root of the episode's visits to the next state's cell, so that repeating a change pays ever less.

    The features are trained by an inverse model, which predicts the action, and by a forward model, which predicts the
    next features. The loss is (1 − α) · the inverse model's loss + α · the forward model's error, which is not squared.
    """

    def __init__(
        self,
        env: EnvInfo,
        alpha: ForwardShare = 0.9,
        features: Features = 128,
        side: Side = 11,
        levels: Levels = 8,
        bin_width: BinWidth = None,
    ) -> None:
        super().__init__(env)
        self._alpha = alpha
        self._actions = env.actions
        self.encoder = InverseDynamics(env, features)
        self.counts = EpisodicCount(env, side, levels, bin_width)
        self.forward_model = two_layers(features + env.actions.encoding_size, features)

    def initial_memory(self) -> Memory:
        return self.counts.initial_memory()

    def step(self, memory: Memory, batch: Transitions) -> tuple[Tensor, Memory]:
        inverse_visits, memory = self.counts.step(memory, batch)
        before = batch.scoring("state").precomputed(self.encoder.embed_frames)
        after = batch.scoring("next_state").precomputed(self.encoder.embed_frames)
        return impact(before, after, inverse_visits), memory

    def loss(self, batch: Transitions) -> Tensor:
        before, after = before_and_after(self.encoder, batch)
        predicted = self.forward_model(torch.cat([before, self._actions.encode(batch.action)], 1))
        inverse = self.encoder.action_loss(before, after, batch.action)
        return (1 - self._alpha) * inverse + self._alpha * (predicted - after).norm(dim=1)

    def observe(self, batch: Transitions) -> None:
        self.encoder.observe(batch)
        self.counts.observe(batch)
