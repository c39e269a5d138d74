"""This bonus is RE3 (Seo et al. 2021): the entropy of states, from their nearest neighbours in random features."""

from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.bonuses.defaults import tuned
from oppo_actors.bonuses.inputs import Embedding
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.envs.base import EnvInfo
from oppo_actors.fields import Count
from oppo_actors.nn.moments import RoundMeans
from oppo_actors.rollout.transitions import Transitions

FEATURES = 64
SPEC = BonusSpec(is_trained=False, defaults=tuned())


def neighbour_distance(queries: Tensor, stored: Tensor, neighbours: int) -> Tensor:
    """Return each query's mean distance to its nearest neighbours, the first of which is itself, at distance 0."""
    others = min(neighbours - 1, len(stored))
    ranks = torch.addmm(stored.square().sum(1), queries, stored.T, alpha=-2)  # Quick, but too rough near 0.
    nearest = stored[ranks.topk(others, largest=False, sorted=False).indices]
    return (nearest - queries[:, None]).norm(dim=2).sum(1) / (others + 1)


class RE3(LearnedBonus):
    """The novelty is log(1 + distance / its running deviation). Nothing is trained. A ring holds the states."""

    ring: Tensor
    added: Tensor

    def __init__(
        self,
        env: EnvInfo,
        neighbours: Annotated[Count, Field(ge=2, le=1024)] = 5,
        capacity: Annotated[Count, Field(le=1_000_000)] = 10_000,
    ) -> None:
        super().__init__(env)
        self._neighbours, self.encoder = neighbours, Embedding(env, FEATURES, 0).requires_grad_(False)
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
        places = self.added + torch.arange(len(batch) - len(embeddings), len(batch), device=embeddings.device)
        self.ring[places % len(self.ring)] = embeddings
        self.added += len(batch)

    def observe_logged(self, means: Mapping[str, float]) -> None:
        self.running.update(means)
