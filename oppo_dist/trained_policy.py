"""A trained agent, outside training."""

import numpy as np
import torch

from oppo_actors.arrays import Arrays, under
from oppo_actors.envs.base import EnvInfo
from oppo_actors.exact import load_module, threads
from oppo_actors.streams import Purpose, stream
from oppo_learners.agents import build_policy
from oppo_learners.settings import Experiment


class TrainedPolicy:
    """PPO and OPPO sample their actions. Rainbow is greedy but for Dopamine's evaluation ε of 0.001. Public: `act`."""

    def __init__(self, experiment: Experiment, env: EnvInfo, weights: Arrays, seed: int) -> None:
        self._env, self._policy = env, build_policy(experiment, env)
        self._rng = stream(seed, Purpose.EVALUATE)
        load_module(self._policy.network, under("network", weights))

    def act(self, observations: np.ndarray) -> int | np.ndarray:
        """An action for one observation of `make_env`, or an array of actions for a batch of them."""
        observations, shape = np.asarray(observations), self._env.observation_shape
        if shape not in (observations.shape, observations.shape[1:]):
            raise ValueError(f"expected an observation of shape {shape} or a batch of them, got {observations.shape}")
        if self._env.has_images and observations.dtype != np.uint8:
            raise ValueError(f"expected uint8 pixels from 0 to 255, got {observations.dtype}")
        with threads(1), torch.no_grad():
            batch = observations.astype(self._env.dtype, order="C").reshape(-1, *shape)
            actions = self._policy.act(batch, None, self._rng).actions
        return int(actions[0]) if observations.shape == shape else actions
