"""The optimiser with which every learner trains its network and its learned bonus."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from oppo_actors.arrays import Arrays
from oppo_actors.determinism import to_arrays
from oppo_actors.devices import cpu_kernels
from oppo_learners.process_group import SINGLE_LEARNER, ProcessGroup

BETAS = 0.9, 0.999
NEGLIGIBLE_MOMENT = 1e-25


class _Slot(NamedTuple):
    """A parameter with Adam's state for it."""

    parameter: Tensor
    step: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor


class Adam:
    """Fused Adam over a module's trained parameters, which first sums their gradients over the run's learners.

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
        self._epsilon = epsilon
        self.max_grad_norm = max_grad_norm
        self._world = world
        self.parameters: list[Tensor] = []
        self._slots: list[_Slot] = []
        self._with_bf16_copy: set[int] = set()  # Indices of slots.
        self._gradient_buffer: Tensor | None = None  # With several learners, every gradient is a view of it.
        self.add_parameters(module.parameters())
        self._lr = self.parameters[0].new_tensor(lr)

    def add_parameters(self, parameters: Iterable[Tensor]) -> None:
        """Train those of these parameters that require gradients too. Call it before the first step."""
        for parameter in parameters:
            if parameter.requires_grad:
                moments = torch.zeros_like(parameter), torch.zeros_like(parameter)
                self.parameters.append(parameter)
                self._slots.append(_Slot(parameter, parameter.new_zeros(()), *moments))
        if self._world.size > 1:
            self._gradient_buffer = _share_one_buffer(self.parameters)

    def keep_bf16_copies(self, weights: list[Tensor]) -> None:
        """Update a bf16 copy of these weights in the same pass as the weights, for the CPU kernels to read.

        It does nothing if gradients are summed over learners or clipped.
        """
        if self._gradient_buffer is not None or self.max_grad_norm is not None:
            return
        indices = {id(parameter): index for index, parameter in enumerate(self.parameters)}
        for weight in weights:
            self._with_bf16_copy.add(indices[id(weight)])
            cpu_kernels().keep_bf16_copy(weight)

    def begin_round(self, lr: float) -> None:
        """Set the learning rate, and zero the first moments of units that have stopped getting gradients.

        Those moments would decay into denormal numbers and stay there, on which many processors are very slow.
        """
        self._lr.fill_(lr)
        for slot in self._slots:
            torch.hardshrink(slot.exp_avg, NEGLIGIBLE_MOMENT, out=slot.exp_avg)

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients gathered since the last step, and clear them."""
        if self._gradient_buffer is not None:
            self._world.sum(self._gradient_buffer)
        if self.max_grad_norm is not None:
            norm = nn.utils.get_total_norm([each.grad for each in self.parameters if each.grad is not None])
            nn.utils.clip_grads_with_norm_(self.parameters, self.max_grad_norm, self._world.agree(norm))

        plain_slots = []
        for index, slot in enumerate(self._slots):
            if index in self._with_bf16_copy:
                cpu_kernels().step_with_bf16_copy(
                    slot.parameter, slot.exp_avg, slot.exp_avg_sq, slot.step, self._lr.item(), BETAS, self._epsilon
                )
            else:
                plain_slots.append(slot)
        self._fused_step(plain_slots)
        self.clear_gradients()

    @contextmanager
    def packed(self) -> Iterator[Any]:
        """Lend the parameters and the state to the CPU kernels' `PackedAdam`, for gradients found by hand."""
        slots = self._slots
        moments = [slot.exp_avg for slot in slots], [slot.exp_avg_sq for slot in slots]
        adam = cpu_kernels().PackedAdam(
            self.parameters, moments, steps=int(slots[0].step), lr=self._lr.item(), betas=BETAS, epsilon=self._epsilon
        )
        yield adam
        adam.write_back()
        for slot in slots:
            slot.step.fill_(adam.steps)

    def clear_gradients(self) -> None:
        if self._gradient_buffer is not None:
            self._gradient_buffer.zero_()
        else:
            for parameter in self.parameters:
                parameter.grad = None

    def tensors(self) -> dict[str, Tensor]:
        """Return the live tensors of the state, under names such as `0/exp_avg`."""
        return {
            f"{index}/{name}": getattr(slot, name)
            for name in ("step", "exp_avg", "exp_avg_sq")
            for index, slot in enumerate(self._slots)
        }

    def state(self) -> Arrays:
        return to_arrays(self.tensors())

    def restore(self, state: Arrays) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(torch.tensor(state[name]))

    def _fused_step(self, slots: list[_Slot]) -> None:
        parameters = [slot.parameter for slot in slots]
        adam(
            parameters,
            grads=[torch.zeros_like(each) if each.grad is None else each.grad for each in parameters],
            exp_avgs=[slot.exp_avg for slot in slots],
            exp_avg_sqs=[slot.exp_avg_sq for slot in slots],
            max_exp_avg_sqs=[],
            state_steps=[slot.step for slot in slots],
            lr=self._lr,
            eps=self._epsilon,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=0.0,
            fused=True,
            amsgrad=False,
            maximize=False,
        )


def _share_one_buffer(parameters: list[Tensor]) -> Tensor:
    """Make each gradient a view of one tensor, with its parameter's strides, so that one message carries all."""
    sizes = [parameter.numel() for parameter in parameters]
    buffer = parameters[0].new_zeros(sum(sizes))
    for parameter, part in zip(parameters, buffer.split(sizes), strict=True):
        parameter.grad = part.as_strided(parameter.shape, parameter.stride())
    return buffer
