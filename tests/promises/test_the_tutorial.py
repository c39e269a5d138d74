"""The tutorials' commands work as printed, and lead to what they say."""

import csv
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from oppo_actors.envs import mujoco
from oppo_dist.study.reading.definition import read_definition
from tests.command_line import invoke
from tests.manual import DOCS, MANUAL, code_blocks, example_with

PAGE = (DOCS / "tutorials/idea-to-figure.md").read_text(encoding="utf-8")
EXAMPLES = DOCS.parent / "examples"
SMALL = {
    "train": ["--frames", "8k", "--runtime", "inline"],
    "study": ["--frames", "8k", "--seeds", "1"],
    "eval": ["--episodes", "2"],
}


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.stem)
def test_the_manual_shows_that_very_file(file):
    assert f"`examples/{file.name}`:\n\n```yaml\n{file.read_text()}```" in MANUAL


@pytest.mark.parametrize("name", ["tune", "compare", "noisy_tv"])
def test_the_study_files_are_accepted(name):
    assert read_definition(str(EXAMPLES / f"{name}.yaml")).methods


@pytest.mark.long
@pytest.mark.parametrize("name", ["first-run", "bonus-with-info", "learner", "noisy-tv", "maze"])
def test_the_commands_work_at_a_small_size(name, tmp_path, monkeypatch):
    if name == "maze" and not any(map(mujoco._can_draw, ("egl", "osmesa"))):
        pytest.skip("the film needs EGL or OSMesa")
    (tmp_path / "examples").symlink_to(EXAMPLES)
    (tmp_path / "carrying.py").write_text(example_with("class Carrying("))
    monkeypatch.chdir(tmp_path)
    script = "".join(code_blocks((DOCS / f"tutorials/{name}.md").read_text(encoding="utf-8"), "sh"))
    commands = re.findall(r"^oppo-dist (.*)", script.replace("\\\n", ""), re.MULTILINE)
    assert commands
    for command in commands:
        arguments = shlex.split(command)
        result = invoke(*arguments, *SMALL.get(arguments[0], []))
        assert result.exit_code == 0, (command, result.stderr)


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
