"""Crafter, MinAtar and tasks with missions give the same weights wherever they run, and after a stop or a kill."""

import signal

import pytest

from oppo_dist import Config, load_run, train
from tests.promises.driver import Driver
from tests.small_runs import LIGHT_PPO, assert_same_result, train_until

SUITES = {
    # Episodes outlast the stop, and reach the night, when creatures come and go and frames have noise.
    "crafter": {"env": "crafter", "rollout_steps": 32, "env_kwargs": {"size": 27, "length": 190}},
    "minatar": {"env": "MinAtar/Breakout-v1", "env_kwargs.sticky_action_prob": 0.5},
    "missions": {"env": "BabyAI-GoToLocalS5N2-v0", "algo": "oppo", "rnn": "gru", "rnn_width": 8},
}


def config_of(suite, rounds):
    settings = {"algo": "ppo", "num_envs": 2, "group_size": 1, "rollout_steps": 8, "runtime": "inline"} | SUITES[suite]
    frames = rounds * settings["num_envs"] * settings["rollout_steps"]
    return Config(**settings | LIGHT_PPO, frames=frames, learner_threads=1)


@pytest.mark.parametrize("suite", SUITES)
def test_a_run_that_moves_to_two_actors_computes_the_same(local_ray, tmp_path, suite):
    config = config_of(suite, rounds=7)
    expected = train(config, tmp_path / "whole")
    assert not expected.summary["warnings"]
    train_until(config, tmp_path / "moved", 3)
    assert_same_result(train(config.replace(runtime="ray", actors=2), tmp_path / "moved"), expected)


@pytest.mark.long
@pytest.mark.parametrize("suite", SUITES)
def test_a_killed_run_resumes_exactly_under_another_hash_seed(tmp_path, suite):
    config = config_of(suite, rounds=60)
    expected = train(config, tmp_path / "whole")
    driver = Driver(config.replace(checkpoint_every=config["frames"] // 12), tmp_path)
    driver.environment["PYTHONHASHSEED"] = "1"
    driver.start()
    driver.wait_for_checkpoint_after(0)
    driver.process.send_signal(signal.SIGKILL)
    driver.process.wait()
    assert max(driver.checkpoints()) < config["frames"]
    driver.environment["PYTHONHASHSEED"] = "2"
    driver.start()
    assert driver.process.wait() == 0, driver.process.stdout.read()
    assert_same_result(load_run(driver.out), expected)
