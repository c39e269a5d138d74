"""Crafter is the package's own game, and an episode follows from its seed and its actions."""

import sys
from contextlib import closing

import crafter
import numpy as np
import pytest

from oppo_actors.envs.crafter import ACHIEVEMENTS, Crafter, CrafterFactory
from oppo_actors.envs.measures import achievements_among
from oppo_dist import Config, InputError, make_env, train
from oppo_dist.report.achievements import achievement_score

NIGHTFALL = 150  # From this step on, frames have noise.
WALK_OR_ACT = np.array([1, 3, 3, 3, 3, 6, 0.2, *[0.5] * 10])


class Ordered(crafter.Env):
    """The package's game, with nothing changed but the order of a chunk's creatures."""

    def _balance_chunk(self, chunk, objs):
        super()._balance_chunk(chunk, sorted(objs, key=lambda each: tuple(each.pos)))


def actions(seed, count):
    return np.random.default_rng(seed).choice(17, count, p=WALK_OR_ACT / WALK_OR_ACT.sum()).tolist()


def assert_same_game(ours, seed, steps, **arguments):
    """Both players are kept alive and supplied, so that they meet nights, and place and make things."""
    theirs = Ordered(seed=seed, **arguments)
    np.testing.assert_array_equal(ours.reset(seed=seed)[0], theirs.reset())
    has_slept = False
    for step, action in enumerate(actions(seed, steps)):
        if step % 10 == 0:
            for player in ours.game.player, theirs._player:
                player.inventory.update(health=9, wood=5, stone=3, wood_pickaxe=1)
        observation, reward, terminated, truncated, info = ours.step(action)
        np.testing.assert_equal((observation, reward, terminated or truncated, info), theirs.step(action))
        has_slept |= theirs._player.sleeping
    np.testing.assert_equal(ours.game._world.random.get_state(), theirs._world.random.get_state())
    return has_slept


def test_every_frame_reward_and_draw_is_crafters_own():
    ours = Crafter()
    have_slept = [assert_same_game(ours, seed, steps=NIGHTFALL + 100) for seed in (0, 2**32 - 1)]
    assert any(have_slept)


def test_so_it_is_with_other_arguments_and_at_the_worlds_edge():
    ours = Crafter(area=7, view=11, size=50, reward=False, length=170)
    assert_same_game(ours, 3, steps=170, area=(7, 7), view=11, size=50, reward=False, length=170)


@pytest.mark.long
def test_so_it_is_in_many_worlds():
    ours = Crafter()
    for seed in range(10):
        assert_same_game(ours, seed, steps=600)


def played(env, seed, steps, after_step=lambda: None):
    frames = [env.reset(seed=seed)[0]]
    for action in actions(seed, steps):
        frames.append(env.step(action)[0])
        after_step()
    return frames, env.game._world.random.uniform()


def test_a_seed_fixes_the_game_whatever_came_before_and_whatever_is_drawn():
    used, fresh = Crafter(), Crafter()
    played(used, 1, 30)

    def draw_at_night():
        assert used.game._step < NIGHTFALL + 25 or used.render().shape == (288, 288, 3)

    np.testing.assert_equal(played(used, 5, NIGHTFALL + 30, draw_at_night), played(fresh, 5, NIGHTFALL + 30))
    assert not np.array_equal(used.reset()[0], used.reset()[0])


def test_death_terminates_and_the_cap_truncates():
    env = Crafter(length=2)
    env.reset(seed=0)
    assert [env.step(0)[2:4] for _ in range(2)] == [(False, False), (False, True)]
    env.reset(seed=0)
    env.game.player.health = 0
    assert env.step(0)[2:4] == (True, False)


def test_an_episode_reports_crafters_counts_also_after_a_restore():
    assert list(ACHIEVEMENTS) == crafter.constants.achievements
    envs = Config(env="crafter").resolved.envs
    with closing(envs.make()) as env, closing(envs.make()) as restored:
        env.reset(np.random.default_rng(0))
        for action in actions(0, 100):
            env.step(action)
        restored.restore(env.snapshot())
        counts = env.last_info()["achievements"]
        expected = {f"achievement_{name}": count for name, count in counts.items()}
        expected["achievements"] = np.count_nonzero(list(counts.values()))
        assert restored.final_measures() == env.final_measures() == expected
        assert expected["achievements"] > 0


def test_the_episode_table_has_the_achievements(tmp_path):
    sizes = {"num_envs": 2, "rollout_steps": 64, "frames": 128, "ppo.epochs": 1, "env_kwargs.length": 60}
    episodes = train(Config(env="Crafter", algo="ppo", runtime="inline", **sizes), tmp_path).episodes
    unlocked = np.array([episodes[name] for name in achievements_among(CrafterFactory.measures)]) > 0
    assert unlocked.shape == (22, 2) and unlocked.any()
    assert unlocked.sum(0).tolist() == episodes["achievements"].to_pylist()


@pytest.mark.long
def test_random_play_scores_the_published_1_6():
    envs = Config(env="crafter").resolved.envs
    rng = np.random.default_rng(0)
    unlocked = []
    with closing(envs.make_batch([0])) as batch:
        batch.begin([0], rng)
        while len(unlocked) < 400:
            for ending in batch.step(envs.info.actions.sample(rng, 1), rng).endings:
                unlocked.append([ending.report.measures[name] > 0 for name in achievements_among(envs.measures)])
    score = achievement_score(100 * np.mean(unlocked, axis=0))
    print(f"random play scores {score:.2f}")
    assert score == pytest.approx(1.6, abs=0.2)


def test_the_agent_sees_one_frame_and_learns_with_settings_for_a_million_steps():
    assert make_env("crafter").observation_space.shape == (3, 64, 64)
    config = Config(env="crafter", algo="ppo")
    assert (config["frames"], config["network"], config["ppo.scale_rewards"]) == (1_000_000, "nature", False)
    assert Config(env="crafter", pictures="stacked").resolved.envs.info.observation_shape == (12, 64, 64)


@pytest.mark.parametrize(("name", "value"), [("view", 2), ("size", 9), ("length", 0), ("area", 0)])
def test_an_argument_that_leaves_no_game_is_refused(name, value):
    with pytest.raises(InputError, match=f"env_kwargs.{name} should be a whole number of at least"):
        Config(env="crafter", env_kwargs={name: value})


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "crafter", None)
    monkeypatch.delitem(sys.modules, "oppo_actors.envs.crafter_game", raising=False)
    with pytest.raises(InputError, match=r"make crafter: it needs Crafter: pip install 'oppo-dist\[crafter\]'"):
        Config(env="crafter")
