"""Particular faults of stored runs, each with the message that it should get."""

import json
import shutil
import threading
from pathlib import Path

import pytest

from oppo_dist import Config, InputError, load_run, train
from oppo_dist.store.record import FORMAT
from tests.command_line import invoke
from tests.promises.damage import contents, report, status
from tests.small_runs import assert_same_result, small

FORMAT_1 = Path(__file__).parents[2] / "stored/format-1/oppo"
COMMAND = "train", "--env", "bandit_tile", "--bonus", "count", "--runtime", "inline"
BONUS = """\
import oppo_dist

class Mine(oppo_dist.OnlineBonus):
    def update(self, batch):
        return {}
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    out = tmp_path_factory.mktemp("original") / "run"
    assert invoke(*COMMAND, "--frames", "8k", "--set", "keep_at=4k", "--out", out).exit_code == 0
    return out


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def refusal(folder, *arguments):
    before, result = contents(folder), invoke(*arguments)
    assert (result.exit_code, contents(folder)) == (2, before), result.stderr
    return result.stderr


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_copy_without_checkpoints_is_not_begun_again_and_can_still_be_reported(run):
    expected = report(run)
    shutil.rmtree(run / "checkpoints")
    for command in (*COMMAND, "--frames", "8k", "--out", run), ("eval", run):
        assert "checkpoints/000000000008192" in refusal(run, *command)
    assert report(run) == expected
    assert "checkpoints/000000000008192 is missing" in invoke("status", run).stderr
    (run / "summary.json").unlink()
    assert "nothing in checkpoints/" in refusal(run, *COMMAND, "--frames", "8k", "--out", run)


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [("lr: 0.001", "lr: 0.01", "lr: 0.001 in the run, 0.01 in the file"), ("width: 64", "width: 8", "mlp_width: 64")],
)
def test_an_edited_experiment_is_refused_by_every_reader(run, old, new, difference):
    edit(run / "config.yaml", old, new)
    extend = "train", run / "config.yaml", "--frames", "12k", "--out", run
    for command in extend, ("status", run), ("eval", run), ("report", run, "--out", run.parent / "report"):
        assert difference in refusal(run, *command)
    with pytest.raises(InputError, match=difference):
        load_run(run)


def test_a_copy_without_tables_cannot_be_extended_and_can_still_be_played(run):
    expected = invoke("eval", run).stdout
    for name in ("episodes", "metrics", "tensorboard"):
        shutil.rmtree(run / name)
    (run / "summary.json").unlink()
    assert "rows are missing" in refusal(run, *COMMAND, "--frames", "12k", "--out", run)
    assert "rows of episodes/ and metrics/ are missing" in refusal(run, "status", run)
    with pytest.raises(InputError, match=r"rows of .* are missing"):
        load_run(run)
    assert invoke("eval", run).stdout == expected


@pytest.mark.parametrize("summary", [None, "{}", '{"format": "csv"}'])
def test_a_users_folder_that_looks_like_a_run_is_left_alone(tmp_path, summary):
    (tmp_path / "config.yaml").write_text(invoke(*COMMAND, "--frames", "8k", "--dry-run").stdout)
    (tmp_path / "checkpoints/1000").mkdir(parents=True)
    (tmp_path / "checkpoints/1000/model.pt").write_text("weights")
    if summary:
        (tmp_path / "summary.json").write_text(summary)
    assert "run" in refusal(tmp_path, *COMMAND, "--frames", "8k", "--out", tmp_path)


def test_a_saved_dry_run_alone_can_be_trained_where_it_lies_and_keeps_its_comments(tmp_path):
    (tmp_path / "config.yaml").write_text(text := invoke(*COMMAND, "--frames", "2k", "--dry-run").stdout)
    assert invoke("train", tmp_path / "config.yaml", "--out", tmp_path).exit_code == 0
    assert (tmp_path / "config.yaml").read_text() == text


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_runs_settings_may_be_spelt_as_in_any_file(run, tmp_path, stored_format):
    if stored_format == 1:
        run = shutil.copytree(FORMAT_1, tmp_path / "old")
    expected, settings = status(run), load_run(run).config
    twin = shutil.copytree(run, tmp_path / "twin")
    for old, new in (("lr: 0.001", "lr: 1e-3"), ("threads: 1", "threads: auto"), ("algo: oppo", "Algo: OPPO")):
        edit(run / "config.yaml", old, new)
    edit(run / "config.yaml", f"frames: {settings['frames']}", "frames: 12k")
    (run / "config.yaml").write_bytes(b"\xef\xbb\xbf" + (run / "config.yaml").read_bytes().replace(b"\n", b"\r\n"))

    assert status(run) == expected and "asks for 12,000 frames" in invoke("status", run).stderr
    assert load_run(run).config == settings | {"frames": 12_000, "learner_threads": "auto"}
    assert "1 run of 1 method" in invoke("report", run, twin, "--out", tmp_path / "report").stdout
    assert invoke("train", run / "config.yaml", "--out", run).exit_code == 0
    assert_same_result(load_run(run), train(Config.from_file(twin / "config.yaml", frames="12k"), twin))


def test_a_live_run_that_is_moved_stops_and_resumes_in_its_new_place(tmp_path):
    config, old, new = small("ppo", "bandit_tile", "none", 6, checkpoint_every=512), tmp_path / "old", tmp_path / "new"
    with pytest.raises(OSError, match="was moved"):
        train(config, old, callback=lambda result: result.frames == 768 and old.rename(new) is None)
    assert not old.exists()
    assert_same_result(train(config, new), train(config, tmp_path / "undisturbed"))


@pytest.mark.parametrize(
    ("pattern", "content", "advice"),
    [
        ("episodes/*", b"PAR1", "Restore it"),
        ("checkpoints/kept/*", b"\x10\0\0", "take 4000 out of keep_at"),
        ("summary.json", b"[]", "delete it and resume"),
    ],
)
def test_a_damaged_file_is_named_with_what_can_be_done(run, pattern, content, advice):
    (path := next(run.glob(pattern))).write_bytes(content)
    for frames in ("8k", "12k"):
        message = refusal(run, *COMMAND, "--frames", frames, "--out", run)
        assert str(path.relative_to(run)) in message and advice in message
    if "Restore" not in advice:
        path.unlink()
        assert invoke(*COMMAND, "--frames", "12k", "--out", run).exit_code == 0


def test_kept_weights_can_be_played_once_the_checkpoints_are_deleted(run):
    expected = invoke("eval", run, "--at", "4k").stdout
    for checkpoint in run.glob("checkpoints/0*"):
        shutil.rmtree(checkpoint)
    assert invoke("eval", run, "--at", "4k").stdout == expected != ""


def test_eval_never_plays_an_earlier_checkpoint_in_place_of_a_damaged_one(run):
    (path := run / "checkpoints/000000000008192/weights-4.safetensors").write_bytes(b"")
    assert str(path.relative_to(run)) in refusal(run, "eval", run)


def test_a_run_that_goes_back_from_a_damaged_checkpoint_does_not_shrink(run):
    expected = load_run(run)
    (run / "checkpoints/000000000008192/groups.arrow").unlink()
    assert invoke(*COMMAND, "--frames", "2k", "--out", run).exit_code == 0
    assert_same_result(load_run(run), expected)


def test_a_run_that_never_finished_a_round_makes_way_for_its_mended_self(tmp_path):
    file, out = tmp_path / "mine.py", tmp_path / "run"
    command = *COMMAND[:4], f"{file}:Mine", *COMMAND[5:], "--frames", "2k", "--out", out
    file.write_text(BONUS.format("1 / 0"))
    assert invoke(*command).exit_code == 1
    file.write_text(BONUS.format("batch.action"))
    assert invoke(*command).exit_code == 0
    assert (out / "bonus.py").read_text() == file.read_text() and load_run(out).summary["status"] == "done"
    file.write_text(BONUS.format("batch.action + 1"))
    assert "the bonus file was edited" in refusal(out, *command)


def test_a_budget_that_can_no_longer_be_kept_is_warned_of(run):
    result = invoke(*COMMAND, "--frames", "12k", "--set", "keep_at=[2k, 4k, 10k]", "--out", run)
    assert result.stderr.count("keep_at names") == 1 and "2,000 frames" in result.stderr
    assert invoke("eval", run, "--at", "10k").exit_code == 0


def test_a_later_format_is_refused_and_not_taken_for_damage(run):
    (run / "summary.json").write_text(json.dumps({"format": FORMAT + 1}))
    assert "upgrade" in refusal(run, *COMMAND, "--out", run)


def test_a_run_that_saves_after_every_round_can_be_read_all_along(tmp_path):
    config, seen = small("rainbow", "bandit_tile", "none", 30, checkpoint_every=1, keep_checkpoints=2), []
    train(config.replace(frames=1), tmp_path)
    training = threading.Thread(target=train, args=(config, tmp_path))
    training.start()
    while training.is_alive():
        run = load_run(tmp_path)
        assert (len(run.metrics), len(run.episodes)) == (run.summary["rounds"], run.summary["episodes"])
        seen.append(run.summary["rounds"])
    assert len(set(seen)) > 5 and seen == sorted(seen)
