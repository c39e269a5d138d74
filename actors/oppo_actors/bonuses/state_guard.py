"""Checks that a bonus, or a user's network, changes no state that a checkpoint or the actors' copies would miss."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from oppo_actors.bonuses.base import Bonus
from oppo_actors.bonuses.count_dicts import FIRST_CONTENTS, reads_add_nothing, saved_dicts
from oppo_actors.bonuses.state import is_user_defined, optimizers_of
from oppo_actors.errors import BrokenRule
from oppo_actors.fingerprints import fingerprint

_NOT_THE_USERS = frozenset({*vars(nn.Module()), FIRST_CONTENTS})
_BONUS_ADVICE = (
    "Register it as a buffer, keep it in a plain dict that __init__ makes and whose type stays the same, or define "
    "get_extra_state and set_extra_state."
)
_NETWORK_ADVICE = "Register it as a buffer, or define get_extra_state and set_extra_state."


class StateGuard:
    """Notices when a bonus or a network changes state that neither a checkpoint nor its broadcast weights would carry.

    Such state would make a resumed run differ from an uninterrupted one. The guard fingerprints the module's plain
    attributes when it is built, and `check` compares them with those fingerprints.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        for name, value in module.state_dict().items():
            if not isinstance(value, Tensor):
                raise BrokenRule(f"{type(module).__name__}.get_extra_state must return one tensor (at {name})")
        self._first_fingerprints = self.unsaved()
        self._first_shapes = _shapes_and_types(module)

    def check(self, advice: str | None = None) -> None:
        """Raise `BrokenRule` if an unsaved attribute has changed, or the shape or type of a saved tensor has."""
        altered = self.unsaved().items() - self._first_fingerprints.items()
        if altered:
            (_, owner, name), _ = min(altered)
            advice = advice or (_BONUS_ADVICE if isinstance(self._module, Bonus) else _NETWORK_ADVICE)
            raise BrokenRule(f"{owner} changes self.{name}, which a checkpoint would not hold. {advice}")
        for saved in saved_dicts(self._module):
            saved.check_newest()
        changed = _shapes_and_types(self._module).items() ^ self._first_shapes.items()
        if changed:
            raise BrokenRule(
                f"{type(self._module).__name__} changes the shape or type of {min(name for name, _ in changed)}, so a "
                "checkpoint could not be loaded. Keep what grows in a plain attribute, and define get_extra_state and "
                "set_extra_state."
            )

    def unsaved(self) -> dict[tuple[str, str, str], bytes]:
        """Return a fingerprint of each attribute that no checkpoint holds, by (module's path, class, attribute).

        That covers every attribute of the user's modules, unless a module defines `get_extra_state`, and is trusted. It
        also covers the floats of torch's layers, since a user's code might anneal one, such as a dropout rate.

        A checkpoint holds a saved dict's entries. So its fingerprint covers only what a restore takes from the
        constructor: its type, its first entries, and which attributes share it.
        """
        root = self._module
        saved = {id(each) for each in (*root.modules(), *optimizers_of(root).values(), *_saved_tensors(root).values())}
        dict_numbers: dict[int, int] = {}
        dict_traits = {}
        for each in saved_dicts(root):
            number = dict_numbers.setdefault(id(each.value), len(dict_numbers))
            dict_traits[id(each.module), each.name] = type(each.value).__name__, each.first_contents, number
        saved.update(dict_numbers)
        fingerprints = {}
        for path, module in root.named_modules():
            cls = type(module)
            if is_user_defined(cls) and cls.get_extra_state is nn.Module.get_extra_state:
                for name, value in _users_attributes(module).items():
                    unsaved_part = dict_traits.get((id(module), name), value)
                    fingerprints[path, cls.__name__, name] = fingerprint(unsaved_part, saved)
            elif cls.__module__.startswith("torch."):
                for name, value in vars(module).items():
                    if isinstance(value, float):
                        fingerprints[path, type(root).__name__, f"{path}.{name}"] = fingerprint(value, saved)
        return fingerprints


@contextmanager
def read_only(bonus: Bonus) -> Iterator[None]:
    """Raise `BrokenRule` if the block changes any of the bonus's parameters, buffers or saved dicts.

    An actor has only a copy of the bonus. What that copy learned would depend on which groups the actor plays.
    """
    before = [(name, tensor, tensor._version) for name, tensor in _saved_tensors(bonus).items()]
    dicts_before = [(saved, dict(saved.value)) for saved in saved_dicts(bonus)]
    with reads_add_nothing(bonus):
        yield
    after = _saved_tensors(bonus)
    changed = [name for name, tensor, version in before if after.get(name) is not tensor or tensor._version != version]
    changed += [saved.name for saved, entries in dicts_before if saved.value != entries]
    if changed:
        raise BrokenRule(
            f"{type(bonus).__name__}.{bonus._novelty_method} changes self.{changed[0]}, but each actor holds only a "
            "copy. Change it in observe, or keep it in an EpisodicBonus's memory, or make the bonus an OnlineBonus."
        )


def _users_attributes(module: nn.Module) -> dict[str, Any]:
    """Return the module's attributes and buffers, and those of its user-defined classes, without torch's own."""
    attributes: dict[str, Any] = {}
    for cls in filter(is_user_defined, type(module).__mro__):
        attributes |= vars(cls)
    attributes |= vars(module) | module._buffers
    return {
        name: value for name, value in attributes.items() if name not in _NOT_THE_USERS and not name.startswith("__")
    }


def _saved_tensors(bonus: nn.Module) -> dict[str, Tensor]:
    """Return the tensors of the `state_dict` without the extra state, which can be slow to gather."""
    return {
        f"{path}.{name}".removeprefix("."): tensor
        for path, module in bonus.named_modules()
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None and name not in module._non_persistent_buffers_set
    }


def _shapes_and_types(bonus: nn.Module) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in _saved_tensors(bonus).items()}
