"""A user's environment, wrapper and network, as files and as objects, with their arguments."""

import linecache
import pickle
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from torch import nn

from oppo_dist import Config, Encoder, InputError, OnlineBonus, load_run, make_env, train
from tests.command_line import invoke
from tests.tasks import Recall

SOURCE = """\
import gymnasium
import numpy as np
import torch
from oppo_dist import Encoder

class Room(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, {arguments}):
        self.given = locals()

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {{}}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, True, False, {{}}

def make_room():
    return Room()

class Pay(gymnasium.RewardWrapper):
    def __init__(self, env, times: float = 2, plus: float = 0):
        super().__init__(env)
        self.reward = lambda reward: times * reward + plus

class Net(Encoder):
    def __init__(self, env, width: int = 4):
        super().__init__(env)
        self.layer = torch.nn.LazyLinear(width)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, observations):
        {forward}

gymnasium.registry["Room-v7"] = gymnasium.envs.registration.EnvSpec("Room-v7", "mine:Room", max_episode_steps=9)
"""
ROOM, TINY = ("--env", "code/mine.py:Room"), {"algo": "ppo", "num_envs": 4, "rollout_steps": 2, "runtime": "inline"}
NET = "--set", "network=code/mine.py:Net"


@pytest.fixture
def write(tmp_path):
    def write(arguments="", forward="return self.layer(observations)"):
        (tmp_path / "code").mkdir(exist_ok=True)
        (tmp_path / "code/mine.py").write_text(SOURCE.format(arguments=arguments, forward=forward))

    yield write
    gymnasium.registry.pop("Room-v7", None)


def given_to(config):
    return config.resolved.envs.make()._env.unwrapped.given


@pytest.mark.parametrize(
    ("argument", "text", "value"),
    [
        ("x", "3", 3),
        ("x=None", "1e-4", 0.0001),
        ("x=None", "off", False),
        ("x=None", "007", "007"),
        ("x=None", "'3'", "3"),
        ("x=None", "[1, a, '2', {b: no}]", [1, "a", "2", {"b": False}]),
        ("x=3", "none", None),
        ("x=0", "0.5", 0.5),
        ("x='a'", "12", "12"),
        ("x='a'", "none", "none"),
        ("x: int = 1", "10k", 10_000),
        ("x: float = 1", "2", 2.0),
        ("x=(0, 0)", "[1, 2]", (1, 2)),
        ("x: list[tuple[int, int]] = []", "[[1, 2]]", [(1, 2)]),
        ("x: 'Unknown' = None", "4", 4),
    ],
)
def test_an_argument_gets_its_type_and_keeps_it_in_the_run_folder(write, tmp_path, argument, text, value):
    write(argument.replace("x", "maxX", 1))
    tiny = [f"--set={key}={each}" for key, each in TINY.items()]
    assert invoke("train", *ROOM, *tiny, f"--set=env_kwargs.maxX={text}", "--frames=8", "--out=run").exit_code == 0
    stored = Config.from_file(tmp_path / "run/config.yaml")
    assert repr(given_to(stored)["maxX"]) == repr(value)
    assert stored == Config(
        env=ROOM[1], env_kwargs={"maxX": value}, frames=8, **TINY, precision="fp32", learner_threads=1, cpu_kernels="on"
    )
    assert load_run("run").config["env_kwargs"] == stored.to_dict()["env_kwargs"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--set env_kwargs.sise=3", "env_kwargs.sise is no argument of Room; the nearest is size"),
        ("--set env_kwargs.size=big", "env_kwargs.size cannot be 'big'"),
        ("--set env_kwargs.size.x=3", "no argument's name"),
        ("--set env_kwargs=3", "is a section"),
        ("--set env_kwargs.max_episode_steps=0", "above 0"),
        ("--set env_wrappers=code/mine.py:Pai", "has no wrapper named 'Pai'"),
        ("--set env_wrappers=TimeLimt", "the nearest is TimeLimit"),
        ("--set env_wrappers=TimeLimit", "needs a value for env_wrappers.TimeLimit.max_episode_steps"),
        ("--set env_wrappers=[[a]]", "each wrapper should be a name"),
        ("--set network=code/mine.py:Room", "has no Encoder named 'Room'; it has Net"),
        ("--set network=code/mine.py", "name its class too"),
        ("--set network=impalla", "the nearest is impala"),
        ("--set network=grid", "does not fit"),
        ("--set network=code/mine.py:Net --set network_kwargs.widht=3", "the nearest is width"),
        ("--set network_kwargs.width=3", "would be ignored"),
        ("--set pictures=grey", "hold no picture"),
        ("--set sha256.env=0", "was edited"),
        ("--set sha256.network=0", "no such file is named"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(write, refused, arguments, cause):
    write("size: int = 1")
    message = refused(*ROOM, *arguments.split())
    assert cause in message


def test_atari_and_the_tile_have_their_own_settings(refused):
    assert "has its settings under tile" in refused("--env", "bandit_tile", "--set", "env_kwargs.size=3")
    assert "not supported on bandit_tile" in refused("--env", "bandit_tile", "--set", "env_wrappers=ClipReward")


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        ("return self.layer(observations)[:, 0]", "must return a tensor [N, features], and gave the shape [1]"),
        ("return self.layer(observations), 0", "gave a tuple"),
        ("return observations @ torch.ones(5, 5)", "cannot read observations [N, 1] of float32: RuntimeError"),
        ("self.calls += 1; return self.layer(observations)", "changes self.calls in eval mode"),
    ],
)
def test_a_broken_network_is_refused_before_the_run(write, refused, forward, cause):
    write(forward=forward)
    assert cause in refused(*ROOM, *NET)


def test_a_network_that_keeps_what_no_checkpoint_holds_stops_the_run(write):
    write(forward="self.n = getattr(self, 'n', 0) + 1; return self.layer(observations)")
    with pytest.raises(ValueError, match=r"Net changes self\.n, which a checkpoint would not hold"):
        train(Config(env=ROOM[1], network="code/mine.py:Net", frames=8, **TINY), "run")


@pytest.mark.parametrize("value", [np.zeros(2), {1: 2}, float("nan"), (1, 2)])
def test_an_argument_that_a_run_could_not_store_is_refused(write, value):
    write("x=None")
    with pytest.raises(InputError, match=r"env_kwargs\.x holds"):
        Config(env=ROOM[1], env_kwargs={"x": value})


def test_wrappers_apply_in_order_however_they_are_spelled(write):
    write()
    pay, clip = "code/mine.py:Pay", {"ClipReward": {"max_reward": 5}}
    env = make_env("code/mine.py:make_room", env_wrappers=[{pay: {"times": 10}}, clip, pay])
    env.reset()
    assert env.step(0)[1] == 10
    spellings = "FlattenObservation", "gymnasium.wrappers.FlattenObservation", [{"FlattenObservation": None}]
    assert len({repr(Config(env="CartPole-v1", env_wrappers=each)["env_wrappers"]) for each in spellings}) == 1


def test_an_id_that_the_file_registers_works(write):
    write("registered=True")
    assert Config(env="code/mine.py:Room-v7").resolved.envs.make()._env.spec.max_episode_steps == 9


def test_a_run_holds_its_code_and_executes_it_only_if_trusted(write, tmp_path, monkeypatch):
    write()
    parts = {"env": ROOM[1], "network": "code/mine.py:Net", "env_wrappers": ["code/mine.py:Pay"]}
    train(config := Config(**parts, **TINY, frames=8), "run")
    assert config == pickle.loads(pickle.dumps(config)) == Config(**config.to_dict())
    assert sorted(path.name for path in Path("run").glob("*.py")) == ["env.py", "network.py", "wrapper1.py"]
    write("edited=1")
    with pytest.raises(InputError, match=r"the env file was edited; the run's own copy is env\.py"):
        train(Config(**parts, **TINY, frames=16), "run")
    (tmp_path / "code/mine.py").unlink()
    for module in [module for module in sys.modules if module.startswith("oppo_user_")]:
        monkeypatch.delitem(sys.modules, module)

    for use in load_run("run").policy, load_run("run").make_env:
        with pytest.raises(InputError, match=r"env\.py, network\.py, wrapper1\.py.*trust=True"):
            use()
    assert "--trust" in invoke("eval", "run").stderr and invoke("report", "run", "--out", "page").exit_code == 0
    assert not [module for module in sys.modules if module.startswith("oppo_user_")]
    assert "mean raw score 2 " in invoke("eval", "run", "--trust").stdout
    assert invoke("train", "run/config.yaml", "--frames", 16, "--out", "run").exit_code == 0
    Path("run/network.py").write_text("raise SystemExit")
    assert "not the file that the run trained with" in invoke("eval", "run", "--trust").stderr


def test_a_stored_run_cannot_name_any_function_as_a_wrapper():
    train(Config(env="CartPole-v1", env_wrappers=["copy:copy"], frames=8, **TINY), "run").make_env()
    with pytest.raises(InputError, match="copy:copy"):
        load_run("run").make_env()


WALLS, SCALE = np.array([[1, 2]], np.int8), 3


def helper():
    return SCALE * int(WALLS.sum())


@pytest.mark.parametrize("algo", ["oppo", "rainbow"])
def test_objects_serve_as_their_files_would(algo):
    width = 5

    class Net(Encoder):
        def __init__(self, env):
            super().__init__()
            self.layer = nn.Linear(env.observation_shape[0], width)

        def forward(self, observations):
            return self.layer(observations)

    class Flat(OnlineBonus):
        level = 1.0

        def update(self, batch):
            return batch.action * 0 + self.level

    Flat.level = 0.25
    wrappers = [
        (gymnasium.wrappers.TimeLimit, {"max_episode_steps": 2}),
        lambda env: gymnasium.wrappers.TransformReward(env, lambda _: helper()),
    ]
    config = Config(
        **TINY | {"algo": algo}, env=partial(Recall, pay=2), network=Net, bonus=Flat, env_wrappers=wrappers, frames=8
    )
    assert config == pickle.loads(pickle.dumps(config)) == Config(**config.to_dict())
    run = train(config, "run")
    assert (set(run.episodes["score"].to_pylist()), run.metrics["novelty_max"].to_pylist()) == ({18}, [0.25])
    assert "from oppo_dist import Encoder" in Path("run/network.py").read_text()
    assert (
        train(Config.from_file("run/config.yaml"), "again").summary["weights_sha256"] == run.summary["weights_sha256"]
    )


def test_a_notebooks_class_is_found_and_the_rest_of_its_cell_is_neither_run_nor_stored(monkeypatch):
    def cell(rest):
        text = SOURCE.format(arguments="", forward="pass").rpartition("gymnasium.registry")[0] + rest
        monkeypatch.setitem(linecache.cache, "<cell>", (len(text), None, text.splitlines(keepends=True), "<cell>"))
        exec(compile(text, "<cell>", "exec"), names := {"__name__": "__main__"})
        return Config(env=names["make_room"])

    assert cell("budget = 1") == cell("budget = 2")
    assert "budget" not in cell("budget = 1").resolved.sources["env.py"].text


def test_what_cannot_be_written_into_a_file_is_refused():
    shared = object()
    with pytest.raises(InputError, match="uses shared, of type object"):
        Config(env=lambda: Recall(shared))
    with pytest.raises(InputError, match="not an instance"):
        Config(env=Recall())
