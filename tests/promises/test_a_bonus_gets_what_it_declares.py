"""Bonuses that read `info` and `log_prob`, and count in plain dicts: inline, on two actors, and after a resume."""

import math
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from oppo_actors.rollout.actor import Actor
from oppo_actors.rollout.bonus_inputs import NO_NEEDS, BonusNeeds
from oppo_actors.rollout.transitions import Transitions
from oppo_dist import Config, InputError, train
from oppo_learners.building import build_policy
from oppo_learners.registry import built_in_algorithms
from tests.command_line import invoke
from tests.small_runs import assert_same_result, small, train_until

ORACLE = f"{Path(__file__).parents[2]}/examples/oracle_count.py:OracleCount"
SOURCE = """\
from collections import defaultdict

import torch
import oppo_dist

class Table(oppo_dist.LearnedBonus):
    def __init__(self, env, key: str = "cell"):
        super().__init__(env)
        self.info_keys = [key]
        self.visits = defaultdict(int)

    def keys(self, batch):
        return [(str(cell), action) for cell, action in zip(batch.info["cell"].tolist(), batch.action.tolist())]

    def novelty(self, batch):
        self.log("surprise", -batch.log_prob)
        visits = torch.tensor([self.visits[key] for key in self.keys(batch)])
        self.log("entries", len(self.visits))
        return (1 - batch.log_prob) / (1 + visits)

    def observe(self, batch):
        for key, log_prob in zip(self.keys(batch), batch.log_prob.tolist()):
            self.visits[key] -= log_prob

class Trained(Table):
    def __init__(self, env):
        super().__init__(env)
        self.weight = torch.nn.Parameter(torch.ones(()))

    def loss(self, batch):
        return self.weight * torch.tensor([1.0 + self.visits["never", key] for key in self.keys(batch)])

class Holder(oppo_dist.EpisodicBonus):
    def __init__(self, env):
        super().__init__(env)
        self.table = Table(env)

    def initial_memory(self):
        return {}

    def step(self, memory, batch):
        return self.table.novelty(batch.scoring("state")), memory
"""
SIZES = {"num_envs": 4, "rollout_steps": 8, "tile.max_steps": 11, "frames": 5 * 32}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


def tiny(bonus, algo="ppo", **more):
    config = small(algo, "bandit_tile", bonus, 1, **SIZES | more)
    return config.replace(**{"bonus.warmup_steps": 3}) if "bonus.warmup_steps" in config else config


@pytest.mark.parametrize("name", ["oracle", "Table", "Holder"])
@pytest.mark.long  # `test_modules_beside_a_file.py` has a case for the default suite.
def test_two_actors_and_a_resume_change_nothing(tmp_path, local_ray, file, name):
    config = tiny(ORACLE if name == "oracle" else f"{file}:{name}")
    train_until(config, tmp_path / "resumed", 2)
    resumed = train(config.replace(runtime="ray", actors=2), tmp_path / "resumed")
    assert_same_result(resumed, train(config, tmp_path / "whole"))


@pytest.mark.parametrize("scored", ["state", "next_state"])
def test_the_oracle_on_the_tile_is_the_built_in_count_also_after_a_resume(tmp_path, scored):
    train_until(tiny(ORACLE, **{"bonus.scored": scored}), tmp_path / ORACLE[-5:], 2)
    oracle, count = (train(tiny(each, **{"bonus.scored": scored}), tmp_path / each[-5:]) for each in (ORACLE, "count"))
    assert oracle.summary["weights_sha256"] == count.summary["weights_sha256"]
    assert oracle.metrics["novelty_mean"].equals(count.metrics["novelty_mean"])


def test_a_held_bonus_gets_its_keys_and_its_dict_reaches_the_actors(tmp_path, file):
    metrics = train(tiny(f"{file}:Holder"), tmp_path / "run").metrics
    assert metrics["bonus_surprise"][0].as_py() == pytest.approx(math.log(4), abs=0.01)  # The first policy is uniform.
    assert np.all(np.diff(metrics["bonus_entries"].to_numpy())[-2:] > 0)


def test_a_loss_that_reads_the_dict_leaves_it_as_it_was_and_a_branch_inherits_it(tmp_path, file):
    table, trained = (train(tiny(f"{file}:{name}"), tmp_path / name).metrics for name in ("Table", "Trained"))
    assert trained["bonus_entries"].equals(table["bonus_entries"])
    branch = train(tiny(f"{file}:Table", start_from=str(tmp_path / "Table"), frames=32), tmp_path / "branch")
    assert branch.metrics["bonus_entries"][0].as_py() > table["bonus_entries"][-1].as_py()


@pytest.mark.parametrize("round_", [0, 10**6], ids=["at the start", "once ε has fallen"])
@pytest.mark.parametrize("algo", [name for name, each in built_in_algorithms().items() if not each.is_search])
def test_every_built_in_learner_gives_log_probs_and_acts_the_same_for_it(algo, round_):
    config = Config(algo=algo, env="bandit_tile", num_envs=8, group_size=8, rollout_steps=16).resolved

    def play(needs):
        policy = build_policy(config.experiment, config.envs.info)
        with closing(Actor(config.experiment, config.envs, policy, bonus_needs=needs)) as actor:
            actor.adopt(0, None)
            return actor.play(0, round_)[0].segment

    plain, recorded = play(NO_NEEDS), play(BonusNeeds(log_probs=True))
    assert plain.bonus_inputs == {} and np.array_equal(plain.actions, recorded.actions)
    probabilities = Transitions.of(recorded).log_prob.exp()
    assert 0 < probabilities.min() <= probabilities.max() <= 1 and probabilities.mean() > 0.24


def test_a_bonus_under_rainbow_sees_epsilon_fall(tmp_path, file):
    early = {"rainbow.min_replay_steps": 32, "rainbow.steps_per_update": 16, "rainbow.epsilon_decay_steps": 32}
    surprise = train(tiny(f"{file}:Table", "rainbow", **early), tmp_path / "run").metrics["bonus_surprise"].to_pylist()
    assert surprise[0] == pytest.approx(math.log(4)) and surprise[-1] < 0.5


def test_a_video_scores_with_info_and_the_policys_log_probs(tmp_path, file):
    train(tiny(f"{file}:Table", frames=32), tmp_path / "run")
    result = invoke("eval", tmp_path / "run", "--trust", "--episodes", "2", "--video", tmp_path / "film.gif")
    assert result.exit_code == 0 and "warning" not in result.stderr, result.stderr


def test_the_probe_gives_them_too(file):
    sizes = ["--set=num_envs=4", "--set=rollout_steps=8", "--set=bonus.warmup_steps=3"]
    result = invoke("probe", "--bonus", f"{file}:Table", "--env", "bandit_tile", "--json", *sizes)
    assert result.exit_code == 0 and f"{math.log(4):.7f}"[:7] in result.stdout, result.stderr


def test_a_key_that_the_environment_lacks_is_refused_before_the_run_starts(tmp_path, file):
    with pytest.raises(InputError, match=r"'room' among its info_keys.* has cell, position"):
        train(tiny(f"{file}:Table", **{"bonus.key": "room"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
    file.write_text(SOURCE.replace("[key]", "7"))
    with pytest.raises(InputError, match=r"Table\.info_keys should be a list of names"):
        train(tiny(f"{file}:Table"), tmp_path / "run")
