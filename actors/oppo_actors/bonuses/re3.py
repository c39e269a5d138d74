"""The `re3` bonus: random encoders for efficient exploration."""

from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.bonuses.defaults import by_modality
from oppo_actors.bonuses.inputs import Embedding
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Count
from oppo_actors.nn.moments import RoundMeans
from oppo_actors.rollout.transitions import Transitions

FEATURES = 64
Neighbours = Annotated[Count, Field(ge=2, le=1024, description="How many nearest states count.")]
Capacity = Annotated[Count, Field(le=1_000_000, description="States kept.")]
SPEC = BonusSpec(is_trained=False, defaults=by_modality())


def neighbour_distance(queries: Tensor, stored: Tensor, neighbours: int) -> Tensor:
    """Return each query's mean distance to its nearest neighbours. The query itself counts as one, at distance 0."""
    others = min(neighbours - 1, len(stored))
    # ‖s‖² − 2 q·s orders the stored states by distance. It is quick, but near 0 too rough to give the distance itself.
    ranks = torch.addmm(stored.square().sum(1), queries, stored.T, alpha=-2)
    nearest = stored[ranks.topk(others, largest=False, sorted=False).indices]
    return (nearest - queries[:, None]).norm(dim=2).sum(1) / (others + 1)


class RE3(LearnedBonus):
    """Random encoders for efficient exploration (Seo et al. 2021).

    A fixed random network embeds each frame, and a ring buffer keeps the last `capacity` embeddings. The novelty is
    log(1 + d / σ), where d is the mean distance to the nearest of those and σ is the running deviation of d. Paying for
    that distance raises the entropy of the visited states. Nothing is trained.
    """

    ring: Tensor
    added: Tensor  # How many frames have ever been put in the ring.

    def __init__(
        self,
        env: EnvInfo,
        neighbours: Neighbours = 5,
        capacity: Capacity = 10_000,
    ) -> None:
        super().__init__(env)
        self._neighbours = neighbours
        # The learner fills the ring and the actors look in it. In bf16 they could disagree on where a known frame lies.
        self.encoder = Embedding(env, FEATURES, 0, needs_fp32=True).requires_grad_(False)
        self.running = RoundMeans("distance", "squared_distance")
        self.register_buffer("ring", torch.zeros(capacity, FEATURES))
        self.register_buffer("added", torch.tensor(0))

    def novelty(self, batch: Transitions) -> Tensor:
        distance = neighbour_distance(self.encoder(batch.frame), self.ring[: int(self.added)], self._neighbours)
        self.log("distance", distance)
        self.log("squared_distance", distance.square())
        mean, mean_square = self.running.means
        deviation = (mean_square - mean.square()).clamp(min=0).sqrt().float()
        return (distance / torch.where(deviation > 0, deviation, 1)).log1p()

    def observe(self, batch: Transitions) -> None:
        self.encoder.observe(batch.frame)
        embeddings = self.encoder(batch.frame[-len(self.ring) :])
        positions = self.added + torch.arange(len(batch) - len(embeddings), len(batch), device=embeddings.device)
        self.ring[positions % len(self.ring)] = embeddings
        self.added += len(batch)

    def observe_logged(self, means: Mapping[str, float]) -> None:
        self.running.update(means)
