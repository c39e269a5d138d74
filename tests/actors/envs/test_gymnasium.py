import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from oppo_actors.envs.registry import canonical_name
from tests.actors.playing import factory


class Echo(gymnasium.Env):
    """Shows one observation for ever, and pays the action that it is given."""

    def __init__(self, space, observation, first_action=0):
        self.observation_space, self._observation = space, observation
        self.action_space = spaces.Discrete(3, start=first_action)

    def reset(self, *, seed=None, options=None):
        return self._observation, {}

    def step(self, action):
        return self._observation, action, False, False, {}


@pytest.fixture
def echo(monkeypatch):
    def make(*arguments):
        monkeypatch.setitem(gymnasium.registry, "Echo-v0", EnvSpec("Echo-v0", lambda: Echo(*arguments)))
        return factory("Echo-v0")

    return make


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("montezuma_revenge", "montezuma_revenge"),
        ("MontezumaRevenge", "montezuma_revenge"),
        (" Montezuma's Revenge ", "montezuma_revenge"),
        ("ALE/MontezumaRevenge-v5", "montezuma_revenge"),
        ("ale_py:ALE/Pong-v5", "pong"),
        ("PongNoFrameskip-v4", "pong"),
        ("Q*bert", "qbert"),
        ("Bandit-Tile", "bandit_tile"),
        ("cartpole-v1", "CartPole-v1"),
        ("Blackjack", "blackjack"),
        ("Blackjack-v1", "Blackjack-v1"),
    ],
)
def test_every_usual_spelling_names_one_environment(typed, name):
    assert canonical_name(typed) == name


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("Frostbyte", "the nearest is frostbite"),
        ("CartPole", "the nearest is CartPole-v1"),
        ("Warlords", "needs two players"),
        ("no_such_module:Thing-v0", "cannot find no_such_module:Thing-v0"),
        ("./my_env:Thing-v0", "give an importable module as MODULE:ID, or a file as FILE.py:Name"),
        ("my_env.py", "name its class or its function too"),
    ],
)
def test_an_environment_that_cannot_be_played_is_refused(typed, message):
    with pytest.raises(ValueError, match=message):
        factory(canonical_name(typed))


def test_an_episode_is_gymnasiums_own_under_a_seed_from_the_groups_generator():
    ours, theirs = factory("CartPole-v1").make(), gymnasium.make("CartPole-v1")
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    for _ in range(3):
        np.testing.assert_array_equal(ours.reset(rng), theirs.reset(seed=int(twin.integers(2**32)))[0])
        outcome = [0, False]
        while not outcome[1]:
            (frame, *outcome), (expected, *expected_outcome, _) = ours.step(1, rng), theirs.step(1)
            assert (frame.tolist(), outcome) == (expected.tolist(), expected_outcome)


def test_a_time_limit_truncates():
    env, rng = factory("MountainCar-v0").make(), np.random.default_rng(0)
    env.reset(rng)
    assert [env.step(1, rng)[2:] for _ in range(200)] == [(False, False)] * 199 + [(False, True)]


def test_structured_observations_are_flattened_and_actions_counted_from_their_start(echo):
    space = spaces.Dict({"cell": spaces.Discrete(3), "speed": spaces.Box(0, 9, (2,))})
    envs, rng = echo(space, {"cell": 1, "speed": np.float32([4, 5])}, -1), np.random.default_rng(0)
    env = envs.make()
    assert (envs.info.observation_shape, envs.info.num_actions) == ((5,), 3)
    assert env.reset(rng).tolist() == [0, 1, 0, 4, 5]
    assert [env.step(action, rng)[1] for action in range(3)] == [-1, 0, 1]


def test_observations_of_no_fixed_size_are_refused(echo):
    with pytest.raises(ValueError, match="no fixed size"):
        echo(spaces.Sequence(spaces.Discrete(2)), ())
