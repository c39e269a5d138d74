"""Gradient steps on minibatches of one round, for any loss: sharding among learners and threads, and summing chunks."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from oppo_actors.devices import upload
from oppo_actors.errors import BrokenRule
from oppo_actors.nn.inference import evaluating
from oppo_actors.rollout.transitions import Transitions
from oppo_learners.encoders.agent_network import AgentNetwork, Outputs
from oppo_learners.on_policy.passes import Passes
from oppo_learners.optim.adam import Adam
from oppo_learners.optim.loss_terms import loss_terms, same_term_names
from oppo_learners.optim.threaded_backward import backward
from oppo_learners.optim.torch_optimizer import TorchOptimizer
from oppo_learners.process_group import ProcessGroup

RowTargets = TypeVar("RowTargets", bound=tuple[Tensor, ...])
"""A `NamedTuple` of the learner's own, whose tensors each have a row for each transition."""


@dataclass(frozen=True)
class RoundBatch(Generic[Outputs, RowTargets]):
    """Some rows of the round, with what the network makes of them and what the learner wants of them."""

    transitions: Transitions
    outputs: Outputs
    targets: RowTargets
    _network: AgentNetwork[Outputs]
    _head_inputs: Tensor

    @cached_property
    def features(self) -> Tensor:
        """What the network has made of each observation before its last layers, [rows, features], in fp32."""
        return self._network.public_features(self._head_inputs)


class RoundTrainer:
    """Trains on one round. Every learner of a run takes the same minibatches, and computes its own shard of each."""

    def __init__(
        self,
        loss: Callable[[RoundBatch[Any, Any]], Tensor],
        passes: Passes,
        optimizer: Adam | TorchOptimizer,
        world: ProcessGroup,
        num_threads: int,
    ) -> None:
        self._network = passes.network
        self._loss = loss
        self._passes = passes
        self._optimizer = optimizer
        self._world = world
        self._device = passes.device
        self._num_threads = num_threads
        self.term_names: list[str] = []
        """The names of the columns that `train` returns."""

    def train(
        self,
        targets: RowTargets,
        epochs: int,
        minibatches: int,
        rng: np.random.Generator | None,
        adjust_targets: Callable[[RowTargets, Tensor], RowTargets] | None,
    ) -> Tensor:
        """Make an update for each minibatch, and return the minibatch means of the loss's terms: [updates, terms]."""
        targets = _map_targets(targets, lambda column: column.detach().to(self._device))
        if rng is None and epochs > 1:
            self._passes.keep_notes()
        own_shares = []
        for _ in range(epochs):
            for minibatch in self._passes.minibatches(minibatches, rng):
                adjusted = targets
                if adjust_targets is not None:
                    adjusted = adjust_targets(targets, upload(minibatch.ravel(), self._device))
                own_shares.append(self._step(adjusted, minibatch))
        return self._world.sum(torch.stack(own_shares))

    def _step(self, targets: tuple[Tensor, ...], minibatch: np.ndarray) -> Tensor:
        """Make one update, and return this learner's share of each term's mean. It never waits for the device."""

        def chunk_losses(part: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
            for chunk in self._passes.chunks(part):
                outputs = self._network.legal_outputs(chunk.features, chunk.transitions.action_mask)
                own_targets = _rows_of(targets, chunk.rows)
                batch = RoundBatch(chunk.transitions, outputs, own_targets, self._network, chunk.features)
                terms = loss_terms(self._loss, batch, len(chunk.rows))
                self.term_names = same_term_names(self.term_names, list(terms))
                yield terms["loss"].sum() / minibatch.size, torch.stack(list(terms.values())).detach().sum(1)

        shard = minibatch[self._world.shard(len(minibatch))]
        if len(shard):
            sums = backward(chunk_losses, shard, self._optimizer.parameters, self._num_threads)
        else:  # There are fewer sequences than learners. Zeros must join the sum, and a trial tells how many.
            with torch.no_grad(), evaluating(self._network):
                _, trial_sums = next(chunk_losses(minibatch[:1]))
            sums = torch.zeros_like(trial_sums)
        self._optimizer.step()
        return sums / minibatch.size


def as_row_targets(targets: Any, shape: tuple[int, int]) -> Any:
    """Return a round's targets as a named tuple of tensors with T × N rows. A dict's tensors are [T, N, ...]."""
    steps, envs = shape
    is_dict = isinstance(targets, Mapping)
    by_name = targets if is_dict else targets._asdict()
    first_axes = shape if is_dict else (steps * envs,)
    for name, target in by_name.items():
        if tuple(np.shape(target)[: len(first_axes)]) != first_axes:
            raise BrokenRule(
                f"the shape of the target {name} should begin with {list(first_axes)}, and is {list(np.shape(target))}"
            )
    if not is_dict:
        return targets
    columns = [target if isinstance(target, Tensor) else torch.tensor(target) for target in by_name.values()]
    named_tuple = type("Targets", (_ReadableByKey, namedtuple("Targets", by_name)), {})
    return named_tuple(*(column.flatten(0, 1) for column in columns))


class _ReadableByKey(tuple[Tensor, ...]):
    """Lets a named tuple that was made from a dict be read as that dict was, too."""

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, key) if isinstance(key, str) else super().__getitem__(key)


def _rows_of(targets: RowTargets, rows: Tensor) -> RowTargets:
    return _map_targets(targets, lambda column: column[rows])


def _map_targets(targets: RowTargets, function: Callable[[Tensor], Tensor]) -> RowTargets:
    named_tuple: Any = type(targets)
    return named_tuple(*map(function, targets))
