"""Checks that train for a moment on a device. Each returns what it saw, or raises `CheckFailed` or `CheckSkipped`."""

import math
import tempfile
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch

from oppo_actors.arrays import Arrays, under
from oppo_actors.cuda_graph import NO_GRAPH
from oppo_actors.determinism import threads, without_tf32
from oppo_actors.devices import Hardware
from oppo_actors.search.paths import replayed
from oppo_dist.api.config import Config
from oppo_dist.doctor.agents import TrialAgent
from oppo_dist.engine import rendezvous
from oppo_dist.engine.start.starting import start_run
from oppo_dist.engine.training import Training
from oppo_dist.resources import gpus, machine
from oppo_dist.runtimes.check_process import CheckFailed, CheckSkipped
from oppo_dist.store.checkpoints import weights_sha256
from oppo_dist.store.search import best_path
from oppo_learners.building import build_policy
from oppo_learners.registry import algorithms

METRICS = ("loss", "bonus_loss", "novelty_mean")
"""The metrics of a round in which a GPU must agree with the CPU."""
# Every tolerance is relative, and far above rounding, so that no sound card fails.
METRIC_TOLERANCE = 0.05
METRIC_FLOORS = {"fp32": 1e-6, "bf16": 1e-2}
"""A difference this small always passes, because a loss whose terms cancel has no relative precision."""
UPDATE_TOLERANCES = {"fp32": 0.25, "bf16": 0.75}
"""How far a round's change of the weights may be from the CPU's. An unrelated change is 1.4 away.

bf16 gets more, because Adam's first steps turn the rounding of small gradients into whole steps.
"""
GRADIENT_TOLERANCE = 0.25
ROUNDS = 4
RENDEZVOUS_SECONDS = 60
_SEARCH_SIZE = {"rollout_steps": 50, "frames": 2_000}  # Enough to find a path, and to replay it.


class AgentResult(NamedTuple):
    """The outcome of an agent's check that passed."""

    seen: str  # The detail that the doctor prints.
    graph_problems: tuple[str, ...]  # Why its updates, or its online bonus's, could not use a CUDA graph.


class _Round(NamedTuple):
    """What one round of training gave."""

    precision: str
    metrics: Mapping[str, float]
    update: np.ndarray  # The change of the network's weights.
    graph_problems: tuple[str, ...]


def check_bf16(device: str) -> str:
    """Compare the policy network's gradient in bf16 with that in fp32."""
    has_bf16 = gpus.try_gpu().has_bf16 if device == "cuda" else machine.has_fast_bf16()
    if not has_bf16:
        raise CheckSkipped(f"this {'card' if device == 'cuda' else 'processor'} has no bf16, so `auto` takes fp32")
    config = _tiny_config(TrialAgent("ppo"), "cpu").resolved
    frames = torch.from_numpy(np.random.default_rng(0).integers(256, size=(8, 4, 84, 84), dtype=np.uint8))

    def gradient(bf16: bool) -> np.ndarray:
        hardware = Hardware(torch.device(device), bf16=bf16)
        network = build_policy(config.experiment, config.envs.info, hardware).network.train()
        with threads(1), without_tf32():
            logits, values = network(frames.to(device))
            (logits[:, 0].sum() + values.sum()).backward()
        return torch.cat([each.grad.flatten() for each in network.parameters() if each.grad is not None]).cpu().numpy()

    error = _relative_error(gradient(bf16=True), gradient(bf16=False))
    seen = f"a gradient is {error:.1%} off that in fp32"
    if not error <= GRADIENT_TOLERANCE:  # Written so that NaN fails too.
        raise CheckFailed(seen)
    return seen


def check_agent(agent: TrialAgent, device: str) -> AgentResult:
    """Learn one round in the precision that a run would use. A CPU must repeat itself, and a GPU agree with the CPU.

    A GPU that uses bf16 also learns the round in fp32, in which the comparison is much stricter.
    """
    rounds = [_first_round(_tiny_config(agent, device))]
    if device == "cpu":
        _compare(rounds[0], _first_round(_tiny_config(agent, device)), device)
        return AgentResult(f"a round in {rounds[0].precision} gives the same bits twice", ())
    if rounds[0].precision != "fp32":
        rounds.append(_first_round(_tiny_config(agent, device).replace(precision="fp32")))
    reference = _first_round(_tiny_config(agent, "cpu").replace(precision="fp32"))
    errors = " and ".join(f"{_compare(each, reference, device):.2%} in {each.precision}" for each in rounds)
    problems = tuple(f"in {each.precision}, {problem}" for each in rounds for problem in each.graph_problems)
    return AgentResult(f"a round's change of the weights is off the CPU's by {errors}", problems)


def _compare(got: _Round, reference: _Round, device: str) -> float:
    """Return the relative error of a round's update, or raise `CheckFailed` if it or a metric is too far off."""
    is_exact = device == "cpu"
    for name in sorted(reference.metrics.keys() & METRICS):
        value = got.metrics[name]
        expected = reference.metrics[name]
        is_close = math.isclose(value, expected, rel_tol=METRIC_TOLERANCE, abs_tol=METRIC_FLOORS[got.precision])
        if value != expected and (is_exact or not is_close):
            cpu = "the CPU again" if is_exact else "the CPU"
            raise CheckFailed(f"{name} is {value:.9g} on {device} in {got.precision}, and {expected:.9g} on {cpu}")
    error = _relative_error(got.update, reference.update)
    tolerance = 0 if is_exact else UPDATE_TOLERANCES[got.precision]
    if not error <= tolerance:
        raise CheckFailed(f"a round's change of the weights in {got.precision} is {error:.2%} off the CPU's")
    return error


def check_resume(agent: TrialAgent, device: str) -> str:
    """Stop a run after one round and resume it. On a CPU it must end with the weights of an uninterrupted run."""
    config = _tiny_config(agent, device)
    with tempfile.TemporaryDirectory() as stopped, tempfile.TemporaryDirectory() as whole:
        with start_run(config.resolved, stopped) as training:
            training.step(may_save_next=True)
            training.save()
            saved = _as_vector(training.weights())
        with start_run(config.resolved, stopped) as training:
            if training.rounds != 1 or not np.array_equal(_as_vector(training.weights()), saved):
                raise CheckFailed("a resumed run does not have the weights that it saved")
            updates, weights = _finish(training)
        with start_run(config.resolved, whole) as training:
            expected_updates, expected = _finish(training)
    if updates != expected_updates or (device == "cpu" and not np.array_equal(weights, expected)):
        raise CheckFailed("a run that was stopped and resumed ends unlike one that was not")
    return "a stopped run resumes " + ("to the same weights" if device == "cpu" else "with its weights, and finishes")


def check_search(agent: TrialAgent) -> str:
    """Search for a few rounds, with a stop and without. The archives must be equal, and the best path must replay."""
    config = _tiny_config(agent, "cpu").resolved
    with tempfile.TemporaryDirectory() as stopped, tempfile.TemporaryDirectory() as whole:
        with start_run(config, stopped) as training:
            training.step(may_save_next=True)
            training.save()
        archives = []
        for folder in (stopped, whole):
            with start_run(config, folder) as training:
                while not training.finished:
                    training.step()
                archives.append(training.weights())
    if len(set(map(weights_sha256, archives))) > 1:
        raise CheckFailed("a search that was stopped and resumed ends unlike one that was not")
    path = best_path(archives[0], config.envs.info)
    if path is None:
        raise CheckFailed("the search could replay none of its paths")
    for _ in replayed(config.envs, path):
        pass
    return "a stopped search resumes to the same archive, and its best path replays"


def check_sum(address: rendezvous.Rendezvous, host: str, rank: int, size: int, device: str) -> None:
    """All-reduce, with the other learners, about as many numbers as a network's gradient has."""
    process_group = rendezvous.process_group(rank, size, torch.device(device))
    rendezvous.connect(process_group, address, host, torch.device(device), RENDEZVOUS_SECONDS)
    total = process_group.sum(torch.full((2_000_000,), rank + 1.0, device=device))
    if not bool((total == size * (size + 1) / 2).all()):
        raise CheckFailed(f"learner {rank} got a wrong sum")


def _tiny_config(agent: TrialAgent, device: str) -> Config:
    """Return a config whose rounds have 16 steps and two updates, or else a search's of `_SEARCH_SIZE`."""
    if agent.modality == "grids" and find_spec("minigrid") is None:
        raise CheckSkipped("it needs MiniGrid: pip install 'oppo-dist[minigrid]'")
    settings = agent.settings | {"num_envs": 2, "rollout_steps": 8, "frames": ROUNDS * 64}
    settings |= {"runtime": "inline"} | algorithms()[agent.algo].smoke_test
    if agent.is_search:
        return Config(**settings | _SEARCH_SIZE)
    # Only the resolved config tells whether the next two have an effect.
    config = Config(**settings, device=device, learner_threads=1)
    shorter = {"bonus.warmup_steps": 8, "bonus.train_fraction": 1}
    return config.replace(**{key: value for key, value in shorter.items() if key in config})


def _first_round(config: Config) -> _Round:
    """Train for one round. The actors play alike for every device."""
    with (
        warnings.catch_warnings(record=True) as caught,
        tempfile.TemporaryDirectory() as folder,
        start_run(config.resolved, folder) as training,
    ):
        warnings.filterwarnings("always", NO_GRAPH)
        before = _as_vector(under("network", training.weights()))
        metrics = training.step().metrics
        update = _as_vector(under("network", training.weights())) - before
    messages = (" ".join(str(each.message).split()) for each in caught)
    problems = tuple(message.removeprefix(f"{NO_GRAPH}: ") for message in messages if message.startswith(NO_GRAPH))
    return _Round(training.placement.precision, metrics, update, problems)


def _finish(training: Training) -> tuple[int, np.ndarray]:
    """Train to the last round, and return the number of updates and the weights."""
    results = [training.step() for _ in range(training.rounds, ROUNDS)]
    return results[-1].updates, _as_vector(training.weights())


def _as_vector(arrays: Arrays) -> np.ndarray:
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays)])


def _relative_error(got: np.ndarray, want: np.ndarray) -> float:
    return math.sqrt(np.square(got - want).sum() / np.square(want).sum())
