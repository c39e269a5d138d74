"""MuJoCo as an extra, and Gymnasium-Robotics' mazes with their cells."""

import subprocess
import sys
import tempfile

import gymnasium
import numpy as np
import pytest

from oppo_actors.envs import mazes, mujoco
from oppo_actors.envs.gymnasium_factory import GymnasiumFactory
from oppo_actors.envs.registry import open_envs
from oppo_dist import Config, InputError, train
from tests.command_line import invoke

CORRIDOR = [[1, 1, 1, 1, 1], [1, "r", 0, "g", 1], [1, 1, 1, 1, 1]]
RIGHT = np.float32([1, 0])


def corridor(**kwargs):
    return open_envs({"env": "PointMaze_UMaze-v3", "env_kwargs": {"maze_map": CORRIDOR} | kwargs})


def walk_right(env, steps):
    """Return the score, and whether the episode ended."""
    score = 0
    for _ in range(steps):
        _, reward, terminated, _ = env.step(RIGHT)
        score += reward
        if terminated:
            break
    return score, terminated


def test_the_maps_that_reports_draw_have_the_walls_of_every_registered_maze():
    mujoco.register_for("PointMaze_UMaze-v3")
    specs = [spec for spec in gymnasium.registry.values() if "maze_map" in spec.kwargs]
    assert len(specs) >= 80
    for spec in specs:
        walls = ["".join("#" if cell == 1 else "." for cell in row) for row in spec.kwargs["maze_map"]]
        assert GymnasiumFactory.cell_map({"env": spec.id}) == walls, spec.id
    assert GymnasiumFactory.cell_map({"env": "CartPole-v1"}) is None


@pytest.mark.parametrize("name", ["PointMaze_Large-v3", "AntMaze_Medium-v5", "gymnasium_robotics:AntMaze_UMaze-v3"])
def test_an_episodes_cell_is_the_one_that_the_maze_itself_names(name):
    envs = open_envs({"env": name})
    env = envs.make()
    rows = envs.cell_map({"env": name})
    for seed in range(5):
        position = envs.info.split(env.reset(np.random.default_rng(seed))[None])["achieved_goal"][0]
        row, column = env._env.unwrapped.maze.cell_xy_to_rowcol(position)
        assert env.final_measures() == {"success": 0, "cells": [row * len(rows[0]) + column]}
        assert env.last_info()["position"] == (row, column) and rows[row][column] == "."


@pytest.mark.parametrize("is_continuing", [True, False])
def test_reaching_the_goal_is_a_success_whether_or_not_it_ends_the_episode(is_continuing):
    envs = corridor(continuing_task=is_continuing)
    env = envs.make()
    env.reset(np.random.default_rng(0))
    score, has_ended = walk_right(env, 150)
    assert (score > 1, has_ended) == (is_continuing, not is_continuing)
    assert env.final_measures() == {"success": 1, "cells": [6, 7, 8]}
    assert ("continuing_task=false" in " ".join(envs.protocol_lines())) == is_continuing
    settings = envs.stored_settings() | {"env": envs.name}
    assert envs.cell_map(settings) == ["#####", "#S.G#", "#####"]
    assert envs.score_range(envs.name, settings) == (None if is_continuing else (0, 1))


def test_a_restored_maze_has_the_same_goal_and_cells_and_goes_on_exactly():
    envs = corridor(reset_target=True, maze_map=[[1] * 6, [1, "r", "g", "g", "g", 1], [1] * 6])
    env, twin = envs.make(), envs.make()
    env.reset(np.random.default_rng(0))
    twin.reset(np.random.default_rng(1))
    assert walk_right(env, 100)[0] >= 1  # It has drawn another goal since.
    twin.restore(env.snapshot())
    assert twin.final_measures() == env.final_measures() and env.final_measures()["success"] == 1
    for _ in range(50):
        np.testing.assert_equal(twin.step(-RIGHT), env.step(-RIGHT))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, 1], [1]], "each a list of the same length"),
        (["###", "#r#"], "each a list of the same length"),
        ([["R", 0, "G"]], "holds 'R'"),
        ([[1, "c", 1]], "a start in another cell"),
        ([[1, "r", 1]], "needs a goal"),
    ],
)
def test_a_map_that_would_be_misread_or_would_hang_a_reset_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        Config(env="PointMaze_UMaze-v3", env_kwargs={"maze_map": rows})


def test_a_maze_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    corridor().make().close()
    assert not list(tmp_path.iterdir())


def test_mujoco_writes_no_log_into_the_working_directory(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        env = open_envs({"env": "InvertedPendulum-v5"}).make()
        env.reset(np.random.default_rng(0))
        env._env.unwrapped.data.qvel[0] = 1e20
        env.step(np.float32([0]))
    assert caplog.text.count("The simulation is unstable") == 1 and not list(tmp_path.iterdir())


def test_a_mazes_run_records_its_libraries_and_gets_a_heat_map(tmp_path):
    kwargs = {"maze_map": CORRIDOR, "max_episode_steps": 8}
    tiny = {"algo": "ppo", "runtime": "inline", "num_envs": 2, "rollout_steps": 16, "frames": 64, "ppo.minibatches": 1}
    run = train(Config(env="pointmaze_umaze-v3", env_kwargs=kwargs, **tiny), tmp_path / "run")
    assert {"mujoco", "gymnasium-robotics"} <= run.summary["versions"].keys()
    assert run.episodes["cell_ids"].to_pylist() == [[6]] * 8 and set(run.episodes["success"].to_pylist()) == {0}
    assert invoke("report", tmp_path / "run", "--out", tmp_path / "report").exit_code == 0
    assert list((tmp_path / "report").rglob("visits_pointmaze*.png"))


def test_without_the_extra_an_id_gives_its_install_line_and_a_map_is_still_known():
    code = """
import sys
sys.modules["mujoco"] = None
from oppo_actors.envs.registry import canonical_name, family_of
for name in "Hopper-v5", "PointMaze_UMaze-v3":
    try:
        canonical_name(name)
    except ValueError as error:
        print(error)
print(family_of(name).cell_map({"env": name})[2])
"""
    hopper, maze, row = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert all("needs MuJoCo: pip install 'oppo-dist[mujoco]'" in line for line in (hopper, maze))
    assert row == mazes.cell_map({"env": "AntMaze_UMaze-v5"})[2] == "###.#"
