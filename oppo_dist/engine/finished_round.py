"""What the driver knows of a round once it is over, gathered from the results of all the workers."""

from collections.abc import Collection
from dataclasses import dataclass

from oppo_actors.rollout.group import Episode
from oppo_dist.engine.actor_pool import Assignment
from oppo_dist.engine.workers.env_actor import RolloutResult
from oppo_dist.engine.workers.timing import Timing
from oppo_learners.host import UpdateResult


@dataclass(frozen=True)
class FinishedRound:
    """One round's results, merged over its groups and its stages."""

    episodes: list[Episode]  # Those that ended in the round, ordered by step and then by environment.
    places: dict[str, set[int]]  # The ids that were reached, for each `Place` that the family declares.
    first_rewarded_step: int | None  # The round's first step at which any environment got a positive reward.
    updates: int
    metrics: dict[str, float]
    summary: dict[str, float]  # Those of the learner's metrics that the run's summary shows too.
    processors: set[str]  # The processor types on which the env actors played it.
    warnings: set[str]


def merge_results(round_: Assignment, update: UpdateResult, timings: dict[str, Timing]) -> FinishedRound:
    """Merge the groups' results with the learner's. `timings` has those of the learner and any bonus actor."""
    results = round_.results.values()
    episodes = [episode for result in results for episode in result.episodes]
    rewarded_steps = [result.first_rewarded_step for result in results if result.first_rewarded_step is not None]
    return FinishedRound(
        episodes=sorted(episodes, key=lambda episode: (episode.step, episode.env)),
        places=_merged_places(results),
        first_rewarded_step=min(rewarded_steps, default=None),
        updates=update.updates,
        metrics=update.metrics | _stage_metrics(round_, timings),
        summary=update.summary,
        processors={result.processor for result in results},
        warnings={warning for result in results for warning in result.irreproducibility_warnings},
    )


def _merged_places(results: Collection[RolloutResult]) -> dict[str, set[int]]:
    places: dict[str, set[int]] = {}
    for result in results:
        for name, ids in result.places.items():
            places.setdefault(name, set()).update(ids)
    return places


def _stage_metrics(round_: Assignment, timings: dict[str, Timing]) -> dict[str, float]:
    """Return the metrics that say who played the round, and how long each stage worked and waited."""
    actors = len(set(round_.played_by.values()))
    mean_actor = Timing(
        busy=sum(result.timing.busy for result in round_.results.values()) / actors,
        waiting=sum(result.timing.waiting for result in round_.results.values()) / actors,
    )
    metrics: dict[str, float] = {"weights_version": round_.version, "actors": actors}
    for stage, timing in (timings | {"act": mean_actor}).items():
        metrics[f"{stage}_busy_seconds"] = timing.busy
        metrics[f"{stage}_waiting_seconds"] = timing.waiting
    metrics["learn_crowded_seconds"] = timings["learn"].crowded
    return metrics
