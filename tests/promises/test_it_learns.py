import runpy

import numpy as np
import pytest

from oppo_dist import Config, train
from tests.tasks import SCALED_TASKS


def final_goal(run, frames):
    """The mean worth of the goal that the episodes of the last so many frames reached."""
    is_late = run.episodes["frames"].to_numpy() > run.summary["frames"] - frames
    return run.episodes["goal"].to_numpy()[is_late].mean()


def test_oppo_with_counts_leaves_the_near_goal_for_the_better_one(tmp_path):
    config = Config(
        env="bandit_tile", bonus="count", frames="100k", runtime="inline", tile={"map": ["." * 9, "g.S.....G", "." * 9]}
    )
    run = train(config, tmp_path)
    first_goals = run.episodes["goal"].to_numpy()[:50]
    assert np.mean(first_goals == 0.3) > 0.5
    assert final_goal(run, 10_000) > 0.45


@pytest.mark.long
def test_default_oppo_drives_the_car_up_the_hill(tmp_path):
    """With this seed plain PPO finds no reward, and learns to stand still."""
    config = Config(env="MountainCarContinuous-v0", seed=100, group_size=32, frames="100k", runtime="inline")
    assert train(config, tmp_path).summary["score"] > 90


@pytest.mark.long
def test_oppo_with_counts_ends_on_the_better_goal_in_nine_seeds_of_ten(tmp_path):
    goals = []
    for seed in range(10):
        config = Config(env="bandit_tile", bonus="count", frames="1M", seed=seed, runtime="inline")
        goals.append(final_goal(train(config, tmp_path / str(seed)), 200_000))
        print(f"seed {seed}: {goals[-1]:.3f}", flush=True)
    assert sum(goal > 0.45 for goal in goals) >= 9


@pytest.mark.long
def test_rainbow_learns_cartpole(tmp_path):
    """Random play lasts about 22 steps."""
    scores = train(Config(algo="rainbow", env="CartPole-v1", frames="24k", runtime="inline"), tmp_path).episodes[
        "score"
    ]
    assert np.mean(scores[:20]) < 40
    assert np.mean(scores[-10:]) > 150


def share_of_best(folder, algo, task, size, frames):
    """Train with the defaults, and return how far the policy's score is from the worst score to the best."""
    config = Config(algo=algo, env=f"{SCALED_TASKS}:{task}", env_kwargs={"size": size}, frames=frames, runtime="inline")
    run = train(config, folder)
    module = runpy.run_path(str(SCALED_TASKS))
    return module[task](size).share_of_best(module["mean_score"](run))


@pytest.mark.parametrize(("task", "size"), [("Doors", 10_000), ("Lock", -0.01)])
def test_rainbow_learns_from_large_and_from_small_rewards(tmp_path, task, size):
    assert share_of_best(tmp_path, "rainbow", task, size, "4k") >= 0.95


@pytest.mark.long
@pytest.mark.parametrize("size", [0.01, 1, 10_000, -0.01, -1, -10_000])
@pytest.mark.parametrize("task", ["Doors", "Lock", "Track"])
def test_rainbow_learns_whatever_the_size_and_sign_of_the_rewards(tmp_path, task, size):
    assert share_of_best(tmp_path, "rainbow", task, size, "6k") >= 0.95


@pytest.mark.long
@pytest.mark.parametrize(("task", "size"), [("Lock", 0.01), ("Track", -10_000)])
@pytest.mark.parametrize("algo", ["ppo", "oppo"])
def test_ppo_and_oppo_learn_from_large_and_from_small_rewards(tmp_path, algo, task, size):
    assert share_of_best(tmp_path, algo, task, size, "50k") >= 0.95


@pytest.mark.long
def test_rainbow_crosses_the_frozen_lake(tmp_path):
    config = Config(algo="rainbow", env="FrozenLake-v1", env_kwargs={"is_slippery": False}, frames="30k")
    scores = train(config.replace(runtime="inline"), tmp_path).episodes["score"]
    assert np.mean(scores[-500:]) >= 0.95
