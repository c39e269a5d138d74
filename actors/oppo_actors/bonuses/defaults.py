"""Pieces of `BonusSpec`s that several built-in bonuses share."""

from collections.abc import Callable

from oppo_actors.bonuses.cells import default_bin_width
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Flat

WHOLE_TRANSITIONS = {"bonus.scored": "the bonus scores whole transitions"}
"""The unused setting of a bonus that reads both states of a transition, with the reason."""


def by_modality(**settings_for: Flat) -> Callable[[str, EnvInfo], Flat]:
    """Return a `BonusSpec.defaults`, given the settings for `images`, `grids` and `vectors`, and those for `always`.

    A key with a prefix, such as `ppo/bonus.beta`, is for that learner alone. `bonus.lr` gets a default in any case.
    """

    def defaults(algo: str, env: EnvInfo) -> Flat:
        entries: Flat = {"bonus.lr": 1e-4 if env.modality == "images" else 1e-3}
        entries |= settings_for.get("always", {}) | settings_for.get(env.modality, {})
        settings = {}
        for prefixed_key, value in entries.items():
            learner, _, key = prefixed_key.rpartition("/")
            if learner in ("", algo):
                settings[key] = value
        return settings

    return defaults


def with_cells(others: Callable[[str, EnvInfo], Flat] = lambda _algo, _env: {}) -> Callable[[str, EnvInfo], Flat]:
    """Return the `BonusSpec.defaults` of a bonus that counts cells, given those of its other settings."""
    return lambda algo, env: others(algo, env) | {"bonus.bin_width": default_bin_width(env)}
