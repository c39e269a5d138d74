"""A copy of the three packages that a test may change, and the command line run from that copy."""

import os
import shutil
import subprocess
from pathlib import Path

import oppo_actors
import oppo_dist
import oppo_learners
from tests.command_line import COMMAND


class SourceCopy:
    def __init__(self, folder):
        self.root = folder / "source"
        for package in (oppo_actors, oppo_learners, oppo_dist):
            shutil.copytree(Path(package.__file__).parent, self.root / package.__name__)

    def run(self, *arguments):
        """The result has `returncode`, and both streams in `stdout`. The working folder is the copy's parent."""
        return subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=self.root.parent,
            env=os.environ | {"PYTHONPATH": str(self.root)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
            check=False,
        )

    def succeed(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stdout
        return result.stdout
