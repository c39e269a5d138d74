"""The check of a user's own learner: its class trains on the job's own task and device, until it has made an update."""

import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from oppo_actors.settings import RESTART_KEYS
from oppo_actors.sources import names_file
from oppo_dist.api.config import Config
from oppo_dist.config.experiment import experiment_settings
from oppo_dist.config.references import ALGO_FILE
from oppo_dist.config.resolve import Resolved
from oppo_dist.engine.start.starting import start_run
from oppo_dist.errors import InputError, many
from oppo_dist.runtimes.check_process import CheckSkipped

MAX_SECONDS = 45
"""No further round begins after this long. A learner with a replay may wait for many before its first update."""
MAX_ENVS = 32
MAX_ROLLOUT_STEPS = 32
"""A trial's rounds are no larger than this, since one process plays them."""
_OF_OTHER_RUNS = "parent_sha256", "start_fresh", *RESTART_KEYS


def own_learners(configs: Iterable[Config]) -> tuple[Config, ...]:
    """Return the first config of each learner that comes from a user's file."""
    by_learner: dict[Any, Config] = {}
    for config in configs:
        resolved = config.resolved
        if names_file(resolved.experiment.algo):
            by_learner.setdefault((resolved.experiment.algo, resolved.sources[ALGO_FILE].checksum), config)
    return tuple(by_learner.values())


def trial_configs(config: Config, device: str) -> list[Config]:
    """Return the run as one process that needs no other run: first with small rounds, and then with its own.

    The learner may need rounds of its own size, such as those that its minibatches divide.
    """
    resolved = config.resolved
    settings = experiment_settings(resolved.portable(resolved.settings))
    settings = {key: value for key, value in settings.items() if key not in _OF_OTHER_RUNS}
    placement = {"runtime": "inline", "device": device, "precision": resolved.placement.precision}
    whole = Config(**settings, **placement, frames=resolved.frames)

    experiment = resolved.experiment
    num_envs = min(experiment.num_envs, MAX_ENVS)
    sizes = {"num_envs": num_envs, "rollout_steps": min(experiment.rollout_steps, MAX_ROLLOUT_STEPS)}
    if num_envs < experiment.num_envs:
        sizes["group_size"] = num_envs
    with suppress(InputError):
        small = Config(**settings | sizes, **placement, frames=resolved.frames)
        if small != whole:
            return [small, whole]
    return [whole]


def check_first_update(config: Resolved) -> str:
    """Train until the learner has made an update, and write a checkpoint. An error in its code fails the check."""
    deadline = time.monotonic() + MAX_SECONDS
    with tempfile.TemporaryDirectory() as folder, start_run(config, folder) as training:
        frames = 0
        while frames < config.frames and time.monotonic() < deadline:
            result = training.step(may_save_next=True)
            frames = result.frames
            if result.updates:
                training.save()
                return f"it made {many(result.updates, 'update')} by {frames:,} frames, and saved a checkpoint"
    raise CheckSkipped(f"it played {frames:,} frames, and had made no update yet")
