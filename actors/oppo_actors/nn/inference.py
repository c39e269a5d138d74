"""While an actor plays, its weights stand still. So each is cast and packed once a round, and not at every step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

from oppo_actors.determinism import threads

Made = TypeVar("Made")
_prepared: ContextVar[dict[tuple[object, torch.dtype], Any] | None] = ContextVar("prepared", default=None)


@contextmanager
def acting() -> Iterator[None]:
    """One thread and no gradients. No weight may change inside it."""
    token = _prepared.set({})
    try:
        with threads(1), torch.no_grad(), torch.autocast("cpu", enabled=False):  # Casts last until the outermost ends.
            yield
    finally:
        _prepared.reset(token)


def is_acting() -> bool:
    return _prepared.get() is not None


def prepared(owner: object, dtype: torch.dtype, make: Callable[[], Made]) -> Made:
    """What `make` derives from the owner's weights. Outside `acting` it is made afresh."""
    made = _prepared.get()
    if made is None:
        return make()
    if (owner, dtype) not in made:
        made[owner, dtype] = make()
    return made[owner, dtype]
