"""A trained agent, outside training."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from oppo_actors.arrays import Arrays, under
from oppo_actors.determinism import load_module, threads
from oppo_actors.devices import CPU, PLAIN_CPU, Hardware
from oppo_actors.envs.base import EnvInfo
from oppo_actors.fields import Flat
from oppo_actors.streams import Purpose, stream
from oppo_dist.errors import InputError
from oppo_learners.building import build_policy
from oppo_learners.settings import Experiment


class TrainedPolicy:
    """PPO and OPPO sample their actions. Rainbow is greedy but for Dopamine's evaluation ε of 0.001. Public: `act`."""

    def __init__(self, experiment: Experiment, env: EnvInfo, weights: Arrays, seed: int, hardware: Hardware) -> None:
        self._env, self._policy = env, build_policy(experiment, env, hardware)
        self._rng = stream(seed, Purpose.EVALUATE)
        load_module(self._policy.network, under("network", weights))

    def act(self, observations: np.ndarray) -> int | np.ndarray:
        """Return an action for one observation of `make_env`, or an array of actions for a batch of them."""
        is_one = np.shape(observations) == self._env.observation_shape
        batch = checked_batch(np.asarray(observations)[None] if is_one else observations, self._env)
        with threads(1), torch.no_grad():
            actions = self._policy.act(batch, None, self._rng).actions
        return int(actions[0]) if is_one else actions


def checked_batch(observations: ArrayLike, env: EnvInfo) -> np.ndarray:
    """Return a copy that a network can take. Pixels scaled to [0, 1] are refused: they would give wrong actions."""
    batch, shape = np.asarray(observations), env.observation_shape
    if batch.shape[1:] != shape:
        raise InputError(f"expected observations of shape {shape}, as `make_env` gives, and got an array {batch.shape}")
    if env.has_images and batch.dtype != np.uint8:
        raise InputError(f"expected uint8 pixels from 0 to 255, and got {batch.dtype}")
    if not env.has_images and not np.isfinite(batch).all():
        raise InputError("the observations hold NaN or infinity")
    return batch.astype(env.dtype, order="C")


def cpu_of(settings: Flat) -> Hardware:
    """Return the hardware on which a run with these settings is played outside training."""
    return PLAIN_CPU if settings.get("cpu_kernels") == "off" else CPU
