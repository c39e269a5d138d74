"""Run the doctor, the GPU's tests and the benchmark, and leave one file of results that is safe to pass on."""

import argparse
import signal
import sys
from pathlib import Path

from tests.gpu.steps import run_steps, steps_on

parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
parser.add_argument("--out", type=Path, default=Path("gpu-results.txt"), help="the file of results")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses the steps without a GPU")
arguments = parser.parse_args()
for each in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(each, signal.default_int_handler)
try:
    sys.exit(0 if run_steps(steps_on(arguments.device), arguments.out) else 1)
except OSError as error:
    parser.error(str(error))
