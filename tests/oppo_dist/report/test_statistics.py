import math

import numpy as np
import pytest
from scipy import stats

from oppo_dist.report.statistics import (
    bootstrap,
    improvement,
    interquartile_mean,
    mean,
    median,
    moving_average,
    probability_of_improvement,
    profile,
    spread,
    standard_error,
)


def tasks(*seeds):
    return [np.array(own, float) for own in seeds]


def test_aggregates_equal_derived_values():
    scores = tasks([0, 1, 2, 3], [4, 5, 6, 100], [7, 8, 9, 10])
    assert interquartile_mean(scores) == pytest.approx((3 + 4 + 5 + 6 + 7 + 8) / 6)
    assert median(scores) == 8.5  # Of 1.5, 28.75 and 8.5.
    assert mean(scores) == pytest.approx(155 / 12)
    assert profile(scores, np.array([-1, 3, 99, 100])) == pytest.approx([1, 8 / 12, 1 / 12, 0])


def test_spread_is_the_sample_deviation_of_the_seeds_that_have_a_score():
    assert spread([1, math.nan, 3, 5]) == (3, 2, 3)
    assert math.isnan(spread([7]).sd)
    assert standard_error(tasks([1, 3], [0, 4])) == pytest.approx(math.sqrt(2 / 2 + 8 / 2) / 2)


@pytest.mark.parametrize(("count", "seeds"), [(1, 1), (1, 3), (1, 10), (3, 3), (7, 2), (55, 5)])
def test_interquartile_mean_is_scipys_trimmed_mean(count, seeds):
    scores = np.random.default_rng(count).lognormal(size=(count, seeds)).round(1)
    assert interquartile_mean(list(scores)) == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))


def test_a_task_with_more_seeds_weighs_no_more():
    # The runs weigh 1/2, and 1/6 each. The middle half holds 1/4 of the 0, 1/6 of the 6 and 1/12 of the 12.
    scores = tasks([0], [6, 12, 18])
    assert interquartile_mean(scores) == pytest.approx((6 / 6 + 12 / 12) / 0.5)
    assert mean(scores) == 6
    assert profile(scores, np.array([1])) == pytest.approx([0.5])


def test_probability_of_improvement_counts_a_tie_as_a_half():
    # The first task's four pairs are a tie, a loss and two wins. The second task is lost.
    assert probability_of_improvement(tasks([1, 3], [0]), tasks([1, 2], [5, 6])) == pytest.approx((2.5 / 4 + 0) / 2)


def test_probability_of_improvement_is_the_mean_of_mann_whitneys_u():
    rng = np.random.default_rng(0)
    ours, theirs = rng.integers(6, size=(9, 5)), rng.integers(5, size=(9, 3))
    expected = stats.mannwhitneyu(ours, theirs, axis=1).statistic.mean() / 15
    assert probability_of_improvement(list(ours), list(theirs)) == pytest.approx(expected)


def test_the_bootstrap_draws_seeds_and_never_tasks():
    assert bootstrap(mean, tasks([1, 1, 1], [9, 9, 9])).tolist() == [5, 5, 5]


def test_the_interval_of_four_coin_tosses_is_the_binomials():
    # Of four draws from [0, 0, 0, 1], 31.6% hold no 1, 5.1% three or more, and 0.4% four.
    assert bootstrap(mean, tasks([0, 0, 0, 1])).tolist() == [0.25, 0, 0.75]


def test_the_interval_is_scipys_percentile_bootstrap_over_separate_samples():
    scores = list(np.random.default_rng(1).normal(size=(6, 5)) + np.arange(6)[:, None] / 3)

    def trimmed(*samples, axis):
        return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    theirs = stats.bootstrap(scores, trimmed, n_resamples=20_000, method="percentile", random_state=0)
    low, high = theirs.confidence_interval
    assert bootstrap(interquartile_mean, scores)[1:] == pytest.approx([low, high], abs=0.03 * (high - low))


def test_the_two_methods_of_a_probability_are_drawn_apart():
    # Drawn alike, equal samples would always give a half. Apart, [1, 1] meets [0, 0] once in 16.
    assert bootstrap(probability_of_improvement, tasks([0, 1]), tasks([0, 1])).tolist() == [0.5, 0, 1]


def test_a_task_with_one_seed_gives_no_interval():
    value, low, high = bootstrap(mean, tasks([1, 3], [4]))
    assert value == 3
    assert math.isnan(low)
    assert math.isnan(high)


@pytest.mark.parametrize(
    ("area", "baseline", "percent"),
    [(15, 10, 50), (-5, 10, -150), (-5, -10, 50), (-20, -10, -100)],
)
def test_improvement_is_positive_when_better_whatever_the_baselines_sign(area, baseline, percent):
    assert improvement(area, baseline) == percent


def test_the_moving_average_holds_its_last_window_while_no_episode_ends():
    frames, scores = np.array([10, 20, 20, 100]), np.array([1.0, 2, 6, 50])
    averages = moving_average(frames, scores, np.array([9, 10, 20, 25, 35, 99, 100]), 15)
    np.testing.assert_array_equal(averages, [np.nan, 1, 3, 4, 3, 3, 50])


@pytest.mark.parametrize("seed", range(20))
def test_the_moving_average_equals_its_naive_twin(seed):
    rng = np.random.default_rng(seed)
    frames, window = np.sort(rng.integers(1, 200, seed * 2)), int(rng.integers(1, 40))
    values, points = rng.normal(size=len(frames)), np.arange(1, 220, 3)

    def naive(end):
        if inside := [value for at, value in zip(frames, values, strict=True) if end - window < at <= end]:
            return np.mean(inside)
        return naive(frames[frames <= end].max()) if (frames <= end).any() else np.nan

    np.testing.assert_allclose(moving_average(frames, values, points, window), [naive(point) for point in points])
