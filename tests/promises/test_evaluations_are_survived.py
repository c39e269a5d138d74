"""A checkpoint precedes each evaluation, training need not wait for it, and no kill loses or doubles one."""

import os
import shutil
import signal

import pytest

from oppo_dist import Config, load_run, train
from oppo_dist.engine import evaluating
from oppo_dist.errors import RunFailed
from oppo_dist.store.disk import Disk
from tests.small_runs import assert_same_result, small

ROUND = 16
GATED = '''
import os, signal, time, traceback
from pathlib import Path
import gymnasium, numpy as np

class Gated(gymnasium.Env):
    """Its steps in an evaluation misbehave while `folder` has a file that says how."""
    observation_space, action_space = gymnasium.spaces.Box(0, 5, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, folder: str):
        self.folder = Path(folder)
        self.is_evaluated = any(frame.name == "playing_episodes" for frame in traceback.extract_stack())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def takes(self, name):
        if found := (self.folder / name).exists():
            (self.folder / name).unlink()
        return found

    def step(self, action):
        if self.is_evaluated:
            if self.takes("crash") or (self.folder / "always crash").exists():
                os.kill(os.getpid(), signal.SIGKILL)
            if self.takes("hang"):
                time.sleep(600)
            if self.takes("terminate"):
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(600)
            while (self.folder / "wait").exists():
                time.sleep(0.01)
            if (self.folder / "dawdle").exists():
                time.sleep(0.01)
                return np.zeros(1, np.float32), 0.0, False, False, {}
        self.steps += 1
        return np.float32([self.steps]), float(action), self.steps == 5, False, {}
'''


@pytest.fixture
def gated(tmp_path):
    (tmp_path / "gated.py").write_text(GATED)
    sizes = {"num_envs": 4, "group_size": 2, "rollout_steps": 4, "frames": 6 * ROUND}
    evaluations = {"eval_every": 2 * ROUND, "eval_episodes": 3, "env_kwargs.folder": str(tmp_path)}
    return Config(env=f"{tmp_path}/gated.py:Gated", algo="ppo", runtime="inline", **sizes, **evaluations)


def assert_same_evaluations(run, config, tmp_path):
    expected = train(config, tmp_path / "undisturbed")
    assert_same_result(run, expected)
    assert run.evaluations.equals(expected.evaluations)
    assert run.evaluations["frames"].to_pylist() == [frames for frames in (32, 64, 96) for _ in range(3)]


@pytest.mark.parametrize("rounds", [2, 6], ids=["last", "earlier"])
def test_sigterm_ends_an_evaluation_that_hangs_after_its_checkpoint_and_a_resume_plays_it(gated, tmp_path, rounds):
    config = gated.replace(frames=rounds * ROUND)
    (tmp_path / "terminate").touch()
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "run")
    stopped = load_run(tmp_path / "run")
    assert (stopped.summary["status"], stopped.summary["checkpoint_frames"]) == ("interrupted", 2 * ROUND)
    assert len(stopped.evaluations) == 0

    resumed = train(config, tmp_path / "run")
    assert resumed.summary["status"] == "done" and len(resumed.evaluations) == 3 * rounds // 2
    assert_same_evaluations(train(gated, tmp_path / "run"), gated, tmp_path)


@pytest.mark.long
def test_training_passes_evaluations_that_never_end_and_its_checkpoint_keeps_them(local_ray, gated, tmp_path):
    def terminate_after_round_5(result):
        if result.frames == 5 * ROUND:
            os.kill(os.getpid(), signal.SIGTERM)

    (tmp_path / "dawdle").touch()
    with pytest.raises(KeyboardInterrupt):
        train(gated.replace(runtime="ray", actors=1), tmp_path / "run", callback=terminate_after_round_5)
    stopped = load_run(tmp_path / "run")
    assert stopped.summary["checkpoint_frames"] == 5 * ROUND and len(stopped.evaluations) == 0

    (tmp_path / "dawdle").unlink()
    assert_same_evaluations(train(gated, tmp_path / "run"), gated, tmp_path)


@pytest.mark.parametrize("fault", ["crash", pytest.param("hang", marks=pytest.mark.long)])
def test_training_does_not_wait_for_an_evaluator_and_one_that_is_lost_is_replaced(local_ray, gated, tmp_path, fault):
    def after_round(result):
        shown.append(result.metrics.get("eval_score"))
        if result.frames == 5 * ROUND:
            (tmp_path / "wait").unlink()

    (tmp_path / fault).touch()
    (tmp_path / "wait").touch()
    shown = []
    config = gated.replace(runtime="ray", actors=1, actor_timeout_seconds=20)
    run = train(config, tmp_path / "run", callback=after_round)
    (failure,) = run.summary["failures"]
    assert "evaluator" in failure["cause"] and failure["back_to"] == failure["frames"]
    assert shown[-1] == run.metrics["eval_score"][-1].as_py()
    assert_same_evaluations(run, gated, tmp_path)


@pytest.mark.long
def test_an_evaluation_that_always_crashes_fails_the_run_which_can_go_on_without_it(
    local_ray, gated, tmp_path, monkeypatch
):
    monkeypatch.setattr(evaluating, "MAX_LOSSES", 2)
    (tmp_path / "always crash").touch()
    with pytest.raises(RunFailed, match=r"the evaluation at 32 frames lost its worker 2 times.*Without eval_every"):
        train(gated.replace(runtime="ray", actors=1), tmp_path / "run")
    without = {key: value for key, value in gated.to_dict().items() if not key.startswith("eval_")}
    run = train(Config(**without | {"env": f"{tmp_path}/gated.py:Gated"}), tmp_path / "run")
    assert (run.summary["status"], run.summary["frames"], len(run.evaluations)) == ("done", 6 * ROUND, 0)


def test_a_callback_that_stops_a_run_has_seen_its_evaluation(gated, tmp_path):
    run = train(gated, tmp_path / "run", callback=lambda result: "eval_score" in result.metrics)
    assert run.summary["frames"] == 2 * ROUND and len(run.evaluations) == 3


def test_a_kill_between_any_two_writes_loses_and_doubles_no_evaluation(tmp_path, monkeypatch):
    config = small("ppo", "bandit_tile", "none", 2, rollout_steps=16, frames=256, eval_every=128, eval_episodes=2)
    out, states = tmp_path / "run", []
    write = Disk.write

    def write_and_copy(disk, name, data):
        write(disk, name, data)
        if name.startswith("evaluations/") or name.endswith(".json"):
            states.append(shutil.copytree(out, tmp_path / str(len(states))))

    with monkeypatch.context() as patch:
        patch.setattr(Disk, "write", write_and_copy)
        expected = train(config, out)

    assert len(states) > 10 and len(expected.evaluations) == 4
    for state in states:
        load_run(state)
        resumed = train(config, state)
        assert resumed.evaluations.equals(expected.evaluations)
        assert_same_result(resumed, expected)
