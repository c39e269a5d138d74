"""Pictures for a video from a Gymnasium environment's own `render`."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from oppo_actors.envs.pictures import picture_of_frame
from oppo_actors.errors import BrokenRule

RGB_ARRAY = "rgb_array"


def can_render(env: gymnasium.Env) -> bool:
    """Return whether the environment declares pictures, or has a `render` of its own and declares nothing."""
    modes = _metadata(env).get("render_modes")
    return RGB_ARRAY in modes if modes else type(env.unwrapped).render is not gymnasium.Env.render


def declared_pace(env: gymnasium.Env) -> float | None:
    """Return the steps a second at which the environment asks to be shown, if it says so."""
    pace = _metadata(env).get("render_fps")
    return float(pace) if isinstance(pace, int | float) and 0 < pace < np.inf else None


def quieten_pygame() -> None:
    """Keep pygame, with which most of Gymnasium's tasks draw, from greeting and from looking for sound or a screen."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def rendered(env: gymnasium.Env, name: str) -> np.ndarray:
    """Return what `render` gives as an RGB picture [height, width, 3], or raise `BrokenRule` if that is no picture."""
    with _generator_set_aside(env.unwrapped):
        result: Any = env.render()
    picture = np.asarray(result)
    if picture.ndim == 2:
        picture = picture[:, :, None]
    if picture.ndim != 3 or picture.shape[2] not in (1, 3, 4) or picture.dtype.kind not in "buif" or not picture.size:
        given = f"an array {list(result.shape)}" if isinstance(result, np.ndarray) else f"{result!r:.40}"
        raise BrokenRule(f"{name}'s render should return a picture [height, width, 3], and returned {given}")
    return picture_of_frame(picture[:, :, :3].transpose(2, 0, 1))


def _metadata(env: gymnasium.Env) -> dict[str, Any]:
    return env.metadata if isinstance(env.metadata, dict) else {}


@contextmanager
def _generator_set_aside(task: gymnasium.Env) -> Iterator[None]:
    """Lend the task a copy of its generator for a block, so that drawing from it changes no later step."""
    generator = task._np_random
    task._np_random = copy.deepcopy(generator)
    try:
        yield
    finally:
        task._np_random = generator
