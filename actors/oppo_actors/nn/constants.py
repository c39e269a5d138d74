"""Small fixed arrays as tensors, for objects that are no modules and so are never moved to a device."""

from functools import cache

import numpy as np
import torch
from torch import Tensor


def constant(array: np.ndarray, device: torch.device) -> Tensor:
    """Return the array as a tensor, which must not be changed.

    Each device gets one copy, since a GPU would have to wait for another, and a CUDA graph could not hold it.
    """
    if torch.compiler.is_compiling():  # An export's tensors are stand-ins, which must not outlive it.
        return torch.tensor(array, device=device)
    return _kept_copy(array.tobytes(), array.dtype, array.shape, device)


@cache
def _kept_copy(data: bytes, dtype: np.dtype, shape: tuple[int, ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # Otherwise no later loss could use it.
        return torch.tensor(np.frombuffer(data, dtype).reshape(shape), device=device)
