"""The `ngu` bonus: that of the agent Never Give Up."""

import math
from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from oppo_actors.bonuses.base import EpisodicBonus
from oppo_actors.bonuses.defaults import WHOLE_TRANSITIONS, by_modality
from oppo_actors.bonuses.e3b import Features
from oppo_actors.bonuses.inverse_dynamics import InverseDynamics
from oppo_actors.bonuses.memories import Memory
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.bonuses.rnd import RND
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Count
from oppo_actors.nn.moments import RoundMeans
from oppo_actors.rollout.transitions import Transitions

CLUSTER_DISTANCE = 0.008  # A neighbour within this fraction of the mean distance counts as the same state.
KERNEL_EPSILON = 1e-4  # How quickly a neighbour's weight falls with its distance.
PSEUDO_COUNT = 0.001  # Added to the similarity, so that the novelty stays finite.
MAX_SIMILARITY = 8.0  # A state with a higher similarity gets no bonus.
MAX_MULTIPLIER = 5.0
Neighbours = Annotated[Count, Field(le=1024, description="How many nearest states count.")]
Capacity = Annotated[Count, Field(le=1_000_000, description="States kept of each episode.")]
SPEC = BonusSpec(
    defaults=by_modality(images={"bonus.capacity": 30_000}, vectors={"ppo/bonus.beta": 0.1}),
    unused_settings=lambda _: WHOLE_TRANSITIONS,
)


def episodic_novelty(distances: Tensor, mean: Tensor) -> Tensor:
    """Return about 1/√n, where n is a soft count of the neighbours that are close.

    `distances` [B, k] are the squared distances to the nearest neighbours, with infinity for a missing one. `mean` is
    the running mean of such distances.
    """
    relative = (distances / mean.clamp(min=1e-12) - CLUSTER_DISTANCE).clamp(min=0)
    similarity = (KERNEL_EPSILON / (relative + KERNEL_EPSILON)).sum(1).sqrt() + PSEUDO_COUNT
    return (similarity <= MAX_SIMILARITY) / similarity


def multiplier(error: Tensor, mean: Tensor, mean_square: Tensor) -> Tensor:
    """Return the lifelong factor: 1 plus RND's standardised error, clamped to between 1 and 5."""
    deviation = (mean_square - mean.square()).clamp(min=1e-24).sqrt()
    return (1 + (error - mean) / deviation).clamp(1, MAX_MULTIPLIER).float()


class NGU(EpisodicBonus):
    """The bonus of Never Give Up (Badia et al. 2020).

    The memory is a ring buffer of the episode's states, as features. The episodic novelty is about 1/√n, where n counts
    the remembered states that are close to the next one. It is multiplied by up to 5 where RND's error is above its
    running mean. The running means of the distances and of that error stay fixed during a round, as all weights do.
    """

    def __init__(
        self,
        env: EnvInfo,
        features: Features = 32,
        neighbours: Neighbours = 10,
        capacity: Capacity = 2048,
    ) -> None:
        super().__init__(env)
        self._shape = capacity, features
        self._neighbours = neighbours
        # In bf16, one frame in two batches can get features so far apart that a revisit would look new.
        self.encoder = InverseDynamics(env, features, needs_fp32=True)
        self.rnd = RND(env)
        self.running = RoundMeans("distance", "error", "squared_error")

    def initial_memory(self) -> Memory:
        return {"embeddings": torch.zeros(self._shape), "embedded": torch.tensor(0)}

    def step(self, memory: Memory, batch: Transitions) -> tuple[Tensor, Memory]:
        ring = memory["embeddings"]
        count = memory["embedded"]
        starting = count == 0
        if starting.any():  # An episode's first state enters the memory, and earns no bonus.
            ring[starting, 0] = self.encoder(batch.scoring("state").frame)[starting]
            count[starting] = 1
        embedding = batch.scoring("next_state").precomputed(self.encoder.embed_frames)
        nearest = self._nearest_distances(embedding, ring, count)
        ring[torch.arange(len(batch)), count % ring.shape[1]] = embedding
        count += 1

        found = nearest[nearest.isfinite()]
        error = batch.scoring("next_state").precomputed(self.rnd.novelty)
        self.log("distance", found)
        self.log("error", error)
        self.log("squared_error", error.square())
        if not self.running.rounds:  # In the first round, this step's own distances give the scale.
            return episodic_novelty(nearest, found.mean()), memory
        mean_distance, mean_error, mean_squared_error = self.running.means
        episodic = episodic_novelty(nearest, mean_distance.float())
        return episodic * multiplier(error, mean_error, mean_squared_error), memory

    def _nearest_distances(self, embedding: Tensor, ring: Tensor, count: Tensor) -> Tensor:
        """Return the squared distances [B, k] to the nearest states in each ring. An empty slot is infinitely far."""
        used = ring[:, : int(count.max())]
        distances = torch.cdist(embedding[:, None], used, compute_mode="donot_use_mm_for_euclid_dist")[:, 0].square()
        distances.masked_fill_(torch.arange(used.shape[1]) >= count[:, None], math.inf)
        return distances.topk(min(self._neighbours, used.shape[1]), largest=False).values

    def loss(self, batch: Transitions) -> Tensor:
        return self.encoder.loss(batch) + self.rnd.loss(batch)

    def observe(self, batch: Transitions) -> None:
        super().observe(batch)
        self.encoder.observe(batch)

    def observe_logged(self, means: Mapping[str, float]) -> None:
        self.running.update(means)
