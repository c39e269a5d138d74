"""bf16 copies of large weights that outlast an update.

At a small batch, rounding such a weight and widening its gradient take longer than the products themselves.
"""

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_copies = WeakIdKeyDictionary()


def keep_rounded(weight: Tensor) -> None:
    """From now on its gradient in bf16 layers goes to the copy. Whoever steps it outside PyTorch has to write both."""
    _copies[weight] = weight.detach().bfloat16().requires_grad_(), weight._version


def rounded(weight: Tensor) -> Tensor:
    """The copy, made afresh if PyTorch has changed the weight; or the weight itself, if it has none."""
    if weight not in _copies:
        return weight
    if _copies[weight][1] != weight._version:
        keep_rounded(weight)
    copy: Tensor = _copies[weight][0]
    return copy
