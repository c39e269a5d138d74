"""Notices which of a learner's attributes, and of the variables around it, have changed since it was built."""

from typing import Any

from torch import nn

from oppo_actors.bonuses.state import is_user_defined
from oppo_actors.fingerprints import fingerprint
from oppo_learners.learner import Learner
from oppo_learners.own_state.reads import globals_used, names_in, users_functions

_SET_BY_US = ("_training", "is_greedy", "records_log_probs")


def own_attributes(learner: Learner[Any]) -> dict[str, Any]:
    return {name: value for name, value in vars(learner).items() if name not in _SET_BY_US}


class Watch:
    """Holds a fingerprint of each attribute of a user's learner, and of each class or global variable that it uses.

    `parts` are the objects that others look after, such as the network. A change inside one of them does not count.
    """

    def __init__(self, learner: Learner[Any], parts: list[object]) -> None:
        self._learner = learner
        self._part_ids = set(map(id, parts))
        self._first_values = own_attributes(learner)
        self.code: list[object] = []
        """The functions and classes that the attributes held at first, in the same order in every process."""
        self._first_fingerprints = {
            name: fingerprint(value, self._part_ids, self.code) for name, value in self._first_values.items()
        }
        self._functions = list(users_functions(type(learner)))
        self._names_used = names_in(self._functions) - {"training"}
        # `StateGuard` looks after the user's own modules. A hook, as of weight normalisation, may set an attribute.
        modules = [part for part in parts if isinstance(part, nn.Module) and not is_user_defined(type(part))]
        self._library_modules = [module for module in modules if not module._forward_pre_hooks]
        self._first_outside = self._outside_fingerprints()

    def changed_attributes(self, known: set[str]) -> set[str]:
        """Return the attributes that were set, deleted or changed in place, apart from those `known` to have been."""
        values = own_attributes(self._learner)
        changed = values.keys() ^ self._first_values.keys()
        for name in values.keys() - changed - known:
            value = values[name]
            first_value = self._first_values[name]
            is_other_part = value is not first_value and {id(value), id(first_value)} & self._part_ids
            if is_other_part or fingerprint(value, self._part_ids) != self._first_fingerprints[name]:
                changed.add(name)
        return changed - known

    def changed_outside(self) -> str | None:
        """Describe a variable that has changed and is no attribute of the learner itself, if there is one."""
        changed = self._outside_fingerprints().items() - self._first_outside.items()
        return min(changed)[0] if changed else None

    def _outside_fingerprints(self) -> dict[str, bytes]:
        values = {f"the global variable {name}": value for (_, name), value in globals_used(self._functions).items()}
        for cls in filter(is_user_defined, type(self._learner).__mro__):
            for name, value in vars(cls).items():
                if not name.startswith(("__", "_abc_")):
                    values[f"{cls.__name__}.{name}, which belongs to the class"] = value
        for code in self.code:
            description = f"what the function {getattr(code, '__qualname__', '')} has captured"
            values[description] = values.get(description), code  # All lambdas of one method have the same name.
        fingerprints = {name: fingerprint(value, self._part_ids) for name, value in values.items()}
        for module in self._library_modules:
            unsaved = vars(module) | {name: module._buffers.get(name) for name in module._non_persistent_buffers_set}
            for name in self._names_used & unsaved.keys():
                description = f"the attribute {name} of a {type(module).__name__}, which is no saved buffer"
                fingerprints[description] = fingerprints.get(description, b"") + fingerprint(unsaved[name], set())
        return fingerprints
