"""The benchmark's workloads: short real runs, timed from end to end."""

import tempfile
import time
from dataclasses import dataclass
from statistics import median
from typing import Any

from oppo_dist.api.config import Config
from oppo_dist.engine.start.starting import start_run
from oppo_dist.errors import InputError, suggestion

LEARN_AT_ONCE = {"rainbow.min_replay_steps": 1_000, "rainbow.epsilon_decay_steps": 1}
"""Settings that make Rainbow learn almost from the start and, like a trained agent, use its network at every step."""
_MINIGRID = {"algo": "ppo", "env": "MiniGrid-MultiRoom-N7-S4-v0"}
WORKLOADS: dict[str, dict[str, Any]] = {
    "ppo": {"algo": "ppo", "env": "Pong", "network": "nature"},
    "oppo": {"algo": "oppo", "env": "MontezumaRevenge", "bonus.warmup_steps": 8},
    "rnd": {"algo": "ppo", "bonus": "rnd", "env": "MontezumaRevenge", "bonus.warmup_steps": 8},
    "rainbow": {"algo": "rainbow", "env": "Pong", **LEARN_AT_ONCE},
    "rainbow-rnd": {"algo": "rainbow", "bonus": "rnd", "env": "Pong", "bonus.warmup_steps": 8, **LEARN_AT_ONCE},
    "pqn": {"algo": "pqn", "env": "Pong", "pqn.epsilon_decay_steps": 1},
    "hopper": {"preset": "ppo-cleanrl", "env": "Hopper-v4", "anneal_frames": "1B"},
    "minigrid": _MINIGRID,
    "e3b": _MINIGRID | {"bonus": "e3b"},
    "ngu": _MINIGRID | {"bonus": "ngu"},
}
DEFAULT_WORKLOADS = "ppo", "oppo", "rnd", "rainbow", "pqn"


@dataclass(frozen=True)
class EndToEnd:
    """The speed of a whole run."""

    frames_per_second: float
    start_seconds: float
    """The time until the first round is under way. It leaves out Python's own start."""


def workload(name: str, **placement: Any) -> Config:
    """Return the config of a named workload, which never ends or saves by itself."""
    if name.lower() not in WORKLOADS:
        raise InputError(f"unknown workload {name!r}" + suggestion(name, WORKLOADS, f"choose {', '.join(WORKLOADS)}"))
    return Config(**WORKLOADS[name.lower()], frames="1B", checkpoint_every="1B", **placement)


def end_to_end(config: Config, rounds: int) -> EndToEnd:
    """Train in a temporary folder, and take the median rate of `rounds` rounds, after one that is not timed."""
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, start_run(config.resolved, folder) as training:
        start_seconds = time.perf_counter() - began
        rates = [training.step().metrics["frames_per_second"] for _ in range(1 + rounds)]
    return EndToEnd(median(rates[1:]), start_seconds)
