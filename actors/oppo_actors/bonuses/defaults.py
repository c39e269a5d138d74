"""The defaults that several built-in bonuses share. `docs/bonuses.md` says where each was tried."""

from collections.abc import Callable

from oppo_actors.envs.base import EnvInfo
from oppo_actors.fields import Flat

WHOLE_TRANSITIONS = {"bonus.scored": "the bonus scores whole transitions"}


def tuned(**by_modality: Flat) -> Callable[[str, EnvInfo], Flat]:
    """Return a `BonusSpec.defaults`. A key such as `ppo/bonus.beta` is for that learner alone."""

    def defaults(algo: str, env: EnvInfo) -> Flat:
        entries: Flat = {"bonus.lr": 1e-4 if env.modality == "images" else 1e-3}
        entries |= by_modality.get("always", {}) | by_modality.get(env.modality, {})
        return {key.rpartition("/")[2]: value for key, value in entries.items() if key.rpartition("/")[0] in ("", algo)}

    return defaults
