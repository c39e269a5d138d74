"""For a run of one-sample steps, small parameters are copied into one array, in the layout that the kernels read."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn


class Packing:
    """A layer's weight becomes [taps × inputs, outputs], with the first `taps` of its kernel where that names it.

    Any other parameter keeps its shape. What a mask leaves out is not copied, and so never changes.
    """

    def __init__(self, module: nn.Module, taps: Mapping[nn.Module, int] | None = None) -> None:
        self.parameters = list(module.parameters())
        ends = np.cumsum([parameter.numel() for parameter in self.parameters])
        self._places: dict[Tensor, np.ndarray] = {
            parameter: np.arange(end - parameter.numel(), end).reshape(parameter.shape)
            for parameter, end in zip(self.parameters, ends, strict=True)
        }
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                outputs, inputs, *_ = layer.weight.shape
                by_tap = self._places[layer.weight].reshape(outputs, inputs, -1).transpose(2, 1, 0)
                self._places[layer.weight] = by_tap[: (taps or {}).get(layer)].reshape(-1, outputs)
        self._order = np.concatenate([places.ravel() for places in self._places.values()])

    def pack(self, tensors: Iterable[Tensor]) -> np.ndarray:
        """Copy the parameters, or tensors that together have a number for each of theirs."""
        return _joined(tensors)[self._order]

    def unpack(self, packed: np.ndarray, tensors: Sequence[Tensor]) -> None:
        joined = _joined(tensors)
        joined[self._order] = packed
        for tensor, part in zip(tensors, torch.from_numpy(joined).split([t.numel() for t in tensors]), strict=True):
            tensor.detach().copy_(part.view(tensor.shape))

    def views(self, packed: np.ndarray) -> dict[Tensor, np.ndarray]:
        """Return each parameter's part of a packed array."""
        parts = np.split(packed, np.cumsum([places.size for places in self._places.values()])[:-1])
        return {
            key: part.reshape(places.shape) for (key, places), part in zip(self._places.items(), parts, strict=True)
        }


def _joined(tensors: Iterable[Tensor]) -> np.ndarray:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).numpy()
