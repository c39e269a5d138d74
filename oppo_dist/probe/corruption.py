"""Putting noise in a part of each observation, using only values that such an observation can hold."""

import math
from dataclasses import replace

import numpy as np

from oppo_actors.bonuses.inputs import frame_layout
from oppo_actors.envs.env_info import EnvInfo, ObservationPart
from oppo_actors.rollout.segment import Segment


def with_noise(segment: Segment, env: EnvInfo, rng: np.random.Generator) -> Segment:
    """Return a copy of the segment with fresh noise in its frames, also in the last ones of its episodes."""
    size = math.prod(env.frame_shape)
    rows = np.concatenate([segment.frames.reshape(-1, size), segment.last_frames.reshape(-1, size)])
    if env.is_one_hot:  # A state has no parts, so a quarter of the observations show a random state.
        chosen = np.flatnonzero(rng.random(len(rows)) < 1 / 4)
        rows[chosen] = 0
        rows[chosen, rng.integers(size, size=len(chosen))] = 1
    else:
        start = 0
        for part in frame_layout(env):
            end = start + math.prod(part.shape)
            view = rows[:, start:end].reshape(-1, *part.shape)
            start = end
            if part.is_picture:
                _corrupt_pictures(view, part, rng)
            elif part.is_vector:
                _corrupt_vectors(view, rng)
    frames, last = np.split(rows, [len(rows) - len(segment.last_frames)])
    return replace(segment, frames=frames.reshape(segment.frames.shape), last_frames=last.reshape(-1, *env.frame_shape))


def _corrupt_pictures(pictures: np.ndarray, part: ObservationPart, rng: np.random.Generator) -> None:
    """Redraw the upper left quarter of each picture, in place.

    Symbols and uint8 pixels are drawn from all their valid values, and real pixels from the range that was recorded.
    """
    _, height, width = part.shape
    corner = pictures[:, :, : height // 2, : width // 2]
    if part.symbols:
        corner[:] = rng.integers(np.reshape(part.symbols, (-1, 1, 1)), size=corner.shape)
    elif pictures.dtype == np.uint8:
        corner[:] = rng.integers(round(1 / part.scale), size=corner.shape, endpoint=True)
    else:
        corner[:] = _uniform(pictures, (0, 1, 2, 3), corner.shape, rng)


def _corrupt_vectors(vectors: np.ndarray, rng: np.random.Generator) -> None:
    """Redraw the last quarter of the entries that vary, each within its recorded range."""
    are_one_hot_codes = np.isin(vectors, (0, 1)).all() and np.ptp(vectors.sum(1)) == 0
    if are_one_hot_codes:  # Such a code is valid only as a whole, so shuffle the rows instead.
        vectors[:] = rng.permutation(vectors)
        return
    varying = np.flatnonzero(np.ptp(vectors, axis=0))
    columns = varying[len(varying) * 3 // 4 :]
    vectors[:, columns] = _uniform(vectors[:, columns], (0,), (len(vectors), len(columns)), rng)


def _uniform(values: np.ndarray, axes: tuple[int, ...], shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw from the range that the values have along the axes, and draw whole numbers where they are all whole."""
    is_whole = (values % 1 == 0).all(axes)
    drawn = rng.uniform(values.min(axes), values.max(axes).astype(float) + is_whole, shape)
    return np.where(is_whole, np.floor(drawn), drawn)
