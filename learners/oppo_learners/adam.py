"""The one optimiser of every learner."""

import torch
from torch import Tensor, nn

from oppo_actors.arrays import Arrays
from oppo_actors.exact import load_optimizer, optimizer_state
from oppo_learners.team import ALONE, Team

NEGLIGIBLE = 1e-25


class Adam:
    """Fused Adam over a module's trained parameters, on the sum of the team's gradients."""

    def __init__(
        self, module: nn.Module, lr: float, epsilon: float, max_grad_norm: float | None = None, team: Team = ALONE
    ) -> None:
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.Adam(self._parameters, lr, eps=epsilon, fused=True)
        self._max_grad_norm, self._team = max_grad_norm, team
        self._gradients = _share_one_buffer(self._parameters) if team.size > 1 else None

    def begin_round(self, lr: float) -> None:
        """Set the rate, and zero the first moments of dead units.

        Those would decay into denormal numbers and stay there, on which many processors are very slow.
        """
        self._optimizer.param_groups[0]["lr"] = lr
        for slots in self._optimizer.state.values():
            slots["exp_avg"].masked_fill_(slots["exp_avg"].abs() < NEGLIGIBLE, 0)

    def step(self) -> None:
        """Apply the gradients gathered since the last step, and clear them."""
        if self._gradients is not None:
            self._team.sum(self._gradients)
        if self._max_grad_norm is not None:
            nn.utils.clip_grad_norm_(self._parameters, self._max_grad_norm)
        self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=self._gradients is None)

    def state(self) -> Arrays:
        return optimizer_state(self._optimizer)

    def restore(self, state: Arrays) -> None:
        load_optimizer(self._optimizer, state)


def _share_one_buffer(parameters: list[nn.Parameter]) -> Tensor:
    """Make each gradient a view of one tensor, with its parameter's strides, so that one message carries all."""
    sizes = [parameter.numel() for parameter in parameters]
    buffer = parameters[0].new_zeros(sum(sizes))
    for parameter, part in zip(parameters, buffer.split(sizes), strict=True):
        parameter.grad = part.as_strided(parameter.shape, parameter.stride())
    return buffer
