"""The three learners in `examples/` give the same weights anywhere, from a file that no worker can see."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from oppo_dist import Config, load_run, train
from tests.promises.driver import Driver
from tests.promises.faults import ENDLESS_ROUNDS, Saboteur
from tests.promises.test_several_learners import first_gradients
from tests.small_runs import LIGHT_PPO, TILE, assert_same_result, small, train_until

EXAMPLES = Path(__file__).parents[2] / "examples"
ROUND = 8 * 32
SMALL_DQN = {"capacity": 3 * ROUND, "batch": 7, "min_replay_steps": 200, "target_every_steps": 100}
LEARNERS = {
    "per_state.py:PerState": LIGHT_PPO | {"bonus.warmup_steps": 8, "ppo.popart": True, "bonus_half_life_frames": 999},
    "reward_prediction.py:RewardPrediction": LIGHT_PPO | {"algo_kwargs.weight": 1, "tile.map": ["S.G"]},
    "dqn.py:DQN": {"bonus": "count", "algo_kwargs": SMALL_DQN | {"epsilon_steps": 500}},
}
PER_STATE, AUXILIARY, DQN = LEARNERS


def long(*values):
    return [pytest.param(value, marks=pytest.mark.long) for value in values]


def configs(folder, learner, *changes, **settings):
    """Return an example's inline config, and one for each of the changes. The file is gone by then."""
    shutil.copytree(EXAMPLES, folder / "code")
    base = TILE | {"algo": f"{folder}/code/{learner}", "frames": 5 * ROUND, "runtime": "inline"}
    inline = Config(**base | LEARNERS[learner] | settings)
    changed = [inline.replace(**each) for each in changes]
    shutil.rmtree(folder / "code")
    return inline, *changed


@pytest.mark.parametrize(("file", "limit"), [("per_state.py", 25), ("reward_prediction.py", 25), ("dqn.py", 80)])
def test_the_examples_are_short(file, limit):
    assert len((EXAMPLES / file).read_text().splitlines()) < limit


@pytest.mark.parametrize("learner", [*long(PER_STATE, AUXILIARY), DQN])
def test_a_run_moves_to_two_actors_and_keeps_its_result(tmp_path, local_ray, learner):
    inline, on_ray = configs(tmp_path, learner, {"runtime": "ray", "actors": 2})
    train_until(inline, tmp_path / "moved", 2)
    assert_same_result(train(on_ray, tmp_path / "moved"), train(inline, tmp_path / "inline"))


@pytest.mark.parametrize("learner", [PER_STATE, AUXILIARY])
def test_a_run_resumes_from_its_own_folder(tmp_path, learner):
    (config,) = configs(tmp_path, learner)
    train_until(config, tmp_path / "resumed", 2)
    resumed = train(Config.from_file(tmp_path / "resumed/config.yaml"), tmp_path / "resumed")
    assert_same_result(resumed, train(config, tmp_path / "whole"))
    assert any(name.startswith("algo_") for name in resumed.metrics.column_names)


@pytest.mark.long
@pytest.mark.parametrize("learner", LEARNERS)
def test_losing_an_actor_and_the_learner_changes_nothing(tmp_path, local_ray, learner):
    shutil.copytree(EXAMPLES, tmp_path / "code")
    settings = TILE | LEARNERS[learner] | {"frames": ENDLESS_ROUNDS * ROUND, "checkpoint_every": 4 * ROUND}
    config = Config(algo=f"{tmp_path}/code/{learner}", **settings, runtime="ray", actors=2)
    shutil.rmtree(tmp_path / "code")
    with Saboteur(["actor", "learner"], seed=0) as saboteur:
        summary = train(config, tmp_path / "disturbed", callback=saboteur).summary
    assert summary["recoveries"] >= 1
    finished = Config.from_file(tmp_path / "disturbed/config.yaml", frames=summary["frames"], runtime="inline")
    assert_same_result(train(finished, tmp_path / "disturbed"), train(finished, tmp_path / "inline"))


@pytest.mark.long
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_killed_driver_goes_on_without_the_users_folder(tmp_path, learner):
    shutil.copytree(EXAMPLES, tmp_path / "code")
    settings = TILE | LEARNERS[learner] | {"frames": 40 * ROUND, "checkpoint_every": 2 * ROUND}
    inline = Config(algo=f"{tmp_path}/code/{learner}", **settings, runtime="inline")
    driver = Driver(inline.replace(runtime="ray", actors=2), tmp_path)
    driver.start()
    driver.wait_until((driver.out / "summary.json").exists)
    shutil.rmtree(tmp_path / "code")
    driver.wait_for_checkpoint_after(0)
    driver.process.send_signal(signal.SIGKILL)
    driver.process.wait()
    assert load_run(driver.out).summary["frames"] < 40 * ROUND
    driver.arguments = "train", str(driver.out / "config.yaml"), "--out", str(driver.out)
    driver.start()
    assert driver.process.wait() == 0, driver.process.stdout.read()
    assert_same_result(load_run(driver.out), train(inline, tmp_path / "inline"))


@pytest.mark.long
@pytest.mark.parametrize("learner", LEARNERS)
def test_two_learners_compute_the_gradient_of_one(tmp_path, local_ray, learner):
    """Each checkpoint also compares the two learners, and the run fails if they differ."""
    one_update = {"ppo.minibatches": 1}
    if learner == DQN:
        one_update = {"algo_kwargs": SMALL_DQN | {"min_replay_steps": ROUND - 4}}
    settings = one_update | {"checkpoint_every": 1, "keep_checkpoints": 9, "frames": 3 * ROUND}
    alone, shared = configs(tmp_path, learner, {"runtime": "ray", "actors": 1, "learners": 2}, **settings)
    one = train(alone, tmp_path / "one")
    two = train(shared, tmp_path / "two")
    expected = first_gradients(one)
    gradients = first_gradients(two)
    assert gradients.keys() == expected.keys()
    for name, gradient in expected.items():
        assert np.linalg.norm(gradients[name] - gradient) <= 1e-5 * np.linalg.norm(gradient), name
    for name in ("loss", *(name for name in one.metrics.column_names if name.startswith("algo_"))):
        np.testing.assert_allclose(two.metrics[name], one.metrics[name], rtol=1e-3)


UNCHANGED = """\
from oppo_dist.learners import BASE

class Same(BASE):
    def act(self, inputs, rng):
        return super().act(inputs, rng)

    def advantage(self, rollout):
        return super().advantage(rollout)

    def loss(self, batch):
        return super().loss(batch)

    def reward(self, experience):
        return super().reward(experience)
"""
DECAY_AND_POPART = {"ppo.popart": True, "bonus_half_life_frames": 300}


@pytest.mark.parametrize(
    ("base", "env", "bonus", "more"),
    [
        ("PPO", "bandit_tile", "none", {"rnn": "gru"}),
        ("OPPO", "bandit_tile", "rnd", DECAY_AND_POPART),
        ("Rainbow", "bandit_tile", "count", {"rainbow.noisy": True}),
        ("PQN", "bandit_tile", "count", {}),
        ("UBE", "bandit_tile", "count", {}),
        ("BootstrappedDQN", "bandit_tile", "none", {}),
        pytest.param("OPPO", "Pong", "rnd", {}, marks=pytest.mark.long),
        pytest.param("Rainbow", "Pong", "cts", {"precision": "bf16"}, marks=pytest.mark.long),
    ],
)
def test_an_override_that_changes_nothing_gives_the_built_in_result(tmp_path, base, env, bonus, more):
    (tmp_path / "same.py").write_text(UNCHANGED.replace("BASE", base))
    built_in = small(base.lower().replace("dqn", "_dqn"), env, bonus, 3, **more)
    own = train(built_in.replace(algo=f"{tmp_path}/same.py:Same"), tmp_path / "own")
    assert_same_result(own, train(built_in, tmp_path / "built-in"))


@pytest.mark.long
def test_an_advantage_alone_keeps_the_threads_and_so_the_rounding_of_the_built_in(tmp_path):
    (tmp_path / "same.py").write_text(UNCHANGED.replace("BASE", "PPO").partition("    def loss")[0])
    built_in = small("ppo", "Pong", "none", 1, rollout_steps=128, learner_threads=2)
    own = train(built_in.replace(algo=f"{tmp_path}/same.py:Same"), tmp_path / "own")
    assert_same_result(own, train(built_in, tmp_path / "built-in"))
