"""What each setting means, as the manual's reference and the terminal's listing give it.

A meaning is written once, in the code: in the docstring under a field, or in the `description` of a bonus's argument.
"""

import ast
import inspect
import itertools
import textwrap
from functools import cache
from typing import Any

import numpy as np
from pydantic import BaseModel

from oppo_actors.fields import Settings
from oppo_dist.config.keys import OPEN_SECTIONS
from oppo_dist.config.placement import Budget, Placement
from oppo_learners.experiment import experiment_class
from oppo_learners.registry import algorithms

WORDED_DEFAULTS = {
    "env": "required",
    "pictures": "computed",
    "missions": "computed",
    "action_masks": "computed",
    "parent_sha256": "computed",
    "search_sha256": "computed",
    "sha256.NAME": "computed",
    "bonus.sha256": "computed",
    "tile.map": "default",
    "actors": "auto",
    "learner_threads": "auto",
}
"""The defaults that a user would not write as the value that a config holds."""


def meanings() -> dict[str, str]:
    """Return the meaning of every key but the bonuses' own arguments. An open section's key is as `env_kwargs.NAME`."""
    experiment = experiment_class(algorithms().values())
    found = _meanings_in(Budget) | _meanings_in(experiment) | _meanings_in(Placement)
    return {f"{key}.NAME" if key in OPEN_SECTIONS else key: meaning for key, meaning in found.items()}


def bonus_meanings(name: str) -> dict[str, str]:
    """Return the meaning of each key that a built-in bonus adds, such as `bonus.alpha`. This loads torch."""
    from oppo_actors.bonuses.building import SHARED_SETTINGS, bonus_class, own_settings

    fields = own_settings(bonus_class(name)).model_fields
    return {f"bonus.{key}": field.description or "" for key, field in fields.items() if key not in SHARED_SETTINGS}


def _meanings_in(model: type[BaseModel], prefix: str = "") -> dict[str, str]:
    """Return the meanings of a model's fields by their dotted keys. A field with no docstring has an empty one."""
    docstrings: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, Settings):
            docstrings |= attribute_docstrings(base)
    found: dict[str, str] = {}
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            found |= _meanings_in(type(field.default), f"{prefix}{name}.")
        else:
            found[prefix + name] = docstrings.get(name, "")
    return found


@cache
def attribute_docstrings(cls: type) -> dict[str, str]:
    """Return the docstring under each attribute that a class itself defines, as one line.

    Python discards such docstrings, so they are read from the source. Pydantic can do that too, but only while the
    class is created, which every process of a run would pay for.
    """
    found = {}
    for statement, following in itertools.pairwise(_class_body(cls)):
        match statement, following:
            case (
                ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                ast.Expr(ast.Constant(str(docstring))),
            ):
                found[name] = " ".join(docstring.split())
    return found


def _class_body(cls: type) -> list[ast.stmt]:
    """Return the statements of a class, or none if it has no source, as when it was made at run time."""
    try:
        source = inspect.getsource(cls)
    except (OSError, TypeError):
        return []
    definition = ast.parse(textwrap.dedent(source)).body[0]
    return definition.body if isinstance(definition, ast.ClassDef) else []


def spelled(value: Any) -> str:
    """Return a value as a user would write it, such as `250k`, `1e-4` or `null`."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    if isinstance(value, int):
        for suffix, unit in ("B", 10**9), ("M", 10**6), ("k", 10**3):
            if value >= unit and value % 1000 == 0:
                return f"{value / unit:.12g}{suffix}"
    if isinstance(value, float):
        is_small = 0 < abs(value) < 0.001
        return np.format_float_scientific(value, trim="-", exp_digits=1) if is_small else f"{value:.12g}"
    return str(value)
