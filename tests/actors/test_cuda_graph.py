"""What a capture asks of torch, with streams and graphs that only take notes. `tests/gpu` has real ones."""

import gc
import itertools
import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch

from oppo_actors.cuda_graph import POOLED_STREAMS, cuda_graph


class Pretended:
    def wait_stream(self, _other):
        pass

    def replay(self):
        pass


@pytest.fixture
def captures(monkeypatch):
    """Each capture's stream, and whether garbage could be collected during it. Streams come from a pool, as torch's."""
    pool, notes = itertools.cycle([Pretended() for _ in range(POOLED_STREAMS)]), []

    @contextmanager
    def graph(_graph, stream=None):
        notes.append(SimpleNamespace(stream=stream, collects=gc.isenabled()))
        yield

    pretended = {"Stream": lambda: next(pool), "CUDAGraph": Pretended, "current_stream": Pretended, "graph": graph}
    for name, value in (pretended | {"stream": nullcontext, "set_stream": lambda _: None}).items():
        monkeypatch.setattr(torch.cuda, name, value)
    return notes


def test_no_two_living_graphs_share_a_stream(captures):
    first = cuda_graph(lambda: torch.ones(1))
    for _ in range(POOLED_STREAMS - 1):  # The pool's next stream is the first one again.
        torch.cuda.Stream()
    second = cuda_graph(lambda: torch.ones(1))
    assert first() == second() and None is not captures[0].stream is not captures[1].stream


def test_a_stale_graph_is_collected_before_a_capture_and_nothing_during_it(captures):
    stale = Pretended()
    stale.cycle, reference = stale, weakref.ref(stale)
    gc.collect()  # It moves to the oldest generation, where no automatic collection will soon reach it.
    del stale
    assert cuda_graph(lambda: torch.tensor(reference() is None))()
    assert not captures[0].collects and gc.isenabled()
