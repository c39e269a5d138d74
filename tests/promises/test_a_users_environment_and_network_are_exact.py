"""One file holds an environment, a wrapper and a network with dropout and BatchNorm. No worker can see it."""

import shutil
import signal

import pytest
import yaml

from oppo_dist import Config, load_run, train
from tests.command_line import invoke
from tests.promises.driver import Driver
from tests.small_runs import LIGHT_RAINBOW, assert_same_result, train_until

SOURCE = """\
import gymnasium
import numpy as np
from torch import nn
from oppo_dist import Encoder

class Walk(gymnasium.Env):
    def __init__(self, size=3):
        self.observation_space, self.action_space = gymnasium.spaces.Box(-99, 99, (size,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=self.observation_space.shape)
        return self.place, {}

    def step(self, action):
        self.place = self.place + self.np_random.normal(action - 0.5, size=self.place.shape)
        return self.place, self.place[0], abs(self.place[0]) > 3, False, {}

class Delay(gymnasium.Wrapper):
    def __init__(self, env, first: int):
        super().__init__(env)
        self.first = first

    def reset(self, **keywords):
        self.waiting = self.first
        return super().reset(**keywords)

    def step(self, action):
        action, self.waiting = self.waiting, action
        return super().step(action)

class Net(Encoder):
    def __init__(self, env, width: int):
        super().__init__(env)
        self.layers = nn.Sequential(nn.Linear(env.observation_shape[0], width), nn.BatchNorm1d(width), nn.Dropout(0.1))
        self.unused = nn.Linear(1, 1)

    def forward(self, observations):
        return self.layers(observations).tanh()
"""
RECURRENT = {"rnn": "gru", "rnn_width": 8, "ppo": {"epochs": 1, "minibatches": 2, "popart": True}}


def own_config(folder, **more):
    folder.mkdir()
    (file := folder / "mine.py").write_text(SOURCE)
    parts = {"env": f"{file}:Walk", "env_kwargs": {"size": 2, "max_episode_steps": 11}, "normalize_observations": True}
    parts |= {"env_wrappers": [{f"{file}:Delay": {"first": 1}}], "network": f"{file}:Net", "network_kwargs.width": 8}
    sizes = {"num_envs": 4, "group_size": 2, "rollout_steps": 8, "frames": 192, "bonus": "count", "runtime": "inline"}
    return Config(**parts | sizes | more)


@pytest.mark.parametrize(
    "agent", [RECURRENT, pytest.param(LIGHT_RAINBOW, marks=pytest.mark.long)], ids=["oppo gru", "rainbow"]
)
def test_inline_two_actors_and_a_resume_agree(tmp_path, local_ray, agent):
    inline = own_config(tmp_path / "code", **agent)
    on_ray = inline.replace(runtime="ray", actors=2)
    shutil.rmtree(tmp_path / "code")
    expected = train(inline, tmp_path / "inline")
    train_until(inline, tmp_path / "moved", 3)
    assert_same_result(train(on_ray, tmp_path / "moved"), expected)


@pytest.mark.long
def test_a_killed_run_on_ray_resumes_to_the_same_weights_without_the_users_folder(tmp_path):
    inline = own_config(tmp_path / "code", **RECURRENT, frames=6400, checkpoint_every=320)
    expected, driver = train(inline, tmp_path / "inline"), Driver(inline.replace(runtime="ray", actors=2), tmp_path)
    driver.start()
    driver.wait_until((driver.out / "summary.json").exists)
    shutil.rmtree(tmp_path / "code")
    driver.wait_for_checkpoint_after(0)
    driver.process.send_signal(signal.SIGKILL)
    driver.process.wait()
    assert load_run(driver.out).summary["frames"] < 6400
    driver.arguments = "train", str(driver.out / "config.yaml"), "--out", str(driver.out)
    driver.start()
    assert driver.process.wait() == 0, driver.process.stdout.read()
    assert_same_result(load_run(driver.out), expected)


@pytest.mark.long
def test_two_learners_share_sequences_and_agree_on_batchnorm(tmp_path, local_ray):
    config = own_config(tmp_path / "code", **RECURRENT | {"ppo": {"minibatches": 4}}, runtime="ray", learners=2)
    train_until(config, tmp_path / "resumed", 3)
    assert_same_result(train(config, tmp_path / "resumed"), train(config, tmp_path / "whole"))


@pytest.mark.long
def test_a_study_takes_them_from_its_own_folder_and_can_move(tmp_path, local_ray):
    config = own_config(tmp_path / "code", **RECURRENT, frames=64)
    base = {key: value for key, value in config._given.items() if key not in ("env", "frames", "env_kwargs.size")}
    study = {"envs": ["mine.py:Walk"], "seeds": [0], "frames": 64, "base": base, "methods": {"mine": {}}}
    text = yaml.safe_dump(study | {"grid": {"env_kwargs.size": [2, 3]}}).replace(f"{tmp_path}/code/", "")
    (tmp_path / "code/study.yaml").write_text(text)
    (tmp_path / "code/mine.py").write_text(SOURCE.replace("self.place, {}", "self.place"))
    refusal = invoke("study", tmp_path / "code/study.yaml", "--out", tmp_path / "study")
    assert refusal.exit_code == 2 and "method mine: mine.py:Walk's reset must return" in refusal.stderr
    (tmp_path / "code/mine.py").write_text(SOURCE)
    assert invoke("study", tmp_path / "code/study.yaml", "--out", tmp_path / "study").exit_code == 0
    (tmp_path / "code").rename(tmp_path / "moved")
    assert invoke("study", tmp_path / "moved/study.yaml", "--out", tmp_path / "study").exit_code == 0
    first, _ = sorted((tmp_path / "study").rglob("summary.json"))
    assert_same_result(load_run(first.parent), train(config, tmp_path / "alone"))
    report = invoke("report", tmp_path / "study", "--out", tmp_path / "report")
    assert report.exit_code == 0 and "in 2 tasks" in report.stdout
    assert "mine.py:Walk size=3" in (tmp_path / "report/tables/scores_final.csv").read_text("utf-8")


def test_rllib_trains_them_and_its_checkpoint_needs_no_file(tmp_path, local_ray):
    from oppo_dist.rllib import OPPO, OPPOConfig

    config = own_config(tmp_path / "code", **RECURRENT, frames=64)
    settings = {key: value for key, value in config._given.items() if key.split(".")[0] not in ("env", "env_kwargs")}
    del settings["runtime"], settings["frames"]
    built = OPPOConfig().environment(f"{tmp_path}/code/mine.py:Walk", env_config={"size": 2, "max_episode_steps": 11})
    algorithm = built.training(settings=settings).debugging(seed=0).build_algo()
    algorithm.train()
    algorithm.save_to_path(tmp_path / "first")
    algorithm.stop()
    shutil.rmtree(tmp_path / "code")
    algorithm = OPPO.from_checkpoint(tmp_path / "first")
    algorithm.train()
    assert_same_result(
        load_run(f"{algorithm.save_to_path(tmp_path / 'second')}/run"), train(config, tmp_path / "alone")
    )
    assert algorithm.evaluate()["env_runners"]["episode_len_mean"] <= 11

    module, observations = algorithm.get_module(), [[[0.0, 1.0], [2.0, 0.0]]]
    state = {name: each[None] for name, each in module.get_initial_state().items()}
    whole = module.forward_inference({"obs": observations, "state_in": state})
    for step, observation in enumerate(observations[0]):
        one = module.forward_inference({"obs": [[observation]], "state_in": state})
        assert one["action_dist_inputs"][0, 0].equal(whole["action_dist_inputs"][0, step])
        state = one["state_out"]
    algorithm.stop()
