"""Every copy of a user's environment is closed, and a process that one forks outlives neither the run nor its lock."""

import multiprocessing
import signal
import time

import pytest

from oppo_dist import Config, train
from oppo_dist.interrupts import stop_requests
from oppo_dist.store.folder import Folder
from tests.command_line import invoke

LEDGER = '''
import uuid
from pathlib import Path
import gymnasium, numpy as np

class Ledger(gymnasium.Env):
    """Each copy has a file in `folder` until it is closed. Some raise, at the call that `fails` names."""
    observation_space, action_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8), gymnasium.spaces.Discrete(2)

    def __init__(self, folder: str, fails: str = "never"):
        self.fails, self.folder = fails, Path(folder)
        self.fail_at("make", len(list(self.folder.iterdir())) >= 3)
        self.file = self.folder / uuid.uuid4().hex
        self.file.touch()

    def fail_at(self, call, condition):
        if self.fails == call and condition:
            raise ValueError(f"no {call} today")

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros((8, 8, 3), np.uint8), {}

    def step(self, action):
        self.steps += 1
        copies = len(list(self.folder.iterdir()))
        self.fail_at("training step", copies == 4)
        self.fail_at("evaluation step", copies == 7)
        return np.zeros((8, 8, 3), np.uint8), float(action), self.steps == 3, False, {}

    def close(self):
        self.file.unlink()
        self.fail_at("close", (self.folder.parent / "run/checkpoints").exists())
'''


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger.py").write_text(LEDGER)
    (tmp_path / "open").mkdir()
    settings = {
        "num_envs": 4,
        "group_size": 2,
        "rollout_steps": 4,
        "frames": 16,
        "env_kwargs.folder": f"{tmp_path}/open",
    }
    return Config(env=f"{tmp_path}/ledger.py:Ledger", algo="ppo", runtime="inline", **settings)


def open_copies(tmp_path):
    return list((tmp_path / "open").iterdir())


def test_a_warm_up_a_run_its_evaluations_and_a_video_close_every_copy(ledger, tmp_path):
    config = ledger.replace(bonus="rnd", eval_every=16, eval_episodes=3, **{"bonus.warmup_steps": 4})
    train(config, tmp_path / "run")
    assert open_copies(tmp_path) == []
    assert invoke("eval", tmp_path / "run", "--trust", "--episodes", 2, "--video", tmp_path / "a.gif").exit_code == 0
    assert open_copies(tmp_path) == []


@pytest.mark.parametrize("call", ["make", "training step", "evaluation step"])
def test_a_run_that_fails_closes_every_copy(ledger, tmp_path, call):
    with pytest.raises(ValueError, match=f"no {call} today"):
        train(ledger.replace(eval_every=16, eval_episodes=3, **{"env_kwargs.fails": call}), tmp_path / "run")
    assert open_copies(tmp_path) == []


def test_a_close_that_raises_costs_neither_the_run_nor_the_other_copies(ledger, tmp_path, caplog):
    run = train(ledger.replace(**{"env_kwargs.fails": "close"}), tmp_path / "run")
    assert run.summary["status"] == "done" and "no close today" in caplog.text
    assert open_copies(tmp_path) == []


@pytest.mark.long
def test_env_actors_close_their_copies(local_ray, ledger, tmp_path):
    train(ledger.replace(runtime="ray", actors=1), tmp_path / "run")
    assert open_copies(tmp_path) == []


@pytest.fixture
def fork_sleeper():
    children = []

    def fork():
        context = multiprocessing.get_context("fork")
        is_up = context.Event()
        children.append(context.Process(target=lambda: (is_up.set(), time.sleep(600))))
        children[-1].start()
        return children[-1], is_up

    yield fork
    for child in children:
        child.kill()
        child.join()


def test_a_forked_child_does_not_keep_the_runs_lock(tmp_path, fork_sleeper):
    folder = Folder(tmp_path / "run")
    with folder.locked():
        _, is_up = fork_sleeper()
        assert is_up.wait(60) and folder.is_locked()
    assert not folder.is_locked()


def test_a_child_that_was_forked_during_a_run_can_be_terminated(fork_sleeper):
    with stop_requests():
        child, _ = fork_sleeper()
        child.terminate()
        child.join(60)
    assert child.exitcode == -signal.SIGTERM
