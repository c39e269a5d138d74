"""A pool holds the runs of several candidates, which are methods or grid points, on the same tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oppo_dist.report.digest import Digest, Timeline
from oppo_dist.report.scales import Scale
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import listing

ByTask = dict[ReportedTask, list[Digest]]
Timelines = Mapping[ReportedTask, Timeline]


@dataclass(frozen=True)
class Pool:
    runs: dict[str, ByTask]
    """Each candidate has runs in all of `tasks`, and in no other."""
    tasks: list[ReportedTask]
    timelines: Timelines
    left_out: list[str]
    """These sentences say what was not pooled, and why."""

    @cached_property
    def points(self) -> np.ndarray:
        """These are the frame counts that the curves of every task cover."""
        shortest = min((self.timelines[task] for task in self.tasks), key=lambda timeline: timeline.final)
        return shortest.points[shortest.points <= shortest.final]

    def on(self, tasks: Sequence[ReportedTask]) -> "Pool":
        """Return the pool of the same candidates on some of the tasks."""
        runs = {name: {task: own[task] for task in tasks} for name, own in self.runs.items()}
        return replace(self, runs=runs, tasks=list(tasks))

    def finals(self, candidate: str, scale: Scale) -> list[np.ndarray]:
        """Return the scaled final scores, as one `[seeds]` array for each task."""
        return [scale(task, np.array([run.final for run in runs])) for task, runs in self.runs[candidate].items()]

    def areas(self, candidate: str, scale: Scale) -> list[np.ndarray]:
        return [scale(task, np.array([run.area for run in runs])) for task, runs in self.runs[candidate].items()]

    def curves(self, candidate: str, scale: Scale) -> list[np.ndarray]:
        """Return the scaled learning curves, as one `[points, seeds]` array for each task."""
        curves = []
        for task, runs in self.runs[candidate].items():
            own_points = self.timelines[task].points
            seeds = [np.interp(self.points, own_points, run.curves["score"], left=np.nan) for run in runs]
            curves.append(scale(task, np.column_stack(seeds)))
        return curves


def pool_of(runs: Mapping[str, ByTask], timelines: Timelines) -> Pool | None:
    """Pool the most candidates × tasks in which each candidate has a final score in each task, or None if none has."""
    counted = {
        name: {task: kept for task, seeds in tasks.items() if (kept := [run for run in seeds if run.counts])}
        for name, tasks in runs.items()
    }
    scored = [task for task in timelines if any(task in tasks for tasks in counted.values())]
    if not scored:
        return None
    complete = [task for task in scored if timelines[task].final == timelines[task].budget]
    ready = set(complete if 2 * len(complete) >= len(scored) else scored)

    covered = {name: ready & tasks.keys() for name, tasks in counted.items()}
    choices = [set.intersection(*filter(None, covered.values())), *covered.values()]
    ours = {name for name, tasks in counted.items() if any(not seeds[0].is_from_file for seeds in tasks.values())}
    best = max(choices, key=lambda tasks: _worth({name for name in runs if tasks <= covered[name]}, ours, len(tasks)))
    tasks = [task for task in scored if task in best]
    names = [name for name in runs if best <= covered[name]]
    kept_runs = {name: {task: counted[name][task] for task in tasks} for name in names}

    reasons = {
        "as its runs are unfinished": [task.title for task in scored if task not in ready],
        "for want of runs": [name for name in runs if name not in names]
        + [task.title for task in scored if task in ready - best],
    }
    left_out = [f"Left out, {reason}: {listing(what)}." for reason, what in reasons.items() if what]
    return Pool(kept_runs, tasks, timelines, left_out)


def _worth(candidates: set[str], ours: set[str], tasks: int) -> tuple[bool, bool, int]:
    """Rank a pool by whether it has two candidates, then by whether one is not from a file, and then by its size."""
    return len(candidates) > 1 and tasks > 0, bool(candidates & ours) and tasks > 0, len(candidates) * tasks
