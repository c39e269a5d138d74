"""The steps of `make test-gpu`. Each is a process, so that results are written even if the product cannot load."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.gpu.redaction import ROOT, redacted

NOT_RUN, PASSED, INTERRUPTED = "not run", "passed", "interrupted"


@dataclass
class Step:
    name: str
    arguments: list[str]  # Python's.
    deadline: float  # Seconds from the start of the first step, so that one may use the time that others left.
    is_required: bool = False  # Whether its failure ends the run.
    outcome: str = NOT_RUN
    seconds: float = 0.0
    output: list[str] = field(default_factory=list)


def steps_on(device):
    pytest = f"-m pytest tests/gpu --gpu-tests {device} -v -rs --tb=short --no-header --color=no -p no:cacheprovider"
    bench = f"-m oppo_dist bench ppo oppo rainbow bonuses --rounds 3 --runtime inline --device {device}"
    return [
        Step("machine", ["-m", "tests.gpu.machine", device], 90, is_required=True),
        Step("doctor", ["-m", "oppo_dist", "doctor", "--device", device], 330),
        Step("tests", pytest.split(), 450),
        Step("bench", bench.split(), 580),
    ]


def run_steps(steps, out):
    """Run the steps in turn, and return whether all passed. The file `out` is rewritten after each."""
    began = time.monotonic()
    _write(steps, out)
    for step in steps:
        print(f"== {step.name}", flush=True)
        _run(step, began + step.deadline - time.monotonic())
        _write(steps, out)
        if step.outcome == INTERRUPTED or (step.is_required and step.outcome != PASSED):
            break
    print(f"\n{_summary(steps)}\n\nThe results are in {out}")
    return all(step.outcome == PASSED for step in steps)


def _run(step, seconds):
    began = time.monotonic()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        subprocess.Popen(
            [sys.executable, "-u", *step.arguments],
            cwd=ROOT,
            env=os.environ | {"TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        reader = threading.Thread(target=_relay, args=(process.stdout, step.output))
        reader.start()
        try:
            status = process.wait(seconds)
            step.outcome = f"failed with status {status}" if status else PASSED
        except subprocess.TimeoutExpired:
            step.outcome = "ran out of time"
        except KeyboardInterrupt:
            step.outcome = INTERRUPTED
        with suppress(ProcessLookupError):  # The step's own children go too, as they may hold the card.
            os.killpg(process.pid, signal.SIGKILL)
        reader.join()
    step.seconds = time.monotonic() - began


def _relay(stream, lines):
    for line in stream:
        lines.append(line)
        with suppress(OSError):  # The terminal has gone.
            print(line, end="", flush=True)


def _summary(steps):
    return "\n".join(f"{step.name:<8} {step.seconds:4.0f} s  {step.outcome}" for step in steps)


def _write(steps, out):
    sections = [f"== {step.name}\n{redacted(''.join(step.output))}" for step in steps if step.outcome != NOT_RUN]
    Path(out).write_text("\n".join(["oppo-dist: make test-gpu\n", f"{_summary(steps)}\n", *sections]), "utf-8")
