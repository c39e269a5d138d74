"""Measuring a run's network and bonus, built-in or a user's, without allocating what would not fit."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from oppo_actors.bonuses.base import Bonus, EpisodicBonus, LearnerOnly
from oppo_actors.bonuses.building import bonus_class, construct
from oppo_actors.determinism import seeded, threads
from oppo_dist.config.references import NETWORK_FILE
from oppo_dist.config.resolve import Resolved
from oppo_dist.config.values import as_input_error
from oppo_dist.errors import InputError
from oppo_dist.user_code import exit_is_failure
from oppo_learners.encoders.building import build_encoder

REAL_BONUS_BYTES = 250_000_000  # The real memory that a bonus gets while it is measured.
REAL_NETWORK_BYTES = 2_000_000_000  # A network gets more, since it must also run.
SMALL_BYTES = 1_000_000  # A tensor below this size always gets real memory.
_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.eye, torch.rand, torch.randn}


@dataclass(frozen=True)
class ModelSize:
    """The bytes that one copy of a network or a bonus takes."""

    trained: int = 0  # The parameters that have gradients.
    fixed: int = 0  # All other tensors and arrays.
    growth: int = 0  # What a bonus says that it will take later, such as a replay.
    per_env: int = 0  # An episodic bonus's memory.
    used_per_env: int = 0  # The part of it that does not start as zeros, and so is in use from the first step.
    per_row: int = 0  # A network's activations in a forward and a backward pass, in fp32.

    @property
    def weights(self) -> int:
        return self.trained + self.fixed


_Measure = Callable[[Resolved, "_LimitedAllocator"], ModelSize]
_measured: dict[str, ModelSize] = {}  # A study asks about each of its runs, and most of them have the same models.


def network_size(config: Resolved) -> ModelSize:
    """Return the size of the learner's modules or, unless it has them measured, of the encoder, which is most of it."""
    if config.algorithm.is_search:
        return ModelSize()
    encoder = _encoder_size(config)
    if encoder.weights > REAL_NETWORK_BYTES:  # Building the learner would take that much, and might not fit.
        return encoder
    with exit_is_failure(), as_input_error():
        sizes = config.algorithm.sizes(config.experiment)
    if sizes is None:
        return encoder
    return replace(encoder, trained=sizes.trained_bytes, fixed=sizes.fixed_bytes + sizes.target_bytes)


def _encoder_size(config: Resolved) -> ModelSize:
    experiment = config.experiment
    source = config.sources.get(NETWORK_FILE)
    key = repr((experiment.network, experiment.network_kwargs, experiment.mlp_width, source, config.envs.info))
    if key not in _measured:
        _measured[key] = _measure_within(REAL_NETWORK_BYTES, _measure_network, config)
    return _measured[key]


def bonus_size(config: Resolved) -> ModelSize:
    if not config.experiment.bonus.is_on:
        return ModelSize()
    key = repr((config.experiment.bonus, config.bonus_source, config.envs.info))
    if key not in _measured:
        _measured[key] = _measure_within(REAL_BONUS_BYTES, _measure_bonus, config)
    return _measured[key]


def _measure_within(real_bytes: int, measure: _Measure, config: Resolved) -> ModelSize:
    """Call `measure`, whose model gets real memory only for its first `real_bytes` of tensors."""
    allocator = _LimitedAllocator(real_bytes)
    with exit_is_failure(), as_input_error(), threads(1), seeded(np.random.default_rng(0)):
        try:
            return measure(config, allocator)
        except MemoryError as error:
            raise InputError(f"the network or the bonus does not fit in this machine's memory: {error}") from None
        except Exception:
            if not allocator.meta_bytes:
                raise
            # The model needed the values of a tensor that had none. What it had asked for by then is a lower bound.
            return ModelSize(fixed=allocator.real_bytes + allocator.meta_bytes)


def _measure_network(config: Resolved, allocator: "_LimitedAllocator") -> ModelSize:
    env = config.envs.info
    with allocator:
        encoder, _ = build_encoder(config.experiment, env, config.sources.get(NETWORK_FILE))

    def saved_blocks(rows: int) -> dict[int, int]:
        with _saved_for_backward() as sizes, torch.enable_grad():
            encoder.eval()(torch.zeros(rows, *env.observation_shape, dtype=getattr(torch, env.dtype)))
        return sizes

    # What does not grow with the rows, such as the weights, cancels out between a pass of two rows and one of three.
    for_two = saved_blocks(2)
    for_three = saved_blocks(3)
    saved_per_row = sum(for_three.values()) - sum(for_two.values())
    weight_addresses = {parameter.data_ptr() for parameter in encoder.parameters()}
    activations = [size for address, size in for_three.items() if address not in weight_addresses]
    # The backward pass also holds one layer's incoming and outgoing gradients.
    gradients_per_row = 2 * (max(activations, default=0) // 3)
    return replace(_size_of_weights(encoder), per_row=saved_per_row + gradients_per_row)


def _measure_bonus(config: Resolved, allocator: "_LimitedAllocator") -> ModelSize:
    experiment = config.experiment
    cls = bonus_class(experiment.bonus.name, config.bonus_source)
    with allocator:
        bonus = construct(cls, dict(experiment.bonus), config.envs.info, experiment.seed)
        memory = bonus.initial_memory() if isinstance(bonus, EpisodicBonus) else {}
    growth = sum(module.growth_bytes() for module in bonus.modules() if isinstance(module, Bonus | LearnerOnly))
    nonzero = [array for array in _arrays(memory) if isinstance(array, Tensor) and not array.is_meta and array.any()]
    return replace(
        _size_of_weights(bonus), growth=int(growth), per_env=_array_bytes(memory), used_per_env=_array_bytes(nonzero)
    )


def _size_of_weights(model: nn.Module) -> ModelSize:
    """Measure the trained parameters, and all other tensors and arrays in the model's attributes."""
    trained = sum(_array_bytes(parameter) for parameter in model.parameters() if parameter.requires_grad)
    total = _array_bytes([vars(module) for module in model.modules()])
    return ModelSize(trained=trained, fixed=total - trained)


def _array_bytes(value: Any) -> int:
    return sum(math.prod(each.shape) * each.itemsize for each in _arrays(value))


def _arrays(value: Any) -> Iterator[Tensor | np.ndarray]:
    """Yield the tensors and arrays in nested containers, each one once."""
    seen = set()
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, dict):
            waiting += each.values()
        elif isinstance(each, list | tuple):
            waiting += each
        elif isinstance(each, np.ndarray) or (isinstance(each, Tensor) and not nn.parameter.is_lazy(each)):
            yield each


@contextmanager
def _saved_for_backward() -> Iterator[dict[int, int]]:
    """Yield the size of each block of memory that autograd keeps during the block, by its address."""
    sizes: dict[int, int] = {}
    kept = []

    def note(tensor: Tensor) -> None:
        if tensor.layout == torch.strided:
            storage = tensor.untyped_storage()
            sizes[storage.data_ptr()] = storage.nbytes()
            kept.append(storage)  # So that no other block takes its address.

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        yield sizes


class _LimitedAllocator(TorchFunctionMode):
    """While active, puts the tensors that exceed `limit` bytes in all on the meta device, where they take no memory.

    Building wholly on that device would break any constructor that reads a value, or keeps a tensor in a cache.
    """

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit
        self.real_bytes = 0
        self.meta_bytes = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            on_meta = torch.empty(_requested_shape(func, args, kwargs), dtype=kwargs.get("dtype"), device="meta")
            if on_meta.nbytes > max(self._limit - self.real_bytes, SMALL_BYTES):
                self.meta_bytes += on_meta.nbytes
                return on_meta
            self.real_bytes += on_meta.nbytes
        return func(*args, **kwargs)


def _requested_shape(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return the shape in a call such as `zeros(2, 3)`, `full((2, 3), 1.0)`, `ones(size=(2, 3))` or `eye(2)`."""
    if factory is torch.eye:
        return args[:1] + args[-1:]
    for argument in (kwargs.get("size"), *args):
        if isinstance(argument, list | tuple):
            return argument
    return args
