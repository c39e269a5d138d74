"""A task that tells its target in a sentence gives the agent that sentence, and any other task stays as it was."""

import zlib

import gymnasium
import numpy as np
import pytest
import torch
from minigrid.core.constants import COLOR_NAMES
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.minigrid_env import MiniGridEnv
from torch import nn

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.envs.observations.sentences import MAX_WORDS, Tokenize
from oppo_dist import Config, Encoder, InputError, make_env, train
from oppo_dist.engine.start.code_checks import try_users_code
from tests.command_line import invoke

INLINE = {"algo": "ppo", "runtime": "inline", "learner_threads": 1}
SMALL = INLINE | {"num_envs": 8, "rollout_steps": 8, "frames": 128, "ppo.minibatches": 2}
FETCH = "MiniGrid-Fetch-5x5-N2-v0"
SAME_WORDS = ["put the key on the ball", "put the ball on the key"]


class Order(MiniGridEnv):
    """One step pays for the action that the mission names. Nothing in the grid tells which it is."""

    def __init__(self, missions: tuple[str, ...] = tuple(SAME_WORDS)):
        super().__init__(MissionSpace(lambda: "obey"), grid_size=3, max_steps=1, agent_view_size=3)
        self.action_space = gymnasium.spaces.Discrete(2)
        self.missions = missions

    def _gen_grid(self, width, height):
        self.grid = Grid(width, height)
        self.agent_pos, self.agent_dir = (1, 1), int(self.np_random.integers(4))
        self.grid.wall_rect(0, 0, 3, 1)
        self.wanted = int(self.np_random.integers(2))
        self.mission = self.missions[self.wanted]

    def step(self, action):
        return self.gen_obs(), float(action == self.wanted), True, False, {}


class BagOfTokens(Encoder):
    def __init__(self, env):
        super().__init__(env)
        self.split = env.split
        self.tokens = nn.Embedding(256, 8, padding_idx=0)

    def forward(self, observations):
        return self.tokens(self.split(observations)["mission"].long()).sum(1)


def part_names(**settings):
    return [part.name for part in Config(**INLINE | settings).resolved.envs.info.layout]


def late_score(run):
    return np.mean(run.episodes["score"].to_pylist()[-200:])


def test_a_sentence_has_two_tokens_for_each_word_and_mark():
    hashes = [zlib.crc32(word.encode()) for word in ("go", ",", "café")]
    expected = [token for each in hashes for token in (1 + each % 255, 1 + each // 255 % 255)]
    assert Tokenize()("go,  café").tolist() == expected + [0] * 154
    assert not Tokenize()("").any()


def test_no_two_of_minigrids_words_have_the_same_tokens():
    words = "a after and ball behind box door fetch front get go in key left must near next object of on open pick put "
    words = [*(words + "right the then to up you your ,").split(), *COLOR_NAMES]
    assert len({Tokenize()(word).tobytes() for word in words}) == len(words)


@pytest.mark.parametrize(
    "env", [FETCH, "MiniGrid-GoToDoor-5x5-v0", "MiniGrid-GoToObject-6x6-N2-v1", "BabyAI-BossLevel-v0"]
)
def test_a_mission_that_varies_is_given_beside_the_view(env):
    ours, theirs = make_env(env), gymnasium.make(env)
    observation, _ = ours.reset(seed=0)
    expected, _ = theirs.reset(seed=int(np.random.default_rng(0).integers(2**32)))
    assert observation.dtype == np.uint8
    np.testing.assert_array_equal(observation[:147].reshape(3, 7, 7), expected["image"].transpose(2, 0, 1))
    np.testing.assert_array_equal(observation[147:], Tokenize()(expected["mission"]))
    assert make_env(env, missions=False).observation_space.shape == (3, 7, 7)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "MiniGrid-DoorKey-5x5-v0"},
        {"env": "MiniGrid-KeyCorridorS3R1-v0"},
        {"env": "MiniGrid-UnlockPickup-v0"},
        {"env": "BabyAI-OneRoomS8-v0"},
        {"env": FETCH, "env_wrappers": "minigrid.wrappers:ImgObsWrapper"},
        {"env": FETCH, "missions": False},
    ],
    ids=["constant", "one ball", "one box", "one mission", "dropped by a wrapper", "turned off"],
)
def test_a_mission_that_is_not_needed_is_left_out(settings):
    assert Config(**settings).resolved.envs.info.observation_shape == (3, 7, 7)


def test_missions_can_be_turned_on_only_where_there_is_one():
    assert part_names(env="BabyAI-OneRoomS8-v0", missions=True) == ["image", "mission"]
    assert Config(env="CartPole-v1", missions=False) == Config(env="CartPole-v1")
    for env in "CartPole-v1", "bandit_tile":
        with pytest.raises(InputError, match="missions would be ignored"):
            Config(env=env, missions=True)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rnn": "gru", "rnn_width": 16},
        {"network": BagOfTokens, "env_kwargs.missions": ["左", "右"], "lr": 0.01},
        pytest.param({"env_wrappers": "minigrid.wrappers:FlatObsWrapper"}, marks=pytest.mark.long),
        pytest.param({"env_wrappers": "minigrid.wrappers:RGBImgPartialObsWrapper"}, marks=pytest.mark.long),
        pytest.param({"network": "impala"}, marks=pytest.mark.long),
    ],
    ids=["default", "recurrent", "own network", "letters", "pixels", "impala"],
)
def test_the_agent_learns_what_only_the_mission_tells(tmp_path, settings):
    assert late_score(train(Config(env=Order, **SMALL | {"frames": 2048} | settings), tmp_path)) > 0.9


@pytest.mark.parametrize("algo", ["rainbow", "bootstrapped_dqn", "ube", "pqn"])
@pytest.mark.long
def test_so_does_every_q_learner(tmp_path, algo):
    run = train(Config(env=Order, **INLINE | {"algo": algo, "frames": 6000}), tmp_path)
    assert_obeys(run.policy(), make_env(Order))


def assert_obeys(policy, env):
    rewards = [env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(40)]
    assert np.mean(rewards) > 0.9


def test_a_trained_policy_obeys_in_python_and_as_an_export(tmp_path):
    import onnxruntime

    run = train(Config(env=Order, **SMALL | {"frames": 2048}), tmp_path / "run")
    assert_obeys(run.policy(), make_env(Order))
    exported = invoke("export", tmp_path / "run", tmp_path / "policy.onnx", "--trust")
    assert exported.exit_code == 0, exported.stderr
    assert "zlib.crc32" in exported.stdout
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    rows = np.stack([np.concatenate([np.zeros(27, np.uint8), Tokenize()(mission)]) for mission in SAME_WORDS])
    assert session.run(["logits"], {"observations": rows})[0].argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize(
    "bonus",
    [
        pytest.param(name, marks=() if name in ("count", "cfn") else pytest.mark.long)
        for name in BUILT_IN_BONUSES
        if name not in ("cts", "pixelcnn")  # They need images.
    ],
)
def test_a_built_in_bonus_sees_the_view_alone(tmp_path, bonus):
    """What an episode shows does not depend on the agent, so the two runs differ only in their missions."""

    def first_novelty(*missions):
        settings = SMALL | {"frames": 64, "bonus": bonus, "env_kwargs.missions": missions, "missions": True}
        run = train(Config(env=Order, **settings), tmp_path / missions[1])
        return run.metrics["novelty_mean"][0].as_py()

    assert first_novelty("left", "right") == pytest.approx(first_novelty("go", "go"), rel=1e-3)


def test_the_normaliser_leaves_the_tokens_alone():
    from oppo_learners.encoders.normalizer import Normalizer

    env = Config(env=FETCH, env_wrappers="minigrid.wrappers:MoveActionWrapper").resolved.envs.info
    observations = torch.full((2, *env.observation_shape), 200.0)
    parts = env.split(Normalizer(env)(observations))
    assert (parts["mission"] == 200).all() and (parts["direction"] == 10).all()


@pytest.mark.parametrize("settings", [{"network": "mlp"}, {"pictures": "flat"}])
def test_a_new_run_that_could_not_read_its_mission_is_refused(settings):
    with pytest.raises(InputError, match=r"cannot read the mission of .* pictures=flat"):
        try_users_code(Config(env=FETCH, **settings).resolved)
    with pytest.raises(InputError, match="cannot read the mission"):
        Config(env=FETCH, missions=True, **settings)
    try_users_code(Config(env=FETCH, missions=False, **settings).resolved)


def test_a_mission_that_is_too_long_is_refused():
    with pytest.raises(InputError, match=f"at mission of 81 words and punctuation marks, .* may have {MAX_WORDS}"):
        try_users_code(Config(env=Order, env_kwargs={"missions": ["go", "go " * 81]}).resolved)


def test_a_run_from_before_the_setting_goes_on_without_its_mission():
    stored = Config(env=FETCH, missions=False, **SMALL).to_dict()
    del stored["missions"]
    config = Config(**stored)
    assert config.resolved.envs.info.observation_shape == (3, 7, 7)
    assert "missions" not in config.resolved.experiment.model_dump(exclude_defaults=True)  # So its hash stays.
    assert config.replace(lr=0.1)["missions"] is False


def test_a_policy_moves_to_a_task_with_other_words_but_not_to_one_without_missions(tmp_path):
    train(Config(env="BabyAI-GoToLocalS5N2-v0", **SMALL), tmp_path / "parent")
    branch = SMALL | {"start_from": tmp_path / "parent"}
    train(Config(env=FETCH, **branch), tmp_path / "fetch")
    with pytest.raises(InputError, match="missions: True there, False here"):
        train(Config(env="BabyAI-OneRoomS8-v0", **branch), tmp_path / "refused")
    train(Config(env="BabyAI-OneRoomS8-v0", missions=True, **branch), tmp_path / "constant")
