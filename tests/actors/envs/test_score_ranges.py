"""A family states its range of scores only where the settings fix it."""

import pytest

from oppo_actors.envs.registry import family_of

DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("deep_sea", {"env_kwargs.size": 20}, (0, 0.99)),
        ("deep_sea", {"env_wrappers": ["wrapper1.py:Mine"]}, None),
        ("bandit_tile", {}, (0, 0.5)),
        ("bandit_tile", {"tile.map": "S.g\n", "tile.low_mean": -2}, (-2, 0)),
        ("bandit_tile", {"tile.map": "S.G\n", "tile.high_mean": 0}, None),
        (DOOR_KEY, {"env_wrappers": [{"minigrid.wrappers:ViewSizeWrapper": {"agent_view_size": 5}}]}, (0, 1)),
        (DOOR_KEY, {"env_wrappers": ["minigrid.wrappers:PositionBonus"]}, None),
        ("MiniGrid-Dynamic-Obstacles-5x5-v0", {}, (-1, 1)),
        ("minigrid-mine.py:Task", {}, None),
        ("FrozenLake-v1", {"env_kwargs.map_name": "8x8"}, (0, 1)),
        ("CartPole-v1", {"env_wrappers": ["TimeAwareObservation"]}, (0, 500)),
        ("CartPole-v1", {"env_kwargs.max_episode_steps": 50}, None),
        ("pong", {}, None),
    ],
)
def test_the_range_follows_from_the_settings(name, settings, expected):
    assert family_of(name).score_range(name, settings) == expected
