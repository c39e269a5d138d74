"""The `e3b` bonus: exploration via elliptical episodic bonuses."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import EpisodicBonus
from oppo_actors.bonuses.defaults import WHOLE_TRANSITIONS, by_modality
from oppo_actors.bonuses.inputs import unused_warm_up
from oppo_actors.bonuses.inverse_dynamics import InverseDynamics
from oppo_actors.bonuses.memories import Memory
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Count, Positive
from oppo_actors.rollout.transitions import Transitions

Features = Annotated[Count, Field(ge=2, le=2048, description="The size of the learned features.")]
Ridge = Annotated[Positive, Field(description="λ, on the covariance's diagonal.")]
SPEC = BonusSpec(defaults=by_modality(), unused_settings=lambda env: unused_warm_up(env) | WHOLE_TRANSITIONS)


def elliptical_step(inverse: Tensor, features: Tensor) -> Tensor:
    """Return the bonus φᵀ M φ for the `features` φ [B, D], and add φ to the episode's memory M.

    M is `inverse` [B, D, D], the inverse of a sum of outer products. The Sherman-Morrison formula updates it in place,
    to the inverse of that sum plus φ φᵀ.
    """
    column = features.to(inverse.dtype)[:, :, None]
    direction = (column.mT @ inverse).mT  # M is symmetric, and this product is several times as fast as M φ.
    bonus = (column * direction).sum(1, keepdim=True)
    inverse.baddbmm_(direction / (1 + bonus), direction.mT, alpha=-1)
    return bonus.flatten().clamp(min=0).float()


class E3B(EpisodicBonus):
    """Elliptical episodic bonus (Henaff et al. 2022).

    The novelty is φᵀ (λ I + Σ φ φᵀ)⁻¹ φ, for the next state's features φ, a sum over the episode so far, and λ =
    `ridge`. It is large if φ points in a direction that the episode has not covered yet. With one-hot features it would
    be 1 / (earlier visits + λ), so it extends an episodic count to states that never repeat exactly.
    """

    def __init__(self, env: EnvInfo, features: Features = 128, ridge: Ridge = 0.1) -> None:
        super().__init__(env)
        self._features = features
        self._ridge = ridge
        self.encoder = InverseDynamics(env, features)

    def initial_memory(self) -> Memory:
        inverse = torch.eye(self._features, dtype=torch.float64) / self._ridge
        return {"inverse_covariance": inverse, "has_first_state": torch.tensor(False)}

    def step(self, memory: Memory, batch: Transitions) -> tuple[Tensor, Memory]:
        inverse = memory["inverse_covariance"]
        has_first_state = memory["has_first_state"]
        if not has_first_state.all():  # An episode's first state enters the memory, and earns no bonus.
            starting = ~has_first_state
            new_inverse = inverse[starting]
            elliptical_step(new_inverse, self.encoder.embed_frames(batch.scoring("state")[starting]))
            inverse[starting] = new_inverse
            has_first_state.fill_(True)
        features = batch.scoring("next_state").precomputed(self.encoder.embed_frames)
        return elliptical_step(inverse, features), memory

    def loss(self, batch: Transitions) -> Tensor:
        return self.encoder.loss(batch)

    def observe(self, batch: Transitions) -> None:
        self.encoder.observe(batch)
