"""Exact visit counts on the bandit tile, kept only to compare a bonus with 1/n (Imagawa et al. 2019, figure 3)."""

import numpy as np


def count_visits(cells: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Add visits to `totals`, in turn, and return each one's count, itself included."""
    order = np.argsort(cells, kind="stable")
    earlier_in_batch = np.empty_like(order)
    earlier_in_batch[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    counts = totals[cells] + earlier_in_batch + 1
    totals += np.bincount(cells, minlength=len(totals))
    return counts
