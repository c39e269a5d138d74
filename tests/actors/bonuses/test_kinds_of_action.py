"""Bonuses on Box, MultiDiscrete and MultiBinary actions, and the bins in which they count real vectors there."""

import copy
from dataclasses import replace
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from oppo_actors.bonuses.base import observes
from oppo_actors.bonuses.building import build_bonus
from oppo_actors.bonuses.count import Count
from oppo_actors.bonuses.episodic_count import EpisodicCount
from oppo_actors.bonuses.fitted_cells import LEAVING_SHARE, FittedCells, fitted_bins
from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.bonuses.state import bonus_state, restore_bonus
from oppo_actors.envs.actions import action_space_of
from oppo_actors.envs.registry import open_envs
from oppo_actors.rollout.policy import RandomPolicy
from oppo_actors.rollout.transitions import Transitions
from oppo_actors.settings import ActingSettings
from oppo_dist import Config, InputError, train
from tests.actors.playing import VECTORS, new_group, play, play_with, recording_group
from tests.tasks import AIM

EXAMPLES = Path(__file__).parents[3] / "examples"
USERS = [f"{EXAMPLES}/{each}" for each in ("forward_model.py:ForwardModel", "lifelong_episodic.py:LifelongEpisodic")]
READ_ACTIONS = ["icm", "disagreement", "e3b", "e3b_rnd", "ngu", "ride"]
NEED_IMAGES = ["cts", "pixelcnn"]
TINY = {"algo": "oppo", "runtime": "inline", "learner_threads": 1, "num_envs": 2, "rollout_steps": 6, "frames": 24}
TINY |= {"ppo.epochs": 1, "ppo.minibatches": 1}


class OnScreen(gymnasium.ObservationWrapper):
    """The gauge is a screen's brightness."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Box(0, 255, (36, 36, 1), np.uint8)

    def observation(self, gauge):
        return np.full((36, 36, 1), gauge[0] / 5, np.uint8)


def case(bonus, space):
    is_quick = (space == "narrow" and bonus not in NEED_IMAGES) or bonus in ("icm", "ride")
    return pytest.param(bonus, space, marks=() if is_quick else pytest.mark.long, id=f"{Path(bonus).name}-{space}")


@pytest.mark.parametrize(
    ("bonus", "space"),
    [case(bonus, space) for bonus in [*BUILT_IN_BONUSES, *USERS] for space in ("narrow", "scalar", "choices", "bits")],
)
def test_every_bonus_trains_with_every_kind_of_action(tmp_path, bonus, space):
    wrappers = [OnScreen] if bonus in NEED_IMAGES else []
    run = train(Config(**TINY, env=AIM, env_kwargs={"space": space}, env_wrappers=wrappers, bonus=bonus), tmp_path)
    assert 0 < max(run.metrics["novelty_mean"].to_pylist()) < np.inf
    if "bonus_loss" in run.metrics.column_names:  # Actions of about 1e9 that were not scaled would give 1e18.
        assert 0 < run.metrics["bonus_loss"][-1].as_py() < (1e7 if bonus in USERS else 100)  # Those read the raw gauge.


@pytest.mark.parametrize("name", READ_ACTIONS)
def test_a_bonus_reads_the_clipped_action_in_units_of_its_bounds(name):
    batch = Transitions.of(play(recording_group(VECTORS, 2, 0.1)[0], 3, 2).segment).with_uniform(torch.full((4,), 0.99))

    def losses(low, high, actions):
        env = replace(VECTORS, actions=action_space_of(Box(low, high, (1,))))
        bonus = build_bonus(ActingSettings(env="any", bonus={"name": name}), None, env)
        bonus.observe(batch)
        return bonus.loss(replace(batch, action=torch.tensor(actions)[:, None]))

    expected = losses(-1, 1, [-1, -0.5, 0.5, 1])
    assert torch.equal(losses(0, 400, [-900.0, 100, 300, 401]), expected)
    assert (losses(-1, 1, [1, 0.5, -0.5, -1]) != expected).all()


@cache
def random_play(name, seed):
    envs = open_envs({"env": name})
    group = new_group(envs, size=16)
    rng = np.random.default_rng(seed)
    group.begin(rng)
    return envs.info, Transitions.of(play_with(group, RandomPolicy(envs.info.actions), 64, rng).segment)


@pytest.mark.parametrize("name", ["MountainCarContinuous-v0", "PointMaze_Medium-v3", "Hopper-v5", "HalfCheetah-v5"])
def test_by_default_states_of_control_tasks_are_neither_all_new_nor_all_alike(name):
    env, first = random_play(name, seed=0)
    _, second = random_play(name, seed=1)
    count = Count(env)
    count.update(first)
    assert 0.001 < (count.update(second) == 1).float().mean() < 0.15
    assert len(count._visits) > 10


def test_one_width_for_all_entries_would_make_nearly_every_state_of_a_robot_new():
    env, batch = random_play("HalfCheetah-v5", seed=0)
    assert (Count(env, bin_width=0.1).update(batch) == 1).all()


def test_bins_follow_how_fast_an_entry_moves_and_not_its_units():
    rng = np.random.default_rng(0)
    position = np.linspace(0, 10, 1001)
    goal = rng.uniform(-0.25, 0.25, 1000)
    flags = rng.integers(2, size=1001)
    before = np.column_stack([position[:-1], 1000 * position[:-1] + 0.5, goal, flags[:-1], np.full(1000, 0.3)])
    after = np.column_stack([position[1:], 1000 * position[1:] + 0.5, goal, flags[1:], np.full(1000, 0.3)])
    center, width = fitted_bins(before, after)
    assert width[0] == pytest.approx(0.01 / LEAVING_SHARE, rel=0.2)  # Both positions cross their edges together.
    assert width[1] == pytest.approx(1000 * width[0])
    assert set(np.rint((goal - center[2]) / width[2])) == {0}
    assert width[3:].tolist() == [0.1, 0.1] and center[3:].tolist() == [0, 0]


def test_the_first_play_fixes_the_bins_and_a_checkpoint_holds_them():
    env, first = random_play("MountainCarContinuous-v0", seed=0)
    _, second = random_play("MountainCarContinuous-v0", seed=1)
    count, restored = Count(env), Count(env)
    count.update(first)
    width = count._cells.width.clone()
    restore_bonus(restored, copy.deepcopy(bonus_state(count)))
    assert torch.equal(restored.update(second), count.update(second))
    assert torch.equal(count._cells.width, width)


@pytest.mark.parametrize("name", ["episodic_count", "noveld", "ride"])
def test_an_episodic_count_fits_its_bins_in_the_warm_up(name):
    config = Config(env="Pendulum-v1", algo="ppo", bonus=name)
    assert (config["bonus.bin_width"], config["bonus.warmup_steps"]) == ("auto", 128)
    env, batch = random_play("Pendulum-v1", seed=0)
    bonus = build_bonus(config.resolved.experiment, None, env)
    bonus.observe(batch)
    assert [bool(each.is_fitted) for each in bonus.modules() if isinstance(each, FittedCells)] == [True]


def test_with_discrete_actions_bins_are_fitted_only_on_request():
    plain = Config(env="MountainCar-v0", algo="ppo", bonus="episodic_count")
    assert plain["bonus.bin_width"] == 0.1 and "bonus.warmup_steps" not in plain
    assert not observes(EpisodicCount(VECTORS)) and not EpisodicCount(VECTORS).state_dict()
    assert "bonus.warmup_steps" in plain.replace(**{"bonus.bin_width": "auto"})
    with pytest.raises(InputError, match=r"bonus\.bin_width"):
        plain.replace(**{"bonus.bin_width": "wide"})
