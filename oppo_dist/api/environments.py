"""The product's environments, for use outside training."""

import gymnasium

from oppo_actors.envs.as_gymnasium import AsGymnasium
from oppo_actors.envs.atari import AtariFactory, AtariSettings
from oppo_actors.envs.registry import canonical_name, open_envs
from oppo_dist.config.keys import refusals
from oppo_dist.errors import InputError


def make_env(name: str, sticky: float = 0.25) -> gymnasium.Env:
    """Return one Gymnasium environment as an agent sees it in training, with raw rewards.

    A game follows Dopamine's protocol and gives uint8 observations [4, 84, 84]. `sticky` concerns games only.
    """
    with refusals():
        atari = AtariSettings(sticky=sticky)
        factory = open_envs({"env": canonical_name(name), AtariFactory.kind: atari.model_dump()})
    if not isinstance(factory, AtariFactory) and atari.sticky not in (0, AtariSettings().sticky):
        raise InputError(f"sticky would be ignored, because {name} is not an Atari game")
    return AsGymnasium(factory)
