"""The noisy television changes a corner of what the agent sees, and nothing else."""

import gymnasium
import minigrid  # noqa: F401
import numpy as np
import pytest
from gymnasium import spaces

from oppo_actors.errors import BrokenRule
from oppo_dist import Config, InputError
from oppo_dist.wrappers import NoisyTV

OBSTACLES = "MiniGrid-Dynamic-Obstacles-8x8-v0"  # Its steps draw from the environment's generator.
DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"


class Blank(gymnasium.Env):
    action_space = spaces.Discrete(3)

    def __init__(self, space):
        self.observation_space = space
        self.blank = spaces.unflatten(space, np.zeros(spaces.flatdim(space)))

    def reset(self, *, seed=None, options=None):
        return self.blank, {}

    def step(self, action):
        return self.blank, 0.0, False, False, {}


def frames(env, seed, actions):
    return np.array([env.reset(seed=seed)[0]] + [env.step(action)[0] for action in actions])


@pytest.mark.parametrize(
    ("space", "screen"),
    [
        (spaces.Box(0, 255, (40, 60), np.uint8), np.s_[:20, :30]),
        (spaces.Box(0, 255, (40, 60, 3), np.uint8), np.s_[:20, :30, :]),
        (spaces.Box(0, 1, (2, 6, 6), np.uint8), np.s_[:, :3, :3]),
        (spaces.Box(-1, 1, (3, 8, 8)), np.s_[:, :4, :4]),
        (spaces.Box(-np.inf, np.inf, (3, 8, 8)), np.s_[:, :4, :4]),
    ],
)
def test_the_noise_fills_the_corner_within_the_space_and_leaves_the_environments_array(space, screen):
    env = NoisyTV(Blank(space), size=0.5)
    seen = frames(env, 0, [0] * 30)
    expected = np.zeros(space.shape, bool)
    expected[screen] = True
    np.testing.assert_array_equal(seen.any(axis=0), expected)
    assert all(space.contains(frame) for frame in seen)
    assert len(np.unique(seen, axis=0)) == len(seen)
    assert not env.unwrapped.blank.any()


def test_the_noise_follows_from_the_seed_and_the_actions():
    env = NoisyTV(Blank(spaces.Box(0, 255, (40, 40), np.uint8)))
    first, other_seed, other_way, again = (
        frames(env, *each) for each in [(0, [0, 1]), (1, [0, 1]), (0, [2, 1]), (0, [0, 1])]
    )
    np.testing.assert_array_equal(first, again)
    assert (first[-1] != other_seed[-1]).any() and (first[-1] != other_way[-1]).any()


def test_with_a_remote_control_it_is_on_only_after_that_action():
    space = spaces.Dict(view=spaces.Tuple([spaces.Box(0, 255, (8, 8), np.uint8)]), gauge=spaces.Box(0, 1, (2,)))
    env = NoisyTV(Blank(space), action=2)
    assert not env.reset(seed=0)[0]["view"][0].any()
    steps = [env.step(action) for action in (0, 2, 1, 2)]
    assert [step[0]["view"][0].any() for step in steps] == [False, True, False, True]
    assert not any(step[0]["gauge"].any() for step in steps)
    assert [step[4]["tv_share"] for step in steps] == [0, 1 / 2, 1 / 3, 1 / 2]


def test_on_minigrid_it_shows_balls_and_leaves_the_world_as_it_is():
    plain, noisy = gymnasium.make(OBSTACLES), NoisyTV(gymnasium.make(OBSTACLES))
    plain.reset(seed=3)
    noisy.reset(seed=3)
    colours = set()
    for _ in range(20):
        expected, image = (env.step(0)[0]["image"] for env in (plain, noisy))
        assert (image[:2, :2, 0] == 6).all() and not image[:2, :2, 2].any()
        colours.update(image[:2, :2, 1].ravel().tolist())
        image[:2, :2] = expected[:2, :2]
        np.testing.assert_array_equal(image, expected)
    assert colours == set(range(6))


def test_its_bare_name_its_full_name_and_its_class_are_one_task():
    bare, full, as_class = (
        Config(env=DOOR_KEY, env_wrappers=[name]) for name in ("NoisyTV", "oppo_dist.wrappers:NoisyTV", NoisyTV)
    )
    assert bare == full == as_class
    assert bare.resolved.envs.info == Config(env=DOOR_KEY).resolved.envs.info
    assert bare.resolved.envs.check() is None
    assert bare.resolved.envs.score_range(DOOR_KEY, bare.resolved.settings) == (0, 1)


@pytest.mark.parametrize(
    ("env", "wrappers", "message"),
    [
        ("CartPole-v1", ["NoisyTV"], "needs a picture or a grid"),
        (DOOR_KEY, [{"NoisyTV": {"size": 3}}], "a share of the picture's side"),
        (DOOR_KEY, [{"NoisyTV": {"action": 7}}], "must be one of the discrete actions"),
        (DOOR_KEY, ["minigrid.wrappers:OneHotPartialObsWrapper", "NoisyTV"], "put it before the wrapper"),
        (DOOR_KEY, ["NoisyTv"], "the nearest is NoisyTV"),
    ],
)
def test_misuse_is_refused(env, wrappers, message):
    with pytest.raises(InputError, match=message):
        Config(env=env, env_wrappers=wrappers)


def test_a_wrapper_that_would_paint_over_it_is_refused():
    whole_grid = "minigrid.wrappers:FullyObsWrapper"
    Config(env=DOOR_KEY, env_wrappers=[whole_grid, "NoisyTV"]).resolved.envs.check_new_run()
    with pytest.raises(BrokenRule, match="put NoisyTV after FullyObsWrapper"):
        Config(env=DOOR_KEY, env_wrappers=["NoisyTV", whole_grid]).resolved.envs.check_new_run()
