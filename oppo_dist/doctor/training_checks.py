"""These checks train for a moment on a device. Each returns what it saw, or raises `Failed` or `NotTried`."""

import math
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from oppo_actors.arrays import Arrays, under
from oppo_actors.cuda_graph import NO_GRAPH
from oppo_actors.determinism import threads, without_tf32
from oppo_actors.devices import Hardware
from oppo_dist.api.config import Config
from oppo_dist.doctor.request import GAME, Agent
from oppo_dist.engine import rendezvous
from oppo_dist.engine.training import Training
from oppo_dist.resources import gpus, machine
from oppo_dist.runtimes.check_process import Failed, NotTried
from oppo_learners.building import build_policy
from oppo_learners.registry import ALGORITHMS

METRICS = ("loss", "bonus_loss", "novelty_mean")
METRIC_TOLERANCE, UPDATE_TOLERANCE, BF16_TOLERANCE = 0.05, 0.25, 0.25
"""These relative errors are far above fp32's rounding, so that no sound card fails, and far below a wrong kernel's."""
ROUNDS = 4
RENDEZVOUS_SECONDS = 60


def check_bf16(device: str) -> str:
    """Compare the policy network's gradient in bf16 with that in fp32."""
    if not (gpus.try_gpu().has_bf16 if device == "cuda" else machine.has_fast_bf16()):
        raise NotTried(f"this {'card' if device == 'cuda' else 'processor'} has no bf16, so `auto` takes fp32")
    config = _tiny(Agent("ppo"), "cpu").resolved
    frames = torch.from_numpy(np.random.default_rng(0).integers(256, size=(8, 4, 84, 84), dtype=np.uint8))

    def gradient(bf16: bool) -> np.ndarray:
        network = build_policy(
            config.experiment, config.envs.info, Hardware(torch.device(device), bf16=bf16)
        ).network.train()
        with threads(1), without_tf32():
            logits, values = network(frames.to(device))
            (logits[:, 0].sum() + values.sum()).backward()
        return torch.cat([each.grad.flatten() for each in network.parameters() if each.grad is not None]).cpu().numpy()

    seen = f"a gradient is {(error := _distance(gradient(True), gradient(False))):.1%} off that in fp32"
    if not error <= BF16_TOLERANCE:
        raise Failed(seen)
    return seen


def check_graph(device: str) -> str:
    """Check that Rainbow and online RND can use their CUDA graphs. Each warns if its graph and eager step differ."""
    if device != "cuda":
        raise NotTried("the learner is on the CPU")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _first_round(_tiny(Agent("rainbow", "rnd", True), device))
    if problems := [str(each.message) for each in caught if str(each.message).startswith(NO_GRAPH)]:
        raise Failed(problems[0])
    return "the captured updates of Rainbow and online RND give the eager ones' results"


def check_agent(agent: Agent, device: str) -> str:
    """Learn the same round on the device and on the CPU. A CPU must repeat itself exactly."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", NO_GRAPH)
        (metrics, update), (expected, reference) = (_first_round(_tiny(agent, each)) for each in (device, "cpu"))
    is_exact = device == "cpu"
    for name in expected.keys() & METRICS:
        got, want = metrics[name], expected[name]
        if not (got == want or (not is_exact and math.isclose(got, want, rel_tol=METRIC_TOLERANCE, abs_tol=1e-6))):
            raise Failed(f"{name} is {got:.9g} on {device}, and {want:.9g} on the CPU{' again' * is_exact}")
    seen = f"a round's change of the weights is {(error := _distance(update, reference)):.2%} off the CPU's"
    if not error <= (0 if is_exact else UPDATE_TOLERANCE):
        raise Failed(seen)
    return "a round gives the same bits twice" if is_exact else seen


def check_resume(agent: Agent, device: str) -> str:
    config = _tiny(agent, device)
    with tempfile.TemporaryDirectory() as stopped, tempfile.TemporaryDirectory() as whole:
        with _started(config, stopped) as training:
            training.step(may_save_next=True)
            training.save()
            saved = _flat(training.weights())
        with _started(config, stopped) as training:
            if training.rounds != 1 or not np.array_equal(_flat(training.weights()), saved):
                raise Failed("a resumed run does not have the weights that it saved")
            updates, weights = _finish(training)
        with _started(config, whole) as training:
            expected_updates, expected = _finish(training)
    if updates != expected_updates or (device == "cpu" and not np.array_equal(weights, expected)):
        raise Failed("a run that was stopped and resumed ends unlike one that was not")
    return "a stopped run resumes " + ("to the same weights" if device == "cpu" else "with its weights, and finishes")


def check_sum(address: rendezvous.Rendezvous, host: str, rank: int, size: int, device: str) -> None:
    """All-reduce, with the other learners, about as many numbers as a network's gradient has."""
    process_group = rendezvous.join(address, host, rank, size, torch.device(device), RENDEZVOUS_SECONDS)
    total = process_group.sum(torch.full((2_000_000,), rank + 1.0, device=device))
    if not bool((total == size * (size + 1) / 2).all()):
        raise Failed(f"learner {rank} got a wrong sum")


def _tiny(agent: Agent, device: str) -> Config:
    """Return a config whose rounds have 16 steps of Atari and two updates."""
    algo, bonus, as_online = agent
    settings: dict[str, Any] = {"algo": algo, "bonus": bonus, "env": GAME, "num_envs": 2, "rollout_steps": 8}
    settings |= {"frames": ROUNDS * 64, "runtime": "inline", "precision": "fp32", "learner_threads": 1}
    settings |= ALGORITHMS[algo].smoke_test | ({"bonus.online": True} if as_online else {})
    config = Config(**settings, device=device)
    shorter = {"bonus.warmup_steps": 8, "bonus.train_fraction": 1}
    return config.replace(**{key: value for key, value in shorter.items() if key in config})


@contextmanager
def _started(config: Config, folder: str) -> Iterator[Training]:
    with Training(config.resolved, folder) as training:
        training.start_quietly()
        yield training


def _first_round(config: Config) -> tuple[Mapping[str, float], np.ndarray]:
    """Return the first round's metrics and its change to the weights. The actors play alike for every device."""
    with tempfile.TemporaryDirectory() as folder, _started(config, folder) as training:
        before = _flat(under("network", training.weights()))
        return training.step().metrics, _flat(under("network", training.weights())) - before


def _finish(training: Training) -> tuple[int, np.ndarray]:
    results = [training.step() for _ in range(training.rounds, ROUNDS)]
    return results[-1].updates, _flat(training.weights())


def _flat(arrays: Arrays) -> np.ndarray:
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays)])


def _distance(got: np.ndarray, want: np.ndarray) -> float:
    return math.sqrt(np.square(got - want).sum() / np.square(want).sum())
