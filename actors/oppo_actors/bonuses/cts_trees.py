"""CTS's density model is many independent context trees, each over 8 symbols, which a compiled kernel updates.

Of the 8.3 million nodes that a frame's trees could have, a game touches a small share, so nodes are made
when first visited. Counts are integers, because float32 stops counting at 16.8 million.
"""

import math

import numpy as np

from oppo_actors.bonuses.pseudo_count import LEVELS
from oppo_actors.compiled import compiled

NODE = np.dtype([("counts", "<u4", LEVELS), ("children", "<u4", LEVELS), ("total", "<i8"), ("stay", "<f8")])
"""`stay` is the weight of a node's own estimate against its child's. Child 0 means none: node 0 is a root."""


class ContextTrees:
    """Tree i predicts `symbols[targets[i]]` from `symbols[contexts[i]]`, whose first entry is nearest the root."""

    def __init__(self, targets: np.ndarray, contexts: np.ndarray) -> None:
        self._targets, self._contexts = targets, contexts
        self._nodes, self._used = np.zeros(len(targets), NODE), len(targets)
        self._nodes["stay"] = 0.5

    def update(self, symbols: np.ndarray) -> float:
        """Learn one frame, and return the prediction gain summed over the trees."""
        if self._used + self._contexts.size > len(self._nodes):
            self._nodes = np.concatenate([self._nodes, np.zeros(self._used + self._contexts.size, NODE)])
        gain, self._used = _update(self._nodes, self._used, self._targets, self._contexts, symbols)
        return gain

    def nodes(self) -> np.ndarray:
        return self._nodes[: self._used]

    def restore(self, nodes: np.ndarray) -> None:
        self._nodes, self._used = nodes.copy(), len(nodes)


@compiled
def _update(
    nodes: np.ndarray, used: int, targets: np.ndarray, contexts: np.ndarray, symbols: np.ndarray
) -> tuple[float, int]:
    depth = contexts.shape[1]
    switch = 1.0 / (nodes[0].total + 2)  # 1/(t + 1) on the t-th frame
    path = np.empty(depth + 1, np.int64)
    gain, ratio = 0.0, 1.0
    for tree in range(len(targets)):
        path[0] = tree
        for level in range(depth):
            children, context = nodes[path[level]].children, symbols[contexts[tree, level]]
            if children[context] == 0:
                children[context] = used
                nodes[used].stay = 0.5
                used += 1
            path[level + 1] = children[context]

        # Going from the leaf up, find the subtree's probability of the symbol before and after it learns it.
        symbol = symbols[targets[tree]]
        before = after = 0.0
        for level in range(depth, -1, -1):
            node = nodes[path[level]]
            own_before = (node.counts[symbol] + 1 / LEVELS) / (node.total + 1)
            own_after = (node.counts[symbol] + 1 + 1 / LEVELS) / (node.total + 2)
            node.counts[symbol] += 1
            node.total += 1
            if level == depth:
                before, after = own_before, own_after
            else:
                before = node.stay * own_before + (1 - node.stay) * before
                node.stay = switch + (1 - 2 * switch) * node.stay * own_before / before
                after = node.stay * own_after + (1 - node.stay) * after

        ratio *= after / before
        if not 1e-100 < ratio < 1e100:  # A logarithm for every tree would cost more than all the rest.
            gain, ratio = gain + math.log(ratio), 1.0
    return gain + math.log(ratio), used
