"""A large minibatch is sharded among a CPU's threads, each of which takes its own rows through the whole network.

Threads that split every operation wait for each other hundreds of times an update, and so lose far more than the
moments that Ray's own processes take from one of them.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch import Tensor

from oppo_actors.determinism import threads
from oppo_actors.devices import keep_freed_memory

MIN_ROWS = 64
"""Each thread needs this many rows. With fewer, adding up the threads' gradients costs more than they save."""

Losses = Callable[[np.ndarray], Iterable[tuple[Tensor, Tensor]]]
"""Such a function takes some rows, and yields a loss and its statistics for each chunk of them."""


def backward(losses: Losses, rows: np.ndarray, parameters: list[Tensor], num_threads: int) -> Tensor:
    """Add the losses' gradients to the parameters', in a fixed order, and return the sum of the statistics."""
    if num_threads == 1 or rows.size < num_threads * MIN_ROWS or len(rows) < num_threads:
        statistics = []
        for loss, each in losses(rows):
            loss.backward()
            statistics.append(each)
        return torch.stack(statistics).sum(0)

    def on_one_thread(shard: np.ndarray) -> list[Tensor]:
        sums: list[Tensor] = []
        for loss, each in losses(shard):
            parts = [*torch.autograd.grad(loss, parameters), each]
            sums = [total.add_(part) for total, part in zip(sums, parts, strict=True)] if sums else parts
        return sums

    with threads(1):
        results = list(_pool(num_threads).map(on_one_thread, np.array_split(rows, num_threads)))
    for parameter, gradients in zip(parameters, zip(*results, strict=True), strict=False):
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)  # With the parameter's strides, as Adam needs.
        for gradient in gradients:
            parameter.grad += gradient
    return torch.stack([result[-1] for result in results]).sum(0)


@cache
def _pool(num_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(num_threads, initializer=_begin_thread)


def _begin_thread() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
