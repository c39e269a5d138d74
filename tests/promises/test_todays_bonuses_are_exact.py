"""Each newer bonus with each learner: inline, on two actors, and after the driver is killed in mid-episode."""

import signal
from pathlib import Path

import numpy as np
import pytest

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_dist import Config, load_run, train
from oppo_dist.evaluation.agent import open_agent
from oppo_dist.evaluation.novelty import novelty_trace, open_scorer
from oppo_dist.store.folder import Folder
from tests.promises.driver import Driver
from tests.small_runs import assert_same_result, small, train_until

NEWER = list(BUILT_IN_BONUSES)[5:]
EXAMPLE = f"{Path(__file__).parents[2]}/examples/lifelong_episodic.py:LifelongEpisodic"
ALGOS = "oppo", "ppo", "rainbow"
PAIRS = [(algo, bonus) for algo in ALGOS for bonus in NEWER]
TINY = {"num_envs": 4, "group_size": 2, "rollout_steps": 8, "tile.max_steps": 11, "frames": 6 * 32}
LIGHT = {"rainbow": {"rainbow.min_replay_steps": 32, "rainbow.steps_per_update": 16}}


def tiny(algo, bonus, **more):
    """Episodes of 11 steps are under way at the end of each of the first ten rounds."""
    config = small(algo, "bandit_tile", bonus, 1, **TINY | LIGHT.get(algo, {}) | more)
    return config.replace(
        **{key: n for key, n in {"bonus.warmup_steps": 12, "bonus.epochs": 1}.items() if key in config}
    )


@pytest.mark.parametrize(("algo", "bonus"), [*PAIRS, ("ppo", EXAMPLE)])
def test_a_resume_in_mid_episode_changes_nothing(tmp_path, algo, bonus):
    config = tiny(algo, bonus)
    train_until(config, tmp_path / "resumed", 3)
    assert_same_result(run := train(config, tmp_path / "resumed"), train(config, tmp_path / "whole"))
    assert min(run.metrics["novelty_max"].to_pylist()[1:]) > 0


@pytest.mark.parametrize("bonus", ["cfn", "drnd", "disagreement"])
def test_the_trained_learned_ones_also_run_online(tmp_path, bonus):
    sizes = {"num_envs": 4, "rollout_steps": 8, "frames": 64, "env_kwargs.max_episode_steps": 11, "runtime": "inline"}
    config = Config(env="CartPole-v1", bonus={"name": bonus, "online": True, "warmup_steps": 4}, **sizes)
    train_until(config, tmp_path / "resumed", 1)
    assert_same_result(train(config, tmp_path / "resumed"), train(config, tmp_path / "whole"))


@pytest.mark.parametrize(
    "env", ["CartPole-v1", *(pytest.param(each, marks=pytest.mark.long) for each in ("MiniGrid-Empty-5x5-v0", "Qbert"))]
)
@pytest.mark.parametrize("bonus", NEWER)
def test_they_resume_on_other_observations_and_score_an_evaluation(tmp_path, bonus, env):
    config = small("oppo", "Qbert", bonus, 3).to_dict() if env == "Qbert" else None
    sizes = {"num_envs": 2, "group_size": 1, "rollout_steps": 8, "frames": 48, "env_kwargs.max_episode_steps": 11}
    config = Config(**config or {"env": env, "bonus": bonus, "runtime": "inline", "ppo.minibatches": 2, **sizes})
    config = config.replace(**{"bonus.warmup_steps": 12}) if "bonus.warmup_steps" in config else config
    train_until(config, tmp_path / "resumed", 2)
    assert_same_result(train(config, tmp_path / "resumed"), train(config, tmp_path / "whole"))
    agent = open_agent(Folder(tmp_path / "whole"), None, trust=False)
    assert novelty_trace(agent, open_scorer(agent, trust=False), [1, 0, 1], seed=0).shape == (3,)


def in_a_maze(bonus):
    sizes = {"num_envs": 4, "group_size": 2, "rollout_steps": 8, "frames": 128, "env_kwargs.max_episode_steps": 11}
    config = Config(env="PointMaze_UMaze-v3", bonus=bonus, runtime="inline", **sizes, **{"ppo.epochs": 1})
    return config.replace(**{"bonus.warmup_steps": 12}) if "bonus.warmup_steps" in config else config


@pytest.mark.parametrize("bonus", ["count", "ride", "icm"])
def test_fitted_bins_and_a_mazes_cells_survive_a_resume(tmp_path, bonus):
    config = in_a_maze(bonus)
    train_until(config, tmp_path / "resumed", 2)
    assert_same_result(train(config, tmp_path / "resumed"), train(config, tmp_path / "whole"))
    agent = open_agent(Folder(tmp_path / "whole"), None, trust=False)
    assert novelty_trace(agent, open_scorer(agent, trust=False), np.ones((3, 2), np.float32), seed=0).shape == (3,)


@pytest.mark.parametrize("bonus", ["count", "ride"])
@pytest.mark.long
def test_two_actors_change_nothing_in_a_maze(tmp_path, local_ray, bonus):
    config = in_a_maze(bonus)
    assert_same_result(
        train(config.replace(runtime="ray", actors=2), tmp_path / "ray"), train(config, tmp_path / "inline")
    )


@pytest.mark.parametrize(("algo", "bonus"), PAIRS)
@pytest.mark.long
def test_two_actors_change_nothing(tmp_path, local_ray, algo, bonus):
    config = tiny(algo, bonus)
    assert_same_result(
        train(config.replace(runtime="ray", actors=2), tmp_path / "ray"), train(config, tmp_path / "inline")
    )


@pytest.mark.long
@pytest.mark.parametrize(("algo", "bonus"), PAIRS)
def test_a_kill_in_mid_episode_changes_nothing(tmp_path, algo, bonus):
    config = tiny(algo, bonus, frames=100 * 32, checkpoint_every=64)
    (driver := Driver(config, tmp_path)).start()
    driver.wait_for_checkpoint_after(0)
    driver.process.send_signal(signal.SIGKILL)
    driver.process.wait()
    assert load_run(driver.out).summary["checkpoint_frames"] < 11 * 32
    assert_same_result(train(config, driver.out), train(config, tmp_path / "whole"))


@pytest.mark.long
@pytest.mark.parametrize("bonus", ["cfn", "drnd", "disagreement", "ngu"])
def test_a_second_learner_changes_only_the_rounding(tmp_path, local_ray, bonus):
    config = tiny("oppo", bonus, frames=64)
    one, two = train(config, tmp_path / "one"), train(config.replace(runtime="ray", learners=2), tmp_path / "two")
    for name in "bonus_loss", "novelty_mean":
        assert two.metrics[name].to_pylist() == pytest.approx(one.metrics[name].to_pylist(), rel=1e-3)
