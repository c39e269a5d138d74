"""The keys of the settings: which ones exist, and how nested settings become one flat mapping with dotted keys."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from oppo_actors.envs.registry import FAMILIES
from oppo_actors.fields import AnyCase, FileText, Flat
from oppo_actors.spelling import near_match
from oppo_dist.config.placement import Budget, Placement
from oppo_dist.config.quoting import quoted
from oppo_dist.errors import InputError
from oppo_learners.algorithm import Algorithm
from oppo_learners.experiment import experiment_class
from oppo_learners.registry import algorithms

# What other libraries call our settings, where the nearest spelling would suggest the wrong one.
_OTHER_NAMES = {
    "lr": ("learning_rate",),
    "env": ("game", "env_id", "env_name"),
    "gamma": ("discount",),
    "frames": ("steps", "timesteps", "total_timesteps", "total_steps", "budget"),
    "rollout_steps": ("num_steps", "n_steps", "rollout_fragment_length"),
    "actors": ("workers", "num_workers", "num_env_runners"),
    "atari.sticky": ("repeat_action_probability",),
    "ppo.entropy": ("ent_coef",),
    "ppo.value_weight": ("vf_coef",),
    "rainbow.replay_capacity": ("buffer_size",),
    "rainbow.min_replay_steps": ("learning_starts", "min_replay_history"),
    "start_from": ("from", "parent", "init_from", "pretrained"),
    "levels": ("num_levels", "start_level"),
    "eval_envs": ("eval_env", "test_envs", "evaluation_config"),
    "eval_every": ("eval_freq", "evaluation_interval"),
    "the flag --out": ("out", "output", "out_dir"),
}


def fields_of(model: type[BaseModel], prefix: str = "") -> dict[str, FieldInfo]:
    """Return a model's fields by their dotted keys. A nested model gives its own fields, such as `ppo.clip`."""
    found: dict[str, FieldInfo] = {}
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            found |= fields_of(type(field.default), f"{prefix}{name}.")
        else:
            found[prefix + name] = field
    return found


def _file_texts() -> dict[str, FileText]:
    marks = {}
    for family in FAMILIES:
        for key, field in fields_of(family.settings_type, f"{family.kind}.").items():
            for mark in field.metadata:
                if isinstance(mark, FileText):
                    marks[key] = mark
    return marks


FILE_TEXTS = _file_texts()
"""The environments' settings that hold a text which may also be given as a file's path, such as `tile.map`."""

OPEN_SECTIONS = {
    name for name, field in experiment_class(()).model_fields.items() if get_origin(field.annotation) is dict
}
"""The sections whose keys the user chooses, such as `env_kwargs` in `env_kwargs.size`. Those keys keep their case."""


def setting_fields() -> dict[str, FieldInfo]:
    """Return the field of every setting by its key, for the learners that are registered at this moment.

    The keys of the open sections are not among them, nor are the arguments of a bonus's constructor.
    """
    return _schema().fields


class _Schema(NamedTuple):
    """The keys that exist for one set of learners."""

    fields: dict[str, FieldInfo]
    sections: frozenset[str]  # The names of the sections that have fixed keys, such as `ppo`.


def _schema() -> _Schema:
    return _schema_for(tuple(algorithms().values()))


@cache
def _schema_for(learners: tuple[Algorithm[Any], ...]) -> _Schema:
    """Build the schema once for each set of learners: a report asks for it at every key of thousands of runs."""
    fields = fields_of(experiment_class(learners)) | fields_of(Budget) | fields_of(Placement)
    names = [algorithm.name for algorithm in learners]
    choices: Any = Annotated[Literal[*names], AnyCase]
    fields["algo"] = FieldInfo.from_annotated_attribute(choices, fields["algo"].default)
    fields = {key: field for key, field in fields.items() if key not in OPEN_SECTIONS}
    return _Schema(fields, frozenset(key.partition(".")[0] for key in fields if "." in key))


def in_open_section(key: str) -> bool:
    return key.partition(".")[0] in OPEN_SECTIONS


def holds_arguments(key: str) -> bool:
    """Return whether a setting's value goes to a user's code as it is, so that its types and its order matter."""
    return in_open_section(key) or key in ("env_wrappers", "eval_envs")


def is_bonus_argument(key: str) -> bool:
    """Return whether a key can only be an argument of a bonus's constructor, such as `bonus.alpha`."""
    return key.startswith("bonus.") and key not in setting_fields()


def is_known_key(key: str) -> bool:
    """Return whether a key is one of the product's settings, or an argument of a user's code or of a bonus."""
    return key in setting_fields() or in_open_section(key) or is_bonus_argument(key)


def canonical_key(name: Any) -> str:
    """Return a key as the product spells it: in lower case, and with underscores for hyphens."""
    return str(name).strip().lower().replace("-", "_")


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Flat:
    """Return dotted, lower-case keys from any mix of nested and dotted ones. `bonus: rnd` means `bonus.name: rnd`."""
    flat: Flat = {}
    for name, value in settings.items():
        entries = _flat_entries(name, value, prefix)
        if twice := flat.keys() & entries.keys():
            raise InputError(f"{quoted(min(twice))} is given twice")
        flat |= entries
    return flat


def _flat_entries(name: Any, value: Any, prefix: str) -> Flat:
    """Return the flat settings that one entry of a mapping stands for."""
    key = prefix + canonical_key(name)
    if not prefix and in_open_section(key):
        _, dot, own_name = str(name).strip().partition(".")
        return _open_section_entries(key.partition(".")[0], {own_name: value} if dot else value)
    if key == "bonus" and not isinstance(value, Mapping):
        return {"bonus.name": "none" if value is None else value}
    if isinstance(value, Mapping | None) and key in _schema().sections:
        return flatten(value or {}, f"{key}.")
    return {key: value}


def _open_section_entries(section: str, arguments: Any) -> Flat:
    if not isinstance(arguments, Mapping | None):
        raise InputError(f"{section} is a section, and takes no value of its own; set a key in it, as {section}.NAME")
    entries = {}
    for name, value in (arguments or {}).items():
        if not str(name).strip().isidentifier():
            raise InputError(
                f"{section}.{name!s:.60} is no argument's name. To nest values, give a mapping, as {{a: 1}}"
            )
        entries[f"{section}.{str(name).strip()}"] = value
    return entries


def nest(flat: Flat) -> dict[str, Any]:
    """Undo `flatten`: return the settings with a mapping for each section."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, dot, name = key.partition(".")
        if dot:
            nested.setdefault(section, {})[name] = value
        else:
            nested[key] = value
    return nested


def describe_unknown(key: str, known: Collection[str]) -> str:
    """Return the message for a key that is not among the `known` ones, with the key that was probably meant."""
    if key in _schema().sections:
        example = next(each for each in setting_fields() if each.startswith(f"{key}."))
        return f"{key} is a section, and takes no value of its own; set a key in it, such as {example}"
    name = key.rpartition(".")[2]
    in_other_sections = [each for each in known if each.rpartition(".")[2] == name]
    our_names = [ours for ours, theirs in _OTHER_NAMES.items() if name in theirs]
    hint = " or ".join(in_other_sections or our_names) or _nearest_spelling(key, known)
    return f"unknown setting {quoted(key)}" + (f"; the nearest is {hint}" if hint else "")


def _nearest_spelling(key: str, known: Collection[str]) -> str | None:
    section, _, name = key.rpartition(".")
    if section not in _schema().sections:
        return near_match(key, [*known, "preset", *_schema().sections, *OPEN_SECTIONS])
    # The section's name is left out of the comparison, because it would make any two of its keys look alike.
    prefix = f"{section}."
    match = near_match(name, [each.removeprefix(prefix) for each in known if each.startswith(prefix)])
    return match and prefix + match
