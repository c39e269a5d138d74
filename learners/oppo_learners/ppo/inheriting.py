"""A run may start from a parent whose network has another number of value heads, or differs in its use of PopArt."""

from collections.abc import Sequence

import numpy as np

from oppo_actors.arrays import Arrays
from oppo_learners.ppo.popart import MAX_SCALE, MIN_SCALE


def with_value_heads(parent: Arrays, fresh: Arrays, carried: Sequence[bool]) -> Arrays:
    """Return the parent's weights with the heads of `fresh`. A carried head gives the same values, and any other 0.

    PopArt's moments are folded into the value layer, and start anew.
    """
    bias_name = [name for name in fresh if name.startswith("value.")][-1]
    weight_name = bias_name.removesuffix("bias") + "weight"
    if bias_name not in parent:
        return parent
    weight, bias = parent[weight_name].astype(float), parent[bias_name].astype(float)
    if "popart.mean" in parent:
        mean = parent["popart.mean"]
        scale = np.sqrt(np.clip(parent["popart.second_moment"] - mean**2, MIN_SCALE**2, MAX_SCALE**2))
        weight, bias = weight * scale[:, None], bias * scale + mean
    heads = len(fresh[bias_name])
    layer = {weight_name: np.zeros((heads, weight.shape[1]), np.float32), bias_name: np.zeros(heads, np.float32)}
    for head in np.flatnonzero(carried):
        layer[weight_name][head], layer[bias_name][head] = weight[head], bias[head]
    others = {name: array for name, array in parent.items() if not name.startswith("popart.")}
    return others | layer | {name: array for name, array in fresh.items() if name.startswith("popart.")}
