"""Behind each of MiniGrid's wrappers, an agent sees what it would see of the equivalent task."""

import sys

import gymnasium
import minigrid.wrappers
import numpy as np
import pytest
from gymnasium.spaces import Box

from oppo_actors.envs.wrappers import is_loaded_wrapper
from oppo_dist import Config, InputError, make_env, train
from tests.small_runs import assert_same_result

DOOR_KEY = "MiniGrid-DoorKey-6x6-v0"
TINY = {"num_envs": 2, "rollout_steps": 8, "frames": 32, "ppo.epochs": 1, "ppo.minibatches": 1}
TINY |= {"env_kwargs.max_steps": 7, "runtime": "inline", "learner_threads": 1}


def own(name, **arguments):
    return {f"minigrid.wrappers:{name}": arguments}


def view(size):
    return own("ViewSizeWrapper", agent_view_size=size)


ONE_HOT, IMAGE, FLAT = own("OneHotPartialObsWrapper"), own("ImgObsWrapper"), own("FlatObsWrapper")
STACK = {"FrameStackObservation": {"stack_size": 2}}


class ChannelsFirst(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Box(0, 255, (3, 7, 7), np.float32)

    def observation(self, observation):
        return observation["image"].transpose(2, 0, 1).astype(np.float32)


class Smudged(gymnasium.ObservationWrapper):
    """It lights a second plane of one cell, but not in an episode's first observation."""

    def observation(self, observation):
        observation["image"][0, 0, :2] |= self.unwrapped.step_count > 0
        return observation


def episode(**settings):
    env = make_env(DOOR_KEY, **settings)
    actions = np.random.default_rng(0).integers(3, size=20)
    return np.array([env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)])


@pytest.mark.parametrize(
    ("wrappers", "equivalent"),
    [
        ([ONE_HOT], {}),
        ([ChannelsFirst], {}),
        ([view(3)], {"env_kwargs": {"agent_view_size": 3}}),
        ([view(9), IMAGE], {"env_kwargs": {"agent_view_size": 9}}),
        ([view(5), ONE_HOT, IMAGE, STACK], {"env_kwargs": {"agent_view_size": 5}, "env_wrappers": [IMAGE, STACK]}),
    ],
)
def test_the_frames_are_those_of_the_equivalent_task(wrappers, equivalent):
    np.testing.assert_array_equal(episode(env_wrappers=wrappers), episode(**equivalent), strict=True)
    ours, theirs = Config(env=DOOR_KEY, env_wrappers=wrappers), Config(env=DOOR_KEY, **equivalent)
    assert ours.resolved.envs.info.symbols == theirs.resolved.envs.info.symbols != ()
    assert ours["bonus.name"] == theirs["bonus.name"] == "noveld"


@pytest.mark.parametrize(("wrapper", "equivalent"), [(ONE_HOT, {}), (view(5), {"env_kwargs.agent_view_size": 5})])
def test_the_default_agent_ends_with_the_same_weights(tmp_path, wrapper, equivalent):
    wrapped = train(Config(env=DOOR_KEY, env_wrappers=[wrapper], **TINY), tmp_path / "wrapped")
    assert_same_result(wrapped, train(Config(env=DOOR_KEY, **equivalent, **TINY), tmp_path / "plain"))


VIEW = {"image": (3, 7, 7)}
READINGS = {
    "ActionBonus": ({}, VIEW),
    "DictObservationSpaceWrapper": ({}, VIEW | {"mission": (2600,)}),
    "DirectionObsWrapper": ({"type": "angle"}, VIEW | {"direction": (4,), "goal_direction": (1,)}),
    "FlatObsWrapper": ({}, VIEW | {"mission": (2688,)}),
    "FullyObsWrapper": ({}, {"image": (3, 6, 6)}),
    "ImgObsWrapper": ({}, {"observation": (3, 7, 7)}),
    "MoveActionWrapper": ({}, VIEW | {"direction": (4,)}),
    "NoDeath": ({"no_death_types": ["lava"]}, VIEW),
    "OneHotPartialObsWrapper": ({}, VIEW),
    "PositionBonus": ({}, VIEW),
    "ReseedWrapper": ({}, VIEW),
    "StochasticActionWrapper": ({}, VIEW),
    "SymbolicObsWrapper": ({}, {"image": (1, 6, 6), "direction": (4,)}),
    "ViewSizeWrapper": ({"agent_view_size": 5}, {"image": (3, 5, 5)}),
}
OF_PIXELS = "RGBImgObsWrapper", "RGBImgPartialObsWrapper"


def test_no_wrapper_is_missing_from_these_tests():
    classes = [each for each in vars(minigrid.wrappers).values() if isinstance(each, type)]
    assert {each.__name__ for each in classes if each.__module__ == "minigrid.wrappers"} <= {*READINGS, *OF_PIXELS}


@pytest.mark.parametrize("name", [name for name in READINGS if hasattr(minigrid.wrappers, name)])
def test_every_wrapper_of_codes_gives_symbols_and_keeps_the_defaults(name):
    arguments, shapes = READINGS[name]
    config = Config(env=DOOR_KEY, env_wrappers=[own(name, **arguments)])
    layout = config.resolved.envs.info.layout
    assert {part.name: part.shape for part in layout} == shapes
    assert all(part.symbols for part in layout if part.is_picture)
    assert (config["network"], config["bonus.name"]) == ("grid", "noveld")


@pytest.mark.parametrize("name", OF_PIXELS)
@pytest.mark.parametrize("tile_size", [2, 8])
def test_pixels_stay_pixels(name, tile_size):
    info = Config(env=DOOR_KEY, env_wrappers=[own(name, tile_size=tile_size)]).resolved.envs.info
    assert (info.symbols, info.pixel_scale) == ((), 1 / 255)


@pytest.mark.parametrize("wrapper", [FLAT, own("SymbolicObsWrapper")])
def test_a_grid_beside_a_vector_trains_and_plays(tmp_path, wrapper):
    run = train(Config(env=DOOR_KEY, env_wrappers=[wrapper], **TINY), tmp_path)
    assert run.summary["warnings"] == []
    assert run.policy().act(run.make_env().reset(seed=0)[0]) in range(7)


def test_the_flat_vector_holds_the_same_grid():
    np.testing.assert_array_equal(episode(env_wrappers=[FLAT])[:, :147], episode().reshape(-1, 147))


def test_a_stored_reading_stays_as_it_was():
    planes = Config(env=DOOR_KEY, env_wrappers=[ONE_HOT], pictures="native").resolved.envs.info
    assert (planes.observation_shape, planes.pixel_scale) == ((20, 7, 7), 1 / 255)
    assert Config(env=DOOR_KEY, env_wrappers=[FLAT], pictures=None).resolved.envs.info.modality == "vectors"
    assert Config(env=DOOR_KEY)["pictures"] == "native"


def test_a_users_network_gets_the_one_hot_planes_as_they_are():
    config = Config(env=DOOR_KEY, env_wrappers=[ONE_HOT], network="examples/residual_mlp.py:ResidualMLP")
    assert (config.resolved.envs.info.observation_shape, config.resolved.envs.info.pixel_scale) == ((20, 7, 7), 1)


def test_planes_that_stop_being_one_hot_are_not_decoded_silently():
    with pytest.raises(ValueError, match="not one-hot; pictures=unscaled"):
        episode(env_wrappers=[ONE_HOT, Smudged])


def test_the_infinite_slope_is_refused_by_its_wrappers_name(tmp_path):
    with pytest.raises(InputError, match=r"DirectionObsWrapper .* infinity .* type: angle"):
        train(Config(env=DOOR_KEY, env_wrappers=[own("DirectionObsWrapper")], **TINY), tmp_path)


def test_symbols_are_only_minigrids():
    with pytest.raises(InputError, match="pictures cannot be symbols"):
        Config(env="CartPole-v1", pictures="symbols")


def test_a_stored_run_may_name_them_before_they_are_imported(monkeypatch):
    monkeypatch.setattr(minigrid, "wrappers", minigrid.wrappers)  # The import below replaces it.
    monkeypatch.delitem(sys.modules, "minigrid.wrappers")
    assert is_loaded_wrapper("minigrid.wrappers:FlatObsWrapper")
    assert not is_loaded_wrapper("minigrid.wrappers:signature")
