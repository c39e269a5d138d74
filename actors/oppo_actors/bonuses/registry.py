"""This module lists the built-in bonuses, each of which describes itself in a `BonusSpec`. It loads no torch."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from oppo_actors.envs.base import EnvInfo
from oppo_actors.fields import Flat

BUILT_IN_BONUSES = {
    "count": "Count",
    "rnd": "RND",
    "icm": "ICM",
    "cts": "CTS",
    "pixelcnn": "PixelCNN",
    "episodic_count": "EpisodicCount",
    "noveld": "NovelD",
    "e3b": "E3B",
    "e3b_rnd": "E3BxRND",
    "ngu": "NGU",
    "ride": "RIDE",
    "cfn": "CFN",
    "drnd": "DRND",
    "disagreement": "Disagreement",
    "re3": "RE3",
}
"""Each name is a module of this package, which defines the class named here and a `SPEC`."""


@dataclass(frozen=True)
class BonusSpec:
    """These are a bonus's traits. A user's bonus gets the defaults. Each mapping goes from a learner to settings."""

    is_neural: bool = True  # If not, it runs on the CPU and has no weights.
    is_trained: bool = True  # Whether a learned or an episodic bonus has a loss.
    is_exact: bool = False  # Whether it is the true 1/n, with which other bonuses are compared on the tile.
    is_static: bool = False  # Whether its online step runs the same operations on any data, and so can be a CUDA graph.
    tuned: Mapping[str, Flat] = field(default_factory=dict)  # Defaults that a paper chose for that learner.
    defaults: Callable[[str, EnvInfo], Flat] = lambda _algo, _env: {}  # Ours, for a learner and an environment.
    released: Mapping[str, Flat] = field(default_factory=dict)  # Allows `bonus.scaling=released`, with its defaults.
    unused_settings: Callable[[EnvInfo], dict[str, str]] = lambda _: {}  # Keys without effect, and the reasons.
    unused_values: Callable[[Flat], dict[str, str]] = lambda _: {}  # The same, given the other settings.

    def defaults_for(self, algo: str, env: EnvInfo) -> Flat:
        return self.defaults(algo, env) | self.tuned.get(algo, {})


def spec_of(name: str) -> BonusSpec:
    return importlib.import_module(f"oppo_actors.bonuses.{name}").SPEC if name in BUILT_IN_BONUSES else BonusSpec()
