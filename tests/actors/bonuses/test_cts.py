import math
from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np
import pytest
import torch

from oppo_actors.bonuses.cts import CTS
from oppo_actors.bonuses.cts_trees import ContextTrees
from oppo_actors.bonuses.pseudo_count import inverse_pseudo_count
from oppo_actors.rollout.transitions import Transitions
from tests.actors.playing import real_game


class NaiveTree:
    """Context tree switching as Veness et al. 2012 state it, with two unnormalised weights for each node."""

    def __init__(self, number=float):
        self._counts, self._one, self._t = defaultdict(Counter), number(1), 0
        self._weights = defaultdict(lambda: (self._one / 2, self._one / 2))

    def probability(self, context, symbol, depth=0):
        own = self._estimate(context[:depth], symbol)
        if depth == len(context):
            return own
        stay, split = self._weights[context[:depth]]
        return (stay * own + split * self.probability(context, symbol, depth + 1)) / (stay + split)

    def learn(self, context, symbol):
        """Return the symbol's probability before and after."""
        before, self._t = self.probability(context, symbol), self._t + 1
        alpha = self._one / (self._t + 1)
        for depth in range(len(context) + 1):  # From the root down, so that each node reads children not yet updated.
            node = context[:depth]
            if depth < len(context):
                stay, split = self._weights[node]
                stay, split = stay * self._estimate(node, symbol), split * self.probability(context, symbol, depth + 1)
                self._weights[node] = (1 - alpha) * stay + alpha * split, (1 - alpha) * split + alpha * stay
            self._counts[node][symbol] += 1
        return before, self.probability(context, symbol)

    def _estimate(self, node, symbol):
        return (self._counts[node][symbol] + self._one / 8) / (self._counts[node].total() + 1)


def naive_gain(tree, context, symbol):
    before, after = tree.learn(tuple(context), symbol)
    return math.log(after / before)


def test_one_tree_of_depth_one_against_exact_fractions():
    rows = [
        (0, 3, "1/8", "1/2", "9/16"),
        (0, 3, "9/16", "1/2", "17/24"),
        (1, 5, "1/12", "3/8", "117/256"),
        (0, 3, "493/768", "56/145", "669/928"),
    ]
    fast, naive = ContextTrees(np.array([1]), np.array([[0]])), NaiveTree(Fraction)
    for context, symbol, *fractions in rows:
        before, stay, after = map(Fraction, fractions)
        assert naive.learn((context,), symbol) == (before, after)
        assert fast.update(np.array([context, symbol], np.uint8)) == pytest.approx(math.log(after / before), rel=1e-12)
        assert fast.nodes()["stay"][0] == pytest.approx(float(stay), rel=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_the_kernel_agrees_with_naive_trees(seed):
    rng = np.random.default_rng(seed)
    contexts = rng.integers(6, size=(5, 1 + seed % 4))
    fast, naive = ContextTrees(np.arange(5), contexts), [NaiveTree() for _ in contexts]
    for symbols in rng.choice(8, (100, 6), p=rng.dirichlet(np.full(8, 0.4))).astype(np.uint8):
        gains = [naive_gain(tree, symbols[contexts[i]].tolist(), int(symbols[i])) for i, tree in enumerate(naive)]
        assert fast.update(symbols) == pytest.approx(sum(gains), abs=1e-10)


def test_a_frame_is_42_by_42_pixels_of_8_greys_each_predicted_from_four_neighbours():
    """Few greys, so that contexts recur and their order matters."""
    rng, trees = np.random.default_rng(0), defaultdict(NaiveTree)
    levels = rng.choice([0, 3, 7], (5, 42, 42))
    within_block = np.tile([[-9, 9], [20, -20]], (42, 42)) * (levels == 3).repeat(2, 1).repeat(2, 2)
    frames = (32 * levels.repeat(2, 1).repeat(2, 2) + 16 + within_block).astype(np.uint8)
    expected = []
    for frame in levels:
        at = defaultdict(int, np.ndenumerate(frame))
        contexts = {(r, c): [at[r, c - 1], at[r - 1, c], at[r - 1, c - 1], at[r - 1, c + 1]] for r, c in list(at)}
        expected.append(sum(naive_gain(trees[place], context, at[place]) for place, context in contexts.items()))
    np.testing.assert_allclose(CTS(real_game()[0]).prediction_gains(frames), expected, rtol=1e-10)


def test_a_first_frame_gains_2653_19_which_is_capped_at_25():
    """Each of the 1,764 pixels goes from 1/8 to 9/16."""
    info, segment = real_game()
    first = Transitions.of(segment)[:1]
    assert CTS(info).prediction_gains(first.frame.numpy()) == pytest.approx([2653.19], abs=0.005)
    assert 5e-4 * CTS(info).update(first).sqrt().item() == pytest.approx(134.17, abs=0.005)


def test_counts_go_on_past_what_float32_can_count():
    trees = ContextTrees(np.array([1]), np.array([[0]]))
    trees.nodes()["counts"][0, 3] = trees.nodes()["total"][0] = 2**24
    trees.update(np.array([0, 3], np.uint8))
    assert trees.nodes()["counts"][0, 3] == 2**24 + 1


@pytest.mark.parametrize(
    ("gain", "count"),
    [(math.log(2), 1), (0.01, 99.5008), (math.log(2 / 11 * 10), 11 / 9), (0, math.inf), (-3, math.inf)],
)
def test_a_gain_gives_its_pseudo_count(gain, count):
    assert inverse_pseudo_count(torch.tensor(float(gain))).item() == pytest.approx(1 / count, rel=1e-5)
