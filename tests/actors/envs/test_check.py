"""The check at a run's start refuses a broken environment, warns of an irreproducible one, and passes a sound one."""

import json

import pytest

from oppo_dist import load_run
from tests.command_line import invoke

SOUND = """\
import random
import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import *

class Sound(gym.Env):
    observation_space, action_space = Box(-9, 9, (3,)), Discrete(2)

    def observe(self):
        return np.float32([1, 2, 3])

    def pay(self, action):
        return float(action)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), self.pay(action), False, False, {}

class Mine(Sound):
"""
OBSERVE, PAY = "def observe(self): return ", "def pay(self, action): return "
RESET = "def reset(self, *, seed=None, options=None): "


@pytest.fixture
def train_on(tmp_path):
    def train_on(body, *more, frames=64):
        (tmp_path / "mine.py").write_text(SOUND + "".join(f"    {line}\n" for line in body.split("\n")))
        sizes = "--set", "num_envs=4", "--set", "rollout_steps=8", "--set", "env_kwargs.max_episode_steps=5"
        named = "--env", f"{tmp_path}/mine.py:Mine", "--out", tmp_path / "run", "--frames", frames
        return invoke("train", "--algo", "ppo", "--runtime", "inline", *sizes, *named, *more)

    return train_on


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (RESET + "return self.observe()", "reset must return (observation, info)"),
        ("observation_space = Box(0, 1, (2,))\n" + RESET + "return np.zeros(2)", "reset must return (obs"),
        (RESET + "pass", "reset must return (observation, info)"),
        ("def reset(self): return self.observe()", "old Gym interface"),
        ("def step(self, action): return self.observe(), 1.0, False, {}", "old Gym interface"),
        ("def step(self, action): pass", "returned 1 value"),
        (OBSERVE + "np.float32([7])", "shape (1,), where its observation_space has (3,)"),
        (OBSERVE + "np.float32([[1, 2, 3]])", "shape (1, 3)"),
        (OBSERVE + "np.float32([1, 2, 30])", "value 30, outside the range -9 to 9"),
        (OBSERVE + "np.float32([1, 2, np.nan])", "NaN"),
        (OBSERVE + "None", "of type NoneType"),
        ("observation_space = Box(0, 255, (8, 8), np.uint8)\n" + OBSERVE + "np.full((8, 8), 0.5)", "dtype float64"),
        ("observation_space = Box(0, 255, (8, 8), np.uint8)\n" + OBSERVE + "np.full((8, 8), 256)", "value 256"),
        ("observation_space = Discrete(3)\n" + OBSERVE + "-1", "value -1, outside the range 0 to 2"),
        ("observation_space = MultiDiscrete([2, 3])\n" + OBSERVE + "[2, 0]", "value 2, outside the range 0 to 1"),
        ("observation_space = Dict(a=Discrete(2))\n" + OBSERVE + "{'b': 0}", "lacks a"),
        ("observation_space = None", "needs an observation_space"),
        (PAY + "float('nan')", "a reward of nan"),
        (PAY + "None", "a reward of None"),
        ("def __init__(self): 1 / 0", "ZeroDivisionError: division by zero (line 24)"),
    ],
)
def test_a_broken_contract_is_refused_with_its_cause(train_on, tmp_path, body, cause):
    result = train_on(body)
    assert result.exit_code == 2 and cause in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "body",
    [
        OBSERVE + "np.random.uniform(-1, 1, 3).astype(np.float32)",
        PAY + "float(random.random() < 1e-9)",
        PAY + "torch.rand(()).item()",
        OBSERVE + "self.np_random.random(3)\n" + RESET + "return self.observe(), {}",
        "def __init__(self): self.level = np.random.default_rng().random(3)\n" + OBSERVE + "self.level",
        "steps = 0\ndef pay(self, action): self.steps += 1; return self.steps",
        "shared = [0]\n" + RESET + "self.shared[0] = 0; return self.observe(), {}\n"
        "def pay(self, action): self.shared[0] += 1; return self.shared[0]",
    ],
    ids=["numpy", "rarely", "torch", "never seeded", "drawn when made", "kept across episodes", "shared by copies"],
)
def test_an_irreproducible_environment_is_warned_of_and_still_resumes(train_on, tmp_path, body):
    assert "cannot be reproduced" in train_on(body).stderr
    assert train_on(body, frames=128).exit_code == 0
    summary = load_run(tmp_path / "run").summary
    assert summary["frames"] == 128 and "cannot be reproduced" in summary["warnings"][0]


def test_state_that_shows_only_after_the_last_spot_check_is_reported_at_the_resume(train_on, tmp_path):
    body = "steps = 0\ndef pay(self, action): self.steps += 1; return float(self.steps > 322)"
    assert train_on(body, frames=4 * 328).stderr == ""
    assert "so it began a new one" in train_on(body, frames=4 * 336).stderr
    assert len(load_run(tmp_path / "run").summary["warnings"]) == 1


@pytest.mark.parametrize(
    "body",
    [
        "pass",
        OBSERVE + "self.observation_space.sample()",
        "def __init__(self): self.action_space = Discrete(2)\n" + PAY + "self.action_space.sample()",
        OBSERVE + "self.np_random.random(3)  # float64",
        OBSERVE + "[1, 2, 3]\n" + PAY + "np.float32([action])",
    ],
)
def test_a_sound_environment_gets_no_warning_and_resumes_exactly(train_on, tmp_path, body):
    assert train_on(body).stderr == train_on(body, frames=128).stderr == ""
    resumed = json.loads((tmp_path / "run/summary.json").read_text())
    (tmp_path / "run").rename(tmp_path / "resumed")
    train_on(body, frames=128)
    assert (resumed["warnings"], resumed["weights_sha256"]) == (
        [],
        load_run(tmp_path / "run").summary["weights_sha256"],
    )
