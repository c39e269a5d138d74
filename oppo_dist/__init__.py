"""Exploration research on sticky-action Atari: OPPO, PPO and Rainbow, with bonuses. See `docs/guides/python.md`.

The names in `__all__` are the public interface, and stay compatible from release to release. Every submodule but
`oppo_dist.rllib`, `oppo_dist.bonuses`, `oppo_dist.learners` and `oppo_dist.wrappers` is internal. Importing this
package loads neither Ray nor torch.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "AgentNetwork",
    "BestPath",
    "Column",
    "Config",
    "Encoder",
    "EnvInfo",
    "EpisodicBonus",
    "InputError",
    "LearnedBonus",
    "Learner",
    "OnlineBonus",
    "RoundResult",
    "Run",
    "RunFailed",
    "TrainedPolicy",
    "Transitions",
    "load_run",
    "make_env",
    "train",
]

if TYPE_CHECKING:
    from oppo_actors.bonuses.base import EpisodicBonus, LearnedBonus, OnlineBonus
    from oppo_actors.envs.env_info import EnvInfo
    from oppo_actors.rollout.transitions import Transitions
    from oppo_dist.api.config import Config
    from oppo_dist.api.environments import make_env
    from oppo_dist.api.policy import TrainedPolicy
    from oppo_dist.api.run import Run, load_run
    from oppo_dist.api.search import BestPath
    from oppo_dist.api.train import train
    from oppo_dist.engine.round_result import RoundResult
    from oppo_dist.errors import InputError, RunFailed
    from oppo_learners.encoders.agent_network import AgentNetwork
    from oppo_learners.encoders.base import Encoder
    from oppo_learners.learner import Learner
    from oppo_learners.replay.sizes import Column
else:
    # Each name is imported on first use. Type checkers must not see `__getattr__`, or they would accept any name.
    _DEFINING_MODULES = {
        "AgentNetwork": "oppo_learners.encoders.agent_network",
        "BestPath": "oppo_dist.api.search",
        "Column": "oppo_learners.replay.sizes",
        "Config": "oppo_dist.api.config",
        "Encoder": "oppo_learners.encoders.base",
        "EnvInfo": "oppo_actors.envs.env_info",
        "EpisodicBonus": "oppo_actors.bonuses.base",
        "InputError": "oppo_dist.errors",
        "LearnedBonus": "oppo_actors.bonuses.base",
        "Learner": "oppo_learners.learner",
        "OnlineBonus": "oppo_actors.bonuses.base",
        "RoundResult": "oppo_dist.engine.round_result",
        "Run": "oppo_dist.api.run",
        "RunFailed": "oppo_dist.errors",
        "TrainedPolicy": "oppo_dist.api.policy",
        "Transitions": "oppo_actors.rollout.transitions",
        "load_run": "oppo_dist.api.run",
        "make_env": "oppo_dist.api.environments",
        "train": "oppo_dist.api.train",
    }

    def __getattr__(name: str) -> object:
        if name in ("bonuses", "learners", "wrappers"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _DEFINING_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_DEFINING_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
