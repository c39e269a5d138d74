"""Exploration research on sticky-action Atari: OPPO, PPO and Rainbow, with bonuses. `docs/python.md` is the manual.

The names in `__all__` are the public interface, and stay compatible from release to release. Every submodule but
`oppo_dist.rllib` is internal. Importing this package loads neither Ray nor torch.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Config",
    "InputError",
    "LearnedBonus",
    "OnlineBonus",
    "RoundResult",
    "Run",
    "RunFailed",
    "TrainedPolicy",
    "load_run",
    "make_env",
    "train",
]

if TYPE_CHECKING:
    from oppo_actors.bonuses.base import LearnedBonus, OnlineBonus
    from oppo_dist.config.config import Config
    from oppo_dist.environments import make_env
    from oppo_dist.errors import InputError, RunFailed
    from oppo_dist.stored_run import Run, load_run
    from oppo_dist.train_run import train
    from oppo_dist.trained_policy import TrainedPolicy
    from oppo_dist.training import RoundResult
else:  # Hidden from type checkers, which would take any misspelt name for valid.
    _HOMES = {
        "Config": "oppo_dist.config.config",
        "InputError": "oppo_dist.errors",
        "LearnedBonus": "oppo_actors.bonuses.base",
        "OnlineBonus": "oppo_actors.bonuses.base",
        "RoundResult": "oppo_dist.training",
        "Run": "oppo_dist.stored_run",
        "RunFailed": "oppo_dist.errors",
        "TrainedPolicy": "oppo_dist.trained_policy",
        "load_run": "oppo_dist.stored_run",
        "make_env": "oppo_dist.environments",
        "train": "oppo_dist.train_run",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
