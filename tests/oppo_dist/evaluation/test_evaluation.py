import json
import shutil
import subprocess
import sys

import cv2
import gymnasium
import numpy as np
import pytest
from PIL import Image
from scipy import stats

import oppo_dist
from oppo_actors.envs.gymnasium_maker import INDEX_ARGUMENT
from oppo_actors.envs.registry import open_envs
from oppo_actors.rollout.evaluation import play_episodes
from oppo_actors.rollout.evaluation_envs import env_stream
from oppo_actors.rollout.policy import RandomPolicy
from oppo_actors.streams import Purpose, stream
from oppo_dist.evaluation.agent import open_agent
from oppo_dist.evaluation.film import LINE_HEIGHT
from oppo_dist.evaluation.novelty import novelty_trace, open_scorer
from oppo_dist.evaluation.scores import mean_interval
from oppo_dist.evaluation.video import PLOT_HEIGHT
from oppo_dist.store.folder import Folder
from tests.command_line import invoke

SMALL = {"runtime": "inline", "learner_threads": 1, "num_envs": 4, "rollout_steps": 16}
TILE = SMALL | {"env": "bandit_tile", "frames": 256, "tile.map": "g..S..G\n.......\n"}
BONUS = """\
import pathlib
import oppo_dist

pathlib.Path(__import__("os").environ["MARK"]).touch()

class ByAction(oppo_dist.OnlineBonus):
    def update(self, batch):
        return 1.0 + batch.action
"""


class ShortOrLong(gymnasium.Env):
    """Instances alternate: 10 steps for nothing, or 1,000 steps for 100."""

    observation_space, action_space, made = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2), 0

    def __init__(self):
        ShortOrLong.made += 1
        self.length, self.prize = (10, 0) if self.made % 2 else (1000, 100)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, self.prize * (self.steps == self.length), self.steps == self.length, False, {}


def trained(out, **settings):
    oppo_dist.train(oppo_dist.Config(**settings), out)
    return out


def evaluate(*arguments):
    result = invoke("eval", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def tile(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("tile"), **TILE, bonus="count", keep_at=[128])


@pytest.fixture(scope="module")
def game(tmp_path_factory):
    settings = {"bonus": {"warmup_steps": 4}, "ppo.epochs": 1, "atari.max_frames": 600, "network": "nature"}
    return trained(tmp_path_factory.mktemp("game"), **SMALL | {"rollout_steps": 4}, **settings, env="alien", frames=64)


@pytest.mark.parametrize("episodes", [4, 16])
def test_short_episodes_are_not_favoured(tmp_path, monkeypatch, episodes):
    monkeypatch.setitem(
        gymnasium.registry, "ShortOrLong-v0", gymnasium.envs.registration.EnvSpec("ShortOrLong-v0", ShortOrLong)
    )
    run = trained(tmp_path, **SMALL, env="ShortOrLong-v0", algo="ppo", frames=64)
    record = evaluate(run, "--episodes", episodes)
    assert (record["mean"], len(record["episodes"])) == (50, episodes)
    assert "needs pictures" in invoke("eval", run, "--video", tmp_path / "a.gif").stderr


def test_an_environment_with_no_end_is_cut_off(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "oppo_actors.envs.gymnasium_factory.GymnasiumFactory.max_evaluation_steps", 5
    )  # The goal is 13 moves away.
    run = trained(tmp_path, **SMALL, env="CliffWalking-v1", algo="ppo", frames=64)
    assert [(each["length"], each["truncated"]) for each in evaluate(run, "--episodes", 9)["episodes"]] == [
        (5, True)
    ] * 9


def test_evaluation_shares_no_stream_with_training_or_between_its_environments():
    seeds, groups = range(5), range(32)
    training = {
        stream(seed, purpose, group, round_).integers(2**63)
        for seed in seeds
        for purpose in (Purpose.FIRST_RESET, Purpose.ENV, Purpose.ACT, Purpose.WARMUP_RESET, Purpose.WARMUP)
        for group in groups
        for round_ in (0, 1)
    }
    policies = {stream(seed, Purpose.EVALUATE).integers(2**63) for seed in seeds}
    envs = {env_stream(seed, env).integers(2**63) for seed in seeds for env in groups}
    assert len(envs) == 160
    assert not envs & (training | policies)


def test_the_same_seed_gives_the_same_episodes_and_the_run_is_left_alone(tile):
    def files():
        return {path: path.stat().st_mtime_ns for path in tile.rglob("*")}

    before, first = files(), evaluate(tile, "--episodes", 11)
    assert first == evaluate(tile, "--episodes", 11)
    assert first["episodes"] != evaluate(tile, "--episodes", 11, "--seed", 1)["episodes"]
    assert [each["env"] for each in first["episodes"]] == [0, 0, 1, 1, 2, 2, 3, 4, 5, 6, 7]
    assert len({each["score"] for each in first["episodes"] if not each["truncated"]}) > 5
    assert first["weights_sha256"] == oppo_dist.load_run(tile).summary["weights_sha256"]
    assert files() == before


def test_scores_are_raw_and_equal_a_plain_gymnasium_loops(game):
    env, policy, score, length, is_over = oppo_dist.make_env("alien"), oppo_dist.load_run(game).policy(), 0, 0, False
    env.np_random = env_stream(0, 0)
    observation, _ = env.reset()
    while not is_over and length < 150:
        observation, reward, is_over, _, _ = env.step(policy.act(observation))
        score, length = score + reward, length + 1
    (episode,) = evaluate(game, "--episodes", 1)["episodes"]
    assert (episode["score"], episode["length"], episode["truncated"]) == (score, 150, True)
    assert score >= 20 and score % 10 == 0  # Alien pays tens, which training clips to ones.


def test_the_interval_is_students():
    assert mean_interval([1, 3]) == pytest.approx((2 - 12.7062, 2 + 12.7062), abs=1e-4)
    scores = np.random.default_rng(0).gamma(1, 100, 30)
    assert mean_interval(scores.tolist()) == pytest.approx(tuple(stats.ttest_1samp(scores, 0).confidence_interval()))
    assert mean_interval([7]) is None


def test_kept_weights_are_those_of_a_run_that_stopped_there(tile, tmp_path):
    shorter = evaluate(trained(tmp_path, **TILE | {"frames": 128}, bonus="count"))
    kept = evaluate(tile, "--at", "0.128k")
    assert kept | {"run": ""} == shorter | {"run": ""}
    assert kept["weights_sha256"] != evaluate(tile)["weights_sha256"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--at", "1M"], "it kept them at 128"),
        (["--at", "soon"], "--at"),
        (["--episodes", "0"], "--episodes"),
        (["--video", "film.avi"], ".gif or .mp4"),
        (["--video", "/no/such/folder/film.gif"], "cannot write"),
    ],
)
def test_bad_input_is_refused_before_any_episode(tile, arguments, message):
    result = invoke("eval", tile, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_an_online_bonus_goes_on_from_where_training_left_it(tile):
    agent = open_agent(Folder(tile), None, trust=False)
    # Up from the top row goes nowhere, so each step is one more visit to the start.
    visits = 1 / novelty_trace(agent, open_scorer(agent, trust=False), [0] * 5, seed=0)
    assert np.diff(visits) == pytest.approx([1] * 4, abs=1e-3)
    assert visits[0] > 10


def test_a_video_shows_the_first_episode_with_the_novelty_under_the_game(game, tmp_path):
    for name in ("film.GIF", "film.mp4"):
        assert invoke("eval", game, "--episodes", 1, "--video", tmp_path / name).exit_code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["film.GIF", "film.mp4"]
    assert cv2.VideoCapture(str(tmp_path / "film.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 150

    agent = open_agent(Folder(game), None, trust=False)
    env, rng = agent.envs.make(), env_stream(0, 0)
    env.reset(rng)
    for action in play_episodes(agent.policy(), agent.envs, agent.experiment.num_envs, 1, seed=0)[0].actions:
        env.step(action, rng)
    with Image.open(tmp_path / "film.GIF") as film:
        assert (film.n_frames, film.size) == (150, (320, 210 + 2 * LINE_HEIGHT + PLOT_HEIGHT))
        film.seek(149)
        last = np.array(film.convert("RGB"), int)
    assert np.abs(last[:210, ::2] - env.ale.getScreenRGB()).max() < 32  # A GIF's palette is near, and not exact.
    assert (last[-PLOT_HEIGHT:, :, 0] > 200).any(axis=0).sum() > 300  # The trace spans the width.


def test_a_runs_own_bonus_file_is_executed_only_on_trust(tmp_path, monkeypatch):
    mark = tmp_path / "executed"
    monkeypatch.setenv("MARK", str(mark))
    (tmp_path / "mine.py").write_text(BONUS)
    run = trained(tmp_path / "run", **TILE, bonus=f"{tmp_path}/mine.py:ByAction")
    for name in [name for name in sys.modules if name.startswith("oppo_user_")]:
        monkeypatch.delitem(sys.modules, name)
    mark.unlink()

    def film(folder, *flags):
        return invoke("eval", folder, "--episodes", 1, "--video", tmp_path / "film.gif", *flags)

    def height():
        with Image.open(tmp_path / "film.gif") as image:
            return image.height

    assert "--trust" in film(run).stderr
    edited, without_trace = shutil.copytree(run, tmp_path / "edited"), height()
    (edited / "bonus.py").write_text(BONUS + "# Edited.\n")
    assert "not the file that the run trained with" in film(edited, "--trust").stderr
    assert not mark.exists()
    assert film(run, "--trust").exit_code == 0
    assert mark.exists()
    assert height() == without_trace + LINE_HEIGHT + PLOT_HEIGHT


def test_it_works_where_ray_cannot_be_imported(tile):
    code = "import sys; sys.modules['ray'] = None; from oppo_dist.cli.main import app; app()"
    result = subprocess.run([sys.executable, "-c", code, "eval", tile], capture_output=True, text=True, check=True)
    assert "over 32 episodes; 95% interval" in result.stdout


class CountsItsEpisodes(gymnasium.Env):
    """Each episode has one step, whose reward is the number of episodes that this copy has begun."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, **_index):
        self.episodes = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes += 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(self.episodes), True, False, {}


def test_environments_that_differ_by_index_are_made_afresh_for_each_episode(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("CountsItsEpisodes-v0", CountsItsEpisodes, kwargs={INDEX_ARGUMENT: 0})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    envs = open_envs({"env": spec.id})
    played = play_episodes(RandomPolicy(envs.info.actions), envs, num_envs=4, episodes=16, seed=0)
    assert [episode.score for episode in played] == [1.0] * 16
