"""Where backward restarts begin, and when they are cut."""

import numpy as np
import pytest

from oppo_actors.envs.batch import Outcome
from oppo_actors.restarts.orders import REVIEW_SHARE, AcrossArchive, Backward, window_ends
from oppo_actors.restarts.points import RestartPoints

RESTARTED = np.array([True])


def points(milestones, weights=None):
    """A path with a point at each step, and these rewards by step."""
    steps = np.arange(max(milestones) if weights is None else len(weights))
    rewards = np.array(list(milestones.values()))
    return RestartPoints([], steps, weights, np.array(list(milestones)), rewards, np.full(len(rewards), 3), b"")


def three_lives(row):
    return 3


def step(reward=0.0, terminated=False):
    return Outcome(np.zeros(1), np.array([reward]), np.array([terminated]), np.array([False]))


def begun_at(order, point):
    rng = np.random.default_rng(0)
    while order.choose(0, rng) != point:
        pass
    return order


def steps_until_cut(order, rewards=()):
    by_count = dict(rewards)
    return next(count for count in range(1, 1000) if order.rows_to_cut(step(by_count.get(count, 0.0)), RESTARTED))


def naive_window_end(success, stage, window, point):
    own = np.flatnonzero(stage == stage[point])
    return next((end for end in own if success[own[0] : end + 1].sum() >= 0.2 * window), own[-1])


@pytest.mark.parametrize("seed", range(5))
def test_the_windows_agree_with_a_naive_twin(seed):
    rng = np.random.default_rng(seed)
    stage = np.sort(rng.integers(4, size=60))
    success = rng.integers(5, size=60) / 4 * (rng.random(60) < 0.5)
    assert window_ends(success, stage, 11).tolist() == [naive_window_end(success, stage, 11, p) for p in range(60)]


def test_each_reward_has_a_window_that_moves_back_with_success():
    order = Backward(points({100: 1.0, 200: 5.0}), 1, three_lives, window=10, patience=5)
    rng = np.random.default_rng(0)

    def drawn():
        return np.array([order.choose(0, rng) for _ in range(2000)])

    assert set(drawn()) == {*range(90, 100), *range(190, 200)}
    order.success[50:100] = 1  # The rates add up to a fifth of the window at point 51.
    after = drawn()
    assert set(after) <= {*range(42, 100), *range(190, 200)} and {42, 99} <= set(after)
    reviewed = np.mean((after > 51) & (after < 100))
    assert reviewed == pytest.approx(REVIEW_SHARE * 48 / 68, abs=0.03)


@pytest.mark.parametrize(
    ("rewards", "cut_at", "success"),
    [
        ({}, 3 + 5, 0),  # The path took 3 steps from this point.
        ({2: 0.4}, 3 + 5, 0),  # Less than half of the milestone's reward.
        ({2: 0.4, 4: 0.2}, 4 + 20 + 5, 0.5),
        ({8: 1.0}, 8 + 20 + 5, 0.5),  # At the last moment.
        ({2: 1.0, 3: 5.0}, 3 + 5, 0.5),  # Beyond the path.
        ({2: 1.0, 3: 5.0, 6: 0.1}, 6 + 5, 0.5),
    ],
)
def test_an_episode_is_cut_when_it_is_late_for_a_reward(rewards, cut_at, success):
    order = begun_at(Backward(points({10: 1.0, 30: 5.0}), 1, three_lives, window=10, patience=5), 7)
    assert steps_until_cut(order, rewards) == cut_at
    assert order.success[7] == success == order.success.sum()


@pytest.mark.parametrize(("lives", "cut_at"), [(2, 1), (3, 8), (4, 8)])
def test_an_episode_is_cut_when_it_has_fewer_lives_than_the_path(lives, cut_at):
    order = begun_at(Backward(points({10: 1.0}), 1, lambda row: lives, window=10, patience=5), 7)
    assert steps_until_cut(order) == cut_at


def test_a_path_without_rewards_leads_to_its_end():
    order = begun_at(Backward(points({10: 0.0}), 1, three_lives, window=10, patience=5), 7)
    assert not order.rows_to_cut(step(-1.0, terminated=True), RESTARTED)
    assert order.success[7] == 0.5


def test_an_episode_from_a_true_reset_is_never_cut():
    order = Backward(points({10: 1.0}), 1, three_lives, window=10, patience=5)
    assert not any(order.rows_to_cut(step(1.0), ~RESTARTED) for _ in range(30))
    assert not order.success.any()


def test_an_archives_states_are_drawn_by_their_weights():
    order = AcrossArchive(points({}, weights=np.array([1, 1 / 2, 1 / 3])))
    rng = np.random.default_rng(0)
    shares = np.bincount([order.choose(0, rng) for _ in range(3000)]) / 3000
    assert shares == pytest.approx([6 / 11, 3 / 11, 2 / 11], abs=0.03)
