"""Wrappers, modes, the RAM and levels give the same weights, and the same held-out scores, on any placement."""

import signal

import pytest

from oppo_dist import Config, load_run, train
from tests.promises.driver import Driver
from tests.small_runs import assert_same_result, train_until

SMALL = {"algo": "ppo", "runtime": "inline", "learner_threads": 1, "num_envs": 2, "group_size": 1, "rollout_steps": 8}
SMALL |= {"ppo.epochs": 1, "ppo.minibatches": 1}
GAME = SMALL | {"env": "Frostbite", "frames": 256, "atari.max_frames": 52}  # Its reset depends on the game before.
PIXELS = GAME | {"network": "nature"}
EVALUATED = {"eval_every": 32, "eval_episodes": 2}
VARIANTS = {
    "a wrapped mode": PIXELS | {"atari.mode": 2, "env_wrappers": "NoisyTV"},
    "levels": SMALL
    | EVALUATED
    | {"env": "MiniGrid-DoorKey-6x6-v0", "frames": 64, "env_kwargs.max_steps": 11, "levels": 3}
    | {"env_wrappers": [{"NoisyTV": {"action": 6}}], "eval_envs": [{"levels": [50, 51, 52]}]},
    "ram": GAME | {"env": "Breakout", "atari.observation": "ram", "atari.difficulty": 1},
}


def test_a_wrapper_that_changes_nothing_gives_a_games_unwrapped_weights(tmp_path):
    plain = train(Config(**PIXELS), tmp_path / "plain")
    wrapped = train(Config(**PIXELS, env_wrappers="gymnasium:Wrapper"), tmp_path / "wrapped")
    assert_same_result(wrapped, plain)
    assert len(plain.episodes) > 2 and not wrapped.summary["warnings"]


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.long] * (name == "ram")) for name in VARIANTS])
def test_inline_two_actors_and_a_resume_agree(name, tmp_path, local_ray):
    inline = Config(**VARIANTS[name])
    expected = train(inline, tmp_path / "inline")
    train_until(inline, tmp_path / "moved", 2)
    moved = train(inline.replace(runtime="ray", actors=2), tmp_path / "moved")
    assert_same_result(moved, expected)
    assert moved.held_out.equals(expected.held_out) and not moved.summary["warnings"]


@pytest.mark.long
@pytest.mark.parametrize("name", VARIANTS)
def test_a_killed_run_on_two_actors_resumes_to_the_same_weights(name, tmp_path):
    frames = 12 * VARIANTS[name]["frames"]
    inline = Config(**VARIANTS[name] | {"frames": frames, "checkpoint_every": frames // 16})
    expected, driver = train(inline, tmp_path / "inline"), Driver(inline.replace(runtime="ray", actors=2), tmp_path)
    driver.start()
    driver.wait_for_checkpoint_after(0)
    driver.process.send_signal(signal.SIGKILL)
    driver.process.wait()
    assert load_run(driver.out).summary["frames"] < frames
    driver.start()
    assert driver.process.wait() == 0, driver.process.stdout.read()
    resumed = load_run(driver.out)
    assert_same_result(resumed, expected)
    assert resumed.held_out.equals(expected.held_out) and not resumed.summary["warnings"]
