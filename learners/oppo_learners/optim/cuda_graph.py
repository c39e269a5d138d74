"""Running a step as a CUDA graph. A small update is otherwise bound by the launching of its kernels."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

WARM_UP_STEPS = 3
TOLERANCE = 0.05
"""On each tensor's change. A GPU's sums come in no fixed order, and a stale graph is wrong by the whole change."""

NO_GRAPH = "updates run without a CUDA graph, and slower"

Step = Callable[[], Tensor]


def cuda_graph(step: Step) -> Step:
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


def checked_graph(step: Step, state: Sequence[Tensor], record: Callable[[Step], Step] = cuda_graph) -> Step:
    """A faster `step`, checked once against it; or, with a warning, `step` itself.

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
        replay = record(step)
        if all(
            (got - want).norm() <= TOLERANCE * want.norm() for got, want in zip(effects(replay), expected, strict=True)
        ):
            return replay
        problem = "its result differs"
    except RuntimeError as error:
        problem = str(error)
    finally:
        put_back()
    warnings.warn(f"{NO_GRAPH}: {problem}", stacklevel=2)
    return step
