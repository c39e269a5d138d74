"""Running a probe's stages in turn, and gathering their results in one record."""

import math
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from typing import Any

from oppo_actors.determinism import threads
from oppo_actors.devices import keep_freed_memory
from oppo_actors.fields import Flat
from oppo_actors.rollout.segment import join
from oppo_dist.config.privacy import shareable_settings
from oppo_dist.config.resolve import Resolved
from oppo_dist.probe.bonus_run import BonusRun
from oppo_dist.probe.cost import Cost, measure_cost
from oppo_dist.probe.counts import Counts, compare_with_counts
from oppo_dist.probe.exactness import Exactness, check_exactness
from oppo_dist.probe.noise import Noise, add_noise
from oppo_dist.probe.recording import record, record_warm_up
from oppo_dist.probe.repetition import Repetition, repeat
from oppo_dist.probe.scale import ScaleStatistics, measure_scale
from oppo_dist.probe.verdict import faults, verdict
from oppo_dist.probe.visits import cells_of
from oppo_dist.probe.workload import WORKLOADS, check_memory, with_small_rounds
from oppo_dist.user_code import exit_is_failure

_ROUND_SETTINGS = "seed", "num_envs", "group_size", "rollout_steps", "policy_lag"


@dataclass(frozen=True)
class Probe:
    """All that a probe found. The fields' names are the keys of `probe.json`. An undefined number is NaN."""

    ok: bool  # Whether the bonus is exact, and not always zero.
    verdict: str  # The same in words, with the reasons.
    bonus: str
    env: str
    algo: str
    settings: Flat  # Those of the rounds, the environment's arguments and the bonus, as the probe used them.
    rounds: int
    counts: Counts
    repetition: Repetition
    noise: Noise
    scale: ScaleStatistics
    cost: Cost
    exactness: Exactness
    logged: dict[str, list[float]]  # Each metric's mean in each round.

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for JSON, with None for each number that is not finite."""
        return _nonfinite_as_none(asdict(self))


def probe_bonus(asked: Resolved, given: Collection[str], announce: Callable[[str], None]) -> Probe:
    """Measure the bonus. `given` are the keys that the user set, and `announce` is told of each stage as it begins."""
    workload = WORKLOADS[asked.envs.info.modality]
    config = with_small_rounds(asked, workload, given)
    check_memory(config, workload)
    experiment = config.experiment
    keep_freed_memory()
    with exit_is_failure(), threads(1):
        announce(f"recording {workload.rounds * experiment.steps_per_round:,} steps of random play")
        warm_up = record_warm_up(config)
        recording = record(config, workload.rounds, experiment.rollout_steps)
        rounds = recording.rounds
        cells = cells_of(config, first_play=warm_up[0] if warm_up else join(rounds[0]))

        announce("exactness: two fresh copies, and one restored after every round")
        exactness = check_exactness(config, warm_up, workload.exactness_steps)

        announce(f"counts, scale and cost: {len(rounds)} rounds")
        run = BonusRun.started(config, warm_up)
        results = [run.step(round_) for round_ in rounds]
        cost = measure_cost(recording, results, run.checkpoint(), online=experiment.bonus.online)
        counts = compare_with_counts(config, cells, warm_up, rounds, results)

        announce(f"repetition: one round {workload.repeats} times")
        run = BonusRun.started(config, warm_up)
        familiar = rounds[-1]
        unseen = rounds[len(rounds) // 2]
        repetition = repeat(run, familiar, unseen, workload.repeats, cells)

        announce(f"noise: that round {workload.noisy_rounds} times with fresh noise")
        noise = add_noise(run, familiar, workload.noisy_rounds, config.envs.info, experiment.seed)
    names = sorted({name for result in results for name in result.logged})
    label = config.label("bonus.name")
    scale = measure_scale(config, results)
    found = faults(exactness, scale, len(rounds) * experiment.steps_per_round)
    return Probe(
        ok=not found,
        verdict=verdict(label, found, scale),
        bonus=label,
        env=config.envs.label,
        algo=experiment.algo,
        settings=_settings(config),
        rounds=len(rounds),
        counts=counts,
        repetition=repetition,
        noise=noise,
        scale=scale,
        cost=cost,
        exactness=exactness,
        logged={name: [result.logged.get(name, math.nan) for result in results] for name in names},
    )


def _settings(config: Resolved) -> Flat:
    """Return the settings that the probe depends on, with any private values withheld."""
    used = config.experiment.model_dump(mode="json")
    settings = {key: used[key] for key in _ROUND_SETTINGS}
    for name, value in used["env_kwargs"].items():
        settings[f"env_kwargs.{name}"] = value
    for name, value in used["bonus"].items():
        if name not in ("name", "sha256") and f"bonus.{name}" in config.settings:
            settings[f"bonus.{name}"] = value
    return shareable_settings(settings, config.settings.get("share") or ())


def _nonfinite_as_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _nonfinite_as_none(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_nonfinite_as_none, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
