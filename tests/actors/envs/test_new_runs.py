"""A new run is refused where it would train on something else than was asked. Each refusal names a way that works."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete

from oppo_dist import Config, InputError
from oppo_dist.engine.start.code_checks import try_users_code

INLINE = {"algo": "ppo", "runtime": "inline", "learner_threads": 1}
MULTI_ROOM = "MiniGrid-MultiRoom-N6-v0"


@pytest.fixture
def start():
    """Check a new run as `train` does, and return its environments."""

    def checked_envs(**settings):
        config = Config(**INLINE | settings).resolved
        try_users_code(config)
        return config.envs

    return checked_envs


class Timed(gymnasium.Env):
    """Its own code truncates an episode after 20 steps."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 0.0, False, self.steps >= 20, {}


def mountain_car():
    return gymnasium.make("MountainCar-v0")


def limited(steps):
    return [{"TimeLimit": {"max_episode_steps": steps}}]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"env": MULTI_ROOM, "env_kwargs.max_episode_steps": 500}, "120 steps; set env_kwargs.max_steps"),
        ({"env": MULTI_ROOM, "env_kwargs.max_episode_steps": None}, "120 steps; set env_kwargs.max_steps"),
        ({"env": "BabyAI-OneRoomS8-v0", "env_wrappers": limited(65)}, "64 steps; set env_kwargs.max_steps"),
        ({"env": "MountainCar-v0", "env_wrappers": limited(1000)}, "200 steps; set env_kwargs.max_episode_steps"),
        ({"env": "MountainCar-v0", "env_wrappers": limited(50) + limited(60)}, "50 steps; raise the inner TimeLimit"),
        ({"env": mountain_car, "env_kwargs.max_episode_steps": 300}, "200 steps; change that limit where"),
        ({"env": Timed, "env_kwargs.max_episode_steps": 21}, "20 steps; that limit is in the environment's own code"),
    ],
)
def test_a_limit_that_a_shorter_one_hides_is_refused(start, settings, advice):
    with pytest.raises(InputError, match=f"would have no effect, .* after {advice}"):
        start(**settings)


def test_an_ids_limit_may_not_hide_minigrids(start, monkeypatch):
    spec = EnvSpec("Short-v0", "minigrid.envs:EmptyEnv", max_episode_steps=9)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with pytest.raises(InputError, match=r"max_steps would have no effect.* set env_kwargs.max_episode_steps"):
        start(env=spec.id, env_kwargs={"max_steps": 30})


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({"env": MULTI_ROOM, "env_kwargs.max_steps": 130}, 130),
        ({"env": MULTI_ROOM, "env_kwargs.max_steps": 130, "env_kwargs.max_episode_steps": 125}, 125),
        ({"env": "MountainCar-v0", "env_kwargs.max_episode_steps": 300}, 300),
        ({"env": "MountainCar-v0", "env_kwargs.max_episode_steps": None, "env_wrappers": limited(250)}, 250),
        ({"env": "MountainCar-v0", "env_wrappers": limited(50)}, 50),
        ({"env": Timed, "env_kwargs.max_episode_steps": 20}, 20),
    ],
)
def test_a_limit_that_is_accepted_applies(start, settings, length):
    env, rng = start(**settings).make(), np.random.default_rng(0)
    env.reset(rng)
    assert [env.step(1, rng)[3] for _ in range(length)] == [False] * (length - 1) + [True]


def normalised_inside():
    return gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize(
    ("settings", "setting"),
    [
        ({"env": "CartPole-v1", "env_wrappers": "NormalizeObservation"}, "normalize_observations=true"),
        ({"env": "CartPole-v1", "env_wrappers": ["NormalizeReward", "TimeAwareObservation"]}, "ppo.popart=true"),
        ({"env": normalised_inside}, "normalize_observations=true"),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused_with_the_setting_to_use(start, settings, setting):
    with pytest.raises(InputError, match=f"has the wrapper Normalize.* set {setting}"):
        start(**settings)


class Board(Timed):
    """A picture whose space is that of pixels."""

    observation_space = Box(0, 255, (2, 6, 6), np.uint8)

    def __init__(self, value: int = 1, after: int = 0):
        self.value, self.after = value, after

    def reset(self, *, seed=None, options=None):
        return self.picture(), super().reset()[1]

    def step(self, action):
        return self.picture(self.steps), *super().step(action)[1:]

    def picture(self, steps=0):
        return np.full((2, 6, 6), self.value if steps >= self.after else 1, np.uint8)


def test_codes_are_not_divided_by_255_unasked(start):
    with pytest.raises(InputError, match=r"nothing above 3 .* divide it by 255.* pictures=unscaled"):
        start(env=Board, env_kwargs={"value": 3})
    assert start(env=Board, pictures="unscaled").info.pixel_scale == 1
    assert start(env=Board, pictures="native").info.pixel_scale == 1 / 255
    assert start(env=Board, env_kwargs={"value": 200, "after": 15}).info.pixel_scale == 1 / 255


class Meter(Timed):
    def __init__(self, reading: float, high: float | None = 1.0):
        self.reading = np.array([reading])
        self.observation_space = Box(0, high or np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        return self.reading, super().reset()[1]

    def step(self, action):
        return self.reading, *super().step(action)[1:]


@pytest.mark.parametrize("kwargs", [{"reading": 1.002}, {"reading": -0.1}, {"reading": -0.01, "high": None}])
def test_a_float_a_little_past_its_bound_reaches_the_agent_as_it_is(start, kwargs):
    frame = start(env=Meter, env_kwargs=kwargs).make().reset(np.random.default_rng(0))
    assert frame == np.float32(kwargs["reading"])


@pytest.mark.parametrize("kwargs", [{"reading": 255}, {"reading": -1}, {"reading": 0.01, "high": 0.001}])
def test_a_float_on_another_scale_is_refused(start, kwargs):
    with pytest.raises(InputError, match="outside the range"):
        start(env=Meter, env_kwargs=kwargs)
