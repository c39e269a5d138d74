"""`make test-gpu` always leaves one file of results, which is safe to send. Other tests see no card."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu import redaction
from tests.gpu.redaction import ROOT, redacted
from tests.gpu.steps import Step, run_steps


def make_test_gpu(tmp_path, *options):
    """Run it where Ray cannot be imported, and return the process and the file."""
    (tmp_path / "ray.py").write_text("raise ImportError('Ray is not installed')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "tests.gpu", "--out", tmp_path / "results.txt", *options]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    return result, (tmp_path / "results.txt").read_text()


def outcomes(results):
    return dict(re.findall(r"^(\w+) +\d+ s  (.+)$", results, re.MULTILINE))


def test_the_tests_see_no_card():
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""


def test_without_a_card_it_says_so_and_fails(tmp_path):
    result, results = make_test_gpu(tmp_path)
    assert result.returncode == 1 and "This machine has no GPU" in result.stdout
    assert "This machine has no GPU" in results and "torch==2." in results
    assert list(outcomes(results).values()) == ["failed with status 1", "not run", "not run", "not run"]


@pytest.mark.long
def test_a_rehearsal_on_the_cpu_passes_every_step_without_ray(tmp_path):
    """The deadlines suit a machine with a GPU, so they are lifted."""
    (tmp_path / "sitecustomize.py").write_text(
        "import subprocess\nwait = subprocess.Popen.wait\nsubprocess.Popen.wait = lambda self, timeout=None: wait(self)"
    )
    result, results = make_test_gpu(tmp_path, "--device", "cpu")
    assert result.returncode == 0, results
    assert outcomes(results) == dict.fromkeys(["machine", "doctor", "tests", "bench"], "passed")
    assert "rehearsal" in results and "frames/s" in results and str(ROOT) not in results


def test_later_steps_follow_one_that_fails_or_hangs_and_the_file_keeps_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123abcd4567")
    steps = [
        Step("fails", ["-c", "import os; raise OSError(os.environ['WANDB_API_KEY'], os.environ['TMPDIR'])"], 600),
        Step("hangs", ["-c", "import time; time.sleep(600)"], 0),
        Step("works", ["-c", "print('812 frames/s')"], 600),
    ]
    assert not run_steps(steps, tmp_path / "results.txt")
    results = (tmp_path / "results.txt").read_text()
    assert outcomes(results) == {"fails": "failed with status 1", "hangs": "ran out of time", "works": "passed"}
    assert "OSError: [Errno <secret>] <path>\n" in results and "812 frames/s" in results


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'File "{ROOT}/oppo_dist/errors.py", line 3', 'File "oppo_dist/errors.py", line 3'),
        ("/opt/my-lab/lib/python3.12/site-packages/torch/nn/x.py:5: in f", "torch/nn/x.py:5: in f"),
        ("../../lab/lib/python3.12/json/decoder.py:5", "json/decoder.py:5"),
        ("cannot read '/home/Ann Lee/grant/x', ~/thesis or ../../lab/x", "cannot read '<path>', <path> or <path>"),
        ("the T4 on node7.lab.example (10.1.2.3), user ann", "the T4 on <host> (<address>), user <user>"),
        ("redis://:hunter2@db:6379 GPU-1a2b3c4d-0000", "<url> <card>"),
        ("tensorboardX==2.6.2.2, 81 steps/s, a / b, annealed", "tensorboardX==2.6.2.2, 81 steps/s, a / b, annealed"),
    ],
    ids=range(7),
)
def test_what_is_private_is_taken_out(monkeypatch, text, expected):
    monkeypatch.setenv("HOME", str(Path("/home/Ann Lee")))
    monkeypatch.setattr(redaction.socket, "gethostname", lambda: "node7")
    monkeypatch.setattr(redaction.getpass, "getuser", lambda: "ann")
    assert redacted(text) == expected
