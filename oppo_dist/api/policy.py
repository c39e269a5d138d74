"""A trained agent's policy, for use outside training."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from oppo_actors.arrays import Arrays, under
from oppo_actors.determinism import load_module, threads
from oppo_actors.devices import Hardware
from oppo_actors.envs.action_masks import as_masks, has_legal_action
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.fields import Flat
from oppo_actors.rollout.history import EpisodeHistory
from oppo_actors.rollout.policy import Policy
from oppo_actors.sources import Sources
from oppo_actors.streams import Purpose, stream
from oppo_dist.errors import InputError
from oppo_learners.building import build_policy
from oppo_learners.settings import Experiment


class TrainedPolicy:
    """A trained agent that chooses actions as it does in an evaluation.

    PPO and OPPO sample their actions. Rainbow is greedy, apart from Dopamine's evaluation ε of 0.001.
    The other Q-learners are greedy.

    Public: `act` and `reset`.
    """

    def __init__(self, policy: Policy, env: EnvInfo, seed: int) -> None:
        self._policy = policy
        self._env = env
        self._rng = stream(seed, Purpose.EVALUATE)
        self._initial_memory = policy.initial_memory()
        self._history: EpisodeHistory | None = None  # Only a recurrent policy has one, from its first step on.
        self._was_reset = False

    def reset(self, which: ArrayLike | None = None) -> None:
        """Tell a recurrent policy that an episode begins. In a batch, `which` has a boolean for each environment."""
        if which is None or self._history is None:
            self._history = None
            self._was_reset = True
            return
        size = len(self._history)
        if np.shape(which) != (size,) or np.asarray(which).dtype != bool:
            raise InputError(f"reset takes a boolean for each of the {size} environments, or nothing")
        for row in np.flatnonzero(which).tolist():
            self._history.restart(row)

    def act(self, observations: np.ndarray, rewards: ArrayLike | None = None, action_mask: Any = None) -> Any:
        """Return an action for one observation of `make_env`, or an array of actions for a batch of them.

        `rewards` are those of the last step, for a learner of your own whose `act` reads them. `action_mask` is
        `info["action_mask"]`, or one for each observation. A policy that was trained with masks needs it.
        """
        is_one = np.shape(observations) == self._env.observation_shape
        batch = checked_batch(np.asarray(observations)[None] if is_one else observations, self._env)
        masks = checked_masks(action_mask, self._env, len(batch), 'pass action_mask=info["action_mask"]')
        history = self._history_for(len(batch))
        goes_on = history.length > 0
        if rewards is not None:
            history.last_reward[:] = np.where(goes_on, rewards, 0)
        elif getattr(self._policy, "reads_rewards", False) and goes_on.any():
            raise InputError("this policy reads the last reward: call act(observations, rewards)")
        with threads(1), torch.no_grad():
            actions = history.act(self._policy, history.inputs(batch, action_mask=masks), self._rng).actions
        space = self._env.actions
        return space.to_env(space.unbatch(actions)[0] if is_one else actions)

    def _history_for(self, size: int) -> EpisodeHistory:
        if not self._policy.is_recurrent:
            return EpisodeHistory(size, self._env.actions, self._initial_memory)
        if not self._was_reset:
            raise InputError("this policy is recurrent: call its reset() at the start of every episode, the first too")
        if self._history is None:
            self._history = EpisodeHistory(size, self._env.actions, self._initial_memory)
        if len(self._history) != size:
            raise InputError(
                f"the policy remembers {len(self._history)} environments, and got {size}; call reset() first"
            )
        return self._history


def loaded_policy(
    experiment: Experiment, env: EnvInfo, weights: Arrays, hardware: Hardware, sources: Sources
) -> Policy:
    """Build the experiment's policy, and load a run's weights into it."""
    policy = build_policy(experiment, env, hardware, sources)
    load_module(policy.network, under("network", weights))
    return policy


def checked_batch(observations: ArrayLike, env: EnvInfo) -> np.ndarray:
    """Return a copy that a network can take. Pixels scaled to [0, 1] are refused: they would give wrong actions."""
    batch = np.asarray(observations)
    shape = env.observation_shape
    if batch.shape[1:] != shape:
        raise InputError(f"expected observations of shape {shape}, as `make_env` gives, and got an array {batch.shape}")
    if env.has_images and env.dtype == "uint8" and batch.dtype != np.uint8:
        raise InputError(f"expected uint8 pixels from 0 to 255, and got {batch.dtype}")
    if batch.dtype != np.uint8 and not np.isfinite(batch).all():
        raise InputError("the observations hold NaN or infinity")
    return batch.astype(env.dtype, order="C")


def checked_masks(given: Any, env: EnvInfo, rows: int, advice: str) -> np.ndarray | None:
    """Return a caller's action masks as booleans [rows, entries]. `advice` says how to give them if they are missing.

    A policy that was trained with masks has never learned to avoid illegal actions, so it may not act without them.
    """
    if given is None:
        if env.has_action_masks:
            raise InputError(f"this policy was trained with action masks, and needs one for each observation: {advice}")
        return None
    if not env.actions.choices:
        raise InputError(f"the actions {env.actions} take no action mask")
    try:
        masks = as_masks(given, env.actions, rows)
    except ValueError as error:
        raise InputError(f"the action mask {error}") from None
    if not has_legal_action(masks, env.actions).all():
        raise InputError("an action mask leaves no legal action")
    return masks


def hardware_for_playing(settings: Flat) -> Hardware:
    """Return the hardware on which a run with these settings is played outside training."""
    return Hardware.from_settings(cpu_kernels=settings.get("cpu_kernels"))
