"""A user's bonus file, from the manual's examples to its mistakes."""

import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from oppo_actors.bonuses.building import build_bonus
from oppo_actors.rollout.transitions import Transitions
from oppo_dist import Config, InputError, load_run, train
from tests.actors.playing import real_game

ROOT = Path(__file__).parents[3]
SIMHASH, FORWARD = ROOT / "examples/simhash.py", ROOT / "examples/forward_model.py"
BONUSES = {
    "online": {"name": f"{SIMHASH}:SimHash", "bits": 16, "slots": 1009},
    "learned": {"name": f"{FORWARD}:ForwardModel", "width": 8},
    "learned, run online": {"name": f"{FORWARD}:ForwardModel", "width": 8, "online": True},
}
ROUND = 64
HEADER = "import torch\nfrom oppo_dist import LearnedBonus, OnlineBonus\n"
UPDATE = "\n    def update(self, batch):\n        return torch.ones(len(batch))\n"


def small(bonus, algo="oppo", rounds=4):
    rainbow = {"rainbow": {"min_replay_steps": 32, "batch_size": 8, "steps_per_update": 16}}
    return Config(
        algo=algo,
        env="bandit_tile",
        bonus=bonus,
        frames=rounds * ROUND,
        num_envs=4,
        rollout_steps=16,
        runtime="inline",
        **(rainbow if algo == "rainbow" else {"ppo.epochs": 1}),
    )


def written(folder, source):
    (folder / "mine.py").write_text(source)
    return f"{folder / 'mine.py'}:Mine"


@pytest.mark.parametrize("algo", ["oppo", "ppo", "rainbow"])
@pytest.mark.parametrize("kind", BONUSES)
def test_an_example_trains_with_every_learner_and_resumes_exactly(kind, algo, tmp_path):
    whole = train(small(BONUSES[kind], algo), tmp_path / "whole")
    assert train(small(BONUSES[kind], algo, rounds=2), tmp_path / "halves").summary["updates"] > 0
    halves = train(small(BONUSES[kind], algo), tmp_path / "halves")
    novelty = whole.metrics["novelty_mean"].to_pylist()
    assert halves.metrics["novelty_mean"].to_pylist() == novelty
    assert halves.summary["weights_sha256"] == whole.summary["weights_sha256"]
    assert 0 < novelty[-1] < novelty[0]


def test_simhash_counts_a_games_frames_and_tells_them_apart():
    config = Config(env="MontezumaRevenge", bonus=f"{SIMHASH}:SimHash").resolved
    info, segment = real_game()
    bonus = build_bonus(config.experiment, config.bonus_source, info)
    batch = Transitions.of(segment)
    assert bonus.update(batch[np.array([0, 0, 31, 0])]).tolist() == pytest.approx([1, 1 / 2, 1, 1 / 3])


def test_patch_counts_pays_for_the_rarest_patch_that_is_new_since_the_last_reward():
    config = Config(env="MontezumaRevenge", bonus=f"{ROOT}/examples/patch_counts.py:PatchCounts").resolved
    info, segment = real_game()
    bonus, batch = build_bonus(config.experiment, config.bonus_source, info), Transitions.of(segment)
    batch.reward[20] = 100
    levels = batch.frame.numpy().reshape(-1, 21, 4, 21, 4).sum((2, 4), dtype=int) * 8 // (16 * 255)
    frames = [set(enumerate(each.ravel())) for each in levels]
    bonus.observe(batch[:8])
    visits, seen, expected, paid = Counter(feature for frame in frames[:8] for feature in frame), set(), [], []
    memory = {name: tensor[None] for name, tensor in bonus.initial_memory().items()}
    for step, frame in enumerate(frames):
        expected.append(max((1 / (1 + visits[feature]) for feature in frame - seen), default=0))
        seen = frame if step == 20 else seen | frame
        novelty, memory = bonus.step(memory, batch[step : step + 1])
        paid.append(novelty.item())
    assert paid == pytest.approx(expected) and len(set(expected)) > 2


def test_an_edited_file_is_refused_on_resume_and_a_moved_one_is_not(tmp_path):
    copy = Path(shutil.copy(SIMHASH, tmp_path / "moved.py"))
    moved = BONUSES["online"] | {"name": f"{copy}:SimHash"}
    train(small(BONUSES["online"], rounds=1), tmp_path / "run")
    assert (tmp_path / "run/bonus.py").read_text() == SIMHASH.read_text()
    assert train(small(moved, rounds=2), tmp_path / "run").summary["frames"] == 2 * ROUND

    copy.write_text(SIMHASH.read_text().replace("1 / self", "2 / self"))
    with pytest.raises(InputError, match="the bonus file was edited"):
        train(small(moved, rounds=3), tmp_path / "run")
    assert load_run(tmp_path / "run").summary["frames"] == 2 * ROUND


def test_reading_a_run_never_executes_its_bonus(tmp_path, monkeypatch):
    marker = tmp_path / "executed"
    name = written(tmp_path, f"{HEADER}open({str(marker)!r}, 'w').close()\nclass Mine(OnlineBonus):{UPDATE}")
    train(small(name, rounds=1), tmp_path / "run")
    marker.unlink()
    for module in [module for module in sys.modules if module.startswith("oppo_user_")]:
        monkeypatch.delitem(sys.modules, module)

    run = load_run(tmp_path / "run")
    assert run.policy() is not None
    assert (run.config["bonus"]["name"], run.metrics.num_rows) == ("bonus.py:Mine", 1)
    assert not marker.exists()
    Config.from_file(tmp_path / "run/config.yaml")  # Asking to train it does.
    assert marker.exists()


TYPED = """\
from __future__ import annotations
import random
from typing import Literal
import numpy as np
import torch
from oppo_dist import OnlineBonus

class Mine(OnlineBonus):
    def __init__(self, env: NeverImported, size: int, rate=0.5, on: bool = False, kind: Literal["a", "b"] = "a",
                 widths: tuple[int, ...] = (1,), limit: float | None = None):
        super().__init__(env)
        assert (size, rate, on, kind, widths, limit) == (3, 1e-4, True, "b", (4, 5), None)

    def update(self, batch):
        return torch.rand(len(batch)) + np.random.rand() + random.random()
"""


def test_settings_arrive_typed_and_random_numbers_seeded_after_a_resume_too(tmp_path):
    bonus = {"name": written(tmp_path, TYPED), "size": "3", "rate": "1e-4", "on": "true", "kind": "b", "widths": [4, 5]}
    whole = train(small(bonus, rounds=3), tmp_path / "whole")
    for rounds in (1, 2):
        train(small(bonus, rounds=rounds), tmp_path / "halves")
    halves = train(Config.from_file(tmp_path / "halves/config.yaml", frames=3 * ROUND), tmp_path / "halves")
    assert halves.summary["weights_sha256"] == whole.summary["weights_sha256"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"bits": "many"}, "bonus.bits cannot be 'many'"),
        ({"bits": 0}, "greater than 0"),
        ({"bitz": 1}, "is bonus.bits"),
    ],
)
def test_a_bad_setting_is_refused(setting, message):
    with pytest.raises(InputError, match=message):
        small({"name": f"{SIMHASH}:SimHash", **setting})


def with_constructor(arguments, body="pass"):
    return f"class Mine(OnlineBonus):\n    def __init__({arguments}):\n        super().__init__(0); {body}{UPDATE}"


MISTAKES = {
    "failed to load: SyntaxError": "class Mine(",
    "named 'Mine'; it has Other": f"class Other(OnlineBonus):{UPDATE}",
    "Mine must define update": "class Mine(OnlineBonus): pass",
    "no parameters to train": "class Mine(LearnedBonus):\n    def novelty(self, batch): pass",
    "must take env first": with_constructor("self, size=3"),
    "bonus.beta has a meaning already": with_constructor("self, env, beta=1.0"),
    "call it k": with_constructor("self, env, K=3"),
    "size needs a type annotation": with_constructor("self, env, size=None"),
    "'Size' is not defined": with_constructor("self, env, size: 'Size' = 3"),
    "needs a value for bonus.size": with_constructor("self, env, size: int"),
    "activation cannot be stored": with_constructor("self, env, activation=torch.relu"),
    r"such as tuple\[int": with_constructor("self, env, widths=(64, 64)"),
    "size cannot be 'three'": with_constructor("self, env, size: int = 'three'"),
    "too small": with_constructor("self, env", "raise ValueError('too small')"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_the_file_is_refused_before_anything_is_written(message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(small(written(tmp_path, HEADER + MISTAKES[message])), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_stops_in_its_first_round_if_the_bonus_keeps_unsaved_state(tmp_path):
    source = with_constructor("self, env", "self.calls = 0").replace("return", "self.calls += 1; return")
    with pytest.raises((ValueError, RuntimeError), match=r"Mine changes self\.calls"):
        train(small(written(tmp_path, HEADER + source)), tmp_path / "run")
    assert load_run(tmp_path / "run").summary["status"] == "failed"
