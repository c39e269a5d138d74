"""Settings as a flat mapping from dotted keys to values, and the reading of one value."""

import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from oppo_dist.config.placement import Budget, Placement
from oppo_dist.errors import InputError, nearest
from oppo_learners.settings import Experiment

Flat = dict[str, Any]


def fields_of(model: type[BaseModel], prefix: str = "") -> dict[str, FieldInfo]:
    found: dict[str, FieldInfo] = {}
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            found |= fields_of(type(field.default), f"{prefix}{name}.")
        else:
            found[prefix + name] = field
    return found


FIELDS = fields_of(Experiment) | fields_of(Budget) | fields_of(Placement)
SECTIONS = {key.partition(".")[0] for key in FIELDS if "." in key}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Flat:
    """Nested and dotted keys mix freely, in any letter case. `bonus: rnd` is short for `bonus.name: rnd`."""
    flat: Flat = {}
    for name, value in settings.items():
        key = prefix + str(name).strip().lower().replace("-", "_")
        if key in SECTIONS and (value is None or isinstance(value, Mapping)):
            entries = flatten(value or {}, f"{key}.")
        else:
            entries = {"bonus.name" if key == "bonus" else key: value}
        if twice := flat.keys() & entries.keys():
            raise InputError(f"{min(twice)} is given twice")
        flat |= entries
    return flat


def nest(flat: Flat) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, dot, name = key.partition(".")
        if dot:
            nested.setdefault(section, {})[name] = value
        else:
            nested[key] = value
    return nested


def read_value(key: str, value: Any, fields: Mapping[str, FieldInfo] = FIELDS) -> Any:
    if key not in fields:
        namesakes = [known for known in fields if known.rpartition(".")[2] == key.rpartition(".")[2]]
        hint = " or ".join(namesakes) or nearest(key, fields)
        raise InputError(f"unknown setting {reprlib.repr(key)}; the nearest is {hint}")
    with refusals(key):
        return _adapter(fields[key]).validate_python(value)


@contextmanager
def refusals(key: str = "") -> Iterator[None]:
    """Turn what the lower packages and pydantic raise into one `InputError`."""
    try:
        yield
    except ValidationError as error:
        raise InputError(_describe(error, key)) from None
    except ValueError as error:
        raise InputError(str(error)) from None


@cache
def _adapter(field: FieldInfo) -> TypeAdapter:
    annotation: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _describe(error: ValidationError, key: str) -> str:
    first = error.errors()[0]
    key = key or ".".join(map(str, first["loc"]))
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not key:
        return problem
    if first["type"] == "literal_error":
        problem += (
            f"; the nearest is {nearest(str(first['input']), re.findall(r'[a-z0-9_]+(?=.(?:,| or|$))', problem))}"
        )
    return f"{key} cannot be {reprlib.repr(first['input'])}: {problem}"
