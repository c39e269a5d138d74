"""This tracker is Weights & Biases, which its own environment variables and login point to."""

import shutil
from pathlib import Path
from typing import Any

import wandb

from oppo_dist.loggers.tracker import PROJECT, Row, RunFacts, TrackerRun
from oppo_dist.store.run_files import as_shown

RECEIPT = "oppo-dist-sent.txt"
"""This file, in W&B's own folder for a run, spares a finished run from being opened at each start of its study."""


class Run(TrackerRun):
    """W&B cannot resume offline. There each start writes the whole history again, and deletes the last start's."""

    def __init__(self, run: RunFacts) -> None:
        known = wandb.setup().settings
        self._project, self.frames = known.project or PROJECT, run.saved_frames
        earlier = list(Path(known.wandb_dir).glob(f"{known.run_mode}-*-{run.id}"))
        receipts = [path.read_text() for folder in earlier for path in folder.glob(RECEIPT)]
        self._run: Any = None
        if run.status == "done" and self._receipt() in receipts:
            return
        is_offline = known.run_mode == "offline-run"
        self._run = wandb.init(
            id=run.id,
            name=run.name,
            project=self._project,
            group=run.group,
            resume=None if is_offline else "allow",
            reinit="create_new",
            # What W&B would gather by itself describes this process, which does not train.
            settings=wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True, save_code=False),
        )
        self._run.config.update(as_shown(run.settings), allow_val_change=True)
        self.frames = max(self._run.step - 1, 0)
        for folder in earlier if is_offline else ():
            if folder != Path(self._run.settings.sync_dir):
                shutil.rmtree(folder, ignore_errors=True)

    @classmethod
    def check(cls) -> None:
        if wandb.setup().settings.mode == "online":
            wandb.login(verify=True)

    def send(self, rows: list[Row], seconds: list[float]) -> None:
        for row, runtime in zip(rows, seconds, strict=True):
            self._run.log(row | {"_runtime": runtime}, step=int(row["frames"]), commit=True)
        self.frames = int(rows[-1]["frames"])

    def end(self, status: str) -> None:
        if self._run is not None:
            folder = Path(self._run.settings.sync_dir)
            self._run.finish(exit_code={"done": 0, "failed": 1}.get(status, 255))
            if status == "done" and folder.is_dir():
                (folder / RECEIPT).write_text(self._receipt())

    def _receipt(self) -> str:
        return f"{self.frames} frames to {self._project}\n"
