"""This tracker is MLflow, which its own environment variables point to."""

import os
import re

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from oppo_dist.config.experiment import experiment_settings
from oppo_dist.loggers.tracker import PROJECT, Row, RunFacts, TrackerRun

MAX_METRICS, MAX_TEXT = 1000, 6000  # MLflow's limits, for one request and for one parameter.
_ID = "oppo_dist_id"
_STATUSES = {"done": "FINISHED", "failed": "FAILED"}


class Run(TrackerRun):
    """The experiment's settings are parameters. `frames` and the placement may change at a resume, and so are tags."""

    def __init__(self, run: RunFacts) -> None:
        self._client = client = MlflowClient()
        experiments = {each.name: each.experiment_id for each in _experiments(client)}
        found = client.search_runs(list(experiments.values()), f"tags.{_ID} = '{run.id}'") if experiments else []
        if not found:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or run.group or PROJECT
            experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or experiments.get(name)
            experiment = experiment or client.create_experiment(name)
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


def _experiments(client: MlflowClient) -> list:
    found = page = client.search_experiments()
    while page.token:
        found = [*found, *(page := client.search_experiments(page_token=page.token))]
    return found


def _key(name: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", name)
