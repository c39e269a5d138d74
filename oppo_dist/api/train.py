"""Training a run to its budget."""

import logging
import os
from collections.abc import Callable

import numpy as np

from oppo_dist.api.config import Config
from oppo_dist.api.run import Run, open_run
from oppo_dist.engine.training import RoundResult, Training
from oppo_dist.interrupts import stop_requests

log = logging.getLogger(__name__)


def train(
    config: Config,
    out: str | os.PathLike[str] | None = None,
    *,
    callback: Callable[[RoundResult], object] | None = None,
) -> Run:
    """Train in the folder `out`, resuming or extending the run that is there, and return it.

    `callback` is called after each round. If it returns True, the run saves a checkpoint, waits for its
    evaluations and returns early. Ctrl-C, SIGTERM and SIGHUP save one too, and then raise `KeyboardInterrupt`.
    """
    if not isinstance(config, Config):
        raise TypeError(f"train takes Config(...) or Config.from_file(...), and got {type(config).__name__}")

    def asks_to_stop(result: RoundResult) -> bool:
        answer = None if callback is None else callback(result)
        return isinstance(answer, bool | np.bool_) and bool(answer)  # Not, say, the count that `file.write` returns.

    with Training(config.resolved, out) as training:
        run_to_end(training, on_round=asks_to_stop)
        if not training.finished:
            log.warning("the callback returned True, so the run stopped at %s frames", f"{training.saved_frames:,}")
    return open_run(training.plan.folder, trust=True)


def run_to_end(
    training: Training,
    on_round: Callable[[RoundResult], object],
    on_warm_up: Callable[[int], None] = lambda _: None,
    on_placed: Callable[[], None] = lambda: None,
) -> None:
    with stop_requests() as signalled:
        training.place()
        on_placed()
        for steps in training.start():
            if signalled.is_set():
                raise KeyboardInterrupt
            on_warm_up(steps)
        asked = False
        while not training.finished:
            stopping = asked or signalled.is_set()
            if stopping and training.can_save:
                training.save()
                training.finish_evaluations()
                break
            result = training.step(may_save_next=stopping)
            try:
                asked |= bool(on_round(result))
            except OSError:  # The signal may also have ended whatever read the progress, such as `tee`.
                if not signalled.is_set():
                    raise
        if signalled.is_set() and not training.finished:
            raise KeyboardInterrupt
