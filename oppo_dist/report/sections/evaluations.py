"""This section shows the scores of the evaluations that `eval_every` made during training."""

from functools import partial

import numpy as np

from oppo_dist.report.curve_panels import BANDS, CurvePanel, Seeds, panel_figure
from oppo_dist.report.digest import Digest, Evaluations
from oppo_dist.report.parts import Files, Plot, Section
from oppo_dist.report.results import Results
from oppo_dist.report.table_formats import csv_bytes
from oppo_dist.report.tasks import ReportedTask
from oppo_dist.report.wording import listing

_ACTIONS = {True: "greedy actions", False: "sampled actions"}


def section(results: Results) -> Section:
    """Greedy and sampled evaluations measure different things, so they never share a panel."""
    shown: dict[tuple[ReportedTask, bool], dict[str, list[Digest]]] = {}
    without = []
    for task in results.timelines:
        runs = [digest for method in results.own_methods for digest in results.runs(method, task)]
        for digest in runs:
            for greedy in np.unique(digest.evaluations.greedy).tolist() if digest.evaluations else ():
                shown.setdefault((task, greedy), {}).setdefault(digest.run.method, []).append(digest)
        evaluated = {digest.run.method for digest in runs if digest.evaluations}
        without += [str(digest.run) for digest in runs if digest.run.method in evaluated and not digest.evaluations]
    if not shown:
        return Section("", [])
    kinds = dict.fromkeys(_ACTIONS[greedy] for _, greedy in shown)
    panels = [
        CurvePanel(
            task.title + f", {_ACTIONS[greedy]}" * (len(kinds) > 1),
            task,
            {method: _seeds(runs, greedy, results.timelines[task].final) for method, runs in methods.items()},
            limits=results.score_limits[task],
        )
        for (task, greedy), methods in shown.items()
    ]
    caption = (
        f"The mean raw score of each evaluation's episodes, with {', or '.join(kinds)}, against the frames that its "
        f"weights had trained on. Straight lines join the evaluations. {BANDS}"
    )
    plot = Plot("evaluations", "Evaluation curves", caption, partial(panel_figure, results, panels, "Evaluation score"))
    warning = (
        f"These seeds have no evaluations, and are not in their methods' evaluation curves: {listing(without, 4)}."
    )
    return Section("Evaluations", [plot], [warning] if without else [])


def files(results: Results) -> Files:
    """Return every evaluation's mean score as CSV."""
    rows = [
        [digest.run.task.name, digest.run.method, digest.run.point, digest.run.seed, *row]
        for digest in results.digests
        if digest.evaluations
        for row in zip(*(column.tolist() for column in digest.evaluations), strict=True)
    ]
    header = ["env", "method", "point", "seed", "greedy", "frames", "episodes", "raw_evaluation_score"]
    return {"tables/evaluations.csv": csv_bytes(header, rows)} if rows else {}


def _seeds(runs: list[Digest], greedy: bool, final: int) -> Seeds:
    """Seeds may be evaluated at different frames, so each is read off its own line wherever any of them was."""
    whole = [digest.evaluations for digest in runs if digest.evaluations]
    own = [Evaluations(*(column[each.greedy == greedy] for column in each)) for each in whole]
    frames = np.unique(np.concatenate([each.frames for each in own]))
    values = [np.interp(frames, each.frames, each.scores, left=np.nan, right=np.nan) for each in own]
    return Seeds(frames, np.array(values), np.array([digest.run.reach >= final for digest in runs]))
