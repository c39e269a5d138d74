"""The tools around a run, on Box, MultiDiscrete and MultiBinary actions."""

import json
import os

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from oppo_actors.envs.action_descriptions import space_in_words
from oppo_actors.envs.actions import action_space_of
from oppo_actors.rollout.history import EpisodeHistory
from oppo_dist import Config, InputError, load_run, train
from oppo_dist.doctor.agents import agent_like
from oppo_dist.evaluation.agent import open_agent
from oppo_dist.store.folder import Folder
from tests.action_tasks import SPACES, Aim
from tests.command_line import invoke
from tests.tasks import AIM

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The tests import onnxruntime before the product can turn this off.

TINY = {"algo": "ppo", "runtime": "inline", "learner_threads": 1, "num_envs": 2, "rollout_steps": 10, "frames": 60}
TINY |= {"ppo.epochs": 2, "ppo.minibatches": 1, "lr": 0.02}  # The policy moves, but not far past a bound.
GAUGES = np.float32([[900], [1100]])
DRAWS = 4000
QUICK = "unequal", "choices", "bits"
EVERY_SPACE = [pytest.param(name, marks=() if name in QUICK else pytest.mark.long) for name in SPACES]


@pytest.fixture(scope="module")
def run_on(tmp_path_factory):
    runs = {}

    def run_on(space):
        if space not in runs:
            runs[space] = train(Config(**TINY, env=AIM, env_kwargs={"space": space}), tmp_path_factory.mktemp(space))
        return load_run(runs[space].path, trust=True)

    return run_on


def actions_of_policy(run, observations, greedy):
    agent = open_agent(Folder(run.path), None, trust=True)
    policy, space = agent.policy(), agent.envs.info.actions
    policy.is_greedy = greedy
    inputs = EpisodeHistory(len(observations), space, {}).inputs(observations)
    with torch.no_grad():
        return space.to_env(policy.act(inputs, np.random.default_rng(0)).actions)


def assert_drawn_like_the_policy(run, draws):
    """`draws` are the environment's actions for the first gauge. Means and spreads agree to 5 standard errors."""
    expected = actions_of_policy(run, GAUGES[:1].repeat(DRAWS, 0), greedy=False).astype(float)
    assert draws.shape == expected.shape
    tolerance = 5 * (2 / DRAWS) ** 0.5 * np.maximum(expected.std(0), np.ptp(expected, axis=0) / 4)
    assert (np.abs(draws.mean(0) - expected.mean(0)) <= tolerance).all()
    assert (np.abs(draws.std(0) - expected.std(0)) <= tolerance).all()


def drawn_by_the_metadata(about, outputs, rng):
    """Follow the manual's rules for `DRAWS` actions, with nothing of the product."""
    rule, space = about["action_rule"]["rule"], about["action_space"]
    low = np.nan_to_num(np.array(space["low"], float), nan=-np.inf)
    high = np.nan_to_num(np.array(space["high"], float), nan=np.inf)
    shape = (DRAWS, *space["shape"])
    if rule == "sample_normal":
        draws = rng.normal(outputs["mean"][0], outputs["std"][0], shape)
        return (draws.round() if "int" in space["dtype"] else draws).clip(low, high)
    probabilities = outputs["probabilities"][0].astype(float)
    if rule == "sample_bits":
        return (rng.random((DRAWS, len(probabilities))) < probabilities).reshape(shape)
    parts = np.split(probabilities, np.cumsum(high - low + 1, dtype=int)[:-1])
    return low + np.stack([rng.choice(len(part), DRAWS, p=part / part.sum()) for part in parts], 1).reshape(shape)


@pytest.mark.parametrize("space", EVERY_SPACE)
def test_an_export_and_its_metadata_give_the_policys_actions(run_on, tmp_path, space):
    from tests.oppo_dist.export.caller import Caller

    run = run_on(space)
    result = invoke("export", run.path, tmp_path / "policy.onnx", "--trust")
    assert result.exit_code == 0, result.stderr
    caller = Caller(tmp_path / "policy.onnx")
    about = caller.about
    names = [each["name"] for each in about["outputs"]]
    outputs = dict(zip(names, caller.session.run(names, {"observations": GAUGES}), strict=True))
    assert_drawn_like_the_policy(run, drawn_by_the_metadata(about, outputs, np.random.default_rng(1)))

    declared = SPACES[space][0]
    assert (about["action_space"]["kind"], about["actions"]) == (type(declared).__name__, None)
    assert f"Give env.step a {declared.dtype} array {list(declared.shape)}" in result.stdout
    if isinstance(declared, Box):
        greedy = outputs["greedy_actions"].astype(about["action_space"]["dtype"])
        assert all(declared.contains(np.asarray(action)) for action in greedy)
        scale = action_space_of(declared).scale
        assert (np.abs(greedy - actions_of_policy(run, GAUGES, greedy=True)) <= 1e-5 * scale).all()


@pytest.mark.parametrize("space", EVERY_SPACE)
def test_rllibs_own_distributions_and_unsquashing_give_the_policys_actions(run_on, tmp_path, space):
    from ray.rllib.core.rl_module.rl_module import RLModule
    from ray.rllib.utils.spaces.space_utils import unsquash_action

    from oppo_dist.rllib.module import agent_module

    run = run_on(space)
    resolved = Config(**TINY, env=AIM, env_kwargs={"space": space}).resolved
    unsaved = agent_module(resolved, open_agent(Folder(run.path), None, trust=True).weights)
    unsaved.save_to_path(tmp_path)  # RLlib rounds the normaliser's moments to float32 there.
    module = RLModule.from_checkpoint(tmp_path)
    declared = SPACES[space][0]
    assert module.action_space == declared

    observations = GAUGES[:1].repeat(DRAWS, 0)
    inputs = module.forward_inference({"obs": observations})["action_dist_inputs"]
    torch.manual_seed(0)
    draws = module.get_inference_action_dist_cls().from_logits(inputs).sample().numpy().reshape(-1, *declared.shape)
    draws = unsquash_action(draws.astype(float), declared)
    assert_drawn_like_the_policy(run, action_space_of(declared).to_env(draws).astype(float))

    assert_drawn_like_the_policy(
        run, np.array(module.choose_actions(list(observations), sample=True, action_masks=None), float)
    )
    greedy = unsaved.choose_actions(list(GAUGES), sample=False, action_masks=None)
    np.testing.assert_array_equal(greedy, actions_of_policy(run, GAUGES, greedy=True), strict=True)


@pytest.mark.parametrize("space", QUICK)
def test_a_runs_policy_plays_its_own_environment_and_the_plain_one_alike(run_on, space):
    run = run_on(space)
    ours, plain, policy = run.make_env(), Aim(space), run.policy()
    assert ours.action_space == plain.action_space
    observation, _ = ours.reset(seed=3)
    plain.reset(seed=int(np.random.default_rng(3).integers(2**32)))  # What the product seeds it with.
    for _ in range(5):
        action = policy.act(observation)
        observation, reward, *_ = ours.step(action)
        assert reward == plain.step(action)[1]
    assert policy.act(GAUGES).shape == (2, *plain.action_space.shape)


@pytest.mark.parametrize("space", QUICK)
def test_eval_samples_or_is_greedy(run_on, space):
    def scores(*flags):
        result = invoke("eval", run_on(space).path, "--trust", "--json", "--episodes", 24, *flags)
        return {round(episode["score"], 3) for episode in json.loads(result.stdout)["episodes"]}

    assert len(scores("--greedy")) <= 6 and scores() != scores("--greedy")  # Five steps each show one of two gauges.


@pytest.mark.parametrize("bonus", ["count", "episodic_count"])
def test_the_probe_counts_in_the_bins_that_the_bonus_has_fitted(bonus):
    result = invoke(
        "probe", "--env", "Pendulum-v1", "--bonus", bonus, "--set", "num_envs=2", "--set", "rollout_steps=8", "--json"
    )
    found = json.loads(result.stdout)
    assert found["ok"] and "fitted" in found["counts"]["approximation"]
    assert found["counts"]["lifelong" if bonus == "count" else "episodic"]["rank_correlation"] == pytest.approx(1)


@pytest.mark.parametrize("space", [pytest.param(name, marks=pytest.mark.long) for name in QUICK])
def test_the_probe_finds_a_bonus_that_predicts_actions_exact(space):
    sets = [word for each in ("num_envs=2", "rollout_steps=8", f"env_kwargs.space={space}") for word in ("--set", each)]
    assert json.loads(invoke("probe", "--env", AIM, "--bonus", "ride", *sets, "--json").stdout)["ok"]


class Knobs(gymnasium.Env):
    """Its spaces, in pairs, give networks of the same shapes."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, space: str):
        self.action_space = {
            "torque": Box(-0.4, 0.4, (2,)),
            "double torque": Box(-0.4, 0.4, (2,), np.float64),
            "more torque": Box(-0.4, np.float32([0.4, 2])),
            "column": Box(-0.4, 0.4, (2, 1)),
            "one": Discrete(5),
            "two": MultiDiscrete([2, 3]),
            "other two": MultiDiscrete([3, 2]),
            "bits": MultiBinary(5),
        }[space]

    def reset(self, *, seed=None, options=None):
        return self.observation_space.low, {}

    def step(self, action):
        return self.observation_space.low, 0.0, True, False, {}


def branch(folder, parent, child):
    config = Config(**TINY | {"frames": 20}, env=Knobs, env_kwargs={"space": parent})
    train(config, folder / "parent")
    return train(config.replace(env_kwargs={"space": child}, start_from=str(folder / "parent")), folder / "child")


@pytest.mark.parametrize(
    ("parent", "child", "message"),
    [
        ("torque", "more torque", "Box [2] from -0.4 to 0.4, and this run's are Box [2] from -0.4 to [0.4, 2]"),
        ("torque", "column", "this run's are Box [2, 1]"),
        (
            "two",
            "other two",
            "MultiDiscrete [2] from 0 to [1, 2], and this run's are MultiDiscrete [2] from 0 to [2, 1]",
        ),
        ("one", "bits", "its actions are Discrete, and this run's are MultiBinary [5]"),
    ],
)
def test_a_parent_with_other_bounds_or_shapes_is_refused(tmp_path, parent, child, message):
    with pytest.raises(InputError) as refusal:
        branch(tmp_path, parent, child)
    assert message in str(refusal.value)


def test_a_parent_with_the_same_bounds_in_another_precision_is_taken(tmp_path):
    assert "policy" in branch(tmp_path, "torque", "double torque").summary["parent"]["carried"]


def test_a_missing_bound_has_words_too():
    assert space_in_words(action_space_of(Box(0, np.inf, (3,)))) == "Box [3] from 0 to inf"


def test_the_doctor_tries_real_valued_actions_for_a_run_that_has_them():
    agent = agent_like(Config(env="MountainCarContinuous-v0", algo="ppo", bonus="e3b").resolved)
    assert str(agent).startswith("ppo+e3b,continuous") and agent.settings["env"] == "Pendulum-v1"
