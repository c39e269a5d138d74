"""Fixed levels, and scores on held-out tasks: during training, afterwards, and for a study."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml

from oppo_actors.levels import UNSEEN_SEEDS
from oppo_dist import Config, InputError, load_run, train
from oppo_dist.config.privacy import shareable_settings
from oppo_dist.store.disk import Disk
from oppo_dist.store.folder import Folder
from oppo_dist.store.held_out import read_held_out
from oppo_dist.store.reader import read_run
from tests.command_line import invoke
from tests.small_runs import assert_same_result, train_until

SOURCE = '''\
import gymnasium, numpy as np

class Seed(gymnasium.Env):
    """Each episode is one step, and scores its seed times `sign`."""
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, sign: int = 1, token: str = ""):
        self.sign = sign

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.sign * self.seed), True, False, {}
'''
HALF = """\
import gymnasium

class Scale(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 2
"""
SMALL = {"algo": "ppo", "runtime": "inline", "learner_threads": 1, "num_envs": 4, "rollout_steps": 8, "frames": 64}
SMALL |= {"ppo.epochs": 1, "ppo.minibatches": 1}
EVALUATED = {"eval_every": 32, "eval_episodes": 6}
DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"


@pytest.fixture
def seeds(tmp_path):
    (tmp_path / "seed.py").write_text(SOURCE)
    (tmp_path / "half.py").write_text(HALF)
    return Config(**SMALL, env=f"{tmp_path}/seed.py:Seed", levels=3)


def scores(table, task=None):
    return [row["score"] for row in table.to_pylist() if task is None or row["task"] == task]


def evaluate(*arguments):
    result = invoke("eval", *arguments, "--episodes", 6, "--trust", "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(("levels", "expected"), [(3, {0, 1, 2}), ([900, 7], {7, 900}), ("7, 900,", {7, 900})])
def test_training_plays_the_levels_and_no_others(seeds, levels, expected, tmp_path):
    assert set(scores(train(seeds.replace(levels=levels), tmp_path / "run").episodes)) == expected


def test_spellings_of_the_same_levels_are_one_experiment(seeds):
    assert seeds == seeds.replace(levels=[2, 0, 1]) == seeds.replace(levels=range(3)) == seeds.replace(levels="3")
    assert seeds.replace(levels="Unlimited") == seeds.replace(levels=None) != seeds


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"levels": 0}, r"Write unlimited for no limit, or \[0\]"),
        ({"levels": "1,000"}, "seeds or thousands"),
        ({"levels": [1, 1]}, "each once"),
        ({"levels": [-1]}, "a seed is from 0"),
        ({"levels": True}, "should be a count"),
        ({"levels": "unseen"}, "only a task of eval_envs"),
        ({"env": "Pong"}, "levels is not supported on pong"),
        ({"env": "bandit_tile"}, "levels is not supported on bandit_tile"),
        ({"eval_envs": [{"levels": "unseen"}]}, "eval_envs would be ignored, because there is no eval_every"),
        (EVALUATED | {"eval_envs": [{"levels": 100}]}, "would not be held out: the run trains on 3 of them"),
        (EVALUATED | {"eval_envs": [{"levels": [2, 50]}]}, "such as the seed 2"),
        (EVALUATED | {"eval_envs": ["CartPole-v1"]}, "the run's policy cannot play CartPole-v1: its observations"),
        (EVALUATED | {"eval_envs": [{"lr": 1}]}, "eval_envs: lr is no key of a task"),
        (EVALUATED | {"eval_envs": [{"level": 1}]}, "the nearest is levels"),
        (EVALUATED | {"eval_envs": [{"atari.mode": 1}]}, "atari.mode would be ignored"),
        (EVALUATED | {"eval_envs": [{"name": "x"}]}, "an entry changes nothing"),
        (
            EVALUATED | {"eval_envs": [{"name": "A b", "levels": [8]}, {"name": "a-b", "levels": [9]}]},
            "2 tasks would have the metric held_out_a_b_score",
        ),
    ],
)
def test_bad_settings_are_refused(seeds, given, message):
    with pytest.raises(InputError, match=message):
        seeds.replace(**given)


class IgnoresItsSeed(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.float32([np.random.default_rng().random()]), {}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, True, False, {}


def test_levels_are_refused_where_the_seed_does_not_fix_an_episode(tmp_path):
    with pytest.raises(InputError, match="levels would fix nothing"):
        train(Config(**SMALL, env=IgnoresItsSeed, levels=3), tmp_path)


def test_held_out_scores_change_no_weight_and_enter_none_of_the_runs_own(seeds, tmp_path):
    seeds = seeds.replace(levels=[0, UNSEEN_SEEDS[0]], **EVALUATED)
    entries = [
        {"levels": None},
        {"name": "Mirror", "env_kwargs": {"sign": -1}},
        {"env_kwargs.sign": -1},
        {"env_wrappers": []},
    ]
    with_held_out = seeds.replace(eval_envs=entries)
    assert list(with_held_out.resolved.held_out[0].envs.levels) == list(UNSEEN_SEEDS[1:])
    seen = []
    run = train(with_held_out, tmp_path / "run", callback=lambda result: seen.append(result.metrics))
    plain = train(seeds, tmp_path / "plain")
    assert_same_result(run, plain)
    assert run.evaluations.equals(plain.evaluations) and run.summary["score"] == plain.summary["score"]
    assert run.metrics["eval_score"].equals(plain.metrics["eval_score"])

    assert run.held_out["task"].unique().to_pylist() == ["levels=unseen", "Mirror"]
    unseen = scores(run.held_out, "levels=unseen")
    assert len(unseen) == 2 * 6 and set(unseen) <= set(UNSEEN_SEEDS[1:])
    assert scores(run.held_out, "Mirror") == [-score for score in scores(run.evaluations)]
    assert run.metrics["held_out_levels_unseen_score"].to_pylist() == [np.mean(unseen)] * 2
    assert seen[-1]["held_out_mirror_score"] == -seen[-1]["eval_score"]


def test_on_minigrid_no_held_out_level_has_the_layout_of_a_training_level(tmp_path):
    config = Config(**SMALL | EVALUATED, env=DOOR_KEY, levels=10, eval_envs=[{"levels": list(range(100, 160))}])
    (held_out,) = config.resolved.held_out
    env = gymnasium.make(DOOR_KEY).unwrapped

    def picture(seed):
        env.reset(seed=seed)
        return env.pprint_grid()

    training = set(map(picture, range(10)))
    expected = [seed for seed in range(100, 160) if picture(seed) not in training]
    assert held_out.envs.levels == expected and 0 < len(expected) < 60
    assert f"without {60 - len(expected)} of 60" in held_out.describe()
    with pytest.raises(InputError, match="holds nothing out"):
        train(config.replace(env="MiniGrid-Empty-5x5-v0"), tmp_path)


def test_another_game_keeps_the_protocol_and_the_wrappers_but_not_the_mode():
    atari = {"mode": 4, "sticky": 0.5, "full_action_space": True}
    given = {"env": "Breakout", "algo": "ppo", "atari": atari, "env_wrappers": "NoisyTV", "eval_every": "1M"}
    entries = ["Pong", {"atari.mode": 0}, {"atari.protocol": "rnd"}, {"env_wrappers": None}]
    pong, first_mode, rnd, no_tv = Config(**given, eval_envs=entries).resolved.held_out
    assert pong.task.description == "pong full_action_space=true sticky=0.5 + NoisyTV"
    assert (first_mode.title, rnd.envs.settings.max_frames, no_tv.title) == ("mode=default", 18_000, "no wrappers")
    with pytest.raises(InputError, match=r"its actions are NOOP, FIRE, RIGHT, LEFT, RIGHTFIRE.*full_action_space"):
        Config(**given | {"atari": {}}, eval_envs="Pong")


def test_a_secret_in_an_entry_stays_in_the_run_folder(seeds):
    config = seeds.replace(**EVALUATED, eval_envs=[{"env_kwargs.token": "hunter2"}]).resolved
    assert "hunter2" not in repr([shareable_settings(config.settings), config.held_out[0].title])


def test_a_held_out_tasks_file_is_stored_and_is_no_part_of_the_experiment(seeds, tmp_path):
    config = seeds.replace(**EVALUATED, frames=96, eval_envs=[{"env_wrappers": f"{tmp_path}/half.py:Scale"}])
    assert config.resolved.experiment == seeds.resolved.experiment
    train_until(config, tmp_path / "run", 1)
    (tmp_path / "half.py").unlink()
    assert invoke("train", tmp_path / "run/config.yaml", "--out", tmp_path / "run", "--frames", 96).exit_code == 0
    run = load_run(tmp_path / "run")
    assert scores(run.held_out, "+ Scale") == [score / 2 for score in scores(run.evaluations)] != []

    (tmp_path / "half.py").write_text(HALF.replace("/ 2", "/ 4"))  # Another file is another task.
    train(config.replace(frames=128), tmp_path / "run")
    tasks = [each.task for each in read_run(Folder(tmp_path / "run"), read_held_out)]
    assert tasks[0] == tasks[2] != tasks[3]


def test_a_kill_between_any_two_writes_loses_and_doubles_no_held_out_score(seeds, tmp_path, monkeypatch):
    config = seeds.replace(**EVALUATED, eval_envs=[{"levels": "unseen"}])
    out, states, write = tmp_path / "run", [], Disk.write

    def write_and_copy(disk, name, data):
        write(disk, name, data)
        if name.startswith(("evaluations/", "held_out/")) or name.endswith("manifest.json"):
            states.append(shutil.copytree(out, tmp_path / str(len(states))))

    with monkeypatch.context() as patch:
        patch.setattr(Disk, "write", write_and_copy)
        expected = train(config, out)
    assert len(states) >= 8 and len(expected.held_out) == 2 * 6
    for state in states:
        resumed = train(config, state)
        assert resumed.held_out.equals(expected.held_out) and resumed.evaluations.equals(expected.evaluations)


def test_eval_plays_what_the_run_would_have_and_stores_only_held_out_scores(seeds, tmp_path):
    during = train(seeds.replace(**EVALUATED, eval_envs=[{"levels": "unseen"}]), tmp_path / "during")
    run = tmp_path / "run"
    summary = train(seeds.replace(keep_at=[32]), run).summary

    own = evaluate(run, "--set", "levels=[0, 1, 2]")
    assert (own["held_out"], own["stored_in"], (run / "eval").exists()) == (None, None, False)
    for _ in range(2):
        unseen = evaluate(run, "--set", "levels=unlimited")
    assert (unseen["held_out"], unseen["training_task"]) == ("levels=unseen", "env.py:Seed levels=3")
    halved = evaluate(run, "--at", 32, "--set", f"env_wrappers={tmp_path}/half.py:Scale")
    assert halved["mean"] == own["mean"] / 2

    stored = load_run(run)
    assert (stored.summary, len(stored.evaluations), len(list((run / "eval").iterdir()))) == (summary, 0, 2)
    assert stored.held_out["frames"].to_pylist() == [32] * 6 + [64] * 6
    assert scores(stored.held_out, "levels=unseen") == scores(during.held_out)[6:]
    text = invoke("eval", run, "--set", "levels=unseen", "--trust").stdout
    assert "held out: levels=unseen; the run trained on env.py:Seed levels=3" in text
    assert "lr is no key of a task" in invoke("eval", run, "--set", "lr=1", "--trust").stderr

    file = max((run / "eval").iterdir())
    file.write_text(file.read_text().replace('"length": 1', '"length": 2'))
    with pytest.raises(InputError, match=file.name):
        load_run(run)


def test_eval_scores_each_finished_run_of_a_stored_study_on_a_task_of_its_own_size(tmp_path):
    study = shutil.copytree(Path(__file__).parents[2] / "stored/study-3", tmp_path / "study")
    records = evaluate(study, "--set", "env_kwargs.mapping_seed=1")["runs"]
    assert [record["task"] for record in records] == [f"deep_sea mapping_seed=1 size={size}" for size in (3, 4)]
    assert [scores(load_run(record["run"]).held_out, "mapping_seed=1") for record in records] == [
        [episode["score"] for episode in record["episodes"]] for record in records
    ]
    refusal = invoke("eval", study, "--set", "env_kwargs.size=3")
    assert refusal.exit_code == 2 and "size=4/seed-0: the run's policy cannot play" in refusal.stderr
    assert "no run of" in invoke("eval", study, "--at", "1M").stderr


@pytest.mark.long
def test_a_study_is_evaluated_during_training_and_afterwards_with_its_methods_wrappers(seeds, tmp_path):
    entry = {"env": "seed.py:Seed", "grid": {"levels": [3, "unlimited"]}}
    entry["eval_envs"] = [{"levels": "unseen"}, {"env_wrappers": "half.py:Scale"}]
    methods = {"plain": {}, "stacked": {"env_wrappers": [{"FrameStackObservation": {"stack_size": 2}}]}}
    base = {key: value for key, value in (SMALL | EVALUATED).items() if key != "frames"}
    study = {"envs": [entry], "seeds": 1, "frames": 32, "base": base, "methods": methods}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    out = tmp_path / "study"
    result = invoke("study", tmp_path / "study.yaml", "--out", out)
    assert result.exit_code == 0, result.output
    (tmp_path / "half.py").rename(tmp_path / "moved.py")
    assert invoke("study", out, "--frames", 64).exit_code == 0

    records = evaluate(out, "--set", f"env_wrappers={tmp_path}/moved.py:Scale", "--set", "env_kwargs.sign=-1")["runs"]
    assert [record["mean"] < 0 for record in records] == [True] * 4
    tasks = {}
    for record in records:
        own_wrappers = int(record["method"] == "stacked")
        found = read_run(Folder(record["run"]), lambda run, count=own_wrappers: read_held_out(run, count))
        assert [(each.frames, each.is_afterwards) for each in found] == [(32, False)] * 2 + [(64, False)] * 2 + [
            (64, True)
        ]
        tasks.setdefault(record["method"], []).extend(each.task for each in found)
    assert tasks["plain"] == tasks["stacked"] and len(set(tasks["plain"])) == 1 + 2 + 2

    text = invoke("eval", out, "--trust", "--episodes", 2).stdout
    assert "stacked, trained on seed.py:Seed levels=unlimited; its own task" in text
    refusal = invoke("eval", out, "--trust", "--set", "levels=[1, 5]")
    assert refusal.exit_code == 2 and "would not be held out" in refusal.stderr


def test_policy_takes_kept_weights(tmp_path):
    config = Config(**SMALL | {"lr": 0.05}, env="CartPole-v1", keep_at=[32])
    run, earlier = train(config, tmp_path / "run"), train(config.replace(frames=32), tmp_path / "earlier")
    observations = np.random.default_rng(0).normal(size=(200, 4))
    kept, expected, last = (each.act(observations) for each in (run.policy(at="32"), earlier.policy(), run.policy()))
    assert kept.tolist() == expected.tolist() != last.tolist()
    with pytest.raises(InputError, match="it kept them at 32"):
        run.policy(at=48)
