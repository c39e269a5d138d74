"""A real MLflow server on loopback, and a reader of what W&B writes offline."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}


def seal_clients(folder, monkeypatch):
    """Give the clients no login, no telemetry and no server, and `folder` to work in."""
    monkeypatch.chdir(folder)
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    for name, value in (QUIET | {"HOME": str(folder)}).items():
        monkeypatch.setenv(name, value)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class MLflowServer:
    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        options = f"--host 127.0.0.1 --port {self._port} --workers 1 --backend-store-uri sqlite:///mlflow.db"
        self.process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options.split()],
            cwd=self._folder,
            env=os.environ | QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "HOME": str(self._folder)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        while self.process.poll() is None:
            with suppress(OSError):
                self._ask("experiments/search", {"max_results": 1})
                return self
            time.sleep(0.1)
        raise RuntimeError("the MLflow server did not start")

    def __exit__(self, *_):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def runs(self, experiment):
        found = self._ask(f"experiments/get-by-name?experiment_name={experiment}")["experiment"]["experiment_id"]
        return self._ask("runs/search", {"experiment_ids": [found]}).get("runs", [])

    def delete_experiment(self, name):
        """Return its id."""
        found = self._ask(f"experiments/get-by-name?experiment_name={name}")["experiment"]["experiment_id"]
        self._ask("experiments/delete", {"experiment_id": found})
        return found

    def history(self, run):
        """Every (step, name, value), in order, with any that came twice."""
        paths = (
            f"metrics/get-history?run_id={run['info']['run_id']}&metric_key={m['key']}" for m in run["data"]["metrics"]
        )
        points = (each for path in paths for each in self._ask(path)["metrics"])
        return sorted((int(each["step"]), each["key"], repr(float(each["value"]))) for each in points)

    def _ask(self, path, body=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(f"{self.url}/api/2.0/mlflow/{path}", data, headers)
        ) as answer:
            return json.load(answer)


def table_history(run):
    rows = run.metrics.to_pylist()
    return sorted((row["frames"], key, repr(float(row[key]))) for row in rows for key in row if row[key] is not None)


def wandb_records(file):
    """The file is a LevelDB log after a header of 7 bytes: blocks of 32 KiB, over which a record may be split."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        whole, at = whole + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # A whole record, or its last piece.
            yield Record.FromString(whole)
            whole = b""


def wandb_runs(folder):
    """Return each offline run's own record, and its history as `table_history` gives one."""
    runs = []
    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        records, history = list(wandb_records(file)), []
        for record in (each.history for each in records if each.HasField("history")):
            row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.item}
            history += [(row["_step"], key, repr(float(value))) for key, value in row.items() if key[0] != "_"]
        runs.append((next(each.run for each in records if each.HasField("run")), sorted(history)))
    return runs
