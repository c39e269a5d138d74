from collections import Counter

import numpy as np

from oppo_dist.engine.actor_pool import spread


def hosted_after(slot_of, seats):
    return {slot: {group for group, host in slot_of.items() if host == slot} for slot in seats}


def test_groups_spread_over_the_actors_that_remain_and_move_back():
    start = spread(6, {0: set(), 1: set(), 2: set()})
    assert hosted_after(start, range(3)) == {0: {0, 1}, 1: {2, 3}, 2: {4, 5}}
    without = spread(6, hosted_after(start, [0, 2]))
    assert hosted_after(without, [0, 2]) == {0: {0, 1, 2}, 2: {3, 4, 5}}
    assert Counter(spread(6, hosted_after(without, range(3))).values()) == {0: 2, 1: 2, 2: 2}


def test_any_spread_is_even_and_then_stays_as_it_is():
    rng = np.random.default_rng(0)
    for _ in range(300):
        groups, seats = rng.integers(1, 20), range(rng.integers(1, 9))
        before = {group: rng.integers(len(seats) + 2) for group in range(groups)}  # Some hosts are gone.
        after = spread(groups, hosted_after(before, seats))
        loads = [len(held) for held in hosted_after(after, seats).values()]
        assert sum(loads) == groups and max(loads) - min(loads) <= 1
        assert spread(groups, hosted_after(after, seats)) == after
