"""What a bonus logs is gathered here, outside the bonus, so that logging is no change to its state."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from oppo_actors.errors import BrokenRule

TAKEN = "mean", "loss", "decay", "count_ratio", "value_scale", "busy_seconds", "waiting_seconds"
"""The run has a metric `bonus_NAME` of its own for each of these."""
_NAME = re.compile(r"\w{1,60}", re.ASCII)

Logged = dict[str, tuple[float, int]]
"""This maps each name to the sum and the number of its values."""
_open: ContextVar[dict[str, tuple[Any, int]] | None] = ContextVar("logged", default=None)


def add(name: str, value: Any) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)) or name in TAKEN:
        raise BrokenRule(
            f"a bonus cannot log {name!r:.70}: use up to 60 letters, digits and underscores, but not {', '.join(TAKEN)}"
        )
    if (logged := _open.get()) is not None:
        values = torch.as_tensor(value, dtype=torch.float64).detach()
        total, count = logged.get(name, (0.0, 0))
        logged[name] = total + values.sum(), count + values.numel()


@contextmanager
def collecting() -> Iterator[Logged]:
    """Yield a dict that holds what the block has logged, once it ends. Only then does the host wait for a GPU."""
    result: Logged = {}
    sums: dict[str, tuple[Any, int]] = {}
    token = _open.set(sums)
    try:
        yield result
    finally:
        _open.reset(token)
    result.update({name: (float(total), count) for name, (total, count) in sums.items()})


def means(parts: Iterable[Logged]) -> dict[str, float]:
    """Return each name's mean over the parts, which are added in the order given."""
    merged: Logged = {}
    for part in parts:
        for name, (total, count) in part.items():
            before = merged.get(name, (0.0, 0))
            merged[name] = before[0] + total, before[1] + count
    return {name: total / count for name, (total, count) in sorted(merged.items()) if count}
