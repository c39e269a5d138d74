"""One update of Rainbow: sampling, the step and the new priorities, with no word between host and device."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from oppo_actors.devices import upload
from oppo_learners.optim.adam import Adam
from oppo_learners.optim.cuda_graph import Step, checked_graph, cuda_graph
from oppo_learners.process_group import ProcessGroup
from oppo_learners.rainbow.loss import cross_entropy, expected_values, importance_weights, priority, target_distribution
from oppo_learners.rainbow.policy import QNetwork
from oppo_learners.rainbow.replay import Replay

DRAWN_AT_ONCE = 256


class Update:
    def __init__(
        self, network: QNetwork, target: QNetwork, optimizer: Adam, replay: Replay, batch_size: int, world: ProcessGroup
    ) -> None:
        self._network, self._target, self._optimizer = network, target, optimizer
        self._replay, self._world = replay, world
        self._device = target.support.device
        self._uniform = torch.zeros(batch_size, dtype=torch.float64, device=self._device)
        self._noise = torch.zeros(2, network.noise_size, device=self._device)
        self._step: Step = self._eager
        self.recorder: Callable[[Step], Step] | None = None
        """Makes a graph of the first update, which all later ones replay."""
        if self._device.type == "cuda" and world.size == 1:
            self.recorder = cuda_graph

    def run(self, count: int, rng: np.random.Generator) -> Iterator[Tensor]:
        """Make so many updates, each when it is asked for. Yields the mean loss and the mean target value."""
        for start in range(0, count, DRAWN_AT_ONCE):
            size = min(DRAWN_AT_ONCE, count - start)
            uniforms = upload(rng.random((size, len(self._uniform))), self._device)
            noises = upload(self._network.draw_noise(rng, size, 2), self._device)
            for uniform, noise in zip(uniforms, noises, strict=True):
                self._uniform.copy_(uniform)
                self._noise.copy_(noise)
                if self.recorder is not None:
                    state = [*self._network.parameters(), *self._optimizer.tensors().values()]
                    state += self._replay.priority_tensors()
                    self._step, self.recorder = checked_graph(self._eager, state, self.recorder), None
                    self._optimizer.clear_gradients()  # A capture that broke off leaves some that were never computed.
                yield self._step()

    def _eager(self) -> Tensor:
        size, support = len(self._uniform), self._target.support
        slots, own = self._world.agree(self._replay.draw(self._uniform)), self._world.shard(size)
        batch = self._replay.at(slots[own])
        with torch.no_grad():
            next_logits = self._target.with_noise(batch.next_state, self._noise[0])
            target = target_distribution(next_logits, reward=batch.reward, discount=batch.discount, support=support)
        loss = cross_entropy(self._network.with_noise(batch.state, self._noise[1]), batch.action, target)
        weights = importance_weights(self._replay.priorities.values[slots])
        ((weights[own] * loss).sum() / size).backward()
        self._optimizer.step()
        results = self._world.gather(torch.stack([loss.detach(), expected_values(target, support)], 1), size)
        # A diverged loss must reach the check at the round's end, and not break the sampling first.
        self._replay.reprioritise(slots, priority(results[:, 0]).nan_to_num(1.0, 1.0))
        return results.mean(0)
