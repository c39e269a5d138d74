"""The README's own bonus does what the README says."""

import re
import shlex

import pytest

from oppo_dist import load_run
from tests.command_line import invoke
from tests.manual import DOCS, python_examples


@pytest.mark.long
def test_its_bonus_solves_deep_sea(tmp_path, monkeypatch):
    (code,) = python_examples("../README.md")
    (command,) = re.findall(r"^oppo-dist (.*visits\.py.*?) +#", (DOCS.parent / "README.md").read_text("utf-8"), re.M)
    (tmp_path / "visits.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    result = invoke(*shlex.split(command), "--runtime", "inline", "--set", "learner_threads=1", "--out", "run")
    assert result.exit_code == 0, result.stderr
    assert load_run("run").summary["score"] > 0.9
