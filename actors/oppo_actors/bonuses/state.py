"""This module saves a bonus with no code from its author, and refuses one that keeps state which would be lost."""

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
from oppo_actors.bonuses.base import Bonus, EpisodicBonus, LearnerOnly
from oppo_actors.determinism import load_module, load_optimizer, optimizer_state, to_arrays
from oppo_actors.errors import BrokenRule

_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))
_CODE = (type, types.FunctionType, types.MethodType, types.ModuleType)


def bonus_state(bonus: Bonus) -> Arrays:
    """Return the `state_dict` and the optimisers, and for a user's code its modes, frozen flags and gradients."""
    arrays = prefixed("module", to_arrays(bonus.state_dict()))
    for path, optimizer in _optimizers(bonus).items():
        arrays |= prefixed(path, optimizer_state(optimizer))
    if any(is_user_defined(type(module)) for module in bonus.modules()):
        arrays["training"] = np.array([module.training for module in bonus.modules()], bool)
        arrays["requires_grad"] = np.array([parameter.requires_grad for parameter in bonus.parameters()], bool)
    if is_user_defined(type(bonus)):  # It may accumulate gradients over several rounds.
        gradients = {name: each.grad for name, each in bonus.named_parameters() if each.grad is not None}
        arrays |= prefixed("gradients", to_arrays(gradients))
    return arrays


def shared_state(bonus: nn.Module) -> dict[str, Tensor]:
    """Return the `state_dict` that the actors get, which leaves out each `LearnerOnly` module."""
    with without_learner_only(bonus):
        return bonus.state_dict()


def load_shared_state(bonus: nn.Module, arrays: Arrays) -> None:
    with without_learner_only(bonus):
        load_module(bonus, arrays)


def learner_only_modules(bonus: nn.Module) -> nn.ModuleList:
    return nn.ModuleList(module for module in bonus.modules() if isinstance(module, LearnerOnly))


@contextmanager
def without_learner_only(bonus: nn.Module) -> Iterator[None]:
    """Detach those modules for a block, since even gathering their state can take long."""
    found = [(parent, *child) for parent in bonus.modules() for child in parent.named_children()]
    found = [each for each in found if isinstance(each[2], LearnerOnly)]
    for parent, name, _ in found:
        parent._modules[name] = None
    try:
        yield
    finally:
        for parent, name, module in found:
            parent._modules[name] = module


def restore_bonus(bonus: Bonus, arrays: Arrays) -> None:
    load_module(bonus, under("module", arrays))
    for path, optimizer in _optimizers(bonus).items():
        load_optimizer(optimizer, under(path, arrays))
    for module, is_training in zip(bonus.modules(), arrays.get("training", ()), strict=False):  # Format 1 lacks it.
        module.training = bool(is_training)
    for parameter, is_trained in zip(bonus.parameters(), arrays.get("requires_grad", ()), strict=False):
        parameter.requires_grad_(bool(is_trained))
    for name, gradient in under("gradients", arrays).items():
        parameter = bonus.get_parameter(name)
        parameter.grad = torch.empty_like(parameter).copy_(torch.tensor(gradient))


class StateGuard:
    """This notices a bonus or a network that changes state which no checkpoint or broadcast of weights would carry."""

    def __init__(self, bonus: nn.Module) -> None:
        self._bonus = bonus
        for name, value in bonus.state_dict().items():
            if not isinstance(value, Tensor):
                raise BrokenRule(f"{type(bonus).__name__}.get_extra_state must return one tensor (at {name})")
        self._start, self._layout = self.unsaved(), _layout(bonus)

    def check(self, advice: str = "Register it as a buffer, or define get_extra_state and set_extra_state.") -> None:
        if altered := self.unsaved().items() - self._start.items():
            (_, owner, name), _ = min(altered)
            raise BrokenRule(f"{owner} changes self.{name}, which a checkpoint would not hold. {advice}")
        if changed := _layout(self._bonus).items() ^ self._layout.items():
            raise BrokenRule(
                f"{type(self._bonus).__name__} changes the shape or type of {min(name for name, _ in changed)}, so a "
                "checkpoint could not be loaded. Keep what grows in a plain attribute, and define get_extra_state and "
                "set_extra_state."
            )

    def unsaved(self) -> dict[tuple[str, str, str], bytes]:
        """Return a digest of each attribute of the user's modules, except modules that save their own extra state."""
        bonus = self._bonus
        saved = {id(part) for part in (*bonus.modules(), *_optimizers(bonus).values(), *_saved_tensors(bonus).values())}
        digests = {}
        for path, module in bonus.named_modules():
            kind = type(module)
            if is_user_defined(kind) and kind.get_extra_state is nn.Module.get_extra_state:
                shared = {key: v for cls in kind.__mro__ if is_user_defined(cls) for key, v in vars(cls).items()}
                for name, value in (shared | vars(module) | module._buffers).items():
                    if name not in _TORCH_ATTRIBUTES and not name.startswith("__"):
                        digests[path, kind.__name__, name] = _digest(value, saved)
            elif not is_user_defined(kind):  # A bonus might anneal a torch layer's number, such as a dropout rate.
                for name, value in vars(module).items():
                    if kind.__module__.startswith("torch.") and isinstance(value, float):
                        digests[path, type(bonus).__name__, f"{path}.{name}"] = _digest(value, saved)
        return digests


@contextmanager
def read_only(bonus: Bonus) -> Iterator[None]:
    """Raise if the block changes the bonus, since what an actor's copy learned would depend on the groups it hosts."""
    before = [(name, tensor, tensor._version) for name, tensor in _saved_tensors(bonus).items()]
    yield
    after = _saved_tensors(bonus)
    for name, tensor, version in before:
        if after.get(name) is not tensor or tensor._version != version:
            method = "step" if isinstance(bonus, EpisodicBonus) else "novelty"
            raise BrokenRule(
                f"{type(bonus).__name__}.{method} changes self.{name}, but each actor holds only a copy. Change it in "
                "observe, or keep it in an EpisodicBonus's memory, or make the bonus an OnlineBonus."
            )


def _digest(value: Any, saved: set[int]) -> bytes:
    """Hash the data that can be reached from `value`, leaving out code and the objects whose ids are in `saved`."""

    class Reader(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if id(part) in saved or isinstance(part, _CODE):
                return "kept"
            return part.detach().cpu().numpy().tobytes() if isinstance(part, Tensor) else None

    digest = hashlib.sha256()
    with suppress(TypeError, pickle.PicklingError):  # An open file or a lock is no state to resume from.
        Reader(types.SimpleNamespace(write=digest.update)).dump(value)
    return digest.digest()


def _saved_tensors(bonus: nn.Module) -> dict[str, Tensor]:
    """Return the tensors of the `state_dict` without the extra state, which can be slow to gather."""
    return {
        f"{path}.{name}".removeprefix("."): tensor
        for path, module in bonus.named_modules()
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None and name not in module._non_persistent_buffers_set
    }


def _layout(bonus: nn.Module) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in _saved_tensors(bonus).items()}


def is_user_defined(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("torch", "oppo_actors", "oppo_learners", "abc", "builtins")


def _optimizers(bonus: nn.Module) -> dict[str, torch.optim.Optimizer]:
    return {
        f"{prefix}.{name}": value
        for prefix, module in bonus.named_modules(prefix="bonus")
        for name, value in vars(module).items()
        if isinstance(value, torch.optim.Optimizer)
    }
