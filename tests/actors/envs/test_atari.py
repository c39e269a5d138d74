import ale_py
import cv2
import gymnasium
import numpy as np
import pytest
from ale_py import Action
from gymnasium.wrappers import AtariPreprocessing

from oppo_actors.envs.atari import AtariFactory
from oppo_dist import Config
from tests.actors.playing import Always, factory, new_group, play, play_with

gymnasium.register_envs(ale_py)


def bare_game(id_, obs_type):
    return gymnasium.make(f"ALE/{id_}-v5", frameskip=1, repeat_action_probability=0.0, obs_type=obs_type)


class Spy:
    """Stands before an emulator, and records the action of every frame."""

    def __init__(self, ale, *, emulate=True):
        self._ale, self._emulate, self.actions = ale, emulate, []

    def act(self, action):
        self.actions.append(action)
        return self._ale.act(action) if self._emulate else 0

    def __getattr__(self, name):
        return getattr(self._ale, name)


@pytest.mark.parametrize(("game", "id_"), [("breakout", "Breakout"), ("space_invaders", "SpaceInvaders")])
def test_dopamines_protocol_equals_gymnasiums_preprocessing_pixel_for_pixel(game, id_):
    """Space Invaders flickers, so it shows the pooling. Breakout loses lives and ends, twice."""
    ours, rng = factory(game, sticky=0).make(), np.random.default_rng(0)
    theirs = AtariPreprocessing(bare_game(id_, "grayscale"), noop_max=0)
    np.testing.assert_array_equal(ours.reset(rng), theirs.reset()[0])
    episodes = score = 0
    for action in rng.integers(theirs.action_space.n, size=500 if game == "breakout" else 200).tolist():
        (frame, *outcome), (expected, *expected_outcome, _) = ours.step(action, rng), theirs.step(action)
        assert outcome == expected_outcome
        score += outcome[0]
        if outcome[1]:
            episodes += 1
            frame, expected = ours.reset(rng), theirs.reset()[0]
        np.testing.assert_array_equal(frame, expected, strict=True)
    assert score > 0
    assert episodes >= 2 or game != "breakout"


def test_rnds_protocol_pools_in_colour_and_then_turns_grey():
    ours, dopamine = (factory("asterix", sticky=0, protocol=name).make() for name in ("rnd", "dopamine"))
    bare, rng = bare_game("Asterix", "rgb"), np.random.default_rng(0)

    def warp(screen):
        return cv2.resize(cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY), (84, 84), interpolation=cv2.INTER_AREA)

    np.testing.assert_array_equal(ours.reset(rng), warp(bare.reset()[0]))
    dopamine.reset(rng)
    differences = 0
    for action in rng.integers(9, size=120).tolist():
        screens = [bare.step(action)[0] for _ in range(4)]
        frame = ours.step(action, rng)[0]
        np.testing.assert_array_equal(frame, warp(np.maximum(screens[2], screens[3])))
        differences += (frame != dopamine.step(action, rng)[0]).any()
    assert differences


def test_the_old_action_holds_for_a_first_frame_a_quarter_of_the_time():
    """Drawn on each frame, it holds for the first k with probability 0.25^k: 0.39% for all four."""
    env, rng, switches = factory("pong").make(), np.random.default_rng(0), 12_000
    legal = env.ale.getMinimalActionSet()
    env.reset(rng)
    env._emulator.ale = spy = Spy(env.ale, emulate=False)
    env._frame = lambda pooled: None
    held = np.zeros((switches, 4), bool)
    for row in held:
        old = spy.actions[-1] if spy.actions else Action.NOOP
        new = (legal.index(old) + 1) % len(legal)
        env.step(new, rng)
        row[:] = [action == old for action in spy.actions[-4:]]
        assert spy.actions[-4:] == [old] * row.sum() + [legal[new]] * (4 - row.sum())
    expected = 0.25 ** np.arange(1, 5)
    assert (abs(held.mean(0) - expected) < 3 * np.sqrt(expected * (1 - expected) / switches)).all()


def test_an_episode_starts_with_no_op_held_and_nothing_pressed():
    env, rng = factory("breakout", sticky=0.999999).make(), np.random.default_rng(0)
    env.reset(rng)
    env._held_action = Action.RIGHT
    env._emulator.ale = spy = Spy(env.ale)
    env.reset(rng)
    assert (spy.actions, spy.getEpisodeFrameNumber()) == ([], 0)
    env.step(1, rng)
    assert spy.actions == [Action.NOOP] * 4


@pytest.mark.parametrize("sticky", [0, 0.25])
def test_stickiness_is_a_games_only_randomness(sticky):
    def frames(seed):
        env, rng = factory("pong", sticky=sticky).make(), np.random.default_rng(seed)
        env.reset(rng)
        return np.array([env.step(2 + step // 2 % 2, rng)[0] for step in range(60)])

    assert np.array_equal(frames(0), frames(1)) == (sticky == 0)


def test_the_cap_counts_emulator_frames_and_truncates():
    env, rng = factory("pong", max_frames=400).make(), np.random.default_rng(0)
    for _ in range(2):
        env.reset(rng)
        ends = [env.step(0, rng)[2:] for _ in range(100)]
        assert ends == [(False, False)] * 99 + [(False, True)]
        assert env.ale.getEpisodeFrameNumber() == 400


def test_a_lost_life_ends_no_episode():
    env, rng = factory("breakout").make(), np.random.default_rng(0)
    env.reset(rng)
    lives = {env.ale.lives()}
    while not env.step(1, rng)[2]:
        lives.add(env.ale.lives())
    assert (lives, env.ale.lives()) == ({1, 2, 3, 4, 5}, 0)


@pytest.mark.parametrize(
    ("given", "protocol", "cap"), [({}, "dopamine", 108_000), ({"atari.protocol": "rnd"}, "rnd", 18_000)]
)
def test_each_protocol_is_sticky_and_has_its_papers_cap(given, protocol, cap):
    atari = Config(env="Pong", algo="ppo", **given).to_dict()["atari"]
    plain_game = {"mode": None, "difficulty": 0, "observation": "pixels"}
    assert atari == {"protocol": protocol, "sticky": 0.25, "max_frames": cap, "full_action_space": False} | plain_game


def test_actions_are_the_minimal_set_unless_all_are_asked_for():
    full, rng = factory("pong", sticky=0, full_action_space=True), np.random.default_rng(0)
    assert (factory("pong").info.num_actions, full.info.num_actions) == (6, 18)
    env = full.make()
    env._emulator.ale = spy = Spy(env.ale)
    env.step(17, rng)
    assert spy.actions == [Action.DOWNLEFTFIRE] * 4


def test_every_single_player_game_is_offered():
    assert len(AtariFactory.names()) == 104
    assert {"montezuma_revenge", "air_raid", "elevator_action", "yars_revenge"} <= set(AtariFactory.names())


def test_pitfall_counts_the_rooms_that_harry_runs_through():
    group, rng = new_group(factory("pitfall", max_frames=240)), np.random.default_rng(0)
    group.begin(rng)
    left = Always(Action.LEFT.value)  # Pitfall has all 18 actions.
    played = play_with(group, left, 60, rng)
    (episode,) = played.episodes
    assert len(episode.measures["rooms"]) == 2
    assert played.places["rooms"] == episode.measures["rooms"]
    assert len(play(group, 1, 1).places["rooms"]) == 1  # The next episode counts afresh.


def test_montezuma_counts_the_room_behind_a_door():
    env, rng = factory("montezuma_revenge", sticky=0).make(), np.random.default_rng(0)
    env.reset(rng)
    assert env.places()["rooms"] == 1
    env.ale.setRAM(42, 140)  # Stand on the upper right ledge, past the door.
    first = env.step(0, rng)[0]
    for _ in range(30):
        frame = env.step(Action.RIGHT.value, rng)[0]
    assert env.places()["rooms"] == 2
    assert (frame != first).mean() > 0.1


@pytest.mark.parametrize(
    ("game", "action", "axes"),
    [
        ("montezuma_revenge", Action.NOOP, ()),
        ("montezuma_revenge", Action.DOWN, ("y",)),  # The ladder
        ("montezuma_revenge", Action.LEFTFIRE, ("x", "y")),
        ("pitfall", Action.NOOP, ()),
        ("pitfall", Action.RIGHT, ("x",)),
        ("pitfall", Action.FIRE, ("y",)),
    ],
)
def test_positions_follow_the_player(game, action, axes):
    group, rng = new_group(factory(game, sticky=0)), np.random.default_rng(0)
    group.begin(rng)
    wait, move = Always(Action.NOOP.value), Always(action.value)
    play_with(group, wait, 20, rng)
    played = play_with(group, move, 5, rng)
    rooms, rows, columns = (set(each.tolist()) for each in np.unravel_index(played.places["positions"], (256, 32, 32)))
    assert rooms == set(played.places["rooms"])
    assert (len(columns) > 1, len(rows) > 1) == ("x" in axes, "y" in axes)


def test_other_games_have_no_rooms():
    envs = factory("pong", max_frames=8)
    group = new_group(envs)
    group.begin(np.random.default_rng(0))
    played = play(group, 6, 2)
    assert (played.episodes[0].measures, played.places) == ({}, {})
