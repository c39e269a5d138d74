"""A recurrent policy has a GRU or an LSTM between its encoder and its heads."""

import torch
from torch import Tensor, nn


class Core(nn.Module):
    """Its state is one vector for each environment, [B, hidden_size], whose first `width` numbers are its output."""

    def __init__(self, kind: str, inputs: int, width: int) -> None:
        super().__init__()
        self.cell = {"gru": nn.GRUCell, "lstm": nn.LSTMCell}[kind](inputs, width)
        self.width, self.hidden_size = width, width * (2 if kind == "lstm" else 1)
        for name, parameter in self.cell.named_parameters():
            for gate in parameter.detach().split(width):
                nn.init.orthogonal_(gate) if name.startswith("weight") else gate.zero_()

    def forward(self, features: Tensor, hidden: Tensor) -> Tensor:
        """Return the state after one step."""
        if self.hidden_size == self.width:
            return self.cell(features, hidden)
        return torch.cat(self.cell(features, hidden.chunk(2, 1)), 1)

    def unroll(self, features: Tensor, hidden: Tensor, ended: Tensor) -> Tensor:
        """Return the state after each step, [T, B, hidden_size]. The step after one that `ended` starts from zeros."""
        states = []
        for inputs, goes_on in zip(features.unbind(), (~ended)[..., None].unbind(), strict=True):
            states.append(self(inputs, hidden))
            hidden = states[-1] * goes_on
        return torch.stack(states)
