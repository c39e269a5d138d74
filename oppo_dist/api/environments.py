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
    missions: bool | None = None,
    action_masks: bool | None = None,
    levels: Any = None,
    mode: int | None = None,
    difficulty: int | None = None,
    observation: str | None = None,
) -> gymnasium.Env:
    """Return one Gymnasium environment as an agent sees it in training, with raw rewards.

    `name` and the keywords are as the settings of a `Config`. `sticky`, `mode`, `difficulty` and `observation` are
    those of `atari`, and concern games only. A game follows Dopamine's protocol, and gives uint8 observations
    [4, 84, 84] unless `observation` is "ram".
    """
    options = {
        "env_kwargs": env_kwargs,
        "env_wrappers": env_wrappers,
        "pictures": pictures,
        "missions": missions,
        "action_masks": action_masks,
        "levels": levels,
    }
    variant = {"mode": mode, "difficulty": difficulty, "observation": observation}
    variant = {key: value for key, value in variant.items() if value is not None}
    given = flatten({"env": name} | {key: value for key, value in options.items() if value is not None})
    stored, sources = with_stored_names(with_absolute_paths(given, Path.cwd()))
    with as_input_error():
        atari = AtariSettings.model_validate({"sticky": sticky} | variant)
        settings = nest(parse(stored))
        settings |= {"env": canonical_name(settings["env"]), AtariFactory.kind: atari.model_dump()}
        factory = open_envs(settings, sources)
    of_games = [*variant, *([] if atari.sticky in (0, AtariSettings().sticky) else ["sticky"])]
    if of_games and not isinstance(factory, AtariFactory):
        raise InputError(f"{of_games[0]} would be ignored, because {factory.label} is not an Atari game")
    for key_or_section, reason in factory.unused_settings().items():
        option = key_or_section.rstrip(".")
        if options.get(option):
            raise InputError(f"{option} would be ignored, because {reason}")
    return AsGymnasium(factory)
