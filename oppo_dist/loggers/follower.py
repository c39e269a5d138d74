"""The follower is a process that copies runs' folders to one tracker: `python -m oppo_dist.loggers.follower NAME`.

A tracker cannot rewind, so it gets only the rows that a checkpoint covers, which no failure takes back. The process
keeps the tracker's client from the driver, whose time it would take and whose global random numbers it would draw.

Each line of its input names a run that has news, and `null` asks it to finish. Each line of its output is `null` for
progress, or the text of an error.
"""

import hashlib
import importlib
import json
import os
import queue
import sys
import threading
from contextlib import suppress
from typing import Any, TextIO

import numpy as np

from oppo_dist.loggers.tracker import TRACKERS, Row, RunFacts, TrackerRun
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun, holds_run, read_run

RETRY_SECONDS = 30
ROWS_AT_ONCE = 200

Notice = dict[str, Any]


class Follower:
    def __init__(self, tracker: str, output: TextIO) -> None:
        self._kind: type[TrackerRun] = importlib.import_module(TRACKERS[tracker]).Run
        self._output = output
        self._open: dict[str, tuple[TrackerRun, int]] = {}  # By folder, with the frames sent so far.

    def follow(self, inbox: "queue.SimpleQueue[Notice | None]") -> bool:
        """Copy what the notices name, until one is None. Return whether the tracker then has everything."""
        backlog: dict[str, Notice] = {}
        is_last = False
        self._attempt(self._kind.check)
        while not is_last:
            with suppress(queue.Empty):
                notices = [inbox.get(timeout=RETRY_SECONDS)]
                notices += [inbox.get() for _ in range(inbox.qsize())]
                backlog |= {each["folder"]: each for each in notices if each}
                is_last = None in notices
            for folder in list(backlog):
                notice = backlog.pop(folder)
                if not self._attempt(self._copy, **notice):
                    self._open.pop(folder, None)  # A request that failed may still have arrived, so ask again.
                    backlog[folder] = notice
                    break
        for run, _ in self._open.values():
            self._attempt(run.end, "interrupted")
        return not backlog

    def _copy(self, folder: str, name: str, group: str | None) -> None:
        def read(stored: StoredRun) -> tuple[dict[str, Any], dict[str, Any], Any]:
            saved = stored.summary.get("checkpoint_frames") or 0
            has_news = saved > self._open.get(folder, (None, 0))[1]
            return stored.summary, stored.settings, stored.table("metrics") if has_news else None

        if not holds_run(Folder(folder)):
            return
        summary, settings, table = read_run(Folder(folder), read)
        if table is not None:
            saved = summary["checkpoint_frames"]
            if folder not in self._open:
                # The first row holds timings, so no other run has the same.
                first = sorted(_without_nulls(table[:1].to_pylist()[0]).items())
                id_ = hashlib.sha256(repr(first).encode()).hexdigest()[:16]
                run = self._kind(RunFacts(id_, name, group, folder, settings, saved, summary["status"]))
                self._open[folder] = run, run.frames
            run, sent = self._open[folder]
            frames = table["frames"].to_numpy()
            seconds = np.cumsum(frames[0] / table["frames_per_second"].to_numpy())
            first_new, end = np.searchsorted(frames, [sent, saved], side="right").tolist()
            for start in range(first_new, end, ROWS_AT_ONCE):
                part = slice(start, min(start + ROWS_AT_ONCE, end))
                run.send(list(map(_without_nulls, table[part].to_pylist())), seconds[part].tolist())
                self._say(None)
            self._open[folder] = run, max(sent, saved)
        if summary["status"] != "running" and folder in self._open:
            self._open.pop(folder)[0].end(summary["status"])

    def _attempt(self, action: Any, *arguments: Any, **keywords: Any) -> bool:
        try:
            action(*arguments, **keywords)
        except Exception as error:
            self._say(str(error) or type(error).__name__)
            return False
        self._say(None)
        return True

    def _say(self, error: str | None) -> None:
        print(json.dumps(error), file=self._output, flush=True)


def _without_nulls(row: dict[str, Any]) -> Row:
    return {name: value for name, value in row.items() if value is not None}


def _listen(inbox: "queue.SimpleQueue[Notice | None]") -> None:
    with os.fdopen(os.dup(0)) as lines:
        for line in lines:
            inbox.put(json.loads(line))
    os._exit(1)  # The driver is gone. Its successor's follower must not find this one still sending.


def main() -> None:
    inbox: queue.SimpleQueue[Notice | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(inbox,), daemon=True).start()
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The clients print.
    sys.exit(0 if Follower(sys.argv[1], output).follow(inbox) else 1)


if __name__ == "__main__":
    main()
