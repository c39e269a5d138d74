"""Saving a bonus with no code from its author: its `state_dict`, its optimisers, and the switches of its layers."""

import hashlib
import pickle
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.bonuses.base import Bonus
from oppo_actors.determinism import load_module, load_optimizer, optimizer_state, to_arrays
from oppo_actors.errors import BrokenRule

_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))
_CODE = (type, types.FunctionType, types.MethodType, types.ModuleType)


def bonus_state(bonus: Bonus) -> Arrays:
    arrays = prefixed("module", to_arrays(bonus.state_dict()))
    for path, value in _attributes(bonus):
        if isinstance(value, torch.optim.Optimizer):
            arrays |= prefixed(path, optimizer_state(value))
    if any(is_users(type(module)) for module in bonus.modules()):
        arrays |= _switches(bonus)
    if is_users(type(bonus)):  # It may be gathering them over several rounds.
        gradients = {name: each.grad for name, each in bonus.named_parameters() if each.grad is not None}
        arrays |= prefixed("gradients", to_arrays(gradients))
    return arrays


def restore_bonus(bonus: Bonus, arrays: Arrays) -> None:
    load_module(bonus, under("module", arrays))
    for path, value in _attributes(bonus):
        if isinstance(value, torch.optim.Optimizer):
            load_optimizer(value, under(path, arrays))
    for module, is_training in zip(bonus.modules(), arrays.get("training", ()), strict=False):  # Not in format 1.
        module.training = bool(is_training)
    for parameter, is_trained in zip(bonus.parameters(), arrays.get("requires_grad", ()), strict=False):
        parameter.requires_grad_(bool(is_trained))
    for name, gradient in under("gradients", arrays).items():
        parameter = bonus.get_parameter(name)
        parameter.grad = torch.empty_like(parameter).copy_(torch.tensor(gradient))


def _switches(bonus: Bonus) -> Arrays:
    return {
        "training": np.array([module.training for module in bonus.modules()], bool),
        "requires_grad": np.array([parameter.requires_grad for parameter in bonus.parameters()], bool),
    }


class StateGuard:
    """Notices a bonus that keeps changing state where no checkpoint or broadcast would carry it."""

    def __init__(self, bonus: Bonus) -> None:
        self._bonus = bonus
        for name, value in bonus.state_dict().items():
            if not isinstance(value, Tensor):
                raise BrokenRule(f"{type(bonus).__name__}.get_extra_state must return one tensor (at {name})")
        self._start, self._layout = self._unsaved(), _layout(bonus)

    def check(self) -> None:
        if altered := self._unsaved().items() - self._start.items():
            (_, owner, name), _ = min(altered)
            raise BrokenRule(
                f"{owner} changes self.{name}, which a checkpoint would not hold. "
                "Register it as a buffer, or define get_extra_state and set_extra_state."
            )
        if changed := _layout(self._bonus).items() ^ self._layout.items():
            raise BrokenRule(
                f"the bonus changes the shape or type of {min(name for name, _ in changed)}, so a checkpoint could not "
                "be loaded. Keep what grows in a plain attribute, and define get_extra_state and set_extra_state."
            )

    def _unsaved(self) -> dict[tuple[str, str, str], bytes]:
        """A digest of each attribute of the user's own modules, but for those that save their state themselves."""
        bonus = self._bonus
        optimizers = [value for _, value in _attributes(bonus) if isinstance(value, torch.optim.Optimizer)]
        saved = {id(part) for part in (*bonus.modules(), *optimizers, *_saved_tensors(bonus).values())}
        digests = {}
        for path, module in bonus.named_modules():
            if is_users(type(module)) and type(module).get_extra_state is nn.Module.get_extra_state:
                shared = {key: v for cls in type(module).__mro__ if is_users(cls) for key, v in vars(cls).items()}
                for name, value in (shared | vars(module) | module._buffers).items():
                    if name not in _TORCH_ATTRIBUTES and not name.startswith("__"):
                        digests[path, type(module).__name__, name] = _digest(value, saved)
            elif not is_users(type(module)):  # Such as a dropout layer's rate, which a bonus might anneal.
                for name, value in vars(module).items():
                    if type(module).__module__.startswith("torch.") and isinstance(value, float):
                        digests[path, type(bonus).__name__, f"{path}.{name}"] = _digest(value, saved)
        return digests


@contextmanager
def read_only(bonus: Bonus) -> Iterator[None]:
    """Around scoring. What an actor's copy learned would depend on which groups that actor hosts."""
    before = [(name, tensor, tensor._version) for name, tensor in _saved_tensors(bonus).items()]
    yield
    after = _saved_tensors(bonus)
    for name, tensor, version in before:
        if after.get(name) is not tensor or tensor._version != version:
            raise BrokenRule(
                f"{type(bonus).__name__}.novelty changes self.{name}, but each actor holds only a copy. "
                "Change it in observe, or make the bonus an OnlineBonus."
            )


def _digest(value: Any, saved: set[int]) -> bytes:
    """Of the data that can be reached from `value`, leaving out code and whatever is `saved`."""

    class Reader(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if id(part) in saved or isinstance(part, _CODE):
                return "kept"
            return part.detach().cpu().numpy().tobytes() if isinstance(part, Tensor) else None

    digest = hashlib.sha256()
    with suppress(TypeError, pickle.PicklingError):  # An open file or a lock is no state to resume from.
        Reader(types.SimpleNamespace(write=digest.update)).dump(value)
    return digest.digest()


def _saved_tensors(bonus: Bonus) -> dict[str, Tensor]:
    """Those of the `state_dict`, without the extra state, which can be slow to gather."""
    return {
        f"{path}.{name}".removeprefix("."): tensor
        for path, module in bonus.named_modules()
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None and name not in module._non_persistent_buffers_set
    }


def _layout(bonus: Bonus) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in _saved_tensors(bonus).items()}


def is_users(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("torch", "oppo_actors", "abc", "builtins")


def _attributes(bonus: Bonus) -> Iterator[tuple[str, Any]]:
    for prefix, module in bonus.named_modules(prefix="bonus"):
        for name, value in vars(module).items():
            if name not in _TORCH_ATTRIBUTES:
                yield f"{prefix}.{name}", value
