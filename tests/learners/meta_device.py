"""The `meta` device as a GPU's stand-in: it has shapes and no values, and is not the CPU."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")
_aten = torch.ops.aten


class DeviceWatch(TorchDispatchMode):
    """Lists the operations that mix the device's tensors with the host's, and counts the reads back to the host."""

    def __init__(self):
        super().__init__()
        self.mixed, self.reads, self.operations = [], 0, 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        if not any(each.is_meta for each in tensors):
            return operation(*arguments, **options)
        self.operations += 1
        first = arguments[0]
        if operation in (_aten._local_scalar_dense.default, _aten.item.default):
            self.reads += 1
            return torch.ones((), dtype=first.dtype).item()
        if operation is _aten._to_copy.default and options.get("device") == torch.device("cpu"):
            self.reads += 1
            return torch.ones(first.shape, dtype=options.get("dtype") or first.dtype)
        if operation is _aten.copy_.default:  # The one operation that may cross.
            self.reads += first.is_cpu
            return first
        if any(each.is_cpu and each.ndim for each in tensors):
            self.mixed.append(str(operation))
            return operation(*arguments, **options)
        return None if operation.overloadpacket is _aten._fused_adam_ else operation(*arguments, **options)


@contextmanager
def watched_meta_device():
    """With stand-ins for what only a real device has: pinned memory, autocast and a fused Adam."""
    autocast, is_on = torch.autocast, torch.is_autocast_enabled
    with (
        patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor),
        patch.object(
            torch, "autocast", lambda kind, *a, **k: nullcontext() if kind == "meta" else autocast(kind, *a, **k)
        ),
        patch.object(torch, "is_autocast_enabled", lambda kind: kind != "meta" and is_on(kind)),
        patch("torch.optim.adam._device_dtype_check_for_fused"),
        DeviceWatch() as watch,
    ):
        yield watch
