"""Run and study folders with chosen episodes, written by the product's own writers."""

import csv
import io
from dataclasses import asdict
from functools import cache

import numpy as np
import yaml

from oppo_dist import Config
from oppo_dist.config.references import stored_env_name
from oppo_dist.report.build import make_sections
from oppo_dist.report.options import ReportOptions
from oppo_dist.report.page import DataFile, PageWarning, Plot, Table
from oppo_dist.report.results import load_results
from oppo_dist.report.sources import find_runs
from oppo_dist.report.warnings import general_warnings
from oppo_dist.store.config_file import write_settings
from oppo_dist.store.folder import Folder
from oppo_dist.store.record import Record
from oppo_dist.store.study_index import Method, StudyIndex, StudyRun, StudyTask, write_index
from oppo_dist.store.summary_file import write_summary
from oppo_dist.store.tables import TableWriter
from oppo_dist.study.planning.expansion import plan_study
from oppo_dist.study.reading.definition import read_definition

BUDGET = 4000


@cache
def _settings(preset):
    """With one environment, which plays every episode."""
    more = {"ppo.minibatches": 1} if "tile" in preset else {"env": "pong"}
    resolved = Config(preset=preset, num_envs=1, **more).resolved
    return resolved.portable(resolved.settings)


def make_run(path, scores, *, env="pong", seed=0, budget=BUDGET, reach=None, preset="taiga-epsilon-greedy", **more):
    """`scores` is one score for 100 evenly spaced episodes, or a score for each of evenly spaced episodes.

    `more` may hold `settings` and `summary` to add, `whole_settings` in place of the preset's, the episodes'
    `columns`, rows of `metrics` or `evaluations`, and the `SourceSearch` of a run with restarts as `search`.
    """
    folder, reach = Folder(path), budget if reach is None else reach
    scores = [scores] * 100 if np.isscalar(scores) else list(scores)
    columns = {"frames": [(at + 1) * reach // len(scores) for at in range(len(scores))], "score": scores}
    columns["env"] = [0] * len(scores)
    columns |= {"truncated": [False] * len(scores), "wrapped": [False] * len(scores)} | more.get("columns", {})
    episodes = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    extents = {}
    for name, rows in {
        "episodes": episodes,
        **{name: more.get(name, []) for name in ("metrics", "evaluations")},
    }.items():
        writer = TableWriter(folder, name, {})
        writer.append(rows)
        writer.flush()
        extents[name] = writer.extent
    settings = _settings(preset) | {"env": env, "seed": seed, "frames": budget} | more.get("settings", {})
    settings = more.get("whole_settings", settings)
    write_settings(folder, settings)
    summary = {"status": "done" if reach >= budget else "running", "frames": reach, "episodes": len(scores)}
    summary["first_reward_frames"] = next((row["frames"] for row in episodes if row["score"] > 0), None)
    search = more.get("search")
    summary["search_frames"] = search and search.frames
    write_summary(
        folder, summary | {"record": asdict(Record(settings, extents, search=search))} | more.get("summary", {})
    )
    return path


def make_study(path, scores, *, name="trial", baseline=None, budget=BUDGET, grid_key="lr"):
    """`scores[method][env]` has an entry for each seed: a run's scores, a dict of arguments, or None for no run.

    A method may be a pair of its label and its value of `grid_key`.
    """
    runs, methods = [], {}
    envs = list(dict.fromkeys(env for by_env in scores.values() for env in by_env))
    for number, (method, by_env) in enumerate(scores.items()):
        label, grid = (method[0], {grid_key: method[1]}) if isinstance(method, tuple) else (method, {})
        own = methods.setdefault(label, Method({"preset": "taiga-epsilon-greedy"}))
        for key, value in grid.items():
            own.grid.setdefault(key, []).append(value)
        for env, seeds in by_env.items():
            for seed, given in enumerate(seeds):
                runs.append(StudyRun(f"{env}/{number}/{seed}", env, label, seed, grid, budget, envs.index(env)))
                if given is not None:
                    arguments = {"settings": grid} | (given if isinstance(given, dict) else {"scores": given})
                    make_run(path / runs[-1].path, env=env, seed=seed, budget=budget, **arguments)
    seeds = sorted({run.seed for run in runs})
    tasks = [StudyTask({"env": env}) for env in envs]
    write_index(Folder(path), StudyIndex(name, envs, {}, methods, seeds, budget, baseline, runs, tasks=tasks))
    return path


def make_planned_study(path, document, outcome):
    """Plan the study that this document defines, and make up its runs.

    `outcome(method, settings)` gives `make_run`'s arguments for a run with these resolved settings.
    """
    path.mkdir(parents=True)
    study = planned(path.with_suffix(".yaml"), yaml.safe_dump(document, sort_keys=False))
    for run in study.runs:
        entry = run.entry
        settings = run.template.resolved.portable(run.template.resolved.settings) | {"seed": entry.seed}
        settings["env"] = stored_env_name(entry.env)  # Atari's games are resolved as one.
        make_run(path / entry.path, budget=entry.frames, whole_settings=settings, **outcome(entry.method, settings))
    write_index(Folder(path), study.index)
    return path


def planned(file, text):
    file.write_text(text, "utf-8")
    return plan_study(read_definition(str(file)))


def results_of(*paths, **options):
    """`options` are the fields of `ReportOptions`."""
    chosen = ReportOptions(**options)
    return load_results(find_runs([str(path) for path in paths], chosen.share, chosen.csv), chosen)


def task_named(results, name):
    return next(task for task in results.sources.tasks if task.name == name)


def items_of(results, kind):
    return [item for section in make_sections(results) for item in section.items if isinstance(item, kind)]


def warnings_of(results):
    return general_warnings(results) + [warning.text for warning in items_of(results, PageWarning)]


def tables_of(results):
    """By name, each table's rows as dicts. No figure is drawn."""
    return {
        table.name: [dict(zip(table.header, row, strict=True)) for row in table.rows]
        for table in items_of(results, Table)
    }


def plots_of(results):
    return {plot.name: plot for plot in items_of(results, Plot)}


def files_of(results):
    """By path, the data files that the page does not show."""
    return dict(items_of(results, DataFile))


def csv_rows(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))
