"""Counting and trying cards, with torch's answers and `nvidia-smi` scripted."""

import os
import warnings
from types import SimpleNamespace

import pytest
import torch

from oppo_dist import load_run
from oppo_dist.resources import gpus
from tests.command_line import invoke
from tests.pretended_gpus import visible_cards

TRAIN = "train", "--env", "bandit_tile", "--algo", "ppo", "--frames", 1, "--runtime", "inline"


@pytest.fixture(autouse=True)
def two_cards(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text(
        '#!/bin/sh\ncase "$*" in *compute_mode*--id=GPU-42) echo Exclusive_Process ;; *) echo V100; echo V100 ;; esac\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_cards(2)["CUDA_VISIBLE_DEVICES"])


@pytest.mark.parametrize(("visible", "count"), [("", 0), ("-1", 0), ("NoDevFiles", 0), ("1", 1), ("GPU-a, GPU-b", 2)])
def test_cards_that_torch_cannot_see_are_counted_unless_they_are_hidden(monkeypatch, visible, count):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert gpus.count() == 2
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus.count() == count


def test_a_card_is_described_once_kernels_have_run_on_it(monkeypatch):
    card, run = SimpleNamespace(name="T4", total_memory=10**10, major=7, uuid=42), gpus._run_kernels
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(gpus, "_run_kernels", lambda _: run(torch.device("cpu")))
    found = gpus.try_gpu()
    assert found == gpus.Gpu("T4", found.host, None, 10**10, has_bf16=False, is_exclusive=True)


def test_torchs_own_warning_becomes_part_of_the_cause(monkeypatch, recwarn):
    def initialise(_):
        warnings.warn("The NVIDIA driver on your system\nis too old.", stacklevel=1)
        raise RuntimeError("CUDA error: no kernel image\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

    monkeypatch.setattr(torch.cuda, "get_device_properties", initialise)
    assert gpus.try_gpu().problem.startswith(
        "The NVIDIA driver on your system is too old. CUDA error: no kernel image ("
    )
    assert not recwarn


def test_a_card_that_this_torch_cannot_use_gives_one_warning_and_the_cpu(tmp_path):
    result = invoke(*TRAIN, "--out", tmp_path / "run")
    (warning,) = result.stderr.splitlines()
    assert result.exit_code == 0 and warning.startswith("warning: the run uses the CPU, since torch cannot use")
    assert "1 learner on cpu" in result.stdout and load_run(tmp_path / "run").summary["device"] == "cpu"
    assert "1 learner on cpu" in invoke(*TRAIN, "--dry-run").stdout


def test_it_is_refused_if_cuda_was_asked_for_and_no_folder_is_left(tmp_path):
    result = invoke(*TRAIN, "--device", "cuda", "--out", tmp_path / "run")
    assert result.exit_code == 2 and result.stderr.startswith("error: device is cuda, but torch cannot use")
    assert not (tmp_path / "run").exists()
