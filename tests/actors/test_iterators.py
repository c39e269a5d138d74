import itertools
import threading

import pytest
from torch import nn

from oppo_actors.bonuses.state_guard import StateGuard
from oppo_actors.errors import BrokenRule
from oppo_learners.own_state.fingerprints import fingerprint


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
