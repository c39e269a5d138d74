"""The manual's study files are accepted, and the tutorial on a paper's figure and table leads to that paper."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from oppo_dist.study.planning.expansion import plan_study
from oppo_dist.study.reading.definition import read_definition
from tests.manual import DOCS, code_blocks

TUTORIAL = "tutorials/paper-figure.md"


def blocks(page, language):
    return code_blocks((DOCS / page).read_text(encoding="utf-8"), language)


@pytest.mark.parametrize(
    ("page", "tasks", "runs"), [(TUTORIAL, 2, 18), ("guides/studies.md", 2, 30), ("reference/study-files.md", 4, 48)]
)
def test_the_first_example_is_a_whole_study(tmp_path, page, tasks, runs):
    (tmp_path / "study.yaml").write_text(blocks(page, "yaml")[0])
    study = plan_study(read_definition(str(tmp_path / "study.yaml")))
    assert (len(study.index.tasks), len(study.runs)) == (tasks, runs)


@pytest.mark.long
def test_the_commands_lead_to_the_paper(tmp_path):
    (tmp_path / "sea.yaml").write_text(*blocks(TUTORIAL, "yaml"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "TEXMFVAR": str(tmp_path)}
    for commands in blocks(TUTORIAL, "sh"):
        subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, check=True)

    assert b"/MediaBox [ 0 0 396 158.4 ]" in (tmp_path / "paper/figures/curves.pdf").read_bytes()  # 5.5 by 2.2 inches.
    with (tmp_path / "paper/tables/scores_final.csv").open(encoding="utf-8-sig") as file:
        small, large = csv.DictReader(file)
    assert float(small["PPO mean"]) > 0.9
    assert float(large["PPO mean"]) < 0.5 < float(large["OPPO (ours) mean"])
    if shutil.which("pdflatex"):
        (tmp_path / "main.tex").write_text(*blocks(TUTORIAL, "latex"))
        subprocess.run(["pdflatex", "-halt-on-error", "main.tex"], cwd=tmp_path, env=environment, check=True)
