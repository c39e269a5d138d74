"""Runs that begin episodes in a search's states: exact, marked, scored only from true resets, and self-contained."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest
import yaml

from oppo_actors.restarts.points import RestartPoints
from oppo_dist import Config, InputError, load_run, train
from oppo_dist.errors import Damaged
from oppo_dist.store.tables import from_true_resets
from tests.command_line import invoke
from tests.promises.driver import Driver
from tests.promises.faults import ENDLESS_ROUNDS, Saboteur
from tests.small_runs import assert_same_result, small, train_until

EXAMPLES = Path(__file__).parents[2] / "examples"
SEA = {"env": "deep_sea", "env_kwargs.size": 12}
MAZE = {"env": "MiniGrid-DoorKey-5x5-v0", "levels": 1}
GAME = {"env": "Alien", "atari.max_frames": 400}
SEARCH = {"algo": "go_explore", "runtime": "inline", "num_envs": 8, "rollout_steps": 50}
LIGHT = {"runtime": "inline", "num_envs": 4, "group_size": 2, "rollout_steps": 8, "learner_threads": 1}
PPO = {"algo": "ppo", "ppo.epochs": 1, "ppo.minibatches": 2}
IMITATION = {"ppo.self_imitation": True, "ppo.imitation_updates": 2, "ppo.imitation_batch_size": 7}
IMITATION |= {"ppo.imitation_capacity": 40, "ppo.cloning_updates": 3}
SHORT = {"restart_window": 4, "restart_patience": 2}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """Return the folder of a search of a task, which is made once."""
    root = tmp_path_factory.mktemp("searches")

    def folder_of(task, frames=8000):
        return str(train(Config(**task, **SEARCH, frames=frames), root / f"{hash(repr(task))}-{frames}").path)

    return folder_of


def restarting(search, task=SEA, rounds=12, **more):
    frames = rounds * 32 * (4 if "atari.max_frames" in task else 1)
    learner = {} if "algo" in more else PPO
    return Config(**LIGHT | task | learner | {"restart_from": search(task), "frames": frames} | more)


CASES = {
    "backward": (SEA, SHORT | IMITATION | {"algo": "oppo", "bonus": "count"}),
    "archive": (SEA, {"restart_order": "archive", "rnn": "gru", "bonus": "episodic_count"}),
    "own learner": (MAZE, SHORT | {"algo": f"{EXAMPLES}/policy_gradient.py:PolicyGradient"}),
    "game": (GAME, SHORT | IMITATION | {"restart_share": 0.8, "network": "nature", "cpu_kernels": "off"}),
}
LONG_CASES = {
    "game's archive": (GAME, {"restart_order": "archive", "restart_share": 0.9, "network": "nature"}),
    "wrapped game": (GAME | {"env_wrappers": [{"TimeLimit": {"max_episode_steps": 90}}]}, SHORT),
    "replayed game": ({"env": "Qbert", "atari.max_frames": 400}, SHORT),
    "tile": ({"env": "bandit_tile", "tile.max_steps": 30}, SHORT | IMITATION),
    "masks": ({"env": "Taxi-v3", "levels": 1, "env_kwargs.max_episode_steps": 30}, {"restart_order": "archive"}),
    "box": ({"env": "Hopper-v5"}, SHORT | IMITATION),
    "variant": (SEA, SHORT | IMITATION | {"algo": f"{EXAMPLES}/per_state.py:PerState", "policy_lag": 1}),
    "rainbow": (SEA, SHORT | {"algo": "rainbow", "rainbow.min_replay_steps": 64}),
}


@pytest.mark.parametrize("case", [*CASES, *(pytest.param(case, marks=pytest.mark.long) for case in LONG_CASES)])
def test_a_resume_changes_nothing(tmp_path, search, case):
    task, more = (CASES | LONG_CASES)[case]
    config = restarting(search, task, **more)
    train_until(config, tmp_path / "resumed", 3)
    train_until(config, tmp_path / "resumed", 7)
    assert_same_result(run := train(config, tmp_path / "resumed"), train(config, tmp_path / "whole"))
    assert run.summary["restarted_episodes"] == pc.sum(run.episodes["restarted"]).as_py() > 0


def test_two_actors_and_their_deaths_change_nothing(tmp_path, search, local_ray):
    config = restarting(search, rounds=ENDLESS_ROUNDS, **CASES["backward"][1], checkpoint_every=128)
    with Saboteur(["actor"], seed=0) as saboteur:
        frames = train(config.replace(runtime="ray", actors=2), tmp_path / "ray", callback=saboteur).summary["frames"]
    assert saboteur.landed == ["actor"]
    config = config.replace(frames=frames + 32, checkpoint_every="1B")
    assert_same_result(train(config, tmp_path / "ray"), train(config, tmp_path / "inline"))


@pytest.mark.long
def test_a_kill_of_the_driver_changes_nothing(tmp_path, search):
    config = restarting(search, rounds=300, **CASES["backward"][1], checkpoint_every=320)
    (driver := Driver(config, tmp_path)).start()
    driver.wait_for_checkpoint_after(320)
    driver.process.send_signal(signal.SIGKILL)
    driver.process.wait()
    assert load_run(driver.out).summary["checkpoint_frames"] < config["frames"]
    assert_same_result(train(config, driver.out), train(config, tmp_path / "whole"))


@pytest.mark.long
def test_a_second_learner_changes_only_the_rounding_of_self_imitation(tmp_path, search, local_ray):
    config = restarting(search, rounds=4, **SHORT, **IMITATION, checkpoint_every=1)
    one = train(config, tmp_path / "one")
    two = train(config.replace(runtime="ray", actors=1, learners=2), tmp_path / "two")
    for name in "imitation_loss", "imitation_advantage":
        assert two.metrics[name].to_pylist() == pytest.approx(one.metrics[name].to_pylist(), rel=1e-3)


def test_restarted_episodes_are_marked_and_enter_no_measure_of_the_policy(tmp_path, search):
    run = train(restarting(search, rounds=30, **SHORT, lr=1e-9, seed=1, eval_every=960, eval_episodes=8), tmp_path)
    rows = run.episodes.to_pylist()
    restarted = [row for row in rows if row["restarted"]]
    assert 0.35 < len(restarted) / len(rows) < 0.65
    assert all(row["restart_step"] + row["length"] == 12 for row in restarted)  # It inherits the time that is left.
    assert max(row["score"] for row in restarted) > 0.9

    scores = from_true_resets(run.episodes)["score"].to_numpy()
    assert set(from_true_resets(run.episodes)["length"].to_pylist()) == {12} and scores.max() <= 0
    assert run.summary["score_last_100"] == pytest.approx(scores[-100:].mean())
    assert run.summary["score"] <= 0 and run.summary["first_reward_frames"] is None
    assert run.summary["search_frames"] == load_run(search(SEA)).summary["frames"]
    assert run.evaluations["length"].to_pylist() == [12] * 8


def test_rooms_count_only_from_true_resets(tmp_path, search):
    task = {"env": "Pitfall", "atari.max_frames": 1200}
    config = restarting(search, task, rounds=1, restart_order="archive", restart_share=1, network="nature")
    summary = train(config, tmp_path).summary
    assert (summary["rooms"], summary["positions"], summary["score"]) == (0, 0, None)


@pytest.mark.long
def test_a_restart_is_cut_when_it_loses_a_life_that_the_path_kept(tmp_path, search):
    task = {"env": "Breakout", "atari.max_frames": 800}
    config = restarting(search, task, rounds=30, restart_share=1, restart_patience=1000, network="nature")
    rows = train(config, tmp_path).episodes.to_pylist()
    assert any(row["truncated"] and row["restart_step"] + row["length"] < 200 for row in rows)


def test_a_late_episode_is_truncated(tmp_path, search):
    run = train(restarting(search, MAZE, restart_share=1, **SHORT), tmp_path)
    path_steps = load_run(search(MAZE)).summary["best_length"]
    failed = [row for row in run.episodes.to_pylist() if not row["score"]]
    assert failed and all(row["truncated"] and row["restart_step"] + row["length"] == path_steps + 2 for row in failed)


def test_each_setting_counts_and_a_share_of_zero_is_no_restart(tmp_path, search):
    def weights(name, config):
        return train(config, tmp_path / name).summary["weights_sha256"]

    base = restarting(search, rounds=3, restart_share=0.9, **SHORT, **IMITATION)
    changes = {"restart_share": 0.1, "restart_window": 1, "ppo.self_imitation": 0.1}
    changes |= {"ppo.imitation_updates": 1, "ppo.imitation_batch_size": 3, "ppo.imitation_capacity": 1}
    changes |= {"ppo.cloning_updates": 0, "seed": 0}  # The last is no change.
    assert len({weights(key, base.replace(**{key: value})) for key, value in changes.items()}) == len(changes)
    plain = Config(**LIGHT | SEA | PPO, frames=64)
    assert weights("zero", plain.replace(restart_from=search(SEA), restart_share=0)) == weights("plain", plain)


def test_restarts_teach_plain_ppo_the_way_and_cloning_does_at_once(tmp_path, search):
    sea = {"env": "deep_sea", "env_kwargs.size": 18}
    found = search(sea, 40_000)

    def share_with_treasure(name, **more):
        config = Config(**sea, algo="ppo", runtime="inline", num_envs=16, rollout_steps=36, learner_threads=1, **more)
        return np.mean(from_true_resets(train(config, tmp_path / name).episodes)["score"].to_numpy()[-20:] > 0)

    assert share_with_treasure("plain", frames=24_000) == 0
    assert share_with_treasure("restarts", frames=24_000, restart_from=found) > 0.5
    cloning = {"ppo.self_imitation": True, "ppo.imitation_batch_size": 16, "ppo.cloning_updates": 200}
    assert share_with_treasure("cloning", frames=2_000, restart_from=found, **cloning) > 0.5


def test_a_run_needs_its_search_only_to_begin(tmp_path, search):
    own_search = shutil.copytree(search(SEA), tmp_path / "search")
    config = restarting(search, restart_from=own_search, **SHORT)
    whole = train(config, tmp_path / "whole")
    assert whole.settings["search_sha256"] == load_run(own_search).summary["weights_sha256"]
    train_until(config, tmp_path / "run", 3)

    copy = tmp_path / "run" / "restarts.arrow"
    assert np.array_equal(RestartPoints.from_bytes(copy.read_bytes()).steps, np.arange(12))
    copy.write_bytes(b"damaged")
    train_until(config, tmp_path / "run", 5)  # It is taken again.

    train(Config.from_file(own_search / "config.yaml", frames=9000), own_search)
    train_until(config, tmp_path / "run", 7)
    with pytest.raises(InputError, match="another archive"):
        train(Config.from_file(tmp_path / "run" / "config.yaml"), tmp_path / "other")

    shutil.rmtree(own_search)
    train_until(config, tmp_path / "run", 9)
    assert_same_result(train(Config.from_file(tmp_path / "run" / "config.yaml"), tmp_path / "run"), whole)
    copy.unlink()
    with pytest.raises(Damaged, match=r"restarts\.arrow in .* is missing or damaged"):
        train(config.replace(frames="1k"), tmp_path / "run")


def test_what_cannot_be_restarted_from_is_refused(tmp_path, search):
    policy = train(small("ppo", "bandit_tile", "none", 1), tmp_path / "policy").path
    unrewarded = {"env": "MiniGrid-MultiRoom-N6-v0", "levels": 1}
    refused = {
        "another task: it played deep_sea size=12, and this run plays deep_sea size=13": {"env_kwargs.size": 13},
        "trained a policy": {"restart_from": policy},
        "no run to restart from": {"restart_from": tmp_path / "nothing"},
        "restart_window would be ignored": {"restart_order": "archive", "restart_window": 3},
        "there is no restart_from": {"restart_from": None, "restart_share": 0.3},
    }
    for cause, change in refused.items():
        with pytest.raises(InputError, match=cause):
            train(restarting(search, **change), tmp_path / "run")
    with pytest.raises(InputError, match="restart_order=archive"):
        train(Config(**LIGHT | PPO | unrewarded, restart_from=search(unrewarded, 400)), tmp_path / "run")
    with pytest.raises(InputError, match="restart_from would be ignored"):
        Config(**SEA, **SEARCH, restart_from=search(SEA))


@pytest.mark.long
def test_each_seed_of_a_study_restarts_from_its_own_search(tmp_path):
    def study(name, method):
        content = {"envs": ["deep_sea"], "seeds": 2, "frames": 2000, "methods": {name: method}}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(content))
        result = invoke("study", tmp_path / f"{name}.yaml", "--out", tmp_path / name, "--set", "runtime=inline")
        assert result.exit_code == 0, result.stderr

    study("search", {key: value for key, value in SEARCH.items() if key != "runtime"})
    for _ in range(2):  # The second finds the runs done.
        study("restarts", {"algo": "ppo", "restart_from": "search"})
    for seed in 0, 1:
        run = load_run(tmp_path / f"restarts/deep_sea/restarts/seed-{seed}")
        of_search = load_run(tmp_path / f"search/deep_sea/search/seed-{seed}")
        assert run.settings["search_sha256"] == of_search.summary["weights_sha256"]


@pytest.mark.long
def test_rllibs_returns_are_of_true_resets_and_its_checkpoint_has_the_states(tmp_path, search, local_ray):
    from ray import tune

    from oppo_dist.rllib import OPPO, OPPOConfig

    own_search = shutil.copytree(search(SEA), tmp_path / "search")
    settings = LIGHT | SHORT | {"env_kwargs.size": 12, "restart_from": str(own_search), "rollout_steps": 64}
    del settings["runtime"]
    config = OPPOConfig().environment("deep_sea").env_runners(num_env_runners=0)
    algorithm = config.training(settings=settings).build_algo()
    assert algorithm.train()["env_runners"]["episode_len_min"] == 12
    saved = algorithm.save_to_path(tmp_path / "saved")
    algorithm.stop()
    shutil.rmtree(own_search)
    restored = type(algorithm).from_checkpoint(saved)
    assert restored.train()["env_runners"]["episode_len_min"] == 12
    restored.stop()
    stop = {"training_iteration": 2}
    (trial,) = tune.run(OPPO, config=config, restore=str(saved), stop=stop, storage_path=str(tmp_path)).trials
    assert (trial.last_result["iterations_since_restore"], trial.last_result["training_iteration"]) == (1, 2)
