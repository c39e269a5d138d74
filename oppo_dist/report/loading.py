"""Loading a run: its tables are reduced to a few curves and numbers, so that memory does not grow with its episodes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oppo_dist.report.achievements import SCORE_BUDGET, achievement_score, success_rates
from oppo_dist.report.estimators import Episodes, Estimator
from oppo_dist.report.evaluations import HeldOutScore, MeanEvaluation, held_out_score, mean_evaluations
from oppo_dist.report.metrics import (
    Column,
    ColumnCurve,
    Metric,
    TableName,
    episode_curve,
    filled_columns,
    is_numeric,
    round_curve,
)
from oppo_dist.report.reading import read_stored, read_table
from oppo_dist.report.runs import FoundRun
from oppo_dist.report.statistics import interpolate, latest_values, moving_average
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.visits import ArchivePlaces, Visits, count_visits, places_column
from oppo_dist.store.held_out import read_held_out
from oppo_dist.store.tables import PLACE_METRICS, from_true_resets

RATIOS = ("novelty_count_ratio", "bonus_count_ratio")
"""The metrics that compare a bonus with 1 / true visits."""
BUDGETS = (10_000_000, 50_000_000, 100_000_000, 200_000_000, 1_000_000_000)
"""The frame counts at which Taïga et al. compare agents."""
WINDOW = 1_000_000
"""The frames over which the published scores are averaged, which is one iteration of Dopamine."""
_FEWEST_POINTS = 100
_MOST_POINTS = 2000


class Timeline(NamedTuple):
    """The frame counts at which all runs of one task are read and compared."""

    window: int  # Each point of a curve averages this many frames before it.
    points: np.ndarray
    final: int  # The point at which final scores are taken.
    budget: int  # The smallest budget of any run. `final` equals it once all runs are done.

    @property
    def final_index(self) -> int:
        return int(self.points.searchsorted(self.final))

    @property
    def area_points(self) -> np.ndarray:
        """Evenly spaced frame counts up to `final`. An area is a curve's mean height at these."""
        return _even_points(self.final, self.window)


class _Score(NamedTuple):
    """What a run's episodes give. The fields are as in `LoadedRun`."""

    curve: np.ndarray
    final: float
    area_scores: np.ndarray | None
    final_episodes: int


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedRun(FoundRun):
    """A run with the curves and numbers that a report shows of it. A run from a CSV file has only scores and areas.

    `searches.py` says what a search has.
    """

    curves: dict[str, np.ndarray]
    """The values at the timeline's points, NaN past the run's end. There is always `score`, and where the run has
    them, `episodes`, `goal`, `cells`, `coverage`, `achievement_score`, the metrics in `PLACE_METRICS` and `RATIOS`,
    and the columns that a `--metric` may mean."""
    final_score: float  # NaN unless the run has a score at `Timeline.final`.
    area_scores: np.ndarray | None  # The score at `Timeline.area_points`, or None if the run gets no area.
    area: float = math.nan  # The mean height of the score's curve from `area_start` to the final frame.
    area_start: int | None = None  # `with_areas` gives both, since they depend on the task's other runs.
    final_episodes: int = 0  # How many episodes the final score averages.
    first_reward: float = math.inf  # The frames until the first reward, or infinity if there was none.
    episodes: int = 0  # Those from a true reset.
    restarted: int = 0  # The others.
    truncated: int = 0  # How many episodes the time limit ended.
    wrapped: int = 0  # How many episodes rolled the game's score counter over.
    evaluations: Sequence[MeanEvaluation] = ()
    held_out: Sequence[HeldOutScore] = ()
    achievement_rates: Mapping[int, np.ndarray] = field(default_factory=dict)  # By frames, a percent for each.
    columns: Collection[Column] = ()  # The columns that hold numbers. They are listed only for `--metric`.
    column_curves: Mapping[Column, ColumnCurve] = field(default_factory=dict)  # Those that a `--metric` may mean.
    visits: Visits | None = None
    lacks_visits: bool = False  # Its task has a heat map, but some of its episodes were stored without their places.
    archive: ArchivePlaces | None = None  # Only for a search whose task has a map, and whose checkpoint could be read.

    @property
    def has_final_score(self) -> bool:
        """Whether the run takes part in comparisons."""
        return not math.isnan(self.final_score)


def make_timeline(runs: Sequence[FoundRun], window: int | None) -> Timeline:
    """Return the timeline for one task's runs, each of which must have trained for some frames."""
    furthest = max(run.frames for run in runs)
    budget = min(run.budget for run in runs)
    final = min(budget, _common_frames(runs))
    # A longer curve from a CSV file must change neither the window nor the points of the other runs.
    furthest_trained = max((run.frames for run in runs if not run.csv), default=furthest)
    window = window or (WINDOW if furthest_trained >= BUDGETS[0] else max(1, furthest_trained // 20))
    required = [final, *(frames for frames in BUDGETS if frames <= furthest)]
    points = np.union1d(_even_points(furthest_trained, window), required)
    if files := [run.csv for run in runs if run.csv]:
        csv_frames = [each.frames if each.is_given else _even_points(each.frames[-1], window) for each in files]
        rows = np.unique(np.concatenate(csv_frames))
        if len(rows) > _MOST_POINTS:
            rows = np.concatenate([_even_points(furthest, window), *(frames[[0, -1]] for frames in csv_frames)])
        points = np.union1d(points, rows[rows > 0])
    return Timeline(window, points, final, budget)


def load_csv_run(run: FoundRun, timeline: Timeline, estimator: Estimator) -> LoadedRun:
    """Interpolate a CSV file's scores at the timeline's points or, if they are of single episodes, average them."""
    assert run.csv is not None
    _, frames, scores, envs, has_every_episode = run.csv
    if envs is not None:
        episodes = Episodes(frames, envs, num_envs=int(envs.max()) + 1)
        score = _score(run, episodes, scores, timeline, estimator)
        curves = {"score": score.curve} | ({"episodes": _ended(run, frames, timeline)} if has_every_episode else {})
        return LoadedRun(**fields_of(run), curves=curves, final_score=score.final, area_scores=score.area_scores)
    curve = interpolate(frames, scores, timeline.points)
    final_score = float(curve[timeline.final_index])
    # A curve that begins late gets no area, or it would cut the start off all the others.
    has_area = not math.isnan(final_score) and frames[0] <= 0.1 * timeline.final
    area_scores = interpolate(frames, scores, timeline.area_points) if has_area else None
    return LoadedRun(**fields_of(run), curves={"score": curve}, final_score=final_score, area_scores=area_scores)


def load_stored_run(run: FoundRun, timeline: Timeline, estimator: Estimator, metrics: Sequence[Metric]) -> LoadedRun:
    """Read a run's tables and reduce them. Raise `Damaged` if they are damaged.

    Restarted episodes count among the episodes that the run has played, and enter nothing else.
    """
    every_episode = read_table(run, "episodes")
    ends = np.sort(every_episode["frames"].to_numpy())
    table = every_episode
    if run.search_frames:  # The mark goes too, or `--metric restarted` would say that no episode was.
        table = from_true_resets(every_episode).drop_columns("restarted")
    column = places_column(run, table)
    visits = count_visits(table.filter(pc.field("frames") <= run.frames), column, timeline.final) if column else None
    cell_visits = visits if column == "cell_ids" else None
    averaged = ["goal"] if "goal" in run.task.family.measures else []
    if cell_visits and not table["cells"].null_count:
        averaged.append("cells")
    columns = _sorted_columns(table, ["frames", "env", "score", "truncated", "wrapped", *averaged])
    episodes = Episodes(columns["frames"], columns["env"], run.settings["num_envs"])

    score = _score(run, episodes, columns["score"], timeline, estimator)
    curves = {"score": score.curve, "episodes": _ended(run, ends, timeline)} | _metric_curves(run, timeline)
    curves |= {name: estimator(episodes, columns[name], timeline.points, timeline.window).means for name in averaged}
    if cell_visits:
        curves["coverage"] = cell_visits.coverage(timeline.points)
    if run.task.achievements:
        curves["achievement_score"] = achievement_score(success_rates(table, run.task.achievements, timeline.points))
    tables: dict[TableName, pa.Table] = {}
    if metrics:
        tables = {"episodes": table.sort_by("frames"), "metrics": read_table(run, "metrics")}
    asked = _column_curves(run, metrics, tables, episodes, timeline, estimator)
    curves |= {str(each): curve.values for each, curve in asked.items()}
    for curve in curves.values():
        curve[timeline.points > run.frames] = np.nan

    held_out = read_stored(run, lambda stored: read_held_out(stored, run.own_wrappers))
    in_budget = episodes.frames <= run.frames
    first_reward = run.search_frames + (run.summary.get("first_reward_frames") or math.inf)
    if "goal" in run.task.family.measures:  # A goal's reward is noisy and may be negative, so reaching any goal counts.
        first_reward = next(iter(episodes.frames[in_budget & ~columns["truncated"]]), math.inf)
    return LoadedRun(
        **fields_of(run),
        curves=curves,
        final_score=score.final,
        area_scores=score.area_scores,
        final_episodes=score.final_episodes,
        first_reward=float(first_reward),
        episodes=int(in_budget.sum()),
        restarted=int((ends <= run.frames).sum() - in_budget.sum()),
        truncated=int(columns["truncated"][in_budget].sum()),
        wrapped=int(columns["wrapped"][in_budget].sum()),
        evaluations=mean_evaluations(read_table(run, "evaluations"), ends),
        held_out=[held_out_score(each, ends, run.search_frames) for each in held_out],
        achievement_rates=_achievement_rates(run, table, timeline) if run.task.achievements else {},
        columns={each for name, rows in tables.items() for each in filled_columns(name, rows)},
        column_curves=asked,
        visits=visits,
        lacks_visits=bool(column and not visits),
    )


def with_areas(runs: Sequence[FoundRun], timelines: Mapping[ReportedTask, Timeline]) -> list[FoundRun]:
    """Return the runs with their areas. On each task, areas begin at the first point at which all runs have a score.

    Nothing is known of a run before its first score, and areas over different frames could not be compared.
    """
    starts: dict[ReportedTask, int] = {}  # Indices of `Timeline.area_points`.
    for run in runs:
        if isinstance(run, LoadedRun) and run.area_scores is not None:
            first_known = int(np.argmax(~np.isnan(run.area_scores)))
            starts[run.task] = max(starts.get(run.task, 0), first_known)

    def with_area(run: FoundRun) -> FoundRun:
        if not isinstance(run, LoadedRun) or run.area_scores is None:
            return run
        start = starts[run.task]
        frames = int(timelines[run.task].area_points[start])
        return replace(run, area=float(run.area_scores[start:].mean()), area_start=frames)

    return list(map(with_area, runs))


def _score(run: FoundRun, episodes: Episodes, scores: np.ndarray, timeline: Timeline, estimator: Estimator) -> _Score:
    curve, counts = estimator(episodes, scores, timeline.points, timeline.window)
    curve[timeline.points > run.frames] = np.nan
    final = float(curve[timeline.final_index])
    area_scores = None
    if not math.isnan(final):
        area_scores = estimator(episodes, scores, timeline.area_points, timeline.window).means
    return _Score(curve, final, area_scores, int(counts[timeline.final_index]))


def _ended(run: FoundRun, ends: np.ndarray, timeline: Timeline) -> np.ndarray:
    """Return how many episodes had ended by each point, or NaN past the run's end. `ends` are sorted frames."""
    return np.where(timeline.points <= run.frames, ends.searchsorted(timeline.points, "right"), np.nan)


def fields_of(run: FoundRun) -> dict[str, Any]:
    return {each.name: getattr(run, each.name) for each in fields(run)}


def _common_frames(runs: Sequence[FoundRun]) -> int:
    """Return how far all runs got, ignoring any that failed, has no score or is far behind its method's furthest."""
    usable = [run for run in runs if run.state != "failed" and _has_score(run)] or runs
    furthest = {run.method: run.frames for run in sorted(usable, key=lambda run: run.frames)}
    return min(run.frames for run in usable if run.state == "done" or 2 * run.frames >= furthest[run.method])


def _has_score(run: FoundRun) -> bool:
    """Return whether a run has a score yet. Its summary's is null until every environment has ended an episode."""
    summary = run.summary
    if run.is_search:
        return summary.get("best_score") is not None
    return bool(run.csv) or (bool(summary.get("episodes")) and summary.get("score", 0) is not None)


def _even_points(end: int, window: int) -> np.ndarray:
    """Return evenly spaced frame counts up to `end`, about one for each window."""
    count = min(max(math.ceil(end / window), _FEWEST_POINTS), _MOST_POINTS, end)
    return np.arange(1, count + 1) * end // count


def _metric_curves(run: FoundRun, timeline: Timeline) -> dict[str, np.ndarray]:
    """Return the curves of `RATIOS` and `PLACE_METRICS`. Only a task with goals or rooms has any."""
    if "goal" not in run.task.family.measures and run.summary.get("rooms") is None:
        return {}
    metrics = _sorted_columns(read_table(run, "metrics"), ["frames", *PLACE_METRICS, *RATIOS], last_frame=run.frames)
    frames = metrics.pop("frames")
    curves = {}
    for name, values in metrics.items():
        if name in PLACE_METRICS:  # A running count: a point has the value of the last round that ended by then.
            curves[name] = latest_values(frames, values, timeline.points)
        elif (known := np.isfinite(values.astype(float))).any():
            curves[name] = moving_average(frames[known], values[known].astype(float), timeline.points, timeline.window)
    return curves


def _column_curves(
    run: FoundRun,
    metrics: Sequence[Metric],
    tables: Mapping[TableName, pa.Table],
    episodes: Episodes,
    timeline: Timeline,
    estimator: Estimator,
) -> dict[Column, ColumnCurve]:
    """Return the curve of each column that a `--metric` may mean. Which one it does mean depends on the other runs."""
    groups = (group for metric in metrics for group in metric.candidates(run.task.scores_only_success))
    curves = {}
    for column in {column for group in groups for column in group if is_numeric(tables[column.table], column.name)}:
        table = tables[column.table]
        if column.table == "episodes":
            curves[column] = episode_curve(column, table, episodes, estimator, timeline.points, timeline.window)
        else:
            curves[column] = round_curve(column, table, run.frames, timeline.points, timeline.window)
    return curves


def _achievement_rates(run: FoundRun, episodes: pa.Table, timeline: Timeline) -> dict[int, np.ndarray]:
    """Return the success rates at the final frame and at the official score's budget, if the run got that far."""
    budgets = [frames for frames in (SCORE_BUDGET, timeline.final) if frames <= run.frames]
    return dict(zip(budgets, success_rates(episodes, run.task.achievements, np.array(budgets)), strict=True))


def _sorted_columns(table: pa.Table, names: Sequence[str], last_frame: float = math.inf) -> dict[str, np.ndarray]:
    """Return those of the named columns that the table has, sorted by frames, without the rows past `last_frame`."""
    frames = table["frames"].to_numpy()
    order = np.argsort(frames, kind="stable")[: np.count_nonzero(frames <= last_frame)]
    return {name: table[name].to_numpy()[order] for name in names if name in table.column_names}
