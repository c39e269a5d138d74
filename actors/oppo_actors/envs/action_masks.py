"""Action masks, which say what an agent may do in a state: reading one, checking an action, and playing at random.

A mask has a boolean for each of an action space's `choices`, True where it is legal. If an action has several parts,
their entries lie end to end, as in sb3-contrib. A batch of masks is [N, sum of `choices`].
"""

import reprlib
from typing import Any

import numpy as np

from oppo_actors.envs.actions import ActionSpace

MASK_KEY = "action_mask"
"""The mask's name in Gymnasium's `info` and observations, and among an exported policy's inputs."""


def as_masks(value: Any, actions: ActionSpace, rows: int = 1) -> np.ndarray:
    """Return a user's masks as a new array of booleans [rows, entries], or raise `ValueError` with what is wrong.

    They may be arrays, lists or tensors of any shape, and the parts of an action may each have their own.
    """
    size = sum(actions.choices)
    entries = _flat_numbers(value)
    if entries is None or not ((entries == 0) | (entries == 1)).all():
        raise ValueError(f"should hold True or 1 where an action is legal, and False or 0 elsewhere: {_shown(value)}")
    if entries.size != rows * size:
        each = "action" if len(actions.choices) == 1 else "value of each part of an action"
        expected = f"{size} entries" if rows == 1 else f"{rows} rows of {size} entries"
        raise ValueError(
            f"should have {expected}, one for each {each} in {actions.as_gymnasium()}, and has {entries.size} entries"
        )
    return entries.reshape(rows, size) == 1


def has_legal_action(masks: np.ndarray, actions: ActionSpace) -> np.ndarray:
    """Return whether each row leaves a choice for every part of the action, [N]."""
    of_each_part = np.logical_or.reduceat(masks, _first_entries(actions), axis=1)
    return np.asarray(of_each_part.all(axis=1))


def is_legal(chosen: np.ndarray, masks: np.ndarray, actions: ActionSpace) -> np.ndarray:
    """Return whether each row's action is legal, [N]."""
    entries = _first_entries(actions) + chosen.reshape(len(chosen), -1).astype(np.int64)
    of_each_part = np.take_along_axis(masks, entries, axis=1)
    return np.asarray(of_each_part.all(axis=1))


def random_choices(masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the index of one of each row's legal entries, drawn uniformly, [N]."""
    return np.where(masks, rng.random(masks.shape), -1).argmax(1)


def random_actions(actions: ActionSpace, rng: np.random.Generator, count: int, masks: np.ndarray | None) -> np.ndarray:
    """Draw `count` actions uniformly from those that `masks` allow, or from all if there are no masks."""
    if masks is None:
        return actions.sample(rng, count)
    parts = [random_choices(part, rng) for part in np.split(masks, _first_entries(actions)[1:], axis=1)]
    return np.stack(parts, axis=1).reshape(count, *actions.shape)


def random_action(actions: ActionSpace, rng: np.random.Generator, mask: np.ndarray | None) -> Any:
    """Do as `random_actions` does for a single environment, whose mask has no batch axis."""
    (action,) = actions.unbatch(random_actions(actions, rng, 1, None if mask is None else mask[None]))
    return action


def random_log_probs(masks: np.ndarray, actions: ActionSpace) -> np.ndarray:
    """Return the log-probability that `random_actions` gives to any one of each row's legal actions, [N]."""
    legal_choices = np.add.reduceat(masks.astype(np.int64), _first_entries(actions), axis=1)
    return -np.log(legal_choices).sum(1)


def _first_entries(actions: ActionSpace) -> np.ndarray:
    """Return where in a mask each part of an action begins."""
    return np.cumsum((0, *actions.choices[:-1]))


def _flat_numbers(value: Any) -> np.ndarray | None:
    """Return all the numbers of an array, or of nested lists of any lengths. Return None if it holds anything else."""
    try:
        array = np.asarray(value)
    except ValueError:  # The parts have different lengths.
        parts = [_flat_numbers(part) for part in value]
        numbers = [part for part in parts if part is not None]
        return np.concatenate(numbers) if len(numbers) == len(parts) else None
    if array.dtype == object and array.ndim:
        is_nested = any(np.ndim(item) for item in array.flat)
        return _flat_numbers(array.tolist()) if is_nested else None
    return array.ravel() if array.dtype.kind in "biuf" else None


def _shown(value: Any) -> str:
    return f"it is {reprlib.repr(value.tolist() if isinstance(value, np.ndarray) else value)}"
