"""A mapping among a user's arguments keeps its order, which is part of the experiment."""

import pytest

from oppo_dist import Config, InputError, train

FIRST_PRIZE = """
import gymnasium

class FirstPrize(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prizes: dict):
        self.prize = next(iter(prizes.values()))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.prize, True, False, {}
"""


def config(tmp_path, prizes):
    (tmp_path / "prize.py").write_text(FIRST_PRIZE)
    settings = {"algo": "ppo", "runtime": "inline", "num_envs": 4, "rollout_steps": 4, "frames": 16}
    return Config(env=f"{tmp_path}/prize.py:FirstPrize", env_kwargs={"prizes": prizes}, **settings)


def test_the_order_reaches_the_environment_and_survives_a_resume(tmp_path):
    train(config(tmp_path, {"wood": 1, "stone": 2, "iron": 3}), tmp_path / "run")
    run = train(Config.from_file(tmp_path / "run/config.yaml", frames=32), tmp_path / "run")
    assert run.episodes["score"].to_pylist() == [1] * 32


def test_another_order_is_another_experiment(tmp_path):
    first = config(tmp_path, {"wood": 1, "iron": 3})
    second = config(tmp_path, {"iron": 3, "wood": 1})
    assert first != second
    run = train(first)
    assert train(second).path != run.path
    with pytest.raises(InputError, match=r"\{'wood': 1, 'iron': 3\} there, \{'iron': 3, 'wood': 1\} now"):
        train(second, run.path)
