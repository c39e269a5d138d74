"""Sharing a large minibatch among a CPU's cores, each of which takes its own samples through the whole network.

Threads that split every operation wait for each other hundreds of times an update, and so lose far more than the
moments that Ray's own processes take from one of them.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch import Tensor

from oppo_actors.cpu.allocator import keep_freed_memory
from oppo_actors.exact import threads

MIN_ROWS = 64
"""For a lane. With fewer, adding up the lanes' gradients costs more than they save."""

Losses = Callable[[np.ndarray], Iterable[tuple[Tensor, Tensor]]]
"""From some rows to a loss and its statistics for each chunk of them."""


def backward(losses: Losses, rows: np.ndarray, parameters: list[Tensor], lanes: int) -> Tensor:
    """Add the losses' gradients to the parameters', in a fixed order, and return the sum of the statistics."""
    if lanes == 1 or len(rows) < lanes * MIN_ROWS:
        statistics = []
        for loss, each in losses(rows):
            loss.backward()
            statistics.append(each)
        return torch.stack(statistics).sum(0)

    def lane(share: np.ndarray) -> list[Tensor]:
        sums: list[Tensor] = []
        for loss, each in losses(share):
            parts = [*torch.autograd.grad(loss, parameters), each]
            sums = [total.add_(part) for total, part in zip(sums, parts, strict=True)] if sums else parts
        return sums

    with threads(1):
        results = list(_pool(lanes).map(lane, np.array_split(rows, lanes)))
    for parameter, gradients in zip(parameters, zip(*results, strict=True), strict=False):
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)  # With the parameter's strides, as Adam needs.
        for gradient in gradients:
            parameter.grad += gradient
    return torch.stack([result[-1] for result in results]).sum(0)


@cache
def _pool(lanes: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(lanes, initializer=_begin_lane)


def _begin_lane() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
