"""Videos from an environment's own `render`."""

import json
import os
import subprocess

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from PIL import Image

from oppo_actors.envs import mujoco
from oppo_actors.envs.deep_sea import DeepSea
from oppo_dist import Config, train
from tests.command_line import COMMAND, invoke

TINY = {"algo": "ppo", "runtime": "inline", "learner_threads": 1, "num_envs": 1, "rollout_steps": 4, "frames": 4}
TINY |= {"ppo.epochs": 1, "ppo.minibatches": 1}


class Lamp(gymnasium.Env):
    """Five steps with random rewards. It declares no render modes, and its red lamp flickers by its own generator."""

    observation_space = Box(0, 1, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, fault: str = ""):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation_space.low, {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.low, self.np_random.random() + action[0], self.steps >= 5, False, {}

    def render(self):
        self.steps += self.fault == "moves"
        if self.fault == "text":
            return "a lamp"
        return np.full((4 + self.steps, 8, 4), (self.np_random.integers(200, 256), 0, 0, 255), np.uint8)


class SeenLamp(Lamp):
    observation_space = Box(0, 255, (6, 6, 3), np.uint8)


def trained(folder, **settings):
    train(Config(**TINY | settings), folder / "run")
    return folder / "run"


def film(run):
    return invoke("eval", run, "--episodes", 1, "--json", "--trust", "--video", run.parent / "film.gif")


def last_screen(run):
    """Return the video's number of pictures, how long each lasts, and the top of the last."""
    with Image.open(run.parent / "film.gif") as video:
        video.seek(video.n_frames - 1)
        return video.n_frames, video.info["duration"], np.array(video.convert("RGB"), int)[:150]


def test_an_untidy_render_is_filmed_and_changes_no_score(tmp_path):
    run = trained(tmp_path, env=Lamp, bonus="icm")
    result = film(run)
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout == invoke("eval", run, "--episodes", 1, "--json", "--trust").stdout
    pictures, _, screen = last_screen(run)
    assert pictures == 5 and (screen[..., 0] > 180).all() and (screen[..., 1:] < 30).all()


def test_a_render_that_changes_the_episode_draws_a_warning(tmp_path):
    result = film(trained(tmp_path, env=Lamp, env_kwargs={"fault": "moves"}))
    assert json.loads(result.stdout)["episodes"][0]["length"] == 5
    assert "the video departs from the episode that was scored" in result.stderr


def test_a_render_that_gives_no_picture_is_refused_before_any_episode(tmp_path):
    result = film(trained(tmp_path, env=Lamp, env_kwargs={"fault": "text"}))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "render should return a picture [height, width, 3], and returned 'a lamp'" in result.stderr


def test_an_agent_that_sees_pictures_is_filmed_even_so(tmp_path):
    result = film(trained(tmp_path, env=SeenLamp, env_kwargs={"fault": "text"}))
    assert result.exit_code == 0 and "shows what the agent sees" in result.stderr


def test_deep_sea_shows_its_divers_path(tmp_path):
    sea = DeepSea(size=3)
    sea.reset()
    sea.step(sea._right_action[0, 0])
    path, rock, _, water, diver, _, _, _, treasure = map(tuple, sea.render().reshape(9, 3))
    assert len({path, rock, water, diver, treasure}) == 5

    run = trained(tmp_path, env="deep_sea", env_kwargs={"size": 6})
    assert film(run).exit_code == 0
    assert last_screen(run)[:2] == (6, 200)


def test_mountain_car_is_filmed_at_its_own_pace(tmp_path):
    run = trained(tmp_path, env="MountainCarContinuous-v0", env_kwargs={"max_episode_steps": 7})
    assert json.loads(film(run).stdout)["episodes"][0]["length"] == 7
    pictures, milliseconds, screen = last_screen(run)
    assert (pictures, milliseconds) == (7, 30) and screen.min() < 100 and np.median(screen) > 240


def test_without_opengl_mujoco_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(mujoco, "_can_draw", lambda _backend: False)
    result = film(trained(tmp_path, env="Hopper-v5"))
    assert (result.exit_code, result.stdout) == (2, "") and "apt-get install libosmesa6" in result.stderr


@pytest.mark.long
@pytest.mark.parametrize("env", ["Hopper-v4", "PointMaze_UMaze-v3"])
def test_mujoco_is_filmed_without_a_display(tmp_path, env):
    if not any(map(mujoco._can_draw, ("egl", "osmesa"))):
        pytest.skip("this machine has neither EGL nor OSMesa")
    run = trained(tmp_path, env=env, env_kwargs={"max_episode_steps": 4})
    headless = {key: value for key, value in os.environ.items() if not key.endswith(("DISPLAY", "MUJOCO_GL"))}
    arguments = ["eval", run, "--episodes", "1", "--json"]
    result = subprocess.run([*COMMAND, *arguments, "--video", tmp_path / "film.gif"], env=headless, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout.decode() == invoke(*arguments).stdout
    pictures, _, screen = last_screen(run)
    assert pictures == 4 and screen.std() > 10
