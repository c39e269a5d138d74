"""These checks of what a bonus returns say where its code is, and what was expected of it."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.errors import BrokenRule

_GRAPH_FAULTS = "modified by an inplace operation", "through the graph a second time", "is not implemented"
"""Parts of torch's messages for a loss that was computed in a way that has no gradient."""


def checked_novelty(bonus: nn.Module, method: str, novelty: Any, size: int) -> np.ndarray:
    values = per_transition(bonus, method, "novelty", novelty, size).detach().float().cpu().numpy().copy()
    if (bad := values[~(np.isfinite(values) & (values >= 0))]).size:
        raise _fault(bonus, method, f"gave a novelty of {bad[0]}; it must be finite and at least 0")
    return values


def checked_loss(bonus: nn.Module, method: str, loss: Any, size: int) -> Tensor:
    """Return the losses [size] that `method` gave, which is `novelty` if that serves as the loss."""
    loss = per_transition(bonus, method, "a loss" if method == "loss" else "novelty", loss, size)
    if torch.is_grad_enabled() and not loss.requires_grad:
        what = "a loss that" if method == "loss" else "a novelty, which is also its loss, that"
        advice = "Look for a .detach(), .item(), .numpy() or no_grad() between the trained layers and the result"
        raise _fault(bonus, method, f"gave {what} depends on no trained parameter. {advice}")
    return loss


def backpropagate(bonus: nn.Module, method: str, loss: Tensor) -> None:
    """Call `loss.backward()`. Its errors have no frame of the bonus's code, so this names the method that gave it."""
    try:
        loss.backward()
    except RuntimeError as error:
        if not any(cause in str(error) for cause in _GRAPH_FAULTS):
            raise
        raise _fault(bonus, method, f"gave a loss whose gradient cannot be computed: {error}") from None


def checked_initial_memory(bonus: nn.Module, memory: Any) -> dict[str, Tensor]:
    if not (isinstance(memory, Mapping) and all(isinstance(k, str) and torch.is_tensor(v) for k, v in memory.items())):
        raise _fault(bonus, "initial_memory", f"must return a flat dict from names to tensors, and gave {memory!r:.80}")
    return {name: tensor.detach().cpu().clone() for name, tensor in memory.items()}


def checked_step(
    bonus: nn.Module, result: Any, initial: dict[str, Tensor], size: int
) -> tuple[np.ndarray, dict[str, Tensor]]:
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


def per_transition(bonus: nn.Module, method: str, what: str, value: Any, size: int) -> Tensor:
    expected = f"expected the shape ({size},), one for each transition"
    try:
        tensor = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError):
        raise _fault(bonus, method, f"gave a {type(value).__name__} as {what}; {expected}") from None
    if tensor.shape != (size,):
        advice = ", and not their mean or their sum" if tensor.ndim == 0 else ""
        raise _fault(bonus, method, f"gave {what} of shape {tuple(tensor.shape)}; {expected}{advice}")
    return tensor


def _fault(bonus: nn.Module, method: str, problem: str) -> BrokenRule:
    return BrokenRule(f"{type(bonus).__name__}.{method} ({_location(type(bonus), method)}) {problem}")


def _location(cls: type, method: str) -> str:
    """Return the file and the line of the method's only `return`, or else its first line.

    If the class inherits the method from another file, as from a built-in bonus, name its own file too.
    """
    function = inspect.unwrap(getattr(cls, method))
    lines, first = inspect.getsourcelines(function.__code__)
    returns = [first + index for index, line in enumerate(lines) if line.split()[:1] == ["return"]]
    location = f"{_file_of(function)}, line {returns[0] if len(returns) == 1 else first}"
    own = [each for each in vars(cls).values() if inspect.isfunction(each) and each.__module__ == cls.__module__]
    if own and function.__module__ != cls.__module__:
        return f"{_file_of(inspect.unwrap(own[0]))}, which inherits it from {location}"
    return location


def _file_of(function: Any) -> str:
    return function.__code__.co_filename.rpartition("/")[2].rpartition(".py")[0] + ".py"
