"""MinAtar's ids give the package's own games, and an episode follows from its seed and its actions."""

import sys
from contextlib import closing

import numpy as np
import pytest
from minatar.gym import BaseEnv

from oppo_actors.envs.minatar import MinAtar
from oppo_dist import Config, InputError, make_env

PLANES = {"Asterix": 4, "Breakout": 4, "Freeway": 7, "Seaquest": 10, "SpaceInvaders": 6}


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("title", PLANES)
def test_each_episode_is_the_first_of_minatars_own_environment(title, version):
    ours = make_env(f"MinAtar/{title}-v{version}")
    assert ours.observation_space.shape == (PLANES[title], 10, 10)
    arguments = {"game": title.lower().replace("spacei", "space_i"), "use_minimal_action_set": version == 1}
    for seed in range(3):
        theirs = BaseEnv(**arguments)
        assert ours.action_space == theirs.action_space
        episode_seed = int(np.random.default_rng(seed).integers(2**32))
        np.testing.assert_array_equal(ours.reset(seed=seed)[0].transpose(1, 2, 0), theirs.reset(episode_seed)[0])
        for action in np.random.default_rng(seed).integers(ours.action_space.n, size=100):
            observation, *outcome, _ = ours.step(action)
            np.testing.assert_equal((observation.transpose(1, 2, 0), *outcome), theirs.step(action)[:4])
            if outcome[1]:
                break


def test_a_sticky_action_does_not_outlast_its_episode():
    env = MinAtar("breakout", use_minimal_action_set=False, sticky_action_prob=0.99)
    env.game.last_action = env.get_action_meanings().index("left")
    paddle = env.reset(seed=0)[0][..., 0]
    np.testing.assert_array_equal(env.step(0)[0][..., 0], paddle)


def test_a_wrapper_that_draws_from_np_random_is_reproducible():
    wrappers = [{"StickyAction": {"repeat_action_probability": 0.5}}]
    assert Config(env="MinAtar/Asterix-v1", env_wrappers=wrappers).resolved.envs.check() is None


def test_a_game_has_the_defaults_of_grids_and_an_end():
    config = Config(env="minatar/seaquest-v1", algo="ppo")
    assert (config["env"], config["network"], config["frames"]) == ("MinAtar/Seaquest-v1", "grid", 5_000_000)
    assert config.resolved.envs.recipe().environment.max_episode_steps == 27_000


def test_a_video_has_a_colour_for_each_kind_of_object():
    with closing(Config(env="MinAtar/Breakout-v1").resolved.envs.make()) as env:
        env.reset(np.random.default_rng(0))
        env.step(0)  # The ball and its trail leave the bricks.
        picture = env.picture(env.step(0)[0])
    assert picture.dtype == np.uint8
    assert len(np.unique(picture.reshape(100, 3), axis=0)) == 1 + PLANES["Breakout"]


def test_bad_input_is_refused(monkeypatch):
    with pytest.raises(InputError, match="the nearest is MinAtar/Breakout-v"):
        Config(env="MinAtar/Breakout")
    with pytest.raises(InputError, match="sticky_action_prob should be from 0 to below 1"):
        Config(env="MinAtar/Breakout-v1", env_kwargs={"sticky_action_prob": 25})
    monkeypatch.setitem(sys.modules, "minatar", None)
    with pytest.raises(InputError, match=r"pip install 'oppo-dist\[minatar\]'"):
        Config(env="MinAtar/Breakout-v1")
