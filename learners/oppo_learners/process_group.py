"""A process group tells a learner its rank among the run's learners, and sums tensors across them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class ProcessGroup:
    """Every learner holds the whole round and draws the same batches, but computes only its shard of each.

    So the batch, η₂ and every normaliser are global, and the number of learners changes only the rounding.
    """

    rank: int = 0
    size: int = 1
    all_reduce: Callable[[Tensor], None] | None = None
    """This replaces a tensor with its sum over the learners."""
    rounding_may_differ: bool = False
    """It is true if one computation can round differently on two learners, as on GPUs, above all of mixed models."""

    def shard(self, rows: int) -> slice:
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over the learners, in place. Every learner must make the same calls in the same order."""
        if self.all_reduce is not None:
            self.all_reduce(tensor)
        return tensor

    def broadcast(self, tensor: Tensor) -> Tensor:
        """Overwrite a tensor that each learner computed for itself with rank 0's, if they may have rounded apart."""
        return self.from_first(tensor) if self.rounding_may_differ else tensor

    def from_first(self, tensor: Tensor) -> Tensor:
        """Overwrite a tensor with rank 0's."""
        return self.sum(tensor.zero_() if self.rank else tensor)

    def copy_of_first(self, tensor: Tensor, device: torch.device, *, same_shape: bool = True) -> Tensor:
        """Return a copy of rank 0's tensor, which may have any dtype and lie anywhere. It is sent through `device`."""
        shape = list(tensor.shape)
        if not same_shape:
            shape = self.from_first(torch.tensor(shape, dtype=torch.int64, device=device)).tolist()
        copy = torch.zeros(shape, dtype=tensor.dtype, device=device)
        if self.rank == 0:
            copy.copy_(tensor)
        self.sum(copy.view(-1).view(torch.uint8))
        return copy.to(tensor.device)

    def gather(self, own: Tensor, rows: int) -> Tensor:
        """Return all `rows` rows of a tensor, given this learner's shard of them."""
        if self.size == 1:
            return own
        whole = own.new_zeros(rows, *own.shape[1:])
        whole[self.shard(rows)] = own
        return self.sum(whole)


SINGLE_LEARNER = ProcessGroup()
