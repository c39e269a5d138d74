"""These checks of what a bonus returns say where its code is, and what was expected of it."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oppo_actors.bonuses.base import Bonus, Memory
from oppo_actors.errors import BrokenRule


def checked_novelty(bonus: Bonus, method: str, novelty: Any, size: int) -> np.ndarray:
    values = _per_transition(bonus, method, "novelty", novelty, size).detach().float().cpu().numpy().copy()
    if (bad := values[~(np.isfinite(values) & (values >= 0))]).size:
        raise _fault(bonus, method, f"gave a novelty of {bad[0]}; it must be finite and at least 0")
    return values


def checked_loss(bonus: Bonus, loss: Any, size: int) -> Tensor:
    loss = _per_transition(bonus, "loss", "a loss", loss, size)
    if not loss.requires_grad:
        raise _fault(bonus, "loss", "gave a loss that depends on no trained parameter")
    return loss


def checked_initial_memory(bonus: Bonus, memory: Any) -> Memory:
    if not (isinstance(memory, Mapping) and all(isinstance(k, str) and torch.is_tensor(v) for k, v in memory.items())):
        raise _fault(bonus, "initial_memory", f"must return a flat dict from names to tensors, and gave {memory!r:.80}")
    return {name: tensor.detach().cpu().clone() for name, tensor in memory.items()}


def checked_step(bonus: Bonus, result: Any, initial: Memory, size: int) -> tuple[np.ndarray, Memory]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise _fault(bonus, "step", f"must return (novelty, memory), and gave a {type(result).__name__}")
    novelty, memory = result
    if memory.keys() != initial.keys():
        raise _fault(bonus, "step", f"gave a memory with {sorted(memory)}; expected {sorted(initial)}, as at the start")
    for name, first in initial.items():
        tensor, shape = memory[name], (size, *first.shape)
        if not torch.is_tensor(tensor) or tensor.shape != shape or tensor.dtype != first.dtype:
            got = f"{tensor.dtype} {tuple(tensor.shape)}" if torch.is_tensor(tensor) else type(tensor).__name__
            raise _fault(
                bonus, "step", f"gave memory[{name!r}] as {got}; expected {first.dtype} {shape} for {size} environments"
            )
    return checked_novelty(bonus, "step", novelty, size), dict(memory)


def _per_transition(bonus: Bonus, method: str, what: str, value: Any, size: int) -> Tensor:
    expected = f"expected the shape ({size},), one for each transition"
    try:
        tensor = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError):
        raise _fault(bonus, method, f"gave a {type(value).__name__} as {what}; {expected}") from None
    if tensor.shape != (size,):
        raise _fault(bonus, method, f"gave {what} of shape {tuple(tensor.shape)}; {expected}")
    return tensor


def _fault(bonus: Bonus, method: str, problem: str) -> BrokenRule:
    """Return an error that points at the method's only `return`, or else at its first line."""
    function = inspect.unwrap(getattr(type(bonus), method))
    lines, first = inspect.getsourcelines(function.__code__)
    returns = [first + index for index, line in enumerate(lines) if line.split()[:1] == ["return"]]
    file = function.__code__.co_filename.rpartition("/")[2].rpartition(".py")[0]
    where = f"{file}.py, line {returns[0] if len(returns) == 1 else first}"
    return BrokenRule(f"{type(bonus).__name__}.{method} ({where}) {problem}")
