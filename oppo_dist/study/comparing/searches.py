"""Checking the searches in whose states a study's runs restart (`restart_from`).

The runs of a method are comparable only if their searches had the same settings and as many frames.
"""

from collections.abc import Mapping
from dataclasses import replace

from oppo_dist.engine.start.restarting import Restarting
from oppo_dist.errors import InputError
from oppo_dist.store.record import SourceSearch
from oppo_dist.store.study_index import Condition
from oppo_dist.study.planning.planned import Study
from oppo_dist.study.reading.values import errors_at


def with_checked_searches(study: Study, stored_searches: Mapping[str, SourceSearch]) -> Study:
    """Check the search of each run that has yet to begin, and add its archive's hash to the run's settings.

    The hash makes the run fail if its search goes further while the run waits. `stored_searches` has the searches that
    the begun runs have recorded, by the run's path.
    """
    first_runs: dict[Condition, tuple[str, str]] = {}  # The path of a run, and the `method_sha256` of its search.
    for run in study.runs:
        if run.path in stored_searches:
            first_runs.setdefault(study.condition_of(run), (run.path, stored_searches[run.path].method_sha256))

    runs = []
    for run in study.runs:
        if run.template.resolved.placement.restart_from and run.path not in stored_searches:
            config = run.config.resolved
            with errors_at(f"method {run.entry.method}"):
                search = Restarting(config).search
                method = search.method_sha256(config.experiment.env)
                first_path, first_method = first_runs.setdefault(study.condition_of(run), (run.path, method))
                if method != first_method:
                    raise InputError(
                        f"the searches of {first_path} and of {run.path} differ in their settings or their frames, so "
                        "these seeds would not be of one method. Make them alike, or give the method a new label"
                    )
            run = replace(run, settings=run.settings | {"search_sha256": search.weights_sha256})
        runs.append(run)
    return replace(study, runs=runs)
