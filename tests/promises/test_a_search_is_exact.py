"""A search has the same archive wherever it runs, and all of its paths are real."""

import signal

import gymnasium
import numpy as np
import pytest

from oppo_actors.envs.atari import AtariFactory
from oppo_actors.envs.env_loop import EnvLoop
from oppo_actors.envs.tile import Tile
from oppo_actors.search.entries import ENDED, Entry
from oppo_actors.search.paths import replayed
from oppo_dist import InputError, load_run, train
from tests.masked_envs import Ring
from tests.promises.driver import Driver
from tests.promises.faults import ENDLESS_ROUNDS, Saboteur
from tests.searches import assert_same_search, small_search, stored_search
from tests.small_runs import train_until

SEARCHES = {
    "ram": ("MontezumaRevenge", {}),
    "sticky and downscaled": ("Freeway", {"atari.sticky": 0.25, "policy_lag": 1}),
    "replayed": ("MiniGrid-MultiRoom-N2-S4-v0", {"rollout_steps": 4, "num_envs": 3, "group_size": 1}),
    "random rewards": ("bandit_tile", {}),
    "real vectors": (
        "MountainCarContinuous-v0",
        {"num_envs": 36, "group_size": 12, "go_explore.refit_steps": 1000, "policy_lag": 1},
    ),
    "masks": (Ring, {}),
}
LONG_SEARCHES = {
    "pitfall": ("Pitfall", {}),
    "dynamic": ("Pong", {"num_envs": 36, "group_size": 12, "go_explore.dynamic": True, "go_explore.refit_steps": 1000}),
    "no states": ("Qbert", {"rollout_steps": 60, "num_envs": 2, "group_size": 1, "go_explore.depth": 64}),
    "wrapped": ("Breakout", {"env_wrappers": ["oppo_dist.wrappers:NoisyTV"]}),
    "stochastic": ("deep_sea", {"env_kwargs.deterministic": False}),
    "crafter": ("crafter", {"env_kwargs": {"size": 36}}),
    "minatar": ("MinAtar/Breakout-v1", {}),
    "maze": ("PointMaze_UMaze-v3", {"rollout_steps": 100}),
    "robot": ("Hopper-v5", {}),
}
EVERY_SEARCH = [*SEARCHES, *(pytest.param(name, marks=pytest.mark.long) for name in LONG_SEARCHES)]


def config_of(name, rounds, **more):
    env, settings = (SEARCHES | LONG_SEARCHES)[name]
    return small_search(env, rounds, **settings | more)


@pytest.mark.parametrize("name", EVERY_SEARCH)
def test_a_search_that_is_stopped_and_resumed_finds_the_same_real_paths(tmp_path, name):
    config = config_of(name, rounds=9)
    expected = train(config, tmp_path / "whole")
    for rounds in 2, 4, 5:
        train_until(config, tmp_path / "moved", rounds)
    assert_same_search(train(config, tmp_path / "moved"), expected)

    archive, _ = stored_search(config, tmp_path / "moved")
    for entry in map(Entry._make, np.sort(archive.index, order="length")[-3:].tolist()):
        *_, end = replayed(config.resolved.envs, archive.path_to(entry))
        assert (end.steps, end.score) == (entry.length, entry.score)


@pytest.mark.parametrize("name", ["real vectors", pytest.param("sticky and downscaled", marks=pytest.mark.long)])
def test_two_actors_that_play_ahead_find_the_same(local_ray, tmp_path, name):
    config = config_of(name, rounds=9)
    on_ray = train(config.replace(runtime="ray", actors=2), tmp_path / "ray")
    assert_same_search(on_ray, train(config, tmp_path / "inline"))


def test_killed_workers_change_nothing(local_ray, tmp_path):
    config = config_of("ram", rounds=ENDLESS_ROUNDS, runtime="ray", actors=2, checkpoint_every=1000)
    with Saboteur(["actor", "learner"], seed=0) as saboteur:
        frames = train(config, tmp_path / "killed", callback=saboteur).summary["frames"]
    assert saboteur.landed == ["actor", "learner"]
    finished = config.replace(frames=frames + 1, runtime="inline")
    assert_same_search(train(finished, tmp_path / "killed"), train(finished, tmp_path / "calm"))


def test_a_killed_driver_changes_nothing_and_nor_does_redis(tmp_path, redis_server):
    config = config_of("ram", rounds=40)
    driver = Driver(config.replace(checkpoint_every=1000), tmp_path)
    driver.start()
    driver.wait_for_checkpoint_after(2000)
    driver.process.send_signal(signal.SIGKILL)
    driver.process.wait()
    assert max(driver.checkpoints()) < config["frames"]
    train(config.replace(redis=redis_server.url), driver.out)
    assert_same_search(load_run(driver.out), train(config, tmp_path / "calm"))


@pytest.mark.parametrize("name", ["ram", "replayed"])
def test_every_emulated_step_is_counted(tmp_path, monkeypatch, name):
    calls = []
    advance = EnvLoop.advance
    monkeypatch.setattr(EnvLoop, "advance", lambda *arguments: calls.append(1) or advance(*arguments))
    run = train(config_of(name, rounds=12), tmp_path)
    assert len(calls) == run.summary["steps"]
    assert (max(run.metrics["returning_share"].to_pylist()) > 0) == (name == "replayed")


def test_the_best_path_of_deep_sea_is_the_treasures_in_the_real_environment(tmp_path):
    config = small_search("deep_sea", rounds=40, num_envs=48, **{"env_kwargs.size": 14})
    run = train(config, tmp_path)
    assert run.summary["best_score"] == pytest.approx(0.99) and run.summary["score"] is None
    archive, path = stored_search(config, tmp_path)
    goes_right = np.random.RandomState(42).binomial(1, 0.5, (14, 14))
    assert path.actions.tolist() == goes_right.diagonal().tolist() and archive.index["cell"][0] == ENDED


def test_a_path_that_does_not_replay_is_never_reported(tmp_path, monkeypatch):
    """A restore that loses a part of the state, as the emulator's can, once puts the agent between two goals."""
    has_cheated = []

    def restore_wrongly(tile, snapshot):
        tile.restore(snapshot)
        if not has_cheated:
            has_cheated.append(True)
            tile._move_to(23)

    monkeypatch.setattr(Tile, "quick_restore", restore_wrongly)
    out_of_reach = {"tile.map": "S..........G\n..........G.", "tile.max_steps": 6, "tile.variance": 0}
    config = small_search("bandit_tile", 12, **out_of_reach)
    run = train(config, tmp_path)
    assert run.summary["first_reward_frames"] and sum(run.metrics["cells_dropped"].to_pylist()) > 0
    assert np.nanmax(run.metrics["best_score"].to_numpy()) == 0
    archive, _ = stored_search(config, tmp_path)
    assert (archive.index["place"] % 12 <= 6).all()


def test_an_environment_that_does_not_repeat_itself_is_refused(tmp_path):
    class Unseeded(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 1, (1,))
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.random.default_rng().random(1, np.float32), {}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    with pytest.raises(InputError, match="a search could not return to its cells"):
        train(small_search(Unseeded, 1), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("game", AtariFactory.names()[::8])
def test_a_game_is_searched_alike_on_a_used_emulator_and_a_new_one(tmp_path, game):
    config = small_search(game, 4, num_envs=8, group_size=8, rollout_steps=25)
    for rounds in range(1, 4):
        train_until(config, tmp_path / "new", rounds)
    renewed = train(config, tmp_path / "new")
    assert renewed.summary["weights_sha256"] == train(config, tmp_path / "used").summary["weights_sha256"]
