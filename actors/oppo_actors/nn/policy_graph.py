"""A policy as a pure function of named tensors, which is the form that `oppo-dist export` can trace."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

OBSERVATIONS = "observations"
STATE = "state"
NEXT_STATE = "next_state"


class Port(NamedTuple):
    """An input or an output of a graph. `meaning` explains it to someone who has only the exported file."""

    name: str
    meaning: str
    scale: float = 1.0
    """How large the terms are that an output is summed from. Its rounding error follows them, even if the sum is 0."""


class ActionRule(NamedTuple):
    """How evaluation chooses an action from the output named `output`. `text` says the same in words."""

    rule: Literal["sample", "sample_parts", "sample_bits", "sample_normal", "epsilon_greedy"]
    output: str
    text: str
    epsilon: float = 0.0


def describe_rewards(are_clipped: bool) -> str:
    """Return the environment's rewards in words, for the `meaning` of an output that estimates their return."""
    return "rewards clamped to [-1, 1]" if are_clipped else "rewards"


class PolicyGraph(nn.Module, ABC):
    """A policy's network with named inputs and outputs. Each learner that can be exported has a subclass.

    It draws no random numbers and keeps no state: any noise or recurrent state is an input.
    """

    outputs: list[Port]
    action_rule: ActionRule

    def __init__(self) -> None:
        super().__init__()
        self.state: Port | None = None
        """A recurrent policy's input `STATE`, [N, hidden_size]. Such a policy also has the output `NEXT_STATE`."""
        self.noise: Port | None = None
        """A noisy network's input of `noise_size` standard normal numbers, which the whole batch shares."""
        self.noise_size = 0
        self.constants: dict[str, Any] = {}
        """Plain values that a caller needs to interpret the outputs. They go into the file's metadata."""

    def add_recurrent_ports(self) -> None:
        """Add a recurrent policy's input `STATE`, and `NEXT_STATE` as the last of its `outputs`."""
        meaning = f"Zeros at an episode's start, and then the last step's `{NEXT_STATE}`. An LSTM's is h and then c."
        self.state = Port(STATE, meaning)
        self.outputs.append(Port(NEXT_STATE, f"The next step's `{STATE}`, unless the episode ends."))

    @abstractmethod
    def forward(
        self,
        observations: Tensor,
        state: Tensor | None = None,
        noise: Tensor | None = None,
        action_mask: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """Return the `outputs`, in their order. With an `action_mask`, they rule out the illegal actions."""
