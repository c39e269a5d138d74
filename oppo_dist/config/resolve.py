"""From the settings that a user gave to every setting of the run, or to one refusal."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oppo_actors.envs.base import EnvInfo
from oppo_actors.envs.factory import EnvFactory, canonical_name
from oppo_actors.envs.tile_map import DEFAULT_MAP
from oppo_actors.settings import BUILT_IN_BONUSES, AtariSettings, TileSettings
from oppo_dist.config.defaults import PROTOCOL_CAPS, BonusTraits, with_defaults
from oppo_dist.config.keys import FIELDS, Flat, fields_of, nest, read_value, refusals
from oppo_dist.config.placement import Placement
from oppo_dist.config.presets import find_preset, inherited
from oppo_dist.config.relevance import ignored_settings
from oppo_dist.config.user_files import read_text
from oppo_dist.errors import InputError, nearest
from oppo_learners.settings import Experiment

BONUS_FILE = "bonus.py"
"""What a user's bonus file is called in a run, so that where it came from is no part of the experiment."""


@dataclass(frozen=True)
class Resolved:
    settings: Flat  # Only those that have an effect.
    experiment: Experiment
    placement: Placement
    frames: int
    envs: EnvFactory
    bonus_source: str | None


def resolve(user: Flat) -> Resolved:
    user = dict(user)
    preset = None if (name := user.pop("preset", None)) is None else find_preset(str(name))
    if "tile.map" in user:
        user["tile.map"] = _map_text(user["tile.map"])
    # A bonus's own settings are read further down, once its class is known.
    user |= {key: read_value(key, value) for key, value in user.items() if key in FIELDS or key[:6] != "bonus."}
    if "bonus.name" in user and ":" not in user["bonus.name"]:
        user["bonus.name"] = user["bonus.name"].strip().lower()

    given = (inherited(preset, user) if preset else {}) | user
    given.setdefault("algo", "oppo")
    given.setdefault("bonus.name", "rnd" if given["algo"] == "oppo" else "none")
    envs = _environment(given)
    if preset and preset.made_for != envs.info.kind:
        raise InputError(f"the preset {name} is made for {preset.made_for}, and not for {given['env']}")
    traits, source = _bonus(given, envs.info)

    values = with_defaults(given, envs.info, traits)
    if missing := [key for key in traits.fields if key not in values]:
        raise InputError(f"the bonus needs a value for {missing[0]}")
    ignored = ignored_settings(values, envs.info, traits)
    for key in user:
        if key in ignored:
            raise InputError(f"{key} would be ignored, because {ignored[key]}")
    values = {key: value for key, value in values.items() if key not in ignored}
    _check_pairing(values, envs.info, traits)

    placement = Placement(**{key: value for key, value in values.items() if key in Placement.model_fields})
    return Resolved(values, experiment_of(values), placement, values["frames"], envs, source)


def experiment_of(settings: Flat) -> Experiment:
    """From resolved settings, such as a stored run's. It executes no bonus file."""
    own = {key: value for key, value in settings.items() if key != "frames" and key not in Placement.model_fields}
    with refusals():
        return Experiment.model_validate(nest(own))


def anchored(settings: Flat, folder: Path) -> Flat:
    """Make the paths among the settings absolute, taking them as relative to `folder`."""
    settings = dict(settings)
    if isinstance(name := settings.get("bonus.name"), str) and ":" in name:
        file, _, class_name = name.strip().rpartition(":")
        settings["bonus.name"] = f"{folder.absolute() / Path(file).expanduser()}:{class_name}"
    if _is_map_path(path := settings.get("tile.map")):
        settings["tile.map"] = str(folder.absolute() / Path(str(path)).expanduser())
    return settings


def _is_map_path(value: Any) -> bool:
    text = str(value)
    return isinstance(value, str | Path) and text != "default" and "\n" not in text and bool(set(text) - set(".#SGg "))


def _map_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return "\n".join(map(str, value))
    return read_text(Path(value)) if _is_map_path(value) else DEFAULT_MAP if value == "default" else value


def _environment(given: Flat) -> EnvFactory:
    if "env" not in given:
        raise InputError("no environment is given; add --env, such as --env MontezumaRevenge or --env bandit_tile")
    sections = nest(given)
    with refusals("atari.max_frames"):  # The only setting of each section whose check goes beyond its type.
        atari = AtariSettings(**sections.get("atari", {}))
    with refusals("tile.map"):
        tile = TileSettings(**sections.get("tile", {}))
    if "atari.max_frames" not in given:
        atari = atari.model_copy(update={"max_frames": PROTOCOL_CAPS[atari.protocol]})
    if "tile.map" in given:
        given["tile.map"] = tile.map
    with refusals():
        given["env"] = canonical_name(given["env"])
        return EnvFactory(given["env"], atari, tile)


def _bonus(given: Flat, env: EnvInfo) -> tuple[BonusTraits, str | None]:
    """Load the bonus's class, and read its own settings in `given` by their types."""
    name, source, traits = given["bonus.name"], None, BonusTraits()
    if ":" in name:
        file, _, class_name = name.rpartition(":")
        source = read_text(Path(file))
        digest = hashlib.sha256(source.encode()).hexdigest()
        if given.setdefault("bonus.sha256", digest) != digest:
            raise InputError(f"{file} was edited: it does not match bonus.sha256. Remove that key to use it as it is")
        given["bonus.name"] = f"{BONUS_FILE}:{class_name}"
    elif name not in (choices := ["none", *BUILT_IN_BONUSES]):
        hint = (
            "name its class too, as FILE.py:Class"
            if name.endswith(".py")
            else f"the nearest is {nearest(name, choices)}"
        )
        raise InputError(f"unknown bonus {name!r}; {hint}")
    if name != "none":
        traits = _traits(name, source, env, given["env"])
    for key in [key for key in given if key not in FIELDS]:
        given[key] = read_value(key, given[key], FIELDS | traits.fields)
    return traits, source


def _traits(name: str, source: str | None, env: EnvInfo, env_name: str) -> BonusTraits:
    from oppo_actors.bonuses.base import LearnedBonus  # These load torch, which the checks so far did without.
    from oppo_actors.bonuses.catalogue import bonus_class, own_settings

    with refusals():
        cls = bonus_class(name, source)
        fields = fields_of(own_settings(cls), "bonus.")
    if cls.needs_images and not env.has_images:
        raise InputError(f"the {name} bonus needs images, which {env_name} does not give; count, rnd and icm work")
    observes = issubclass(cls, LearnedBonus) and cls.observe is not LearnedBonus.observe
    return BonusTraits(issubclass(cls, LearnedBonus), cls.is_count, observes, fields)


def _check_pairing(values: Flat, env: EnvInfo, bonus: BonusTraits) -> None:
    name = values["bonus.name"]
    if values["algo"] == "oppo" and name == "none":
        raise InputError("OPPO needs a bonus as its uncertainty; choose one, such as rnd, or use algo ppo")
    if (values["network"] == "mlp") == env.has_images:
        fits = "nature, rnd or dopamine" if env.has_images else "mlp"
        raise InputError(f"network {values['network']} does not fit the observations of {values['env']}; use {fits}")
    if values["network"] == "mlp" and values["precision"] == "bf16":
        raise InputError("precision bf16 would be ignored, because network mlp always computes in fp32")
    if name != "none" and not bonus.learned and not values["bonus.online"]:
        raise InputError(f"bonus.online cannot be off: {name} is one model for the whole run")
    is_released = values.get("bonus.scaling") == "released"
    if is_released and not (name == "rnd" and values["bonus.online"] and values["algo"] == "rainbow"):
        raise InputError("bonus.scaling released is only for Rainbow with an online rnd; the nearest is return")
    if values["frames"] > (values["anneal_frames"] or values["frames"]):
        raise InputError(
            f"frames ({values['frames']:,}) is past anneal_frames ({values['anneal_frames']:,}), "
            "where the learning rate reaches 0; lower the one, or raise the other in a new run"
        )
