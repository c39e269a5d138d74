import subprocess

import pytest
import yaml

from oppo_dist.config.keys import flatten
from oppo_dist.resources import machine
from tests.command_line import invoke


@pytest.fixture(autouse=True)
def known_machine(monkeypatch, tmp_path):
    """4 cores and 32 GB, in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "cores", lambda: 4)
    monkeypatch.setattr(machine, "memory_bytes", lambda: 32_000_000_000)


@pytest.fixture
def dry_run():
    """The flat settings that a command line gives."""

    def run(*arguments):
        result = invoke("train", *arguments, "--dry-run")
        assert result.exit_code == 0, result.stderr
        return flatten(yaml.safe_load(result.stdout))

    return run


@pytest.fixture
def refused(monkeypatch, tmp_path):
    """The message of a real `train`, which must exit with 2 having started no process and changed no file."""

    def contents():
        return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.rglob("*")}

    def run(*arguments):
        before = contents()
        with monkeypatch.context() as patch:
            patch.setattr(subprocess.Popen, "__init__", lambda *_, **__: pytest.fail("a process was started"))
            result = invoke("train", *arguments)
        assert (result.exit_code, result.stdout) == (2, ""), result.stderr
        assert result.stderr.startswith("error: ")
        assert result.stderr.count("error: ") == 1
        assert len(result.stderr) < 600
        assert contents() == before
        return result.stderr

    return run
