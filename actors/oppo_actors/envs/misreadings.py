"""Refusing the wrappers and spaces with which a run would raise no error, but train on the wrong thing."""

from collections.abc import Sequence

import gymnasium
import numpy as np

from oppo_actors.envs.action_masks import random_action
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.minigrid import is_minigrid
from oppo_actors.envs.minigrid_leaves import find_minigrid_wrapper
from oppo_actors.envs.single_env import Env
from oppo_actors.envs.wrappers import layers_of
from oppo_actors.errors import BrokenRule

FAINT = 1 / 16
"""A picture whose values stay under this share of its space's bound reaches a network as nearly zeros."""
FAINT_STEPS = 200  # A picture is refused only if it stays faint for this many steps of random play.
_MAKE_NEW_VIEWS = (
    "FullyObsWrapper",
    "RGBImgObsWrapper",
    "RGBImgPartialObsWrapper",
    "SymbolicObsWrapper",
    "ViewSizeWrapper",
)
"""MiniGrid's wrappers that draw the image from the world, and drop the one that they are given."""


def check_wrappers(env: gymnasium.Env, name: str) -> None:
    """Refuse wrappers that normalise by running statistics, and MiniGrid's slope, which can be infinite."""
    for layer in layers_of(env):
        if advice := _advice_for_normaliser(layer):
            raise BrokenRule(
                f"{name} has the wrapper {type(layer).__name__}, whose running statistics differ in each copy and are "
                f"in no checkpoint, so resuming and eval would be wrong. Remove it, and {advice}"
            )
    direction = find_minigrid_wrapper(env, "DirectionObsWrapper") if is_minigrid(env) else None
    if direction is not None and not direction.type.startswith("angle"):
        raise BrokenRule(
            "DirectionObsWrapper gives a slope, which is infinity whenever the goal is in the agent's column; give it "
            "the argument type: angle_atan2, or type: angle"
        )


def check_paint_is_seen(env: gymnasium.Env) -> None:
    """Refuse a wrapper that `paints_observations`, as `NoisyTV` does, inside one that makes its view from scratch."""
    repainter = None
    for layer in layers_of(env):
        name = type(layer).__name__
        if repainter and getattr(layer, "paints_observations", False):
            raise BrokenRule(f"{repainter} makes a new view, without what {name} drew; put {name} after {repainter}")
        if name in _MAKE_NEW_VIEWS:
            repainter = name


def check_no_inner_game(inner_factories: Sequence[EnvFactory], name: str) -> None:
    """Refuse an environment that is built on `make_env` of a game, given the factories that it has called for."""
    for inner in inner_factories:
        if inner.frames_per_step > 1:
            raise BrokenRule(
                f"{name} is built on make_env of {inner.name}. As a Gymnasium environment, it would count 1 frame "
                f"for a step and not {inner.frames_per_step}, and lose the game's defaults and rooms. Wrap the game "
                f"itself: --env {inner.name} --set env_wrappers=FILE.py:YourWrapper"
            )


def _advice_for_normaliser(layer: gymnasium.Env) -> str | None:
    """Return the setting that does the work of a wrapper with running statistics, or None if it keeps none.

    Gymnasium's two normalisers, their subclasses and other libraries' copies of them all hold a `RunningMeanStd`.
    """
    statistics = [key for key, value in vars(layer).items() if type(value).__name__ == "RunningMeanStd"]
    if not statistics or not vars(layer).get("_update_running_mean", True):
        return None
    if any(key.lstrip("_").startswith(("ret", "rew")) for key in statistics):
        return "set ppo.popart=true, with which PPO and OPPO learn from rewards of any size. Rainbow needs no setting"
    return "set normalize_observations=true. Pictures need no setting"


def check_picture_scales(env: Env, info: EnvInfo, name: str) -> None:
    """Refuse a picture of small numbers, such as codes, whose space declares the range of pixels or a wider one."""
    faint = {part.name: part for part in info.layout if part.scale <= 1 / 255 and not part.symbols}
    peaks = dict.fromkeys(faint, 0.0)
    rng = np.random.default_rng(0)
    is_over = True
    for _ in range(FAINT_STEPS):
        if not faint:
            return
        if is_over:
            frame = env.reset(rng)
            is_over = False
        else:
            action = random_action(info.actions, rng, env.action_mask())
            frame, _, terminated, truncated = env.step(action, rng)
            is_over = terminated or truncated
        pictures = info.split(frame[None]) if len(info.layout) > 1 else dict.fromkeys(faint, frame)
        peaks = {key: max(peaks[key], float(np.abs(pictures[key]).max())) for key in faint}
        faint = {key: part for key, part in faint.items() if peaks[key] * part.scale < FAINT}
    for key, part in faint.items():
        if peaks[key] > 0:
            raise BrokenRule(
                f"{name}'s {key} held nothing above {peaks[key]:g} in {FAINT_STEPS} steps, and networks would divide "
                f"it by {1 / part.scale:g}, the bound of its observation_space. Declare its true bound, or set "
                "pictures=unscaled. To divide it all the same, set pictures=native"
            )
