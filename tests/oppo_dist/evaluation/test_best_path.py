import json

import pytest
from PIL import Image

from oppo_dist import Config, train
from oppo_dist.evaluation import best_path
from tests.command_line import invoke
from tests.searches import SIZE, SMALL, TREASURE, search

CORRIDOR = """\
import os
import gymnasium

class Corridor(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return 0, {}

    def step(self, action):
        self.at += int(action)
        return self.at, float(os.environ["PRIZE"]) * (self.at == 3), self.at == 3, False, {}
"""


@pytest.fixture(scope="module")
def sea(tmp_path_factory):
    return search(tmp_path_factory.mktemp("sea"), keep_at=[100, 1000])


def test_a_search_is_evaluated_by_its_best_path(sea):
    shown = invoke("eval", sea.path).stdout
    assert f"replayed from a true reset: raw score {TREASURE} in {SIZE} steps, to the episode's end" in shown
    assert "no policy's score" in shown
    record = json.loads(invoke("eval", sea.path, "--json").stdout)
    assert record["best_score"] == pytest.approx(TREASURE)
    assert record["weights_sha256"] == sea.summary["weights_sha256"]
    assert "mean" not in record


def test_a_kept_budget_has_the_path_of_that_time(sea):
    then = next(row for row in sea.metrics.to_pylist() if row["frames"] == 1000)
    record = json.loads(invoke("eval", sea.path, "--at", 1000, "--json").stdout)
    assert (record["frames"], record["best_score"]) == (1000, then["best_score"])
    too_early = invoke("eval", sea.path, "--at", 100)
    assert too_early.exit_code == 2
    assert "no best path yet at 100 frames" in too_early.stderr


@pytest.mark.parametrize(
    "flags", [["--episodes", 32], ["--seed", 0], ["--greedy"], ["--env", "bandit_tile"], ["--set", "env_kwargs.size=6"]]
)
def test_flags_for_policies_are_refused(sea, flags):
    result = invoke("eval", sea.path, *flags)
    assert result.exit_code == 2
    assert f"{flags[0]} cannot be used" in result.stderr


def test_the_film_of_a_long_path_skips_steps_and_keeps_its_end(sea, tmp_path, monkeypatch):
    invoke("eval", sea.path, "--video", tmp_path / "whole.gif")
    monkeypatch.setattr(best_path, "MAX_GIF_PICTURES", 3)
    invoke("eval", sea.path, "--video", tmp_path / "short.gif")
    with Image.open(tmp_path / "whole.gif") as whole, Image.open(tmp_path / "short.gif") as short:
        assert (whole.n_frames, short.n_frames) == (1 + SIZE, len([0, 2, 4, 5]))
        whole.seek(SIZE)
        short.seek(3)
        screen = (0, 0, whole.width, whole.width)
        assert whole.convert("RGB").crop(screen).tobytes() == short.convert("RGB").crop(screen).tobytes()


def test_a_path_that_goes_differently_fails(tmp_path, monkeypatch):
    (tmp_path / "corridor.py").write_text(CORRIDOR)
    monkeypatch.setenv("PRIZE", "1")
    run = train(Config(algo="go_explore", env=f"{tmp_path}/corridor.py:Corridor", frames=500, **SMALL), tmp_path / "a")
    assert "raw score 1 in 3 steps" in invoke("eval", run.path, "--trust").stdout
    monkeypatch.setenv("PRIZE", "2")
    result = invoke("eval", run.path, "--trust")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "went differently" in result.stderr


def test_a_search_exports_no_policy(sea, tmp_path):
    pytest.importorskip("onnx")
    result = invoke("export", sea.path, tmp_path / "policy.onnx")
    assert result.exit_code == 2
    assert "is a search, which has a best path and no policy" in result.stderr
