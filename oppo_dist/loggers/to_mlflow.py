"""The tracker MLflow, which its own environment variables point to."""

import os
import re

from mlflow import MlflowClient
from mlflow.entities import Experiment, LifecycleStage, Metric, Param, RunTag, ViewType

from oppo_dist.config.experiment import experiment_settings
from oppo_dist.loggers.tracker import PROJECT, Refused, Row, RunFacts, TrackerRun, numbered

MAX_METRICS, MAX_TEXT = 1000, 6000  # MLflow's limits, for one request and for one parameter.
_ID = "oppo_dist_id"
_STATUSES = {"done": "FINISHED", "failed": "FAILED"}


class Run(TrackerRun):
    """The experiment's settings are parameters. `frames` and the placement may change at a resume, and so are tags."""

    def __init__(self, run: RunFacts) -> None:
        self._client = client = MlflowClient()
        experiments = _experiments(client)
        active = [each.experiment_id for each in experiments if each.lifecycle_stage == LifecycleStage.ACTIVE]
        found = client.search_runs(active, f"tags.{_ID} = '{run.id}'") if active else []
        if not found:
            experiment = self._experiment_id(experiments, run.group or PROJECT)
            found = [client.create_run(experiment, tags={_ID: run.id}, run_name=run.name)]
        self._id, self.frames = found[0].info.run_id, int(found[0].data.metrics.get("frames", 0))
        self._created = found[0].info.start_time

        fixed, known = experiment_settings(run.settings), found[0].data.params
        params = [Param(_key(key), str(value)[:MAX_TEXT]) for key, value in fixed.items() if _key(key) not in known]
        changing = {key: value for key, value in run.settings.items() if key not in fixed} | {"folder": run.folder}
        changing |= {"study": run.group} if run.group else {}
        tags = [RunTag(key, str(value)[:MAX_TEXT]) for key, value in changing.items()]
        client.log_batch(self._id, params=params, tags=tags, synchronous=True)
        if run.status == "running":
            client.update_run(self._id, "RUNNING")

    @classmethod
    def check(cls) -> None:
        MlflowClient().search_experiments(max_results=1)

    def send(self, rows: list[Row], seconds: list[float]) -> None:
        """Send whole rows in each request, so that the newest `frames` says exactly what has arrived.

        A row's timestamp is always the same, so the server drops the copy of a request that arrives late.
        """
        timed, size = list(zip(rows, seconds, strict=True)), max(MAX_METRICS // max(map(len, rows)), 1)
        for start in range(0, len(rows), size):
            metrics = [
                Metric(_key(name), float(value), self._created + int(1000 * elapsed), int(row["frames"]))
                for row, elapsed in timed[start : start + size]
                for name, value in row.items()
            ]
            self._client.log_batch(self._id, metrics, synchronous=True)

    def end(self, status: str) -> None:
        if self._client.get_run(self._id).info.status != (ending := _STATUSES.get(status, "KILLED")):
            self._client.set_terminated(self._id, ending)

    def abandon(self) -> None:
        """Do nothing, since the client holds nothing open."""

    def _experiment_id(self, experiments: list[Experiment], default_name: str) -> str:
        """Find or create the experiment for a new run. A deleted one keeps its name, so the next is `NAME-2`."""
        active = {
            each.name: each.experiment_id for each in experiments if each.lifecycle_stage == LifecycleStage.ACTIVE
        }
        if id_ := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            if id_ not in active.values():
                raise Refused(
                    f"MLFLOW_EXPERIMENT_ID is {id_}, and that experiment was deleted or does not exist, so no metrics "
                    f"are sent. Change it, or run `mlflow experiments restore -x {id_}`; then repeat the command"
                )
            return id_
        asked = os.environ.get("MLFLOW_EXPERIMENT_NAME") or default_name
        deleted = {each.name for each in experiments} - active.keys()
        name = next(each for each in numbered(asked) if each not in deleted)
        if name != asked:
            self.note = f"the experiment {asked} was deleted, so runs go to {name}"
        return active.get(name) or self._client.create_experiment(name)


def _experiments(client: MlflowClient) -> list[Experiment]:
    """Return all experiments, the deleted ones too."""
    page = client.search_experiments(ViewType.ALL)
    found = list(page)
    while page.token:
        page = client.search_experiments(ViewType.ALL, page_token=page.token)
        found += page
    return found


def _key(name: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", name)
