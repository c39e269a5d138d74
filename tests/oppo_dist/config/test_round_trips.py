"""A config that the product prints, stores or pickles is the same config again, on any machine."""

import copy
import itertools
import pickle

import gymnasium
import numpy as np
import pytest

from oppo_dist import Config
from oppo_dist.config.keys import fields_of, setting_fields
from oppo_dist.config.presets import PRESETS
from oppo_dist.resources import machine
from oppo_learners.settings import Experiment
from tests.command_line import invoke

ALGOS = ("oppo", "ppo", "rainbow")
ENV_OF_PRESET = {"atari": {"env": "Pong"}, "gymnasium": {"env": "Pendulum-v1"}, "tile": {}}
CASES = [
    *({"preset": name} | ENV_OF_PRESET[preset.made_for] for name, preset in PRESETS.items()),
    *(
        {"env": env, "algo": algo, "bonus": bonus}
        for envs, bonuses in [
            (("Pong", "Picture-v0"), ("none", "count", "rnd", "icm", "cts", "pixelcnn")),
            (("bandit_tile", "CartPole-v1", "FrozenLake-v1"), ("none", "count", "rnd", "icm")),
        ]
        for env, algo, bonus in itertools.product(envs, ALGOS, bonuses)
        if (algo, bonus) != ("oppo", "none")
    ),
    {"env": "bandit_tile", "tile.map": "####\n#SG#", "keep_at": "1k", "lr": 1 / 3, "runtime": "inline"},
]


class Picture(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros((64, 64, 3), np.uint8), {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


@pytest.fixture(autouse=True)
def picture(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Picture-v0", Picture)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)


def assignments(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


@pytest.mark.parametrize("settings", CASES, ids=lambda settings: " ".join(map(str, settings.values())))
def test_a_dry_runs_output_is_the_same_experiment(settings, tmp_path):
    config, printed = Config(**settings), invoke("train", *assignments(settings), "--dry-run").stdout
    assert "seed: 0" in printed
    (tmp_path / "config.yaml").write_text(printed)
    assert invoke("train", "config.yaml", "--dry-run").stdout == printed
    assert Config.from_file("config.yaml").resolved.experiment == config.resolved.experiment
    assert Config(**config.to_dict()) == config
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


@pytest.mark.parametrize("settings", [{"env": "Pong", "algo": algo} for algo in ALGOS] + [{"preset": "oppo-1b"}])
def test_the_machine_changes_only_the_placement(dry_run, monkeypatch, settings):
    monkeypatch.setattr(machine, "has_fast_bf16", lambda: False)
    small = dry_run(*assignments(settings), "--device", "cpu")
    monkeypatch.setattr(machine, "cores", lambda: 96)
    monkeypatch.setattr(machine, "memory_bytes", lambda: 10**12)
    monkeypatch.setattr(machine, "has_fast_bf16", lambda: True)
    large = dry_run(*assignments(settings), "--device", "cpu")
    different = {key for key in small | large if small[key] != large[key]}
    assert "precision" in different
    assert different <= setting_fields().keys() - fields_of(Experiment).keys() - {"frames"}


@pytest.mark.parametrize("algo", ALGOS)
def test_a_stored_config_resumes_its_run(algo):
    settings = {"env": "bandit_tile", "algo": algo, "runtime": "inline", "num_envs": 4, "rollout_steps": 8}
    settings |= {"anneal_frames": 40}
    command = ["train", "--out", "run", *assignments(settings)]
    assert invoke(*command).exit_code == 0
    assert invoke(*command, "--frames", "1").exit_code == 0  # A run never shrinks, so this may store 64 frames.
    result = invoke("train", "run/config.yaml", "--out", "run")
    assert "already trained to 64 frames" in result.stdout, result.stderr


def test_a_ray_runs_config_can_be_tried_inline(dry_run, tmp_path):
    (tmp_path / "config.yaml").write_text(invoke("train", "--env", "Pong", "--actors", "2", "--dry-run").stdout)
    assert "actors" not in dry_run("config.yaml", "--runtime", "inline")


@pytest.mark.parametrize("env", ["Pong", "bandit_tile", "CartPole-v1"])
def test_a_config_pickles(env):
    config = Config(env=env, bonus="icm")
    for twin in (pickle.loads(pickle.dumps(config)), copy.deepcopy(config)):
        assert twin == config
        assert twin.replace(seed=1) == Config(env=env, bonus="icm", seed=1)
        assert twin.resolved.envs.info == config.resolved.envs.info


def test_configs_are_equal_when_they_resolve_alike():
    config = Config(env="Pong")
    spelled_out = Config(env="ALE/Pong-v5", algo="OPPO", frames="10M", oppo={"beta": 1}, bonus="rnd")
    assert config == spelled_out
    assert len({config, spelled_out}) == 1
    for change in ({"seed": 1}, {"frames": 1}, {"actors": 1}, {"keep_at": 1}, {"redis": "redis://localhost"}):
        assert config != config.replace(**change)
    assert config != config.to_dict()


def test_a_config_cannot_be_changed_through_what_went_in_or_came_out():
    budgets = [1000]
    config = Config(preset="oppo-1b", keep_at=budgets)
    for each in (budgets, config["keep_at"], config.to_dict()["keep_at"]):
        each.append(5)
    assert config["keep_at"] == config.replace(seed=1)["keep_at"] == [1000]


def test_a_key_that_a_config_lacks_says_why():
    config = Config(env="bandit_tile")
    assert "oppo.beta" in config
    assert "atari.sticky" not in config
    with pytest.raises(KeyError, match="no effect"):
        config["atari.sticky"]
    with pytest.raises(KeyError, match="the nearest is num_envs"):
        config["num_env"]
