import asyncio
import io
import json
import logging
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

import numpy as np
import pyarrow as pa
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import oppo_dist
from oppo_dist import Config, InputError, load_run, make_env, train
from tests.manual import python_examples

ROUND = 8 * 32


def tile(rounds=3, **settings):
    small = {"env": "bandit_tile", "num_envs": 8, "group_size": 4, "rollout_steps": 32, "runtime": "inline"}
    return Config(**small | {"frames": rounds * ROUND} | settings)


def in_new_process(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tile(), tmp_path_factory.mktemp("run"))


def test_the_import_loads_neither_ray_nor_torch_and_reading_a_run_needs_neither(run):
    loaded = "print(sorted({'ray', 'torch'} & sys.modules.keys()))"
    code = f"""
import sys, oppo_dist
{loaded}
run = oppo_dist.load_run({run.path!r})
assert run.metrics.num_rows == 3
{loaded}
run.policy().act(run.make_env().reset(seed=0)[0])
{loaded}
"""
    assert in_new_process(code).splitlines() == ["[]", "[]", "['torch']"]


def test_every_public_name_exists_and_no_other():
    assert all(getattr(oppo_dist, name).__name__ == name for name in oppo_dist.__all__)
    with pytest.raises(AttributeError, match="trian"):
        oppo_dist.trian  # noqa: B018


@pytest.mark.parametrize("package", ["oppo_dist", "oppo_actors", "oppo_learners"])
def test_each_package_is_marked_as_typed(package):
    assert (resources.files(package) / "py.typed").is_file()


def test_the_callback_sees_each_round_as_the_tables_hold_it(tmp_path):
    seen = []
    run = train(tile(rounds=5), tmp_path, callback=seen.append)
    assert [result.frames for result in seen] == [ROUND * k for k in range(1, 6)]
    assert isinstance(run.episodes, pa.Table) and isinstance(run.metrics, pa.Table)
    assert [result.metrics["entropy"] for result in seen] == run.metrics["entropy"].to_pylist()
    scores = [episode["score"] for result in seen for episode in result.new_episodes]
    assert scores and scores == run.episodes["score"].to_pylist()
    assert run.summary["score_last_100"] == pytest.approx(np.mean(scores))
    by_env = run.episodes.group_by("env").aggregate([("score", "mean")])["score_mean"].to_pylist()
    assert seen[-1].score == pytest.approx(np.mean(by_env)) == run.summary["score"]


@pytest.mark.parametrize("true", [True, np.True_])
def test_a_callback_can_stop_the_run_which_then_resumes_exactly(run, tmp_path, caplog, true):
    with caplog.at_level(logging.WARNING, "oppo_dist"):
        stopped = train(tile(), tmp_path, callback=lambda _: true)
    assert (stopped.summary["status"], stopped.summary["checkpoint_frames"]) == ("interrupted", ROUND)
    assert "stopped at 256 frames" in caplog.text
    assert train(tile(), tmp_path).summary["weights_sha256"] == run.summary["weights_sha256"]


def test_what_a_callback_happens_to_return_does_not_stop_the_run(tmp_path):
    log = io.StringIO()
    assert train(tile(), tmp_path, callback=lambda result: log.write(str(result.frames))).summary["status"] == "done"


def test_a_failing_callback_fails_the_run_and_frees_its_folder(run, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tile(), tmp_path, callback=lambda _: 1 / 0)
    assert load_run(tmp_path).summary["status"] == "failed"
    assert train(tile(), tmp_path).summary["weights_sha256"] == run.summary["weights_sha256"]


def test_an_interrupt_saves_a_checkpoint_and_gives_the_signal_back(tmp_path):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(tile(), tmp_path, callback=lambda _: signal.raise_signal(signal.SIGINT))
    assert load_run(tmp_path).summary["checkpoint_frames"] == ROUND
    assert signal.getsignal(signal.SIGINT) is handler


def test_training_works_under_a_notebooks_event_loop_and_off_the_main_thread(run, tmp_path):
    async def cell():
        return train(tile(), tmp_path / "loop")

    with ThreadPoolExecutor(1) as pool:
        threaded = pool.submit(train, tile(), tmp_path / "thread").result()
    for other in asyncio.run(cell()), threaded:
        assert other.summary["weights_sha256"] == run.summary["weights_sha256"]


def test_training_and_acting_leave_the_callers_torch_alone(tmp_path):
    before = torch.get_rng_state(), torch.get_num_threads()
    run = train(tile(learner_threads=2), tmp_path)
    run.policy().act(run.make_env().reset(seed=0)[0])
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]


@pytest.mark.long
def test_a_run_inside_the_callers_ray_leaves_it_up_with_every_core_free(run, tmp_path, local_ray):
    import ray

    kept = ray.put("the caller's")
    on_ray = train(tile(runtime="ray", actors=1), tmp_path)
    assert on_ray.summary["weights_sha256"] == run.summary["weights_sha256"]
    every_core = ray.remote(num_cpus=2)(lambda value: value)
    assert ray.get(every_core.remote(kept), timeout=60) == "the caller's"


def test_train_names_what_it_takes():
    with pytest.raises(TypeError, match="Config"):
        train({"env": "bandit_tile"})


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a run"):
        load_run(tmp_path)


def test_a_loaded_run_is_its_files(run):
    loaded = load_run(run.path)
    assert loaded.summary == json.loads(loaded.folder.read("summary.json"))
    assert loaded.config["oppo"]["beta"] == 1.0
    assert Config(**loaded.config).resolved.experiment == tile().resolved.experiment


@pytest.mark.parametrize("algo", ["ppo", "rainbow"])
def test_a_loaded_policy_has_learned_the_runs_own_map(algo, tmp_path):
    """Only going right, twice, reaches the goal in the two steps that an episode has: 1 time in 16 by chance."""
    settings = {"tile": {"map": ["S.G", "..."], "max_steps": 2, "variance": 0}}
    if algo == "rainbow":
        settings["rainbow"] = {"min_replay_steps": 256, "target_every_steps": 64, "replay_capacity": 4000}
    run = train(tile(rounds=20 if algo == "ppo" else 6, algo=algo, lr=0.003, **settings), tmp_path)
    env, policy, reached = run.make_env(), load_run(tmp_path).policy(), 0
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        reached += env.step(policy.act(env.step(policy.act(observation))[0]))[1] > 0
    assert reached >= 15


def test_a_policy_takes_one_observation_or_a_batch_and_follows_its_seed(run):
    observation, _ = run.make_env().reset(seed=0)
    batch = np.stack([observation] * 64)
    assert isinstance(run.policy().act(observation), int)
    first, again, other = (run.policy(seed).act(batch) for seed in (0, 0, 1))
    assert first.shape == (64,) and np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.array_equal(run.policy().act(batch.astype(float).tolist()), first)
    with pytest.raises(InputError, match=r"shape \(225,\)"):
        run.policy().act(observation[:-1])
    with pytest.raises(InputError, match="NaN"):
        run.policy().act(observation * np.nan)


def test_an_atari_policy_takes_make_envs_pixels_and_refuses_scaled_ones(tmp_path):
    settings = {"algo": "ppo", "network": "nature", "num_envs": 4, "rollout_steps": 2, "runtime": "inline"}
    policy = train(Config(env="Pong", frames=32, learner_threads=1, **settings), tmp_path).policy()
    env = make_env("ALE/Pong-v5")
    observation, _ = env.reset(seed=0)
    assert env.action_space.contains(policy.act(observation))
    with pytest.raises(InputError, match="uint8"):
        policy.act(observation / 255)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["Breakout", "bandit_tile", "CartPole-v1"])
def test_make_env_passes_gymnasiums_own_checks(name):
    check_env(make_env(name), skip_render_check=True)


def test_stickiness_is_the_only_chance_in_a_game():
    def last_frames(sticky, seed):
        env = make_env("Freeway", sticky=sticky)
        env.reset(seed=seed)
        return np.stack([env.step(step % 3 % 2)[0] for step in range(60)])

    assert np.array_equal(last_frames(0, seed=0), last_frames(0, seed=1))
    assert not np.array_equal(last_frames(0.25, seed=0), last_frames(0.25, seed=1))


@pytest.mark.parametrize(
    ("name", "sticky", "message"),
    [("Frostbyte", 0.25, "frostbite"), ("Pong", 1.5, "sticky"), ("CartPole-v1", 0.5, "would be ignored")],
)
def test_make_env_refuses_what_it_cannot_make(name, sticky, message):
    with pytest.raises(InputError, match=message):
        make_env(name, sticky)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in python_examples("guides/python.md"):
        exec(example, names)
    assert names["run"].summary["episodes"] >= 150 and names["over"]
