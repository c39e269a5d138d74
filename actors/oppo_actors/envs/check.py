"""Random play before a run starts, to check that an environment keeps Gymnasium's contract and is reproducible."""

import pickle
import random
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch

from oppo_actors.determinism import seeded
from oppo_actors.envs.action_masks import random_action
from oppo_actors.envs.actions import ActionSpace
from oppo_actors.envs.gymnasium_env import GymnasiumEnv
from oppo_actors.envs.single_env import Step

# The recording stops at any of these limits, once it has two episodes. The replay takes twice as long.
MAX_STEPS = 400
MAX_EPISODES = 20
MAX_SECONDS = 1.0


class _Observed(NamedTuple):
    """What one step gave, in a form that can be kept and compared."""

    frame: bytes
    reward: float
    terminated: bool
    truncated: bool


class _TrialEpisode(NamedTuple):
    """An episode of random play, or the start of one."""

    seed: int
    first_frame: bytes
    masks: list[Any]  # For each step, the mask under which its action was drawn.
    actions: list[Any]
    steps: list[_Observed]
    used_global_generator: bool


def irreproducibility(make: Callable[[], GymnasiumEnv], actions: ActionSpace) -> str | None:
    """Return why an episode does not follow from its seed and actions, or None. A broken contract raises `BrokenRule`.

    One copy records some episodes. A second replays them in the opposite order and under other global seeds, while the
    first plays on, so that any state which episodes or copies share makes a difference.
    """
    rng = np.random.default_rng(0)
    with seeded(rng), closing(make()) as env:
        env.is_strict = True
        episodes: list[_TrialEpisode] = []
        deadline = time.monotonic() + MAX_SECONDS
        while len(episodes) < 2 or not _is_enough(episodes, deadline):
            episodes.append(_record_episode(env, len(episodes), actions, rng, deadline))
        if any(episode.used_global_generator for episode in episodes):
            return "it draws from a global generator of NumPy, Python or torch"
        with seeded(rng), closing(make()) as twin:
            for episode in reversed(episodes):
                if cause := _difference_in_replay(episode, twin, env, actions, rng):
                    return cause
    return None


def _is_enough(episodes: list[_TrialEpisode], deadline: float) -> bool:
    steps = sum(len(episode.actions) for episode in episodes)
    return len(episodes) >= MAX_EPISODES or steps >= MAX_STEPS or time.monotonic() > deadline


def _record_episode(
    env: GymnasiumEnv, seed: int, action_space: ActionSpace, rng: np.random.Generator, deadline: float
) -> _TrialEpisode:
    first_frame = env.reset(np.random.default_rng(seed)).tobytes()
    generators_before = _global_generators()
    masks = []
    actions = []
    steps = []
    for _ in range(MAX_STEPS // 2):
        masks.append(env.action_mask())
        action = random_action(action_space, rng, masks[-1])
        step = _observed(env.step(action))
        actions.append(action)
        steps.append(step)
        if step.terminated or step.truncated or time.monotonic() > deadline:
            break
    return _TrialEpisode(seed, first_frame, masks, actions, steps, _global_generators() != generators_before)


def _difference_in_replay(
    episode: _TrialEpisode, twin: GymnasiumEnv, other: GymnasiumEnv, action_space: ActionSpace, rng: np.random.Generator
) -> str | None:
    """Replay an episode on `twin`, while `other` plays different ones. Return what went differently, or None."""
    if twin.reset(np.random.default_rng(episode.seed)).tobytes() != episode.first_frame:
        return "the same seed gave another first observation"
    other.reset(rng)
    for mask, action, recorded in zip(episode.masks, episode.actions, episode.steps, strict=True):
        if mask is not None and not np.array_equal(twin.action_mask(), mask):  # type: ignore[arg-type]
            return "the same seed and actions gave another action mask"
        _, _, terminated, truncated = other.step(random_action(action_space, rng, other.action_mask()))
        if terminated or truncated:
            other.reset(rng)
        replayed = _observed(twin.step(action))
        if replayed.frame != recorded.frame:
            return "the same seed and actions gave another observation"
        if replayed.reward != recorded.reward:
            return "the same seed and actions gave another reward"
        if replayed != recorded:
            return "the same seed and actions gave another end"
    return None


def _observed(step: Step) -> _Observed:
    frame, reward, terminated, truncated = step
    return _Observed(frame.tobytes(), reward, terminated, truncated)


def _global_generators() -> bytes:
    """Return the states of Python's, NumPy's and torch's global generators, as bytes that can be compared."""
    states = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state().numpy()  # noqa: NPY002
    return pickle.dumps(states)
