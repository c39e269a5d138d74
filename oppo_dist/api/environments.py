"""The product's environments, for use outside training."""

from pathlib import Path
from typing import Any

import gymnasium

from oppo_actors.envs.as_gymnasium import AsGymnasium
from oppo_actors.envs.atari import AtariFactory, AtariSettings
from oppo_actors.envs.registry import canonical_name, open_envs
from oppo_dist.config.keys import flatten, nest
from oppo_dist.config.parsing import parse, with_absolute_paths
from oppo_dist.config.references import with_stored_names
from oppo_dist.config.values import as_input_error
from oppo_dist.errors import InputError


def make_env(
    name: Any,
    sticky: float = 0.25,
    *,
    env_kwargs: Any = None,
    env_wrappers: Any = None,
    pictures: str | None = None,
    action_masks: bool | None = None,
) -> gymnasium.Env:
    """Return one Gymnasium environment as an agent sees it in training, with raw rewards.

    `name` and the keywords are as the settings `env`, `env_kwargs`, `env_wrappers`, `pictures` and
    `action_masks` of a `Config`.
    A game follows Dopamine's protocol and gives uint8 observations [4, 84, 84]. `sticky` concerns games only.
    """
    options = {
        "env_kwargs": env_kwargs,
        "env_wrappers": env_wrappers,
        "pictures": pictures,
        "action_masks": action_masks,
    }
    given = flatten({"env": name} | {key: value for key, value in options.items() if value or value is False})
    stored, sources = with_stored_names(with_absolute_paths(given, Path.cwd()))
    with as_input_error():
        atari = AtariSettings(sticky=sticky)
        settings = nest(parse(stored))
        settings |= {"env": canonical_name(settings["env"]), AtariFactory.kind: atari.model_dump()}
        factory = open_envs(settings, sources)
    if not isinstance(factory, AtariFactory) and atari.sticky not in (0, AtariSettings().sticky):
        raise InputError(f"sticky would be ignored, because {factory.label} is not an Atari game")
    for key_or_section, reason in factory.unused_settings().items():
        option = key_or_section.rstrip(".")
        if options.get(option):
            raise InputError(f"{option} would be ignored, because {reason}")
    return AsGymnasium(factory)
