"""Settings as a flat mapping from dotted keys to values, and the reading of one value."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Annotated, Any, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from oppo_actors.fields import FileText, Flat, parse_whole
from oppo_actors.spelling import near_match
from oppo_dist.config.placement import Budget, Placement
from oppo_dist.config.redis_url import URL_START, check_url, quoted
from oppo_dist.errors import InputError, suggestion
from oppo_learners.registry import FullExperiment

MAX_VALUE_CHARACTERS = 4096  # This limits any value but a file's text, which has a limit of its own.


def fields_of(model: type[BaseModel], prefix: str = "") -> dict[str, FieldInfo]:
    found: dict[str, FieldInfo] = {}
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            found |= fields_of(type(field.default), f"{prefix}{name}.")
        else:
            found[prefix + name] = field
    return found


FIELDS = fields_of(FullExperiment) | fields_of(Budget) | fields_of(Placement)
OPEN_SECTIONS = {name for name, field in FIELDS.items() if get_origin(field.annotation) is dict}
"""The keys in these sections, such as `env_kwargs.size`, are the user's own, and keep their letter case."""
FIELDS = {key: field for key, field in FIELDS.items() if key not in OPEN_SECTIONS}
SECTIONS = {key.partition(".")[0] for key in FIELDS if "." in key}
FILE_TEXTS = {key: mark for key, field in FIELDS.items() for mark in field.metadata if isinstance(mark, FileText)}

# What other libraries call a setting, where the nearest spelling would point to the wrong one.
_OTHER_NAMES = {
    "lr": "learning_rate",
    "env": "game env_id env_name",
    "gamma": "discount",
    "frames": "steps timesteps total_timesteps total_steps budget",
    "rollout_steps": "num_steps n_steps rollout_fragment_length",
    "actors": "workers num_workers num_env_runners",
    "atari.sticky": "repeat_action_probability",
    "ppo.entropy": "ent_coef",
    "ppo.value_weight": "vf_coef",
    "rainbow.replay_capacity": "buffer_size",
    "rainbow.min_replay_steps": "learning_starts min_replay_history",
    "start_from": "from parent init_from pretrained",
    "eval_every": "eval_freq evaluation_interval",
    "the flag --out": "out output out_dir",
}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Flat:
    """Return dotted, lower-case keys from any mix of nested and dotted ones. `bonus: rnd` means `bonus.name: rnd`."""
    flat: Flat = {}
    for name, value in settings.items():
        key = prefix + str(name).strip().lower().replace("-", "_")
        section, dot, own_name = str(name).strip().partition(".")
        if not prefix and (section := section.lower().replace("-", "_")) in OPEN_SECTIONS:
            entries = _open_entries(section, {own_name: value} if dot else value)
        elif key == "bonus" and not isinstance(value, Mapping):
            entries = {"bonus.name": "none" if value is None else value}
        elif key in SECTIONS and (value is None or isinstance(value, Mapping)):
            entries = flatten(value or {}, f"{key}.")
        else:
            entries = {key: value}
        if twice := flat.keys() & entries.keys():
            raise InputError(f"{quoted(min(twice))} is given twice")
        flat |= entries
    return flat


def is_open(key: str) -> bool:
    return key.partition(".")[0] in OPEN_SECTIONS


def _open_entries(section: str, value: Any) -> Flat:
    if not isinstance(value, Mapping | None):
        raise InputError(f"{section} is a section, and takes no value of its own; set a key in it, as {section}.NAME")
    for name in value or {}:
        if not str(name).strip().isidentifier():
            raise InputError(
                f"{section}.{name!s:.60} is no argument's name. To nest values, give a mapping, as {{a: 1}}"
            )
    return {f"{section}.{str(name).strip()}": each for name, each in (value or {}).items()}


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
    if is_open(key):  # Only the code that takes it knows its type.
        return str(value) if key.startswith("sha256.") else value
    if key not in fields:
        raise InputError(describe_unknown(key, fields))
    reader = adapter(fields[key])
    if isinstance(value, str) and key not in FILE_TEXTS:
        value = value.strip()
        if len(value) > MAX_VALUE_CHARACTERS:
            raise InputError(f"{key} is longer than the limit of {MAX_VALUE_CHARACTERS:,} characters")
        if value.lower() in ("none", "null"):
            with suppress(ValidationError):
                return reader.validate_python(None)
        if not value and key in FIELDS:
            raise InputError(f"{key} is empty; give it a value, or leave it out")
    if key == "redis" and value is not None:
        check_url(value)
    elif key in FIELDS and URL_START.search(str(value)):
        raise InputError(f"{key} cannot be a Redis URL; that goes in redis")
    with refusals(key):
        return reader.validate_python(value)


def guess_type(value: Any) -> Any:
    """Return the number, the boolean or the None that a text spells, or else the value as it is."""
    if isinstance(value, list | tuple):
        return [guess_type(item) for item in value]
    if not isinstance(value, str):
        return value
    for read in (int, float, parse_whole):
        with suppress(ValueError):
            return read(value)
    return {"true": True, "false": False, "null": None, "none": None}.get(value.strip().lower(), value)


def describe_unknown(key: str, known: Collection[str]) -> str:
    if key in SECTIONS:
        example = next(each for each in FIELDS if each.startswith(f"{key}."))
        return f"{key} is a section, and takes no value of its own; set a key in it, such as {example}"
    name = key.rpartition(".")[2]
    hints = [each for each in known if each.rpartition(".")[2] == name]
    hints = hints or [ours for ours, theirs in _OTHER_NAMES.items() if name in theirs.split()]
    section, dot, _ = key.rpartition(".")
    if section in SECTIONS:  # Or the section's name alone would make any two of its keys look alike.
        match = near_match(name, [each.removeprefix(section + dot) for each in known if each.startswith(section + dot)])
        match = match and section + dot + match
    else:
        match = near_match(key, [*known, "preset", *SECTIONS, *OPEN_SECTIONS])
    hint = " or ".join(hints) or match
    return f"unknown setting {quoted(key)}" + (f"; the nearest is {hint}" if hint else "")


@contextmanager
def refusals(key: str = "") -> Iterator[None]:
    """Turn what the lower packages and pydantic raise into one `InputError`."""
    try:
        yield
    except ValidationError as error:
        raise InputError(_describe(error, key)) from None
    except ValueError as error:
        raise InputError(str(error)) from None


@lru_cache(maxsize=512)
def adapter(field: FieldInfo) -> TypeAdapter:
    annotation: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _describe(error: ValidationError, key: str) -> str:
    first = error.errors()[0]
    key, given = key or ".".join(map(str, first["loc"])), first["input"]
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not key:
        return problem
    if first["type"] == "literal_error" and given is not None:
        choices = [choice.strip("'") for choice in re.split(", | or ", first["ctx"]["expected"])]
        problem += suggestion(str(given), choices)
    elif first["type"] in ("float_parsing", "float_type"):
        problem = "should be a number, such as 0.25 or 1e-4"
    elif first["type"] in ("bool_parsing", "bool_type"):
        problem = "should be true or false"
    if key in FILE_TEXTS and isinstance(given, str):  # The problem names the row.
        return f"{key}: {problem}"
    return f"{key} cannot be {'empty' if given is None else quoted(given)}: {problem}"
