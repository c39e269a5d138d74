"""A family or a policy that keeps to the acting boundary gets exact runs, tables and evaluations with no other code."""

import numpy as np
import pytest

from oppo_actors.envs import registry as families
from oppo_dist import Config, train
from oppo_learners import registry as learners
from tests.promises.boundary_parts import (
    MAX_STEPS,
    SQUARES,
    CorridorFamily,
    HabitDescription,
    PushedCorridorFamily,
)
from tests.small_runs import assert_same_result, train_until

ROUNDS, STOP = 6, 3
SIZES = {"num_envs": 8, "group_size": 2, "rollout_steps": 8, "ppo.minibatches": 2}
STEPS = 8 * 8


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    """Only the driver knows the new parts. Its workers get them with their job."""
    monkeypatch.setattr(families, "FAMILIES", (CorridorFamily, PushedCorridorFamily, *families.FAMILIES))
    monkeypatch.setattr(learners, "_registered", {})
    learners.register(HabitDescription())


def exact_run(tmp_path, **settings):
    """Train in one process. Train again on two actors, with a stop in mid-episode, and expect the same."""
    config = Config(
        **SIZES, frames=ROUNDS * STEPS, runtime="inline", eval_every=2 * STEPS, eval_episodes=11, **settings
    )
    expected = train(config, tmp_path / "whole")

    on_two_actors = config.replace(runtime="ray", actors=2)
    stopped = train_until(on_two_actors, tmp_path / "stopped", STOP)
    assert STOP <= stopped.summary["rounds"] < ROUNDS
    assert sum(stopped.episodes["length"].to_pylist()) < stopped.summary["steps"]
    resumed = train(on_two_actors, tmp_path / "stopped")
    assert resumed.summary["restarts"] == 1 and max(resumed.metrics["actors"].to_pylist()) == 2
    assert_same_result(resumed, expected)
    assert len(expected.evaluations) == 3 * 11 and resumed.evaluations.equals(expected.evaluations)
    return resumed


def test_a_family_that_steps_all_its_environments_at_once(local_ray, tmp_path):
    run = exact_run(tmp_path, env="corridors", algo="oppo", bonus="rnd", rnn="gru")

    for episode in run.episodes.to_pylist():
        squares = episode["square_ids"]
        assert squares == list(range(squares[0], squares[-1] + 1)) and episode["squares"] == len(squares)
        assert episode["score"] == (squares[-1] == SQUARES - 1) == (not episode["truncated"])
        assert episode["slips"] <= episode["length"] <= MAX_STEPS
    assert run.episodes["slips"].to_numpy().any() and run.episodes["rooms"].null_count == len(run.episodes)
    assert run.metrics["squares"][-1].as_py() == run.summary["squares"] == SQUARES
    assert 1 <= min(run.evaluations["squares"].to_pylist()) < max(run.evaluations["squares"].to_pylist())

    env = run.make_env()
    observation, info = env.reset(seed=0)
    assert info.pop("action_mask").tolist() == [observation.argmax() > 0, True]
    assert info == {"square": observation.argmax()}


def test_a_policy_with_its_own_memory_of_each_episode_and_an_extra_for_each_step(local_ray, tmp_path):
    metrics = exact_run(tmp_path, env="corridors", algo="habit").metrics
    assert all(metrics["habit_uses"].to_pylist())
    assert metrics["miscounted_uses"].to_pylist() == metrics["steps_into_the_wall"].to_pylist() == [0] * ROUNDS


@pytest.mark.parametrize("bonus", ["icm", "ride", "disagreement"])
def test_actions_that_are_not_integers(tmp_path, bonus):
    config = Config(**SIZES, env="pushed_corridors", algo="ppo", bonus=bonus, lr=0.002, frames=30 * STEPS)
    run = train(config.replace(runtime="inline", **{"bonus.beta": 0.001}), tmp_path)
    assert max(run.metrics["first_approx_kl"].to_pylist()) < 1e-6  # The learner recomputes the actors' densities.
    scores = run.episodes["score"].to_numpy()
    assert scores[:20].mean() < 0.6 and scores[-50:].mean() > 0.9
    action = run.policy().act(run.make_env().reset(seed=0)[0])
    assert (action.shape, action.dtype) == ((2,), np.float32)
