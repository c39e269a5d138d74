"""A policy that never changes must give a level curve at its true mean, however its episodes' lengths go."""

import itertools
import math

import numpy as np
import pytest

from oppo_dist import Config, train
from oppo_dist.report import estimators
from oppo_dist.report.estimators import Episodes, papers, per_env
from oppo_dist.report.warnings import general_warnings
from oppo_dist.store.totals import RecentScores
from tests.oppo_dist.report.made_runs import results_of
from tests.user_envs import Lottery


def table(histories):
    """From each environment's list of (length, score), as a run that steps them together would record it."""
    rows = sorted(
        (end * len(histories), env, score)
        for env, history in enumerate(histories)
        for end, (_, score) in zip(np.cumsum([length for length, _ in history]), history, strict=True)
    )
    frames, env, scores = map(np.array, zip(*rows, strict=True))
    return Episodes(frames, env, len(histories)), scores.astype(float)


def naive_per_env(episodes, scores, point, window):
    means = []
    for env in range(episodes.num_envs):
        ends, own = episodes.frames[episodes.env == env], scores[episodes.env == env]
        begins = np.append(0, ends[:-1])
        inside, ended = own[(begins >= point - window) & (ends <= point)], own[ends <= point]
        means.append(inside.mean() if len(inside) else ended[-1] if len(ended) else np.nan)
    return np.mean(means)


@pytest.mark.parametrize("seed", range(5))
def test_the_default_equals_its_definition(seed, monkeypatch):
    monkeypatch.setattr(estimators, "_VALUES_AT_ONCE", 70)
    rng = np.random.default_rng(seed)
    histories = [[(rng.integers(1, 30), rng.normal()) for _ in range(rng.integers(1, 20))] for _ in range(seed + 1)]
    (episodes, scores), points, window = table(histories), np.arange(1, 900, 17), int(rng.integers(1, 200))
    expected = [naive_per_env(episodes, scores, point, window) for point in points]
    np.testing.assert_allclose(per_env(episodes, scores, points, window)[0], expected)


@pytest.mark.parametrize("window", [1, 3, 4, 7, 100])
def test_its_expectation_is_exactly_the_true_mean_once_any_episode_has_had_time_to_end(window):
    """Over every history of 9 steps: a success takes 1 step, with probability 0.3, and a failure 4."""
    points, ours, theirs = np.arange(4, 10), np.zeros(6), np.zeros(6)
    for wins in itertools.product([0, 1], repeat=9):
        history = [(1 if win else 4, win) for win in wins]
        episodes, scores = table([history[: np.count_nonzero(np.cumsum([each for each, _ in history]) <= 9)]])
        chance = 0.3 ** sum(wins) * 0.7 ** (9 - sum(wins))
        ours += chance * per_env(episodes, scores, points, window)[0]
        theirs += chance * papers(episodes, scores, points, window)[0]
    np.testing.assert_allclose(ours, 0.3, rtol=1e-12)
    assert window in (1, 100) or np.abs(theirs - 0.3).max() > 0.01


@pytest.mark.parametrize("estimator", [per_env, papers])
def test_a_score_rests_only_on_episodes_that_had_ended_by_then(estimator):
    rng = np.random.default_rng(0)
    episodes, scores = table([[(rng.integers(1, 30), rng.normal()) for _ in range(6)] for _ in range(4)])
    points = np.arange(1, 400, 7)
    for point, score in zip(points, estimator(episodes, scores, points, 50).means, strict=True):
        ended = episodes.frames <= point
        so_far = Episodes(episodes.frames[ended], episodes.env[ended], episodes.num_envs)
        np.testing.assert_allclose(estimator(so_far, scores[ended], np.array([point]), 50).means, score)


def test_there_is_no_score_while_only_the_short_episodes_have_ended():
    episodes, scores = table([[(1, 1)], [(2, 1)]])
    assert np.isnan(per_env(Episodes(episodes.frames, episodes.env, 3), scores, np.array([9]), 9)[0]).all()
    recent = RecentScores(50)
    recent.add([(env, 1.0) for env in range(49)])
    assert math.isnan(recent.mean) and recent.episodes == 0
    recent.add([(49, 0.0), (0, 5.0), (0, 3.0)])  # Each keeps its last two.
    assert (recent.mean, recent.episodes) == (pytest.approx((4 + 48 + 0) / 50), 51)


def lottery(out, num_envs, steps, seed=0):
    sizes = {"num_envs": num_envs, "rollout_steps": min(steps, 400), "ppo.minibatches": 1, "ppo.epochs": 1}
    given = {"env": "Lottery-v0", "algo": "ppo", "mlp_width": 1, "group_size": num_envs, "runtime": "inline"}
    return train(Config(**given | sizes, seed=seed, frames=num_envs * steps), out)


@pytest.mark.parametrize(
    ("num_envs", "steps", "seeds"),
    [pytest.param(1, 400, 60, marks=pytest.mark.long), (8, 400, 16), (32, 250, 8), (512, 250, 1)],
)
def test_the_reports_curve_is_level_from_its_first_point_to_its_last(tmp_path, num_envs, steps, seeds):
    runs = [lottery(tmp_path / str(seed), num_envs, steps, seed) for seed in range(seeds)]
    loaded, chance = results_of(tmp_path).loaded, Lottery.CHANCE
    error = math.sqrt(chance * (1 - chance) / (num_envs * seeds))  # Each environment gives at least one episode.
    curve = np.mean([run.curves["score"] for run in loaded], axis=0)
    has_timed_out = np.arange(1, 101) * steps / 100 >= Lottery.LIMIT
    assert np.isnan(curve[~has_timed_out]).all() and np.abs(curve[has_timed_out] - chance).max() < 3.5 * error
    assert np.mean([run.summary["score"] for run in runs]) == pytest.approx(chance, abs=3 * error)
    for window in (None, num_envs * steps // 100, num_envs * steps):
        areas = [run.area for run in results_of(tmp_path, window=window).loaded]
        assert np.mean(areas) == pytest.approx(chance, abs=2 * error)
    biased = np.nanmean([each.curves["score"][:10] for each in results_of(tmp_path, estimator="papers").loaded])
    assert biased > 0.9


def test_a_run_that_ends_before_its_first_time_out_has_no_score_and_the_report_says_why(tmp_path):
    summary = lottery(tmp_path, 32, Lottery.LIMIT - 1).summary
    assert (summary["score"], summary["score_last_100"]) == (None, 1)
    assert any("--estimator papers" in warning for warning in general_warnings(results_of(tmp_path)))
