"""Running `oppo-dist`, in this process or in one of its own."""

import subprocess
import sys

from typer.testing import CliRunner

from oppo_dist.cli.main import app

COMMAND = [sys.executable, "-m", "oppo_dist"]


def invoke(*arguments):
    """In this process, which saves loading torch again. The result has `exit_code`, `stdout` and `stderr`."""
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def start(*arguments, **options):
    """In a process group of its own, with both streams in `stdout`."""
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )
