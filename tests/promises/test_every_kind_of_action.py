"""Boxes, several choices and bits: they are learned with the defaults, and get the same weights anywhere."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from oppo_actors.rollout.transitions import Transitions
from oppo_dist import Config, InputError, Learner, train
from tests.action_tasks import SPACES, Aim
from tests.learners.building import Agent
from tests.promises.faults import ENDLESS_ROUNDS, Saboteur
from tests.promises.test_several_learners import first_gradients
from tests.small_runs import assert_same_result, train_until
from tests.tasks import AIM

POLICY_GRADIENT = f"{Path(__file__).parents[2]}/examples/policy_gradient.py:PolicyGradient"
KINDS = "unequal", "choices", "bits"


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def aiming(space, rounds, **settings):
    sizes = {"num_envs": 8, "group_size": 4, "rollout_steps": 16, "frames": rounds * 128, "runtime": "inline"}
    return Config(**{"algo": "ppo", "env": AIM, "env_kwargs.space": space} | sizes | settings)


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        *((space, {}) for space in SPACES),
        ("unequal", {"cpu_kernels": "off"}),
        *((kind, {"rnn": "gru"}) for kind in KINDS),
    ],
    ids=str,
)
def test_before_its_first_update_the_learner_has_the_actors_log_probabilities(space, settings):
    """In the third round, so after updates of the weights and of the normaliser."""
    agent = Agent(algo="ppo", env=AIM, env_kwargs={"space": space}, lr=0.003, **{"ppo.epochs": 2}, **settings)
    agent.train(2)
    segment = agent.play(2)
    network = agent.learner.network
    batch = Transitions.of(segment)
    with torch.no_grad():
        if network.core is None:
            features, _ = network.features(batch.state, None)
        else:
            hidden = torch.tensor(segment.first_memory["hidden"])
            features, _ = network.unroll(batch.state, hidden, torch.tensor(segment.ended))
        outputs = network.heads(features)
        log_probs = agent.info.actions.distribution(outputs.policy).log_prob(batch.action)
    np.testing.assert_allclose(log_probs, segment.extras["log_probs"].ravel(), atol=1e-5)
    np.testing.assert_allclose(outputs.value, segment.extras["values"].reshape(-1, 1), rtol=1e-4)
    metrics = agent.learner.learn(segment, 2).metrics
    assert abs(metrics["first_approx_kl"]) < 1e-7 < metrics["approx_kl"]


def test_the_unclipped_sample_is_stored():
    """`Aim` itself checks that it gets the clipped one."""
    actions = Agent(algo="ppo", env=AIM).play(0).actions
    assert actions.min() < -1.5 and actions.max() > 1.5


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        ("unequal", {}),
        ("choices", {}),
        *(long(space, {}) for space in SPACES if space not in ("unequal", "choices")),
        *(long(kind, {"algo": "oppo", "rnn": "gru"}) for kind in KINDS),
    ],
    ids=str,
)
def test_the_defaults_learn(tmp_path, space, settings):
    rounds = 100 if isinstance(SPACES[space][0], Box) else 15  # The deviation must shrink before the mean can be exact.
    assert_learns(aiming(space, rounds, gamma=0, **settings), tmp_path)


@pytest.mark.parametrize("space", ["unequal", long("choices"), long("bits")])
def test_a_whole_learner_of_a_users_learns(tmp_path, space):
    assert_learns(aiming(space, 200, algo=POLICY_GRADIENT, gamma=0), tmp_path)


def assert_learns(config, out):
    """No policy that ignores the gauge scores above 750 on average."""
    run = train(config.replace(eval_every=config["frames"], eval_episodes=20, eval_greedy=True), out)
    assert run.evaluations["score"].to_numpy().mean() > 850

    env = Aim(config["env_kwargs.space"])  # It refuses any action that is not in its own space.
    policy = run.policy()
    policy.reset()
    observation, _ = env.reset(seed=0)
    for _ in range(5):
        observation, *_ = env.step(policy.act(observation))


@pytest.mark.parametrize("space", SPACES)
def test_a_run_resumes_in_mid_episode(tmp_path, space):
    config = aiming(space, 3, **{"ppo.epochs": 1})
    train_until(config, tmp_path / "resumed", 2)
    assert_same_result(train(config, tmp_path / "resumed"), train(config, tmp_path / "whole"))


def test_a_branch_with_other_num_envs_scales_its_rewards_by_the_return_anew(tmp_path):
    config = aiming("box", 1)
    parent = train(config, tmp_path / "parent")
    child = train(
        config.replace(num_envs=4, start_from=parent.path, eval_every=64, eval_episodes=3), tmp_path / "child"
    )
    assert child.summary["status"] == "done" and len(child.evaluations) == 2 * 3


class Cloning(Learner):
    """Acts at random, and learns from a replay to predict those actions."""

    def __init__(self, env):
        super().__init__(env)
        encoder, features = self.build_encoder()
        self.network = torch.nn.Sequential(encoder, torch.nn.Linear(features, env.actions.encoding_size))
        self.add_replay(capacity=400, batch_size=8)

    def act(self, inputs, rng):
        return self.env.actions.sample(rng, len(inputs.observations))

    def update(self, experience):
        self.store_in_replay(experience)
        self.train_on_replay(experience, min_replay_steps=64, steps_per_update=32)

    def loss(self, batch):
        self.log("largest_code", self.env.actions.encode(batch.action).abs().amax(1))
        return self.env.actions.prediction_loss(self.network(batch.state), batch.action)


@pytest.mark.parametrize("space", ["narrow", "scalar", "choices", "bits"])
def test_a_replay_holds_any_actions_across_a_resume(tmp_path, space):
    config = aiming(space, 4, algo=Cloning)
    train_until(config, tmp_path / "resumed", 2)
    resumed = train(config, tmp_path / "resumed")
    assert_same_result(resumed, train(config, tmp_path / "whole"))
    if space == "narrow":  # Rounded to float32, every action would lie on a bound.
        assert 0.5 < resumed.metrics["algo_largest_code"][-1].as_py() < 0.9


def hopping(rounds, **settings):
    pytest.importorskip("mujoco")
    sizes = {"num_envs": 4, "group_size": 2, "rollout_steps": 16, "frames": rounds * 64, "ppo.epochs": 2}
    return Config(**{"algo": "ppo", "env": "Hopper-v5", "runtime": "inline"} | sizes | settings)


@pytest.mark.parametrize(
    "settings", [{}, long({"preset": "ppo-cleanrl"}), long({"algo": "oppo", "rnn": "lstm"})], ids=str
)
def test_mujoco_gives_the_same_weights_inline_and_on_two_actors_after_a_stop_in_mid_episode(
    local_ray, tmp_path, settings
):
    inline = hopping(6, **settings)
    on_two_actors = inline.replace(runtime="ray", actors=2)
    stopped = train_until(inline, tmp_path / "moved", 3)
    assert sum(stopped.episodes["length"].to_pylist()) < stopped.summary["steps"]
    assert_same_result(train(on_two_actors, tmp_path / "moved"), train(inline, tmp_path / "inline"))


@pytest.mark.long
@pytest.mark.parametrize("env", ["Hopper-v5", "Ant-v5"])
def test_killing_an_actor_and_the_learner_in_a_mujoco_episode_changes_nothing(local_ray, tmp_path, env):
    config = hopping(ENDLESS_ROUNDS, env=env, runtime="ray", actors=2, checkpoint_every=256)
    with Saboteur(["actor", "learner"], seed=0) as saboteur:
        summary = train(config, tmp_path / "disturbed", callback=saboteur).summary
    assert saboteur.landed == ["actor", "learner"] and summary["recoveries"] >= 1
    finished = Config.from_file(tmp_path / "disturbed/config.yaml", frames=summary["frames"], runtime="inline")
    assert_same_result(train(finished, tmp_path / "disturbed"), train(finished, tmp_path / "inline"))


@pytest.mark.long
@pytest.mark.parametrize("space", KINDS)
def test_two_learners_compute_the_gradient_of_one(local_ray, tmp_path, space):
    one_update = {"ppo.epochs": 1, "ppo.minibatches": 1, "ppo.popart": False}
    config = aiming(space, 3, checkpoint_every=1, keep_checkpoints=9, **one_update)
    expected = first_gradients(train(config, tmp_path / "one"))
    gradients = first_gradients(train(config.replace(runtime="ray", actors=1, learners=2), tmp_path / "two"))
    for name, gradient in expected.items():
        assert np.linalg.norm(gradients[name] - gradient) <= 1e-4 * np.linalg.norm(gradient) > 0, name


@pytest.mark.parametrize("sizes", [{"num_envs": 3, "rollout_steps": 7}, {"num_envs": 6, "rnn": "gru"}, {"num_envs": 1}])
def test_the_default_minibatches_fit_any_round(sizes):
    assert Config(algo="ppo", env=AIM, **sizes)["ppo.minibatches"] >= 1


def test_actions_in_a_dict_are_refused_with_what_to_do():
    class Nested(gymnasium.Env):
        observation_space = Discrete(2)
        action_space = Dict({"push": Discrete(2)})

    with pytest.raises(InputError, match=r"has actions Dict.*ActionWrapper"):
        Config(env=Nested)
