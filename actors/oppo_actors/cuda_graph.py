"""This module runs an update as a CUDA graph, because launching its kernels one by one would limit a small update."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

WARM_UP_STEPS = 3
TOLERANCE = 0.05
"""A tensor's change may be off by this fraction, as a GPU sums in no fixed order. A stale graph is off by all of it."""

NO_GRAPH = "updates run without a CUDA graph, and slower"

Step = Callable[[], Tensor]


def cuda_graph(step: Step) -> Step:
    """Capture `step` as a CUDA graph, and return a function that replays it."""
    main, side, graph = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):  # Libraries choose their kernels and take their memory on first use.
            for _ in range(WARM_UP_STEPS):
                step()
        main.wait_stream(side)
        with torch.cuda.graph(graph):
            result = step()
    finally:
        torch.cuda.set_stream(main)  # When ending a capture raises, torch leaves the capture's stream current.
        main.wait_stream(side)

    def replay() -> Tensor:
        graph.replay()
        return result.clone()

    return replay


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
