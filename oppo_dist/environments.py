"""The product's environments, for use outside training."""

import gymnasium

from oppo_actors.envs.as_gymnasium import AsGymnasium
from oppo_actors.envs.factory import EnvFactory, canonical_name
from oppo_actors.settings import AtariSettings, TileSettings
from oppo_dist.config.keys import refusals
from oppo_dist.errors import InputError


def make_env(name: str, sticky: float = 0.25) -> gymnasium.Env:
    """One Gymnasium environment as an agent sees it in training, with raw rewards.

    A game follows Dopamine's protocol and gives uint8 observations [4, 84, 84]. `sticky` concerns games only.
    """
    with refusals():
        atari = AtariSettings(sticky=sticky)
        factory = EnvFactory(canonical_name(name), atari, TileSettings())
    if factory.info.kind != "atari" and atari.sticky not in (0, AtariSettings().sticky):
        raise InputError(f"sticky would be ignored, because {name} is not an Atari game")
    return AsGymnasium(factory)
