"""Collects what a learner's `loss` logs while it runs, so that shared code can average it over rows and learners."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from oppo_actors.errors import BrokenRule
from oppo_learners.optim.blame import located

Batch = TypeVar("Batch")

# Several threads may each be computing the loss of their own rows.
_logged: ContextVar[dict[str, Tensor | float] | None] = ContextVar("logged", default=None)


def logged_by_running_loss() -> dict[str, Tensor | float] | None:
    """Return the dict for the values that a loss logs, or None if this thread is not inside `loss_terms`."""
    return _logged.get()


def loss_terms(loss: Callable[[Batch], Tensor], batch: Batch, rows: int | None = None) -> dict[str, Tensor]:
    """Return the batch's loss under the name `loss`, and after it all that was logged. Each tensor is [rows]."""
    logged: dict[str, Tensor | float] = {}
    token = _logged.set(logged)
    try:
        losses = loss(batch)
    finally:
        _logged.reset(token)
    if not isinstance(losses, Tensor) or losses.ndim != 1 or rows not in (None, len(losses)):
        found = f"has the shape {list(losses.shape)}" if isinstance(losses, Tensor) else f"is a {type(losses).__name__}"
        raise BrokenRule(
            f"{located(loss)} must return a tensor with one number for each row, and its result {found}. "
            "The run takes the mean over the rows itself"
        )
    if "loss" in logged:
        raise BrokenRule("a learner's loss cannot log the name loss, which is taken by what it returns")
    return {"loss": losses} | {name: _for_each_row(name, value, losses) for name, value in logged.items()}


def same_term_names(earlier: list[str], names: list[str]) -> list[str]:
    """Return the names of a loss's terms. They must be the `earlier` ones, if there were any, to be averaged."""
    if earlier and names != earlier:
        raise BrokenRule(
            f"a loss must log the same names in the same order each time, and logged {earlier}, then {names}"
        )
    return names


def _for_each_row(name: str, value: Tensor | float, losses: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        return torch.full_like(losses, float(np.mean(value)))
    if value.ndim and len(value) not in (1, len(losses)):
        raise BrokenRule(f"a loss logs one number or one for each row, and {name} has the shape {list(value.shape)}")
    value = value.to(losses)
    if value.ndim > 1:
        value = value.flatten(1).mean(1)
    return value.expand_as(losses)
