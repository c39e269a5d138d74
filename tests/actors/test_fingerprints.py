import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tensorboardX import SummaryWriter
from torch import nn

from oppo_actors.bonuses.state_guard import StateGuard
from oppo_actors.errors import BrokenRule
from oppo_actors.fingerprints import fingerprint
from oppo_actors.source_loading import MODULE_PREFIX


def turns():
    while True:
        yield 0
        yield 1


ITERATORS = {
    "count": itertools.count,
    "cycle": lambda: itertools.cycle("ab"),
    "repeat": lambda: itertools.repeat(1, 5),
    "chain": lambda: itertools.chain([1], [2]),
    "islice": lambda: itertools.islice(itertools.count(), 5),
    "list": lambda: iter([1, 2]),
    "expression": lambda: (each for each in range(5)),
    "generator without variables": turns,
}


class Holder(nn.Module):
    def __init__(self, held):
        super().__init__()
        self.held = held


@pytest.mark.parametrize("make", ITERATORS.values(), ids=ITERATORS)
def test_both_guards_notice_an_iterator_only_once_it_has_run(make):
    module = Holder({"iterator": make()})
    guard, first = StateGuard(module), fingerprint(module.held, set())
    guard.check()
    assert fingerprint(module.held, set()) == first
    assert guard.unsaved() == StateGuard(Holder({"iterator": make()})).unsaved()

    next(module.held["iterator"])
    assert fingerprint(module.held, set()) != first
    with pytest.raises(BrokenRule, match=r"changes self\.held"):
        guard.check()


def test_an_open_file_is_no_state_and_hides_none(tmp_path):
    with (tmp_path / "log").open("w") as file:
        module = Holder({"file": file, "lines": 0})
        module.lock = threading.Lock()
        guard = StateGuard(module)
        file.write("line")
        guard.check()
        module.held["lines"] += 1
        with pytest.raises(BrokenRule, match=r"changes self\.held"):
            guard.check()


USERS_FILE = """
import functools, queue, threading, types, torch

class Table:
    def __init__(self, beside):
        self.beside = beside
        self.visits = 0

    def add(self):
        self.visits += 1

def counter():
    visits = 0

    def count():
        nonlocal visits
        visits += 1

    return count
"""
HIDDEN_STATE = {
    "beside a lock": ("Table(threading.Lock())", "held.add()"),
    "beside a thread": ("Table(threading.Thread())", "held.add()"),
    "in a namespace with a thread": ("types.SimpleNamespace(thread=threading.Thread(), n=0)", "held.n = 1"),
    "beside a cached function": ("Table(functools.cache(lambda: 0))", "held.add()"),
    "behind a method": ("Table(None).add", "held()"),
    "captured": ("counter()", "held()"),
    "queue": ("queue.Queue()", "held.put(1)"),
    "bf16": ("torch.zeros(2, dtype=torch.bfloat16)", "held.add_(1)"),
    "beside bf16": ("Table(torch.zeros(2, dtype=torch.bfloat16))", "held.add()"),
    "sparse": ("torch.eye(2).to_sparse()", "held.mul_(2)"),
    "a column": ("torch.zeros(2, 2, dtype=torch.bool)[:, 0]", "held.fill_(True)"),
    "beside an empty tensor": ("Table(torch.zeros(0, 3))", "held.add()"),
}


def users_names():
    names = {"__name__": f"{MODULE_PREFIX}test"}
    exec(USERS_FILE, names)
    return names


@pytest.mark.parametrize(("make", "change"), HIDDEN_STATE.values(), ids=HIDDEN_STATE)
def test_state_is_noticed_wherever_it_is_kept(make, change):
    names = users_names()
    held = names["held"] = eval(make, names)
    guard = StateGuard(Holder(held))
    guard.check()
    exec(change, names)
    with pytest.raises(BrokenRule, match=r"changes self\.held"):
        guard.check()


def test_a_tracker_and_a_pool_of_threads_are_no_state_and_hide_none(tmp_path):
    with SummaryWriter(tmp_path) as writer, ThreadPoolExecutor(1) as pool:
        table = users_names()["Table"]([writer, writer.add_scalar, pool])
        guard = StateGuard(Holder(table))
        pool.submit(writer.add_scalar, "novelty", 1.0, 0).result()
        guard.check()
        table.add()
        with pytest.raises(BrokenRule, match=r"changes self\.held"):
            guard.check()


DECORATED = """
class Decorated(torch.nn.Module):
    @torch.autocast("cpu", enabled=False)
    @torch.no_grad()
    def forward(self, item, seen=[]):
        seen.extend(item)
"""


def test_a_librarys_decorator_is_no_state_and_hides_none():
    names = users_names()
    exec(DECORATED, names)
    guard = StateGuard(module := names["Decorated"]())
    module([])
    guard.check()
    module([1])
    with pytest.raises(BrokenRule, match=r"changes self\.forward"):
        guard.check()
