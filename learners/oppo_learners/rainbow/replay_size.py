"""How large a replay is, known before it is made."""

from oppo_actors.envs.base import EnvInfo
from oppo_learners.settings import Experiment

BYTES_BESIDE_FRAME = 3 * 8 + 3 * 4  # Age, action and next slot; reward, discount and priority.


def ring_length(experiment: Experiment) -> int:
    return experiment.rainbow.replay_capacity // experiment.num_envs


def bytes_per_transition(env: EnvInfo) -> int:
    return env.frame_bytes + BYTES_BESIDE_FRAME
