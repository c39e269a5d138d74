"""The tutorial's commands work as printed, and lead to what it says."""

import csv
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from oppo_dist.study.reading.definition import read_definition
from tests.manual import DOCS, code_blocks

PAGE = (DOCS / "tutorials/idea-to-figure.md").read_text(encoding="utf-8")
EXAMPLES = DOCS.parent / "examples"


@pytest.mark.parametrize("name", ["tune", "compare"])
def test_the_page_shows_the_very_study_files(name):
    assert f"`examples/{name}.yaml`:\n\n```yaml\n{(EXAMPLES / f'{name}.yaml').read_text()}```" in PAGE
    assert read_definition(str(EXAMPLES / f"{name}.yaml")).methods


@pytest.mark.long
def test_the_commands_lead_to_the_figure(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for commands in code_blocks(PAGE, "sh"):
        subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)

    paper = tmp_path / "runs/tutorial/paper"
    assert b"/MediaBox [ 0 0 237.6 172.8 ]" in (paper / "figures/curves.pdf").read_bytes()  # 3.3 by 2.4 inches.
    with (paper / "tables/runs.csv").open(encoding="utf-8-sig") as file:
        runs = list(csv.DictReader(file))
    solved = Counter(run["Method"] for run in runs if float(run["Final score"]) > 0.6)
    assert len(runs) == 9
    assert solved == {"NewView (ours)": 3, "NovelD": 3}
