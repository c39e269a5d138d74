"""No byte of what leaves a run folder holds a key or a password from the arguments of a user's code."""

import json
from contextlib import ExitStack

import pytest

from tests.command_line import invoke
from tests.oppo_dist.loggers.trackers import MLflowServer, seal_clients
from tests.oppo_dist.loggers.wandb_server import WandbServer

CODE = """
import gymnasium
from gymnasium import spaces


class Hosted(gymnasium.Env):
    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def __init__(self, licence="", server="", map_name="", motto=""):
        self.server = server

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 1 + int(action), float(action), True, False, {}


class Audited(gymnasium.Wrapper):
    def __init__(self, env, account=""):
        super().__init__(env)
"""
LICENCES = "qv7xk2mw9zr4tb6yhn3c", "jd5pf8sg1lu0ea7wko2i"
PASSWORD, ACCOUNT = "tr0ub4dor", "xh4nn6vq0bz8ry2mdk5t"
MOTTO = "a text that is meant to be read"
ARGUMENTS = {"server": f"https://ada:{PASSWORD}@example.org/", "map_name": "8x8", "motto": MOTTO}
BASE = {"algo": "ppo", "num_envs": 4, "rollout_steps": 16, "share": ["motto"]}


def run(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output


def task(licence):
    wrappers = [{"hosted.py:Audited": {"account": ACCOUNT}}]
    return {"env": "hosted.py:Hosted", "env_kwargs": ARGUMENTS | {"licence": licence}, "env_wrappers": wrappers}


def all_bytes(*folders):
    paths = [path for folder in folders for path in folder.rglob("*")]
    assert paths
    return b"".join(bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in paths)


def assert_no_secret(data, where):
    for secret in (*LICENCES, PASSWORD, ACCOUNT):
        assert secret[:8].encode() not in data.lower(), f"{secret} is in {where}"


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    seal_clients(tmp_path, monkeypatch)
    (tmp_path / "hosted.py").write_text(CODE)


@pytest.mark.parametrize("everything", [False, pytest.param(True, marks=pytest.mark.long)])
def test_two_runs_are_told_apart_and_give_nothing_away(everything, tmp_path, monkeypatch):
    with ExitStack() as stack:
        wandb = stack.enter_context(WandbServer())
        for name, value in wandb.environment.items():
            monkeypatch.setenv(name, value)
        (mlflow := tmp_path / "mlflow").mkdir()
        if everything:
            monkeypatch.setenv("MLFLOW_TRACKING_URI", stack.enter_context(MLflowServer(mlflow)).url)
        for licence, loggers in zip(LICENCES, (["wandb", "mlflow"] if everything else ["wandb"], []), strict=True):
            settings = BASE | task(licence) | {"frames": 128, "runtime": "inline"}
            (tmp_path / "settings.yaml").write_text(json.dumps(settings | {"loggers": loggers}))
            run("train", "settings.yaml")
    runs = sorted(tmp_path.glob("runs/*"))
    assert LICENCES[0].encode() in all_bytes(*runs)

    run("report", "runs", "--out", "report")
    outputs = {"W&B": bytes(wandb.received), "the report": all_bytes(tmp_path / "report")}
    if everything:
        assignments = [f"--set=env_kwargs.{name}={value}" for name, value in settings["env_kwargs"].items()]
        run("probe", "--env", settings["env"], "--bonus", "count", *assignments, "--set=share=motto", "--out", "probe")
        run("export", str(runs[0]), "policy.onnx", "--trust")
        outputs |= {"MLflow": all_bytes(mlflow), "the probe": all_bytes(tmp_path / "probe")}
        outputs |= {"the export": (tmp_path / "policy.onnx").read_bytes()}

    for where, data in outputs.items():
        assert_no_secret(data, where)
        assert b"withheld" in data, where
        assert not any(each.name.encode() in data for each in runs), f"a plain hash of the secrets is in {where}"
        assert where == "the report" or (b"8x8" in data and MOTTO.encode() in data), where
    assert_no_secret(all_bytes(tmp_path / "wandb", *(each / "tensorboard" for each in runs)), "the loggers' files")


@pytest.mark.long
def test_a_studys_grid_over_secrets_gives_nothing_away(tmp_path, monkeypatch):
    base = BASE | task(LICENCES[0]) | {"loggers": ["wandb"]}
    del base["env_kwargs"]["licence"]
    study = {"envs": base.pop("env"), "seeds": 1, "frames": 128, "base": base}
    study["methods"] = {"plain": {"grid": {"env_kwargs.licence": LICENCES}}}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    with WandbServer() as wandb:
        for name, value in wandb.environment.items():
            monkeypatch.setenv(name, value)
        run("study", "study.yaml", "--out", "study")
    run("report", "study", "--out", "report")
    assert len(wandb.histories) == 2
    assert_no_secret(bytes(wandb.received), "W&B")
    assert_no_secret(all_bytes(tmp_path / "report"), "the report")
