"""Gradient steps on batches from a replay, for any loss: sampling, sharding among learners, and the CUDA graph."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from oppo_actors.cuda_graph import Step, checked_graph, cuda_graph
from oppo_actors.devices import upload
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.segment import Segment
from oppo_learners.optim.adam import Adam
from oppo_learners.optim.blame import located
from oppo_learners.optim.loss_terms import loss_terms
from oppo_learners.process_group import ProcessGroup
from oppo_learners.replay.buffer import Replay, ReplayBatch
from oppo_learners.replay.log import ReplayLog
from oppo_learners.replay.sizes import NO_COLUMNS

UPDATES_PER_UPLOAD = 256
"""The random numbers of this many updates go to the device together."""

ReplayLoss = Callable[[ReplayBatch], Tensor]


class ReplayTrainer:
    """Fills a replay and trains on it. Every learner of a run draws the same batch, and computes its own shard."""

    def __init__(
        self,
        replay: Replay,
        optimizer: Adam,
        world: ProcessGroup,
        device: torch.device,
        *,
        batch_size: int,
        noise_shape: tuple[int, ...],
        allows_graph: bool,
    ) -> None:
        self.replay = replay
        self.log = ReplayLog(replay)
        self._optimizer = optimizer
        self._world = world
        self._device = device
        # An update's random numbers are copied into these two, as a CUDA graph reads only tensors that never move.
        self._uniform = torch.zeros(batch_size, dtype=torch.float64, device=device)
        self._noise = torch.zeros(noise_shape, device=device)
        self.capture = cuda_graph if allows_graph and device.type == "cuda" and world.size == 1 else None
        """Makes the next update into a graph, which all later ones replay. None if there is nothing to capture."""
        self._graph: Step | None = None
        self.term_names: list[str] = []
        """The names of what `updates` yields, known from the first update on."""

    def add(
        self, round_: int, segment: Segment, reward: np.ndarray, columns: Mapping[str, np.ndarray] = NO_COLUMNS
    ) -> None:
        if self._world.rank == 0:
            self.log.add(round_, segment, reward, columns)
        else:  # Checkpoints take the first learner's log, so the others need not compress the round.
            self.replay.add(segment, reward, columns)

    def updates(self, loss: ReplayLoss, count: int, rng: np.random.Generator) -> Iterator[Tensor]:
        """Make `count` updates, one each time the iterator advances, and yield the batch means of the loss's terms.

        `loss` must be the same function in every call, since a graph replays the first one.
        """
        step = partial(self._step, loss)
        for first in range(0, count, UPDATES_PER_UPLOAD):
            size = min(UPDATES_PER_UPLOAD, count - first)
            uniforms = upload(rng.random((size, len(self._uniform))), self._device)
            noises = upload(rng.standard_normal((size, *self._noise.shape), np.float32), self._device)
            for uniform, noise in zip(uniforms, noises, strict=True):
                self._uniform.copy_(uniform)
                self._noise.copy_(noise)
                if self.capture is not None:
                    self._graph = self._captured(step, self.capture)
                    self.capture = None
                yield (self._graph or step)()

    def _captured(self, step: Step, capture: Callable[[Step], Step]) -> Step:
        changed = [*self._optimizer.parameters, *self._optimizer.tensors().values(), *self.replay.updated_tensors()]
        graph = checked_graph(step, changed, capture)
        self._optimizer.clear_gradients()  # A capture that broke off leaves gradients that were never computed.
        return graph

    def _step(self, loss: ReplayLoss) -> Tensor:
        """Sample a batch, take a step and report the losses. Nothing in it makes the host wait for the device."""
        batch_size = len(self._uniform)
        slots = self._world.agree(self.replay.draw(self._uniform))
        shard = self._world.shard(batch_size)
        batch = self.replay.at(slots[shard])._replace(noise=self._noise)
        terms = loss_terms(loss, batch)
        _check_masks_were_read(loss, batch)
        self.term_names = list(terms)

        weighted = self.replay.loss_weights(slots)[shard] * terms["loss"]
        (weighted.sum() / batch_size).backward()
        self._optimizer.step()

        own_terms = torch.stack([term.detach() for term in terms.values()], dim=1)
        all_terms = self._world.gather(own_terms, batch_size)
        self.replay.report_losses(slots, all_terms[:, 0])
        return all_terms.mean(0)


def _check_masks_were_read(loss: ReplayLoss, batch: ReplayBatch) -> None:
    """Refuse a loss whose targets would take in the values of illegal actions, which are never trained."""
    if batch.masks is not None and not batch.masks.was_next_read:
        raise BrokenRule(
            f"the target of {located(loss)} does not read batch.next_action_mask, so it would count on illegal "
            "actions. Choose the next action from self.masked(q_values, batch.next_action_mask), or set "
            "action_masks=false to play without masks"
        )
