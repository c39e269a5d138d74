"""The built-in learners as RLlib algorithms. `docs/guides/rllib.md` is the manual.

The names in `__all__` are the public interface. Every submodule is internal.
"""

# Checkpoints pickle `no_such_component` and `AgentModule` under this module's name, so they must be importable here.
from oppo_dist.rllib.inherited import no_such_component as no_such_component
from oppo_dist.rllib.module import AgentModule as AgentModule
from oppo_dist.rllib.oppo import OPPO, OPPOConfig
from oppo_dist.rllib.q_learners import PQN, UBE, BootstrappedDQN, BootstrappedDQNConfig, PQNConfig, UBEConfig
from oppo_dist.rllib.rainbow import RainbowBonus, RainbowBonusConfig
from oppo_dist.rllib.startup import register, start_ray

__all__ = [
    "OPPO",
    "PQN",
    "UBE",
    "BootstrappedDQN",
    "BootstrappedDQNConfig",
    "OPPOConfig",
    "PQNConfig",
    "RainbowBonus",
    "RainbowBonusConfig",
    "UBEConfig",
    "register",
    "start_ray",
]

ALGORITHMS = OPPO, RainbowBonus, BootstrappedDQN, UBE, PQN

register()
