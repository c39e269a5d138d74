"""A learner's place among the run's learners."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class ProcessGroup:
    """Every learner holds the whole round and draws the same batches, but computes only its share of each.

    So the batch, η₂ and every normaliser are global, and the number of learners changes only the rounding.
    """

    rank: int = 0
    size: int = 1
    all_reduce: Callable[[Tensor], None] | None = None
    """Replaces a tensor with its sum over the learners."""
    may_round_apart: bool = False
    """Whether the same sum can come out differently on two learners, as it can on GPUs, and most on mixed models."""

    def shard(self, rows: int) -> slice:
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        """In place. Every learner must make the same calls in the same order."""
        if self.all_reduce is not None:
            self.all_reduce(tensor)
        return tensor

    def agree(self, tensor: Tensor) -> Tensor:
        """Replace, in place, something that each learner computed for itself with the first one's result."""
        if self.may_round_apart:
            self.sum(tensor.zero_() if self.rank else tensor)
        return tensor

    def gather(self, own: Tensor, rows: int) -> Tensor:
        """From each learner's share of so many rows to all of them."""
        if self.size == 1:
            return own
        whole = own.new_zeros(rows, *own.shape[1:])
        whole[self.shard(rows)] = own
        return self.sum(whole)


SINGLE_LEARNER = ProcessGroup()
