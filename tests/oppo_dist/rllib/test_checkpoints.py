import json
import os
import pickletools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pyarrow import fs
from ray.rllib.algorithms.algorithm import Algorithm

from oppo_dist import InputError, load_run
from oppo_dist.rllib import OPPO, RainbowBonus
from tests.command_line import invoke
from tests.oppo_dist.rllib.small import ROUND, config, plain_run, saved_sha256, settings

CONTINUE = """
import contextlib, json, sys
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from oppo_dist import RunFailed

algorithms = [Algorithm.from_checkpoint(path) for path in sys.argv[1:]]
for algorithm, path in zip(algorithms, sys.argv[1:]):
    result = [algorithm.train() for _ in range(2)][-1]
    algorithm.save_to_path(path)
    print(json.dumps({key: result[key] for key in ("training_iteration", "node_ip", "env_runners")}))
    if algorithm is not algorithms[-1]:
        algorithm.stop()

ray.shutdown()
with contextlib.suppress(RunFailed):
    algorithm.train()
algorithm.stop()
assert not ray.is_initialized(), "Ray was started again, with its defaults"
"""


@pytest.mark.parametrize("runners", [0, 1])
@pytest.mark.long
def test_rllib_python_and_the_command_line_agree_and_so_does_a_checkpoint_in_a_new_process(build, tmp_path, runners):
    """The new process has no Ray, so it also shows what building an algorithm starts and leaves behind."""
    cases = {"oppo": ("rnd", "oppo.beta"), "rainbow": ("count", "bonus.beta")}
    expected = []
    for algo, (bonus, beta) in cases.items():
        algorithm = build(config(algo, bonus=bonus, beta=0.5).env_runners(num_env_runners=runners), iterations=2)
        algorithm.save_to_path(tmp_path / algo)
        result = [algorithm.train() for _ in range(2)][-1]
        through_rllib = saved_sha256(algorithm, tmp_path / "rllib")
        algorithm.stop()

        plain = plain_run(tmp_path / f"python-{algo}", 4, algo, bonus=bonus, **{beta: 0.5})
        flags = ["--algo", algo, "--env", "bandit_tile", "--bonus", bonus, "--seed", 3, "--frames", 4 * ROUND]
        flags += [f"--set={key}={value}" for key, value in (settings(algo) | {beta: 0.5}).items()]
        assert invoke("train", *flags, "--runtime", "inline", "--out", tmp_path / f"cli-{algo}").exit_code == 0
        assert through_rllib == plain.summary["weights_sha256"]
        assert through_rllib == load_run(tmp_path / f"cli-{algo}").summary["weights_sha256"]
        expected.append((algo, plain, result["env_runners"]))

    (home := tmp_path / "home").mkdir()
    output = subprocess.run(
        [sys.executable, "-c", CONTINUE, *(str(tmp_path / algo) for algo in cases)],
        env={name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {"HOME": str(home)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    for (algo, plain, figures), line in zip(expected, lines, strict=True):
        continued = load_run(tmp_path / algo / "run")
        assert continued.summary["weights_sha256"] == plain.summary["weights_sha256"]
        assert continued.episodes == plain.episodes
        assert line == {"training_iteration": 4, "node_ip": "127.0.0.1", "env_runners": figures}
    assert not list(home.iterdir())


def test_a_schedule_goes_on_from_where_it_was_saved_and_ends_the_run(build, tmp_path):
    first = build(config(lr=[[0, 1e-4], [8000, 0]], settings={"rollout_steps": 125}), iterations=4)
    second = build(first.config)
    second.restore_from_path(first.save_to_path(tmp_path))
    results = [second.train() for _ in range(4)]
    assert results[0]["learners"]["default_policy"]["lr"] == pytest.approx(5e-5)
    assert [(each["num_env_steps_sampled_lifetime"], each["done"]) for each in results] == [
        *((steps, False) for steps in (5000, 6000, 7000)),
        (8000, True),
    ]
    assert load_run(f"{second.save_to_path(tmp_path)}/run").metrics["steps"].to_pylist() == [*range(1000, 8001, 1000)]
    with pytest.raises(RuntimeError, match="done"):
        second.train()


def test_a_checkpoint_brings_its_drawn_seed_and_may_move_to_other_runners(build, tmp_path):
    unseeded = config().debugging(seed=None)
    first = build(unseeded, iterations=1)
    moved = OPPO.from_checkpoint(first.save_to_path(tmp_path / "a"), config=unseeded.env_runners(num_env_runners=1))
    try:
        assert moved.train()["seed"] == first.train()["seed"]
        assert saved_sha256(moved, tmp_path / "b") == saved_sha256(first, tmp_path / "c")
    finally:
        moved.stop()


def test_a_checkpoint_needs_none_of_the_files_that_its_config_names(build, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    shutil.copy(Path(__file__).parents[3] / "examples/simhash.py", "mine.py")
    Path("map.txt").write_text("S...\n...G\n")
    first = build(config(bonus="mine.py:SimHash").environment(env_config={"map": "map.txt"}), iterations=1)
    path = first.save_to_path("../saved")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(work)

    second = Algorithm.from_checkpoint(path)
    try:
        first.train(), second.train()
        assert saved_sha256(second, "saved") == saved_sha256(first, "other")
        OPPO.from_checkpoint("saved").stop()
    finally:
        second.stop()


def test_the_pickles_name_only_public_classes_and_chosen_settings(build, tmp_path):
    """Internal modules move, and RLlib's defaults change."""
    build(config(beta=2), iterations=1).save_to_path(tmp_path)
    words = {argument for path in tmp_path.glob("*.pkl") for _, argument, _ in pickletools.genops(path.read_bytes())}
    assert {word for word in words if str(word).startswith(("oppo_", "ray"))} == {"oppo_dist.rllib"}
    assert "beta" in words and "gamma" not in words


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_checkpoint_opens_whole_and_goes_on(local_ray, tmp_path, version):
    """Never regenerate the stored one."""
    stored = shutil.copytree(Path(__file__).parents[2] / f"stored/rllib-{version}", tmp_path / "stored")
    before, algorithm = load_run(stored / "run"), Algorithm.from_checkpoint(stored)
    try:
        assert (type(algorithm), algorithm.config.beta) == (OPPO, 0.5)
        assert saved_sha256(algorithm, tmp_path / "same") == before.summary["weights_sha256"]
        assert algorithm.train()["training_iteration"] == 3
        assert saved_sha256(algorithm, tmp_path / "later") != before.summary["weights_sha256"]
    finally:
        algorithm.stop()
    assert load_run(tmp_path / "later/run").episodes[: before.summary["episodes"]].equals(before.episodes)


def test_a_stored_checkpoint_keeps_a_default_that_has_changed_since(local_ray, tmp_path):
    path = shutil.copytree(Path(__file__).parents[2] / "stored/rllib-2-rainbow", tmp_path / "stored")
    for frames in (192, 256):  # The second time from today's format.
        algorithm = Algorithm.from_checkpoint(path)
        try:
            algorithm.train()
            algorithm.save_to_path(path)
        finally:
            algorithm.stop()
        run = load_run(path / "run")
        assert (run.summary["frames"], run.config["rainbow"]["v_max"]) == (frames, 10)


def test_the_saved_run_is_finished_and_the_command_line_extends_it(build, tmp_path):
    build(config(), iterations=2).save_to_path(tmp_path / "saved")
    out = tmp_path / "saved/run"
    assert (load_run(out).summary["status"], load_run(out).config["frames"]) == ("done", 2 * ROUND)
    assert invoke("train", out / "config.yaml", "--frames", 3 * ROUND, "--out", out).exit_code == 0
    assert load_run(out).summary["weights_sha256"] == plain_run(tmp_path / "plain", 3).summary["weights_sha256"]
    with pytest.raises(InputError, match="saved at 512 frames, but its run/ holds 768"):
        OPPO.from_checkpoint(tmp_path / "saved")


def test_saving_over_a_later_checkpoint_replaces_it(build, tmp_path):
    build(config("rainbow"), iterations=3).save_to_path(tmp_path / "reused")
    earlier = build(config(), iterations=1)
    paths = [Path(earlier.save_to_path(tmp_path / name)) for name in ("reused", "fresh")]
    reused, fresh = ({each.relative_to(path) for each in path.rglob("*")} for path in paths)
    assert reused == fresh


def test_saving_never_deletes_a_users_own_files(build, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="no checkpoint's"):
        build(config(), iterations=1).save_to_path(tmp_path)
    assert (tmp_path / "run/notes.txt").read_text() == "mine"


def test_a_state_travels_in_memory_by_uri_and_over_any_file_system(build, tmp_path):
    first, elsewhere = build(config(), iterations=2), fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    copies = [build(config()) for _ in range(3)]
    copies[0].set_state(first.get_state())
    copies[1].restore_from_path(first.save_to_path((tmp_path / "uri").as_uri()))
    copies[2].restore_from_path(first.save_to_path("sub", filesystem=elsewhere), filesystem=elsewhere)
    assert {each.train()["training_iteration"] for each in (first, *copies)} == {3}
    assert len({saved_sha256(each, tmp_path / "last") for each in (first, *copies)}) == 1


def test_a_refused_checkpoint_changes_nothing(build, tmp_path):
    algorithm = build(config(), iterations=1)
    other = build(config(beta=2), iterations=2).save_to_path(tmp_path / "other")
    emptied, damaged = (Path(algorithm.save_to_path(tmp_path / name)) for name in ("emptied", "damaged"))
    shutil.rmtree(emptied / "run")
    next(damaged.rglob("learner.safetensors")).write_bytes(b"")
    refusals = {other: "oppo.beta: 2.0 there", emptied: "holds 0", damaged: "damaged", tmp_path: "not a checkpoint"}
    for path, message in refusals.items():
        with pytest.raises(InputError, match=message):
            algorithm.restore_from_path(path)
    with pytest.raises(InputError, match="checkpoint of OPPO"):
        RainbowBonus.from_checkpoint(other)
    assert algorithm.train()["training_iteration"] == 2
    assert saved_sha256(algorithm, tmp_path / "end") == plain_run(tmp_path / "plain", 2).summary["weights_sha256"]
