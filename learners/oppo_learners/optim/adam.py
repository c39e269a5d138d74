"""Every learner trains its network and its learned bonus with this one optimiser."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from oppo_actors.arrays import Arrays
from oppo_actors.determinism import to_arrays
from oppo_actors.devices import cpu_kernels
from oppo_learners.process_group import SINGLE_LEARNER, ProcessGroup

BETAS = 0.9, 0.999
NEGLIGIBLE = 1e-25
_adam = partial(adam, beta1=BETAS[0], beta2=BETAS[1], fused=True, amsgrad=False, maximize=False, weight_decay=0.0)


class Adam:
    """This is fused Adam over a module's trained parameters, whose gradients it sums over the process group.

    All its state is in tensors that exist from the start and never move, so a CUDA graph can hold a step.
    Each moment has its parameter's strides: the fused kernel walks memory, and would silently mix up the elements.
    """

    def __init__(
        self,
        module: nn.Module,
        lr: float,
        epsilon: float,
        max_grad_norm: float | None = None,
        world: ProcessGroup = SINGLE_LEARNER,
    ) -> None:
        self._parameters: list[Tensor] = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self._epsilon, self._max_grad_norm, self._world = epsilon, max_grad_norm, world
        self._lr = self._parameters[0].new_tensor(lr)
        self._slots = {
            "step": [parameter.new_zeros(()) for parameter in self._parameters],
            "exp_avg": [torch.zeros_like(parameter) for parameter in self._parameters],
            "exp_avg_sq": [torch.zeros_like(parameter) for parameter in self._parameters],
        }
        self._gradients = _share_one_buffer(self._parameters) if world.size > 1 else None
        self._copied: list[int] = []

    def keep_bf16_copies(self, weights: list[Tensor]) -> None:
        """Step these weights together with bf16 copies, unless gradients are summed over learners or clipped."""
        if self._gradients is None and self._max_grad_norm is None:
            self._copied = [index for index, each in enumerate(self._parameters) if any(each is w for w in weights)]
            for weight in weights:
                cpu_kernels().keep_bf16_copy(weight)

    def begin_round(self, lr: float) -> None:
        """Set the learning rate, and zero the first moments of dead units.

        Those would decay into denormal numbers and stay there, on which many processors are very slow.
        """
        self._lr.fill_(lr)
        for moment in self._slots["exp_avg"]:
            torch.hardshrink(moment, NEGLIGIBLE, out=moment)

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients gathered since the last step, and clear them."""
        if self._gradients is not None:
            self._world.sum(self._gradients)
        if self._max_grad_norm is not None:
            norm = nn.utils.get_total_norm([each.grad for each in self._parameters if each.grad is not None])
            nn.utils.clip_grads_with_norm_(self._parameters, self._max_grad_norm, self._world.broadcast(norm))
        slots = list(zip(self._parameters, *self._slots.values(), strict=True))
        for weight, step, exp_avg, exp_avg_sq in (slots[index] for index in self._copied):
            cpu_kernels().step_with_bf16_copy(weight, exp_avg, exp_avg_sq, step, self._lr.item(), BETAS, self._epsilon)
        others = (slot for index, slot in enumerate(slots) if index not in self._copied)
        parameters, steps, exp_avgs, exp_avg_sqs = map(list, zip(*others, strict=True))
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        _adam(parameters, gradients, exp_avgs, exp_avg_sqs, [], steps, lr=self._lr, eps=self._epsilon)
        self.clear_gradients()

    def clear_gradients(self) -> None:
        if self._gradients is not None:
            self._gradients.zero_()
        else:
            for parameter in self._parameters:
                parameter.grad = None

    def tensors(self) -> dict[str, Tensor]:
        return {f"{index}/{name}": each for name, slot in self._slots.items() for index, each in enumerate(slot)}

    def state(self) -> Arrays:
        return to_arrays(self.tensors())

    def restore(self, state: Arrays) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(torch.tensor(state[name]))


def _share_one_buffer(parameters: list[Tensor]) -> Tensor:
    """Make each gradient a view of one tensor, with its parameter's strides, so that one message carries all."""
    sizes = [parameter.numel() for parameter in parameters]
    buffer = parameters[0].new_zeros(sum(sizes))
    for parameter, part in zip(parameters, buffer.split(sizes), strict=True):
        parameter.grad = part.as_strided(parameter.shape, parameter.stride())
    return buffer
