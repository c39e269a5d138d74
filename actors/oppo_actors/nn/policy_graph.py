"""A policy graph is a policy as a pure function of named tensors, which is the form in which it can be exported."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

OBSERVATIONS, STATE, NEXT_STATE = "observations", "state", "next_state"


class Port(NamedTuple):
    """This is an input or an output of a graph. `meaning` explains it to someone who has only the exported file."""

    name: str
    meaning: str
    scale: float = 1.0
    """An output is summed from terms that may be this large, so it is rounded as they are, however small it is."""


class ActionRule(NamedTuple):
    """This says how evaluation chooses an action from one of the outputs."""

    rule: Literal["sample", "epsilon_greedy"]
    output: str
    text: str
    epsilon: float = 0.0


class PolicyGraph(nn.Module, ABC):
    """Each learner has a subclass, which wraps its network. It draws no random numbers and keeps nothing."""

    outputs: list[Port]
    action_rule: ActionRule

    def __init__(self) -> None:
        super().__init__()
        self.state: Port | None = None
        """A recurrent policy has this input, [N, hidden_size], named `STATE`, and an output named `NEXT_STATE`."""
        self.noise: Port | None = None
        """A noisy network has this input: `noise_size` standard normal numbers, which serve the whole batch."""
        self.noise_size = 0
        self.constants: dict[str, Any] = {}
        """These are plain values that a caller needs to interpret the outputs."""

    @abstractmethod
    def forward(
        self, observations: Tensor, state: Tensor | None = None, noise: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Return the `outputs`, in their order."""
