"""`make demo` ends with a film and a report, says where they are, and can be run again."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from oppo_dist import load_run

DEMO = Path(__file__).parents[2] / "examples/demo.sh"


def run_demo(folder, *flags, **budgets):
    """Return the demo's output, having checked the two files that it names at its end."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | budgets
    done = subprocess.run(["sh", DEMO, *flags], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    film, page = re.findall(r"^  The \w+: +(.*)$", done.stdout, re.MULTILINE)
    with Image.open(film) as pictures:
        assert pictures.format == "GIF"
    assert "Go-Explore" in Path(page).read_text(encoding="utf-8")
    return done.stdout


def test_a_tiny_demo_leaves_a_film_and_a_report(tmp_path):
    tiny = "--runtime", "inline", "--set", "rollout_steps=8"
    run_demo(tmp_path, *tiny, OPPO_FRAMES="1", SEARCH_FRAMES="1")


@pytest.mark.long
def test_the_whole_demo_explores_and_can_be_run_twice(tmp_path):
    first = run_demo(tmp_path)
    assert "on Ray" in first and "no score" not in first and "no episode" not in first
    assert load_run(tmp_path / "runs/demo/oppo").summary["score"] is not None
    search = load_run(tmp_path / "runs/demo/search").summary
    assert search["rooms"] >= 4 and search["best_score"] >= 400  # The key and the first door.
    with Image.open(tmp_path / "runs/demo/search.gif") as pictures:
        assert pictures.n_frames > 100
    assert run_demo(tmp_path).count("already trained") == 2
