"""The bonus that a config names: its class, and the settings that its constructor takes."""

import hashlib
from pathlib import Path
from types import NoneType
from typing import Any, get_args

from pydantic.fields import FieldInfo

from oppo_actors.envs.base import EnvInfo
from oppo_actors.settings import BUILT_IN_BONUSES
from oppo_dist.config.defaults import BonusTraits
from oppo_dist.config.keys import FIELDS, Flat, adapter, describe_unknown, fields_of, guess_type, read_value, refusals
from oppo_dist.config.redis_url import quoted
from oppo_dist.config.relevance import IgnoredSetting
from oppo_dist.config.user_files import read_text
from oppo_dist.errors import InputError, suggestion

BONUS_FILE = "bonus.py"
"""What a user's bonus file is called in a run, so that where it came from is no part of the experiment."""


def load_bonus(given: Flat, env: EnvInfo, defaults: Flat) -> tuple[BonusTraits, str | None]:
    """Return the traits, and a user's file's source. In `given`, settle the name and the bonus's own settings.

    `defaults` come before those of the bonus's constructor.
    """
    name, source = given["bonus.name"], None
    if ":" in name:
        file, _, class_name = name.rpartition(":")
        source = read_text(Path(file))
        digest = hashlib.sha256(source.encode()).hexdigest()
        if given.setdefault("bonus.sha256", digest) != digest:
            raise InputError(f"{file} was edited: it does not match bonus.sha256. Remove that key to use it as it is")
        given["bonus.name"] = f"{BONUS_FILE}:{class_name}"
    elif name.endswith(".py"):
        raise InputError(f"unknown bonus {quoted(name)}; name its class too, as FILE.py:Class")
    elif name not in (choices := ["none", *BUILT_IN_BONUSES]):
        hint = suggestion(name, choices, f"choose {', '.join(choices)} or FILE.py:Class")
        raise InputError(f"unknown bonus {quoted(name)}{hint}")
    traits = BonusTraits() if name == "none" else _traits(name, source, env, given["env"])

    label = name.rpartition(":")[2]
    for key in given:
        if key not in FIELDS and key not in traits.fields:
            raise IgnoredSetting(_describe_unknown(key, label, traits), key)
    for key, field in traits.fields.items():
        if key in FIELDS:
            continue
        if key not in given and field.is_required():
            raise InputError(f"{label} needs a value for {key}; add --set {key}=VALUE")
        if key not in given and field.default is None and NoneType not in get_args(field.annotation):
            continue  # As in `seed: int = None`, whose type could not read the default back.
        given[key] = _read_own(key, given.get(key, defaults.get(key, field.default)), field)
    return traits, source


def _traits(name: str, source: str | None, env: EnvInfo, env_name: str) -> BonusTraits:
    from oppo_actors.bonuses.base import LearnedBonus  # These load torch, which the checks so far did without.
    from oppo_actors.bonuses.catalogue import bonus_class, own_settings

    with refusals():
        cls = bonus_class(name, source)
        fields = fields_of(own_settings(cls), "bonus.")
    if cls.needs_images and not env.has_images:
        label = name.rpartition(":")[2]
        raise InputError(f"the {label} bonus needs images, which {env_name} does not give; count, rnd and icm work")
    observes = issubclass(cls, LearnedBonus) and cls.observe is not LearnedBonus.observe
    return BonusTraits(issubclass(cls, LearnedBonus), cls.is_count, observes, fields)


def _describe_unknown(key: str, label: str, traits: BonusTraits) -> str:
    if label == "none":
        return f"unknown setting {quoted(key)}, and there is no bonus; choose one with --bonus"
    own = ", ".join(each for each in traits.fields if each not in FIELDS)
    unknown = describe_unknown(key, [each for each in FIELDS | traits.fields if each.startswith("bonus.")])
    return f"{unknown}. The bonus is {label}, " + (f"with its own {own}" if own else "with no settings of its own")


def _read_own(key: str, value: Any, field: FieldInfo) -> Any:
    """As plain data, which `config.yaml` can hold, and the same from a file as from Python.

    A file gives only text, which `int | str` would keep and `Literal[32, 64]` refuse. So text is tried as a number
    or a boolean first.
    """
    guess = guess_type(value)
    if isinstance(guess, bool) and field.annotation in (int, float):
        raise InputError(f"{key} cannot be {quoted(value)}: should be a number")
    try:
        checked = adapter(field).validate_python(guess)
    except ValueError:
        checked = read_value(key, value, {key: field})
    with refusals():
        return adapter(field).dump_python(checked, mode="json")
