"""Modes, difficulties, the RAM and wrappers change a game, and keep its protocol."""

import ale_py
import gymnasium
import numpy as np
import pytest
from ale_py import Action

from oppo_actors.envs.registry import open_envs
from oppo_actors.errors import BrokenRule
from oppo_dist import Config, InputError, make_env
from oppo_dist.config.task import task_of
from tests.actors.envs.test_snapshots import check_restores
from tests.actors.playing import Always, assert_same_segment, factory, new_group, play, play_with
from tests.command_line import invoke

gymnasium.register_envs(ale_py)
HERE = __name__


class NoOpsAndDelay(gymnasium.Wrapper):
    """It has state of its own, draws random numbers, and takes steps of its own in a reset."""

    def reset(self, **keywords):
        self.env.reset(**keywords)
        self.waiting = 0
        for _ in range(self.np_random.integers(1, 6)):
            observation, _, _, _, info = self.env.step(1)
        return observation, info

    def step(self, action):
        action, self.waiting = self.waiting, action
        return self.env.step(action)


class GlobalNoise(gymnasium.ObservationWrapper):
    def observation(self, observation):
        observation[0] = np.random.randint(256, size=84)  # noqa: NPY002
        return observation


class TwoActions(gymnasium.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = gymnasium.spaces.Discrete(2)

    def action(self, action):
        return self.unwrapped.get_action_meanings().index(["RIGHT", "LEFT"][action])


def wrapped(game, *wrappers, **atari):
    return open_envs({"env": game, "atari": atari, "env_wrappers": list(wrappers)})


@pytest.mark.parametrize("variant", [{"mode": 12}, {"difficulty": 1}])
def test_a_mode_or_a_difficulty_gives_the_ram_of_ales_own_environment(variant):
    ours, plain = (factory("breakout", sticky=0, observation="ram", **each).make() for each in (variant, {}))
    theirs = gymnasium.make("ALE/Breakout-v5", repeat_action_probability=0.0, obs_type="ram", **variant)
    rng = np.random.default_rng(0)
    np.testing.assert_array_equal(ours.reset(rng), theirs.reset()[0] / np.float32(255), strict=True)
    plain.reset(rng)
    differences = 0
    for action in rng.integers(4, size=100).tolist():
        ram = ours.step(action, rng)[0]
        np.testing.assert_array_equal(ram, theirs.step(action)[0] / np.float32(255))
        differences += (ram != plain.step(action, rng)[0]).any()
    assert differences


def test_a_variant_that_the_game_lacks_is_refused_with_those_that_it_has():
    with pytest.raises(InputError, match=r"atari.mode cannot be 3: the modes of breakout are \[0, 4, 8"):
        Config(env="Breakout", atari={"mode": 3})
    with pytest.raises(InputError, match=r"the difficulties of breakout are \[0, 1\]"):
        make_env("Breakout", difficulty=2)
    with pytest.raises(InputError, match="mode would be ignored, because CartPole-v1 is not an Atari game"):
        make_env("CartPole-v1", mode=1)


def test_naming_a_games_default_mode_makes_no_other_task():
    plain, named, other = (
        task_of(Config(env="Breakout", algo="ppo", atari=atari).resolved.settings)
        for atari in ({}, {"mode": 0, "difficulty": 0}, {"mode": 4})
    )
    assert plain == named != other
    assert other.description == "breakout mode=4"


@pytest.mark.parametrize("given", [{"env_wrappers": "NoisyTV"}, {"atari.observation": "ram"}])
def test_a_variant_keeps_the_games_defaults_frames_and_rooms(given):
    plain, variant = (Config(env="MontezumaRevenge", **each).resolved for each in ({}, given))
    assert (variant.frames, variant.experiment.clip_rewards) == (10_000_000, True)
    assert (variant.envs.info.frames_per_step, variant.envs.measures) == (4, plain.envs.measures)
    if "env_wrappers" in given:
        assert variant.envs.info == plain.envs.info
        assert variant.experiment.model_copy(update={"env_wrappers": []}) == plain.experiment
    group = new_group(variant.envs)
    group.begin(np.random.default_rng(0))
    assert play_with(group, Always(Action.NOOP.value), 2, np.random.default_rng(0)).places["rooms"] == [1]


@pytest.mark.parametrize("observation", ["pixels", "ram"])
def test_a_wrapper_that_changes_nothing_gives_the_unwrapped_segments(observation):
    def segment(*wrappers):
        group = new_group(wrapped("frostbite", *wrappers, max_frames=120, observation=observation), size=2)
        group.begin(np.random.default_rng(0))
        return play(group, 18, 70).segment

    assert_same_segment(segment("gymnasium:Wrapper"), segment())


@pytest.mark.parametrize(
    ("game", "wrappers", "atari"),
    [
        ("frostbite", [f"{HERE}:NoOpsAndDelay", "NoisyTV"], {"mode": 2}),  # Its reset depends on the game before.
        pytest.param("qbert", ["NoisyTV"], {"difficulty": 1}, marks=pytest.mark.long),
        ("breakout", [], {"mode": 4, "difficulty": 1, "observation": "ram"}),
    ],
)
def test_a_variant_continues_exactly_across_an_episode_end(game, wrappers, atari):
    check_restores(wrapped(game, *wrappers, max_frames=160, **atari), around_the_end=(-10, 0, 20), follow=30)


def test_a_wrapper_may_change_the_spaces():
    envs = wrapped("pong", f"{HERE}:TwoActions", {"FrameStackObservation": {"stack_size": 3}}, observation="ram")
    assert (envs.info.num_actions, envs.info.observation_shape, envs.check()) == (2, (3 * 128,), None)


def test_a_wrapper_that_skips_frames_is_refused_and_one_with_unseeded_noise_is_warned_of():
    with pytest.raises(BrokenRule, match="takes 4 steps of pong for one of the agent's"):
        wrapped("pong", {"MaxAndSkipObservation": {"skip": 4}}).check()
    assert "did not repeat an episode" in wrapped("pong", f"{HERE}:GlobalNoise").check()


@pytest.mark.parametrize(
    "source",
    [
        "def Game():\n    return gymnasium.Wrapper(oppo_dist.make_env('Pong'))",
        "class Game(gymnasium.Env):\n"
        "    def __init__(self):\n"
        "        game = oppo_dist.make_env('Pong')\n"
        "        self.observation_space, self.action_space = game.observation_space, game.action_space\n"
        "        self.reset, self.step = game.reset, game.step",
    ],
    ids=["wrapper", "attribute"],
)
def test_a_file_around_make_env_is_refused_with_the_way_that_keeps_the_protocol(source, tmp_path):
    (tmp_path / "game.py").write_text(f"import gymnasium, oppo_dist\n{source}\n")
    result = invoke(
        "train", "--env", tmp_path / "game.py:Game", "--algo", "ppo", "--out", tmp_path / "run", "--dry-run"
    )
    assert result.exit_code == 2
    assert "--env pong --set env_wrappers=" in result.stderr


def test_a_game_that_lists_no_difficulty_0_is_played_as_it_is_by_default():
    env = factory("backgammon").make()
    assert env.ale.getAvailableDifficulties() == [3] and env.reset(np.random.default_rng(0)).any()
