"""This module finds a bonus's class and builds it from its settings, for a user's file just as for a built-in."""

import hashlib
import importlib
import inspect
import linecache
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import create_model
from torch import nn

from oppo_actors.bonuses.base import AsOnline, Bonus, LearnedBonus, OnlineBonus
from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.determinism import seeded, threads
from oppo_actors.devices import CPU, Hardware, place
from oppo_actors.envs.base import EnvInfo
from oppo_actors.fields import Settings
from oppo_actors.settings import ActingSettings, BonusSettings
from oppo_actors.streams import Purpose, stream

SHARED_SETTINGS = ("lr", "scaling")
"""Settings of every bonus that a constructor may ask for by name."""


def bonus_class(name: str, source: str | None = None) -> type[Bonus]:
    """Return a built-in class by its name, or `FILE.py:Class` from the file's `source`, which this executes."""
    if source is None:
        return getattr(importlib.import_module(f"oppo_actors.bonuses.{name}"), BUILT_IN_BONUSES[name])
    file, _, class_name = name.rpartition(":")
    namespace = vars(_execute(file, source))
    bonuses = {
        key: value
        for key, value in namespace.items()
        if isinstance(value, type) and issubclass(value, LearnedBonus | OnlineBonus)
        if value not in (LearnedBonus, OnlineBonus)
    }
    if class_name not in bonuses:
        found = ", ".join(bonuses) or "none"
        raise ValueError(f"{file} has no LearnedBonus or OnlineBonus named {class_name!r}; it has {found}")
    if missing := ", ".join(sorted(bonuses[class_name].__abstractmethods__)):
        raise ValueError(f"{class_name} must define {missing}")
    return bonuses[class_name]


def own_settings(cls: type[Bonus]) -> type[Settings]:
    """Return the constructor's arguments after `env` as a pydantic model, which checks their types."""
    arguments = list(inspect.signature(cls.__init__).parameters.values())[1:]
    if not arguments or arguments[0].default is not inspect.Parameter.empty:
        raise ValueError(f"{cls.__name__}.__init__ must take env first, and then its settings")
    fields: dict[str, Any] = {}
    for argument in arguments[1:]:
        name = argument.name
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            continue
        if name in BonusSettings.model_fields and name not in SHARED_SETTINGS:
            raise ValueError(f"{cls.__name__} cannot have a setting called {name}: bonus.{name} has a meaning already")
        if name != (key := name.lower().lstrip("_")):
            raise ValueError(f"{cls.__name__}'s setting {name} cannot be a key, which is in lower case; call it {key}")
        if not _is_plain(annotation := _setting_type(cls, argument)):
            raise ValueError(
                f"{cls.__name__}'s setting {name} cannot be stored in a YAML file; annotate it as bool, int, float, "
                "str or a Literal, or as a union, list or tuple of those, such as tuple[int, ...]"
            )
        fields[name] = (annotation, ... if argument.default is argument.empty else argument.default)
    return create_model(cls.__name__, __base__=Settings, **fields)


def build_bonus(
    settings: ActingSettings, source: str | None, env: EnvInfo, hardware: Hardware = CPU, label: str | None = None
) -> Bonus:
    """Build the bonus, with the same initial weights in every process. Tracebacks name a user's file by `label`."""
    cls = bonus_class(label or settings.bonus.name, source)
    model = own_settings(cls)
    arguments = model.model_validate({name: value for name, value in settings.bonus if name in model.model_fields})
    with threads(1), seeded(stream(settings.seed, Purpose.BONUS_INIT)):
        bonus = cls(env, **dict(arguments))
    place(bonus, hardware)
    if isinstance(bonus, LearnedBonus):
        if not any(parameter.requires_grad for parameter in bonus.parameters()):
            raise ValueError(f"{cls.__name__} has no parameters to train; make it an OnlineBonus")
        if settings.bonus.online:
            if any(isinstance(layer, nn.BatchNorm1d) for layer in bonus.modules()):
                raise ValueError(
                    f"{cls.__name__} has BatchNorm1d, which cannot learn from one transition at a time as bonus.online "
                    "asks; turn that off, or use LayerNorm"
                )
            return AsOnline(env, bonus, settings.bonus.lr)  # It stays in fp32, as bf16 is slower on one sample.
    bonus.bf16 = hardware.bf16
    return bonus


def _setting_type(cls: type[Bonus], argument: inspect.Parameter) -> Any:
    """Return one argument's type. Each is read alone, since `env`'s may name a type that the file never imports."""
    if argument.annotation is argument.empty:
        if argument.default is argument.empty or argument.default is None:
            raise ValueError(f"{cls.__name__}'s setting {argument.name} needs a type annotation")
        return type(argument.default)
    holder = types.SimpleNamespace(__annotations__={argument.name: argument.annotation})
    try:
        return get_type_hints(holder, inspect.unwrap(cls.__init__).__globals__, include_extras=True)[argument.name]
    except NameError as error:
        raise ValueError(f"the type of {cls.__name__}'s setting {argument.name} cannot be read: {error}") from error


def _is_plain(annotation: Any) -> bool:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _is_plain(parts[0])
    if origin is Literal:
        return all(_is_plain(type(choice)) for choice in parts)
    if origin in (Union, types.UnionType, list, tuple, Sequence):
        return bool(parts) and all(_is_plain(part) for part in parts if part is not ...)
    return annotation in (bool, int, float, str, types.NoneType)


def _execute(file: str, source: str) -> types.ModuleType:
    name = f"oppo_user_bonus_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        sys.modules[name] = module = types.ModuleType(name)
        label = f"{PurePath(file).name} ({name[-8:]})"  # Two files of one name must not share their lines.
        linecache.cache[label] = (len(source), None, source.splitlines(keepends=True), label)  # For tracebacks.
        try:
            exec(compile(source, label, "exec"), vars(module))
        except BaseException as error:
            del sys.modules[name]
            if not isinstance(error, Exception):
                raise
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == label]
            where = f" (line {lines[-1]})" if lines else ""
            raise ValueError(f"{file} failed to load: {type(error).__name__}: {error}{where}") from error
    return sys.modules[name]
