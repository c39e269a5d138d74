"""The stated preprocessing, applied to a plain environment, gives exactly the observations that an agent sees."""

import json

import numpy as np
import pytest

from oppo_actors.envs.as_gymnasium import AsGymnasium
from oppo_actors.envs.registry import open_envs
from oppo_actors.envs.tile import TileFactory
from oppo_dist.export.metadata import preprocessing_of
from tests.oppo_dist.export.caller import Preprocessed, make_environment
from tests.oppo_dist.export.exports import same_start
from tests.oppo_dist.export.made_envs import SHOWING, SPACES

SCREENS = "rgb", "rgb_first", "large_rgb", "large_rgb_first", "grey", "large_grey", "grey_first", "one_entry"
READINGS = [(space, "default") for space in SPACES] + [("nested", "flat"), ("rgb", None), ("floats", None)]
READINGS += [(space, pictures) for space in SCREENS for pictures in ("grey", "stacked", "native", "flat")]
DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"


def assert_same_observations(settings, steps, **changes):
    envs, rng = open_envs(settings), np.random.default_rng(0)
    recipe = envs.recipe()
    ours, theirs = (
        AsGymnasium(envs),
        Preprocessed(*json.loads(json.dumps([vars(recipe.environment) | changes, preprocessing_of(envs)]))),
    )
    observation, seen = same_start(ours, theirs, envs.kind)
    for action in envs.info.actions.to_env(rng.integers(envs.info.num_actions, size=steps)):
        np.testing.assert_array_equal(seen, observation, strict=True)
        observation, reward, terminated, truncated, _ = ours.step(action)
        seen, *result = theirs.step(action)
        assert result == [reward, terminated or truncated]
        if terminated or truncated:
            return True
    return False


@pytest.mark.parametrize(("space", "pictures"), READINGS)
def test_every_reading_of_a_space_is_described(space, pictures):
    settings = {"env": SHOWING, "env_kwargs": {"space": space, "max_episode_steps": 5}}
    assert assert_same_observations(settings | ({} if pictures == "default" else {"pictures": pictures}), 5)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": DOOR_KEY, "env_kwargs": {"max_steps": 30}},
        {
            "env": DOOR_KEY,
            "env_kwargs": {"max_steps": 30},
            "env_wrappers": ["minigrid.wrappers:ImgObsWrapper", {"FrameStackObservation": {"stack_size": 2}}],
        },
        {"env": "CartPole-v1", "env_wrappers": ["TimeAwareObservation", {"FrameStackObservation": {"stack_size": 3}}]},
        {"env": "deep_sea", "env_kwargs": {"size": 5, "mapping_seed": 3}},
        {"env": "space_invaders", "atari": {"protocol": "rnd", "sticky": 0, "max_frames": 240}},
        pytest.param({"env": "breakout", "atari": {"sticky": 0}}, marks=pytest.mark.long),
    ],
    ids=lambda settings: settings["env"],
)
def test_a_whole_episode_is_described(settings):
    assert assert_same_observations(settings, 2000)


@pytest.mark.parametrize(
    "wrappers",
    ["OneHotPartialObs", "SymbolicObs", "FlatObs", "OneHotPartialObs FlatObs", "MoveAction", "DictObservationSpace"],
)
def test_the_decoding_of_minigrids_wrappers_is_described(wrappers):
    named = [f"minigrid.wrappers:{name}Wrapper" for name in wrappers.split()]
    assert assert_same_observations({"env": DOOR_KEY, "env_kwargs": {"max_steps": 10}, "env_wrappers": named}, 10)


def test_an_id_that_only_the_product_registers_can_be_made_from_its_entry_point():
    assert assert_same_observations({"env": "MiniGrid-MultiRoom-N7-S4-v0"}, 2000, id=None)


@pytest.mark.parametrize(("game", "is_full", "count"), [("breakout", False, 4), ("skiing", True, 9)])
def test_a_games_actions_and_stickiness_are_ales(game, is_full, count):
    envs = open_envs({"env": game, "atari": {"sticky": 0.125, "full_action_space": is_full}})
    recipe = envs.recipe()
    plain = make_environment(vars(recipe.environment)).unwrapped
    assert list(envs.action_meanings) == plain.get_action_meanings() and envs.info.num_actions == count
    assert plain.ale.getFloat("repeat_action_probability") == 0.125


def test_actions_are_named_only_if_no_wrapper_may_remap_them():
    def meanings(env, *wrappers):
        return list(open_envs({"env": env, "env_wrappers": list(wrappers)}).action_meanings)

    assert meanings("MiniGrid-Dynamic-Obstacles-5x5-v0", "minigrid.wrappers:ImgObsWrapper") == [
        "left",
        "right",
        "forward",
    ]
    assert meanings(DOOR_KEY, "tests.oppo_dist.export.made_envs:Mirrored") == []
    assert meanings(DOOR_KEY, "minigrid.wrappers:StochasticActionWrapper") == []


def test_a_family_without_a_recipe_is_described_by_its_settings_and_what_it_states():
    class Stating(TileFactory):
        recipe_note = "Cells count row by row."

    class Silent(TileFactory):
        recipe_note = None

    environment = Stating("bandit_tile", {"tile": {"map": "S.G\n"}}).recipe().environment
    assert environment.kwargs["map"] == "S.G\n" and environment.note == Stating.recipe_note
    assert Silent("bandit_tile", {}).recipe().environment.note == "Its observations are one-hot over the map's cells."
