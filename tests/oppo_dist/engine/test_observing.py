"""`eval_every` and `log_info` add to a run's tables, and change nothing that it computes."""

import json

import pytest

from oppo_dist import Config, InputError, load_run, train
from tests.command_line import invoke
from tests.small_runs import assert_same_result, small, train_until

WALK = '''
import gymnasium, numpy as np

class Walk(gymnasium.Env):
    """Action 1 goes right, and pays 1. An episode has 5 steps."""
    observation_space, action_space = gymnasium.spaces.Box(0, 5, (2,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.t = 0
        self.info = {"Level": np.int64(seed % 3), "nested": {"x": 0}}  # It is changed in place, as some do.
        return np.zeros(2, np.float32), self.info

    def step(self, action):
        self.x, self.t = self.x + action, self.t + 1
        self.info.pop("Level", None)
        self.info |= {"nested": {"x": np.array([self.x])}, "far": self.x > 2, "end": "far" if self.x > 2 else "near"}
        self.info["mixed"] = self.x if self.x > 2 else "few"
        return np.array([self.x, self.t], np.float32), float(action), self.t == 5, False, self.info
'''
KEYS = "Level, nested.x,far,end"


@pytest.fixture
def walk(tmp_path):
    (tmp_path / "walk.py").write_text(WALK)
    sizes = {"num_envs": 4, "group_size": 2, "rollout_steps": 8, "frames": 6 * 32}
    return Config(env=f"{tmp_path}/walk.py:Walk", algo="ppo", runtime="inline", **sizes)


def test_info_columns_hold_each_episodes_last_values_and_survive_a_resume(walk, tmp_path):
    config = walk.replace(log_info=KEYS, eval_every=64)
    whole, plain = train(config, tmp_path / "whole"), train(walk, tmp_path / "plain")
    assert whole.summary["weights_sha256"] == plain.summary["weights_sha256"]
    assert whole.episodes.select(plain.episodes.column_names).equals(plain.episodes)
    rows = whole.episodes.to_pylist()
    for row in rows:
        assert (row["info_nested.x"], row["info_far"]) == (row["score"], row["score"] > 2)
        assert row["info_end"] == ("far" if row["score"] > 2 else "near")
    assert {row["info_Level"] for row in rows} == {0, 1, 2}  # Only the reset gave it.

    train_until(config, tmp_path / "resumed", 3)
    assert_same_result(resumed := train(config, tmp_path / "resumed"), whole)
    assert resumed.evaluations.equals(whole.evaluations)


def test_info_keys_may_be_added_to_a_run_under_way(walk, tmp_path):
    before = len(train_until(walk, tmp_path / "run", 3).episodes)
    train(walk.replace(log_info=KEYS), tmp_path / "run")
    levels = load_run(tmp_path / "run").episodes["info_Level"].to_pylist()
    assert set(levels[:before]) == {None} and None not in levels[before:]


def test_a_misspelled_key_and_a_mixed_column_each_draw_one_warning(walk, tmp_path, caplog):
    rows = train(walk.replace(log_info=["levle", "mixed"]), tmp_path / "run").episodes.to_pylist()
    assert [row["info_mixed"] for row in rows] == [row["score"] if row["score"] > 2 else None for row in rows]
    assert sum("'levle'" in message for message in caplog.messages) == 1
    assert sum("'few'" in message for message in caplog.messages) == 1


@pytest.mark.parametrize("given", [{"log_info": "lives"}, {"eval_episodes": 3}, {"reward_free": True, "algo": "ppo"}])
def test_a_setting_without_effect_is_refused(given):
    with pytest.raises(InputError, match=f"{next(iter(given))} would be ignored"):
        Config(env="bandit_tile", **given)


@pytest.mark.parametrize(
    ("algo", "env", "bonus", "more"),
    [
        ("oppo", "bandit_tile", "e3b", {"rnn": "gru"}),
        ("ppo", "bandit_tile", "count", {"eval_greedy": True, "policy_lag": 1}),
        ("rainbow", "bandit_tile", "none", {"rainbow.noisy": True}),
        ("ppo", "MontezumaRevenge", "none", {}),
    ],
)
def test_evaluations_change_no_weight_and_equal_those_of_the_command(tmp_path, algo, env, bonus, more):
    plain = small(algo, env, bonus, 4, **{key: value for key, value in more.items() if key != "eval_greedy"})
    frames, greedy = plain["frames"], more.get("eval_greedy", False)
    config = plain.replace(eval_every=frames // 2 - 1, eval_episodes=3, **{"eval_greedy": True} if greedy else {})
    run = train(config, tmp_path / "run")
    assert_same_result(run, train(plain, tmp_path / "plain"))

    assert run.evaluations["frames"].to_pylist() == [frames // 2] * 3 + [frames] * 3
    played = json.loads(invoke("eval", run.path, "--episodes", 3, "--json", *["--greedy"] * greedy).stdout)
    columns = ["score", "length", "truncated", "rooms"]
    assert run.evaluations[3:].select(columns).to_pylist() == [
        {k: row[k] for k in columns} for row in played["episodes"]
    ]
    assert run.metrics["eval_score"].to_pylist()[::2] == [None, None]
    assert run.metrics["eval_score"][-1].as_py() == pytest.approx(played["mean"])
    assert b"eval_score" in next((tmp_path / "run/tensorboard").iterdir()).read_bytes()


@pytest.mark.parametrize("settings", [{}, {"algo": "rainbow"}, {"algo": "rainbow", "rainbow.noisy": True}])
def test_a_greedy_evaluation_has_no_noise(walk, tmp_path, settings):
    """The walk is deterministic, so its episodes can differ only by the policy's noise."""
    config = walk.replace(frames=32, eval_every=32, eval_episodes=400, eval_greedy=True, **settings)
    assert len(set(train(config, tmp_path / "run").evaluations["score"].to_pylist())) == 1


def test_a_changed_evaluation_table_is_found_out(walk, tmp_path):
    train(walk.replace(eval_every=64), tmp_path / "run")
    next((tmp_path / "run/evaluations").iterdir()).unlink()
    with pytest.raises(InputError, match="evaluations/"):
        load_run(tmp_path / "run")


@pytest.mark.parametrize("algo", ["oppo", "rainbow"])
def test_reward_free_training_is_blind_to_the_reward_and_still_records_it(tmp_path, algo):
    def trained(mean, **more):
        tile = {"tile.map": ["SG"], "tile.high_mean": mean, "tile.variance": 0}
        return train(small(algo, "bandit_tile", "count", 3, **tile, **more), tmp_path / f"{mean}{len(more)}").summary

    low, high = (trained(mean, reward_free=True) for mean in (0.25, 0.75))
    assert low["weights_sha256"] == high["weights_sha256"] != trained(0.75)["weights_sha256"]
    assert high["score"] == pytest.approx(3 * low["score"]) and low["score"] > 0
