"""The estimates follow the network and the bonus, and what cannot fit is refused before it is allocated."""

import json
import re
import subprocess
import sys

import pytest

from oppo_actors.bonuses.visit_replay import VisitReplay
from oppo_dist import Config, InputError, train
from oppo_dist.engine.start.placing import choose_placement
from oppo_dist.resources import machine
from oppo_dist.resources.estimates import gpu_bytes
from oppo_dist.resources.gpus import Gpu
from oppo_dist.resources.model_sizes import bonus_size, network_size
from oppo_dist.resources.reservations import GpuNodes, needs_of
from tests.command_line import invoke
from tests.pretended_gpus import T4
from tests.small_runs import small, train_until

GB = 10**9
OWN_CODE = """
import functools

import gymnasium
import numpy as np
import torch
from torch import nn

from oppo_dist import Encoder, EpisodicBonus, OnlineBonus


class ManyStates(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(100_000)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return int(action), 0.0, True, False, {}


class Table(OnlineBonus):
    def __init__(self, env, rows: int = 10, width: int = 4, kind: str = "buffer"):
        super().__init__(env)
        self._later = 4 * rows * width if kind == "later" else 0
        if kind == "buffer":
            self.register_buffer("table", torch.ones(rows, width))
        elif kind == "layer":
            self.table = nn.Linear(width, rows, bias=False).requires_grad_(False)
        elif kind == "read":
            self.table = torch.full((rows, width), 2.0)
            self.first = self.table[0, 0].item()
        elif kind == "numpy":
            self.tables = {"first": [np.zeros((rows, width), np.float32)]}

    def growth_bytes(self):
        return self._later

    def update(self, batch):
        return torch.ones(len(batch))


@functools.cache
def scale():
    return torch.ones(())


class Ring(EpisodicBonus):
    def __init__(self, env, slots: int = 10):
        super().__init__(env)
        self._slots, self._scale = slots, scale().item()

    def initial_memory(self):
        return {"ring": torch.zeros(self._slots)}

    def step(self, memory, batch):
        return self._scale * torch.ones(len(batch)), memory


class Wide(Encoder):
    def __init__(self, env, channels: int = 8):
        super().__init__(env)
        self.conv = nn.Conv2d(4, channels, 1)

    def forward(self, observations):
        return self.conv(observations / 255).relu().mean((2, 3))
"""


@pytest.fixture(autouse=True)
def sixteen_gigabytes(monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 16 * GB)


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN_CODE)
    return tmp_path / "own.py"


def inline(**settings):
    return Config(**{"algo": "ppo", "env": "Pong", "runtime": "inline", "learner_threads": 1} | settings)


def estimate(**settings):
    return choose_placement(inline(**settings).resolved).memory_bytes


def test_ngus_memory_counts_for_each_environment():
    rings = 1024 * 30_000 * 32 * 4
    shape = {"num_envs": 1024, "rollout_steps": 4}
    assert rings < estimate(bonus="ngu", **shape) - estimate(**shape) < 2 * rings
    assert needs_of(inline(bonus="ngu", **shape).resolved, has_gpus=False).memory_bytes > rings


@pytest.mark.parametrize("bonus", [{"bonus": "cfn"}, {"bonus": "drnd", "bonus.estimate": "count"}])
def test_a_replay_of_visits_that_cannot_fit_is_refused(tmp_path, bonus):
    with pytest.raises(
        InputError, match=r"GB, of which [\d.]+ for what the bonus grows to, .* has 16.0 GB; lower bonus.capacity$"
    ):
        train(inline(**bonus, **{"bonus.capacity": "10M"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_that_has_begun_goes_on_while_its_replay_of_visits_may_fit(tmp_path, monkeypatch, caplog):
    config = small("ppo", "bandit_tile", "cfn", 2, **{"bonus.capacity": 777})
    monkeypatch.setattr(VisitReplay, "growth_bytes", lambda _: GB)
    train_until(config, tmp_path, 1)
    monkeypatch.setattr(machine, "memory_bytes", lambda: 2 * GB)
    assert train(config, tmp_path).summary["status"] == "done" and "may outgrow" in caplog.text


def test_a_probe_whose_recording_cannot_fit_is_refused(own):
    result = invoke("probe", "--bonus", "count", "--env", f"{own}:ManyStates", "--json")
    assert result.exit_code == 2 and "for the recorded play" in result.stderr


@pytest.mark.parametrize("command", ["probe", "study"])
def test_other_commands_refuse_a_users_bonus_before_they_build_it(own, tmp_path, command):
    if command == "probe":
        arguments = "--bonus", f"{own}:Table", "--env", "bandit_tile", "--json"
    else:
        study = {"envs": "bandit_tile", "seeds": 1, "frames": 1, "methods": {"own": {"bonus": f"{own}:Table"}}}
        (tmp_path / "study.yaml").write_text(json.dumps(study))
        arguments = tmp_path / "study.yaml", "--out", tmp_path / "out"
    result = invoke(command, *arguments, "--set", f"bonus.rows={10**14}")
    assert result.exit_code == 2 and "lower bonus.rows" in result.stderr


def test_a_bonus_must_fit_the_card_too(monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 1000 * GB)
    monkeypatch.setattr("oppo_dist.resources.gpus.count", lambda: 1)
    config = inline(bonus="cfn", **{"bonus.capacity": "3M"})
    with pytest.raises(InputError, match=r"the T4 on .* has 15.0 GB; lower bonus.capacity"):
        choose_placement(config.resolved, cards=[Gpu(**T4)])


@pytest.mark.parametrize("kind", ["buffer", "layer", "read", "numpy", "later"])
def test_a_users_bonus_is_measured_and_refused_without_being_allocated(own, tmp_path, kind):
    config = inline(env="bandit_tile", bonus=f"{own}:Table", **{"bonus.kind": kind})
    size = bonus_size(config.resolved)
    assert size.weights + size.growth == 10 * 4 * 4
    with pytest.raises(InputError, match="does not fit" if kind == "numpy" else r"the bonus.* lower bonus.rows"):
        train(config.replace(**{"bonus.rows": 10**14}), tmp_path / "run")  # No address space holds it.


def test_a_users_episodic_memory_counts_and_measuring_leaves_its_cache_usable(own, tmp_path):
    config = inline(env="bandit_tile", bonus=f"{own}:Ring", frames=1)
    with pytest.raises(InputError, match=r"memory of each episode.* lower num_envs or bonus.slots"):
        train(config.replace(**{"bonus.slots": 10**14}), tmp_path / "refused")
    assert train(config, tmp_path / "run").summary["status"] == "done"


def test_a_users_network_is_measured_by_what_its_backward_pass_holds(own):
    size = network_size(inline(network=f"{own}:Wide", network_kwargs={"channels": 64}).resolved)
    plane = 84 * 84 * 4
    # The convolution keeps its 4 input planes and the ReLU its 64 outputs, which also get two gradients.
    assert (size.trained, size.per_row) == (4 * (4 * 64 + 64), (4 + 64 + 2 * 64) * plane)


def test_a_study_puts_fewer_runs_of_a_larger_network_on_a_card(own):
    nodes = GpuNodes(24 * GB, cores=16)
    wide = {"network": f"{own}:Wide", "network_kwargs": {"channels": 128}}
    runs = [inline(**each).resolved for each in ({}, {"network": "impala"}, wide)]
    assert [needs_of(run, True, None, nodes).gpus for run in runs] == [1 / 8, 1 / 4, 1]
    assert 5 * GB < gpu_bytes(runs[1]) < 6 * GB


MEASURE = """
import re, sys
from oppo_dist import Config, train
from oppo_dist.engine.start.placing import choose_placement

config = Config(algo="ppo", runtime="inline", learner_threads=1, precision="fp32", **eval(sys.argv[1]))
print(choose_placement(config.resolved).memory_bytes)
train(config, sys.argv[2])
# The peak that getrusage gives would include that of the parent, pytest.
print(1024 * int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]))
"""
IMPALA = {"env": "Pong", "network": "impala", "num_envs": 8, "frames": 1, "ppo.epochs": 1}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory in other units")


def estimate_and_peak(settings, out):
    output = subprocess.check_output([sys.executable, "-c", MEASURE, repr(settings), out], text=True)
    return map(int, re.findall(r"^\d+$", output, re.MULTILINE))


@pytest.mark.long
@on_linux
@pytest.mark.parametrize(
    "settings",
    [
        {"env": "Pong", "bonus": "ngu", "num_envs": 16, "rollout_steps": 4, "frames": 512, "bonus.capacity": 600_000},
        {"env": "bandit_tile", "bonus": "e3b", "rollout_steps": 4, "frames": 384, "bonus.features": 1024},
        IMPALA | {"cpu_kernels": "off"},
    ],
    ids=["ring", "matrix", "activations"],
)
def test_the_estimate_is_near_the_peak_of_a_real_run(tmp_path, settings):
    estimated, peak = estimate_and_peak(settings, tmp_path)
    assert peak > GB and 2 / 3 < estimated / peak < 3 / 2


@pytest.mark.long
@on_linux
def test_the_cpu_kernels_stay_within_an_estimate_that_is_made_for_torchs_layers(tmp_path):
    estimated, peak = estimate_and_peak(IMPALA, tmp_path)
    assert peak < estimated
