"""This module runs an update as a CUDA graph, because launching its kernels one by one would limit a small update."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

WARM_UP_STEPS = 3
POOLED_STREAMS = 32  # `torch.cuda.Stream()` takes turns among so many.
TOLERANCE = 0.05
"""A tensor's change may be off by this fraction, as a GPU sums in no fixed order. A stale graph is off by all of it."""

NO_GRAPH = "updates run without a CUDA graph, and slower"

Step = Callable[[], Tensor]

_streams_in_use: WeakKeyDictionary[torch.cuda.CUDAGraph, torch.cuda.Stream] = WeakKeyDictionary()


def cuda_graph(step: Step) -> Step:
    """Capture `step` as a CUDA graph, and return a function that replays it.

    Each graph gets a stream of its own. Graphs of one stream share cuBLAS's workspace, which the first to be deleted
    frees under the others (PyTorch issue 193402).
    """
    with _garbage_collected_first():
        main_stream = torch.cuda.current_stream()
        own_stream = _unused_stream()
        graph = torch.cuda.CUDAGraph()
        _streams_in_use[graph] = own_stream
        own_stream.wait_stream(main_stream)
        try:
            with torch.cuda.stream(own_stream):  # Libraries choose their kernels and take their memory on first use.
                for _ in range(WARM_UP_STEPS):
                    step()
            with torch.cuda.graph(graph, stream=own_stream):
                result = step()
        finally:
            torch.cuda.set_stream(main_stream)  # When ending a capture raises, torch leaves its stream current.
            main_stream.wait_stream(own_stream)

    def replay() -> Tensor:
        graph.replay()
        return result.clone()

    return replay


def _unused_stream() -> torch.cuda.Stream:
    """Return a stream that no living graph was captured on. Torch hands out the same few streams again and again."""
    for _ in range(POOLED_STREAMS):
        if (stream := torch.cuda.Stream()) not in _streams_in_use.values():
            return stream
    raise RuntimeError(f"all {POOLED_STREAMS} streams belong to other graphs")


@contextmanager
def _garbage_collected_first() -> Iterator[None]:
    """Collect garbage before a block and not in it. Deleting a stale graph during a capture breaks the capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def checked_graph(step: Step, state: Sequence[Tensor], capture: Callable[[Step], Step]) -> Step:
    """Return the graph that `capture` makes of `step`, checked once against it, or warn and return `step` itself.

    `step` may read only tensors that never move, and `state` lists those that it changes. They are left as they were.
    """
    before = [tensor.detach().clone() for tensor in state]

    def put_back() -> None:
        for tensor, old in zip(state, before, strict=True):
            tensor.detach().copy_(old)

    def effects(action: Step) -> list[Tensor]:
        put_back()
        return [action(), *(tensor.detach() - old for tensor, old in zip(state, before, strict=True))]

    try:
        expected = effects(step)
        replay = capture(step)
        pairs = zip(effects(replay), expected, strict=True)
        if all((got - want).double().norm() <= TOLERANCE * want.double().norm() for got, want in pairs):
            return replay
        problem = "its result differs"
    except RuntimeError as error:
        problem = str(error)
    finally:
        put_back()
    warnings.warn(f"{NO_GRAPH}: {problem}", stacklevel=2)
    return step
