"""A run finds out by itself that its environment does not repeat episodes, even if that shows only late."""

import pytest

from oppo_actors.envs.gymnasium_env import GymnasiumEnv
from oppo_actors.rollout.spot_checks import is_checked
from oppo_dist import Config, train
from tests.small_runs import assert_same_result, train_until

TIRING = '''
import gymnasium

class Tiring(gymnasium.Env):
    """An episode is one step, which pays 1 until this copy has played `stamina` of them."""
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, stamina: int):
        self.stamina = stamina

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.stamina -= 1
        return 1, float(self.stamina >= 0), True, False, {}
'''


@pytest.fixture
def tiring(tmp_path):
    (tmp_path / "tiring.py").write_text(TIRING)
    settings = {"num_envs": 4, "rollout_steps": 64, "frames": 4 * 640, "ppo.epochs": 1, "env_kwargs.stamina": 600}
    return Config(env=f"{tmp_path}/tiring.py:Tiring", algo="ppo", runtime="inline", **settings)


def test_a_late_change_is_in_the_summary_and_stays_there(tiring, tmp_path):
    assert train_until(tiring, tmp_path / "early", 9).summary["warnings"] == []
    (warning,) = train(tiring, tmp_path / "run").summary["warnings"]
    assert "tiring.py:Tiring cannot be reproduced" in warning
    assert train(tiring.replace(frames=4 * 704), tmp_path / "run").summary["warnings"] == [warning]


def test_a_wrapper_that_counts_visits_across_episodes_is_found(tmp_path):
    pytest.importorskip("minigrid")
    settings = {"env_wrappers": ["minigrid.wrappers:PositionBonus"], "num_envs": 1, "ppo.minibatches": 1}
    config = Config(env="MiniGrid-DoorKey-6x6-v0", algo="ppo", runtime="inline", rollout_steps=360, **settings)
    warnings = train(config.replace(frames=1440, **{"ppo.epochs": 1}), tmp_path).summary["warnings"]
    assert any("went differently on a fresh copy" in warning for warning in warnings)


def test_a_sound_environment_passes_and_its_weights_are_those_without_the_checks(tmp_path, monkeypatch):
    config = Config(env="CartPole-v1", algo="ppo", runtime="inline", num_envs=4, rollout_steps=16, frames=512)
    replayed, replay = [], GymnasiumEnv.replaying_episode
    monkeypatch.setattr(GymnasiumEnv, "replaying_episode", lambda env, end: replayed.append(end) or replay(env, end))
    checked = train(config, tmp_path / "checked")
    assert checked.summary["warnings"] == [] and len(replayed) > 1

    whole = replayed.copy()
    replayed.clear()
    train_until(config, tmp_path / "resumed", 3)
    train(config, tmp_path / "resumed")
    assert replayed == whole

    monkeypatch.setattr(GymnasiumEnv, "is_spot_checked", False)
    assert_same_result(checked, train(config, tmp_path / "unchecked"))


@pytest.mark.parametrize("length", [1, 100, 5_000])
def test_each_doubling_of_a_run_has_a_few_checks_whatever_the_episodes_length(length):
    starts = range(2**17, 2**18, length)
    steps = length * sum(is_checked(start, start + length - 1, 128) for start in starts)
    assert 3 * length <= steps <= 5 * max(length, 16) * 2
