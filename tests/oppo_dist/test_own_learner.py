"""A learner in a user's file, as its author meets it: settings, errors, and the tools around its runs."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.numpy import load_file

from oppo_actors.fields import Settings
from oppo_dist import Config, InputError, load_run, train
from oppo_dist.doctor.agents import agent_like
from oppo_dist.doctor.own_learner import check_first_update, own_learners, trial_configs
from oppo_dist.learners import OPPO, Rainbow
from oppo_dist.resources.estimates import replay_size
from oppo_dist.resources.model_sizes import network_size
from oppo_learners import registry
from oppo_learners.ppo.description import PPODescription
from oppo_learners.ppo.settings import PPOExperiment
from tests.command_line import invoke
from tests.learners.building import Agent

ROOT = Path(__file__).parents[2]
PER_STATE = f"{ROOT}/examples/per_state.py:PerState"
AUXILIARY = f"{ROOT}/examples/reward_prediction.py:RewardPrediction"
DQN = f"{ROOT}/examples/dqn.py:DQN"
TINY = {"env": "CartPole-v1", "num_envs": 4, "rollout_steps": 32, "frames": 256, "runtime": "inline"}
TINY_FLAGS = "--env", "CartPole-v1", "--frames", 64, "--runtime", "inline", "--set", "num_envs=4"


def written(folder, body, base="PPO"):
    imports = "import torch\nfrom oppo_dist import Learner\nfrom oppo_dist.learners import PPO\n"
    (folder / "mine.py").write_text(f"{imports}\nclass Mine({base}):\n{body}\n")
    return f"{folder}/mine.py:Mine"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(Config(algo=AUXILIARY, **TINY, keep_at=[128]), tmp_path_factory.mktemp("auxiliary") / "run")


def test_a_subclass_has_the_settings_and_presets_of_its_base_and_its_own_arguments():
    own = Config(preset="oppo-tile", algo=PER_STATE, algo_kwargs={"floor": "1e-3"}).resolved.settings
    built_in = Config(preset="oppo-tile").resolved.settings
    assert {key for key in own | built_in if own.get(key) != built_in.get(key)} == {
        *("algo", "algo_kwargs.floor", "sha256.algo")
    }
    assert (own["algo"], own["algo_kwargs.floor"]) == ("algo.py:PerState", 0.001)


class Slow(Rainbow):
    defaults = {"bonus": "cts", "rainbow.n_step": "5", "images": {"lr": 1e-5}, "vectors": {"lr": 1}}  # noqa: RUF012


def test_a_class_may_be_given_itself_and_states_defaults_over_those_of_its_base():
    config = Config(algo=Slow, env="Pong")
    assert (config["lr"], config["rainbow.n_step"], config["network"]) == (1e-5, 5, "dopamine")
    assert (config["bonus.name"], config["bonus.beta"]) == ("cts", 5e-4)  # The weight that was tuned for Rainbow.
    assert Config(algo=OPPO, env="Pong") == Config(algo="oppo", env="Pong")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": PER_STATE, "algo_kwargs.flor": 1}, "no argument of PerState; the nearest is floor"),
        ({"algo": PER_STATE, "algo_kwargs.floor": "low"}, "algo_kwargs.floor cannot be 'low'"),
        ({"algo": PER_STATE, "bonus": "none"}, "OPPO needs a bonus"),
        ({"algo": "ppo", "algo_kwargs.floor": 1}, "algo_kwargs.floor would be ignored, because algo is ppo"),
        ({"algo": DQN, "ppo.clip": 0.3}, "ppo.clip would be ignored, because algo is dqn.py:DQN"),
        ({"algo": DQN, "rnn": "gru"}, "rnn is not supported with algo dqn.py:DQN"),
        ({"algo": DQN, "preset": "ppo-tile"}, "the preset is made for algo ppo"),
        ({"algo": DQN.replace(":DQN", ":Dqn")}, "has no Learner named 'Dqn'; it has DQN"),
        ({"algo": DQN.removesuffix(":DQN")}, "name its class too"),
        ({"algo": "absent.py:DQN"}, "cannot read"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Config(env="bandit_tile", **settings)


@pytest.mark.parametrize(
    ("base", "body", "status", "message"),
    [
        ("Learner", "    pass", 2, "Mine must define update"),
        ("Learner", "    def update(self, experience): pass", 2, "set self.network to a torch module"),
        ("PPO", "    def __init__(self, env): pass", 2, r"must call super\(\).__init__\(env\)"),
        ("PPO", "    defaults = {'ppo.clipp': 1}", 2, "in Mine.defaults, unknown setting 'ppo.clipp'; the nearest"),
        ("PPO", "    defaults = {'rainbow.atoms': 3}", 2, "rainbow.atoms is a setting that it does not use"),
        ("PPO", "    defaults = {'actors': 3}", 2, "actors is not a learner's to set"),
        ("PPO", "    def __init__(self, env): int('x')", 2, r"Mine cannot be built: ValueError.*\(line 6\)"),
        ("PPO", "    def __init__(self, env): 1 / 0", 1, r"mine.py.*line 6, in __init__"),
        ("PPO", "    def act(self, inputs, rng): 1 / 0", 1, r"mine.py.*line 6, in act"),
        ("PPO", "    def loss(self, batch): return batch.feature", 1, r"mine.py.*line 6, in loss"),
        (
            "PPO",
            "    def advantage(self, rollout): return torch.ones(4)",
            1,
            r"Mine.advantage \(mine.py, line 6\) must",
        ),
        (
            "PPO",
            "    def loss(self, batch): return super().loss(batch).mean()",
            1,
            r"Mine.loss \(mine.py, line 6\) must",
        ),
    ],
)
def test_an_error_names_its_cause_or_the_users_line(tmp_path, base, body, status, message):
    result = invoke("train", "--algo", written(tmp_path, body, base), *TINY_FLAGS, "--out", tmp_path / "run")
    assert result.exit_code == status and re.search(message, result.stderr), result.stderr
    assert "oppo_learners" not in result.stderr


def test_a_learner_with_layers_of_its_own_refuses_the_encoders_settings(tmp_path):
    body = "    def __init__(self, env): self.network = torch.nn.Linear(4, 2)\n    def update(self, experience): pass"
    with pytest.raises(InputError, match="normalize_observations would be ignored, because Mine does not call"):
        train(Config(algo=written(tmp_path, body, "Learner"), **TINY, normalize_observations=True), tmp_path / "run")


class Reconstructing(Rainbow):
    def __init__(self, env):
        super().__init__(env)
        self.decoder = torch.nn.Linear(self.num_features, env.observation_shape[0])

    def loss(self, batch):
        error = (self.decoder(self.network.features(batch.state)) - batch.state).square()
        self.log("error", error)
        return super().loss(batch) + error.mean(1)


def test_a_module_that_a_subclass_adds_to_rainbow_learns():
    agent = Agent(algo=Reconstructing, env="CartPole-v1", rainbow={"min_replay_steps": 32, "noisy": True})
    first, *_, last = agent.train(4)
    assert last.metrics["algo_error"] < first.metrics["algo_error"] / 2


BY_HAND = "    def advantage(self, rollout): return rollout.reward_advantage + 3 * rollout.bonus_advantage"


@pytest.mark.parametrize("popart", [False, True])
def test_a_formula_of_the_two_advantages_follows_the_decay_and_popart_as_the_built_in_does(tmp_path, popart):
    settings = {"env": "CartPole-v1", "bonus": "count", "bonus_half_life_frames": 64, "ppo.popart": popart}
    built_in = Agent(algo="ppo", **settings, **{"bonus.beta": 3})
    by_hand = Agent(algo=written(tmp_path, BY_HAND), **settings)
    for round_ in range(3):
        segment = built_in.play(round_)
        segment.novelty[:] = np.random.default_rng(round_).random(segment.shape)
        expected = built_in.learner.learn(segment, round_).metrics
        assert by_hand.learner.learn(segment, round_).metrics == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert expected["bonus_decay"] == 0.25


@pytest.mark.parametrize("settings", [{"env": "bandit_tile"}, {"env": "deep_sea", "rnn": "gru"}])
def test_an_auxiliary_loss_reaches_the_policy(settings):
    with_loss = Agent(algo=AUXILIARY, **settings)
    plain = Agent(algo=AUXILIARY, **settings, algo_kwargs={"weight": 0})
    with_loss.train(1)
    plain.train(1)
    first_layer = next(iter(plain.learner.weights()))
    assert not np.array_equal(with_loss.learner.weights()[first_layer], plain.learner.weights()[first_layer])


def test_estimates_and_the_doctor_know_what_the_constructor_asks_for():
    config = Config(algo=DQN, env="CartPole-v1", algo_kwargs={"capacity": 5000, "batch": 9}).resolved
    assert replay_size(config)[:2] == ("algo_kwargs.capacity", 5000)
    assert config.algorithm.batch_size(config.experiment) == 9
    weights = 4 * (5 * 128 + 129 * 128 + 129 * 2)
    assert (network_size(config).trained, network_size(config).fixed) == (weights, weights)  # With the target network.
    assert agent_like(config).algo == "rainbow"
    assert agent_like(Config(algo=PER_STATE, env="Pong").resolved) == agent_like(Config(env="Pong").resolved)


def test_the_doctor_trains_the_class_itself_until_its_first_update(tmp_path):
    (config,) = own_learners([Config(algo=DQN, env="CartPole-v1", seed=seed) for seed in (0, 1)] + [Config(env="Pong")])
    (trial,) = trial_configs(config, "cpu")
    assert check_first_update(trial.resolved) == "it made 6 updates by 1,024 frames, and saved a checkpoint"

    broken = written(tmp_path, "    def loss(self, batch):\n        return batch.nothing")
    small, whole = trial_configs(Config(algo=broken, env="CartPole-v1", num_envs=64), "cpu")
    assert (small["num_envs"], whole["num_envs"]) == (32, 64)
    with pytest.raises(Exception, match="no attribute 'nothing'"):
        check_first_update(small.resolved)


WITH_A_COLUMN = """
    def __init__(self, env):
        super().__init__(env)
        from oppo_dist import Column
        self.network = torch.nn.Linear(4, 2)
        self.add_replay(capacity=1000, batch_size=8, columns={"twice": Column((4,))})

    def act(self, inputs, rng):
        return rng.integers(2, size=len(inputs.observations))

    def update(self, experience):
        self.store_in_replay(experience, twice=2 * experience.transitions.state.view(*experience.ended.shape, 4))
        self.train_on_replay(experience, min_replay_steps=64, steps_per_update=16)

    def loss(self, batch):
        self.log("error", (batch.columns["twice"] - 2 * batch.state).abs())
        return self.network(batch.state).square().sum(1)
"""


def test_a_replay_keeps_a_column_of_the_learners_own_and_logs_no_loss_before_its_first_update(tmp_path):
    before, after = Agent(algo=written(tmp_path, WITH_A_COLUMN, "Learner"), env="CartPole-v1").train(2)
    assert np.isnan(before.metrics["loss"]) and after.metrics["loss"] > 0 and after.metrics["algo_error"] == 0


def test_a_learner_that_lists_rnn_must_have_a_core(tmp_path):
    algo = written(tmp_path, '    uses = "rnn", "rnn_width"' + WITH_A_COLUMN, "Learner")
    with pytest.raises(InputError, match="rnn would be ignored, because Mine's network does not call add_core"):
        train(Config(algo=algo, **TINY, rnn="gru"), tmp_path / "run")


def test_an_edited_file_is_another_experiment(tmp_path):
    train(Config(algo=written(tmp_path, "    pass"), **TINY), tmp_path / "run")
    with pytest.raises(InputError, match="the algo file was edited"):
        train(Config(algo=written(tmp_path, BY_HAND), **TINY), tmp_path / "run")


def test_readers_execute_nothing_unless_it_is_trusted(run, tmp_path):
    script = (
        "import sys, tests.command_line as c; run, out = sys.argv[1:]\n"
        "print(c.invoke('report', run, '--out', out).exit_code, 'torch' in sys.modules)\n"
        "print(c.invoke('eval', run).stderr, any(name.startswith('oppo_user') for name in sys.modules))\n"
        "print(c.invoke('eval', run, '--trust', '--episodes', 2).exit_code)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, run.path, tmp_path], cwd=ROOT, text=True)
    assert re.fullmatch(r"0 False\n.*to be executed: algo.py.*--trust.*\n False\n0\n", output), output
    assert f"keeps its copies in {run.path}" in output
    assert "RewardPrediction" in (tmp_path / "index.html").read_text()


def test_its_policy_plays_outside_the_run(run):
    observation, _ = run.make_env().reset(seed=0)
    assert load_run(run.path, trust=True).policy().act(observation) in (0, 1)


def test_a_trained_policy_is_given_the_history_that_its_act_reads(tmp_path):
    body = "    def act(self, i, rng): return (i.last_reward > 1).astype(int), super().act(i, rng).extras"
    policy = train(Config(algo=written(tmp_path, body), **TINY), tmp_path / "run").policy()
    observation = np.zeros(4, np.float32)
    with pytest.raises(InputError, match="call its reset"):
        policy.act(observation)
    policy.reset()
    assert [policy.act(observation, reward) for reward in (5, 5, 0)] == [0, 1, 0]
    with pytest.raises(InputError, match="reads the last reward"):
        policy.act(observation)


def test_a_subclass_that_acts_in_its_own_way_is_not_exported_as_its_base(tmp_path):
    algo = written(tmp_path, "    def act(self, inputs, rng): return super().act(inputs, rng)")
    acting = train(Config(algo=algo, **TINY), tmp_path / "run")
    assert "its act has no policy_graph" in invoke("export", acting.path, tmp_path / "a.onnx").stderr


@pytest.mark.long
def test_a_subclass_is_exported_as_its_base_is(run, tmp_path):
    assert invoke("export", run.path, tmp_path / "policy.onnx").exit_code == 0


class SunsetSettings(Settings):
    hue: float = 0.5


class SunsetExperiment(PPOExperiment):
    sunset: SunsetSettings = SunsetSettings()


class Sunset(PPODescription):
    name = "sunset"
    experiment_type = SunsetExperiment
    uses = (*PPODescription.uses, "sunset.")


def test_a_run_whose_learner_this_release_lacks_is_still_reported(tmp_path, monkeypatch):
    folder = tmp_path / "run"
    with monkeypatch.context() as other_release:
        other_release.setitem(registry._registered, "sunset", Sunset())
        train(Config(algo="sunset", **TINY), folder)
    assert load_run(folder).config["sunset"] == {"hue": 0.5}
    assert "sunset, is not in this release" in invoke("eval", folder).stderr
    assert invoke("report", folder, "--out", tmp_path / "report").exit_code == 0
    page = (tmp_path / "report/index.html").read_text()
    assert "sunset" in page and "Damaged" not in page
    assert "algo cannot be 'sunset'" in invoke("train", folder / "config.yaml", "--out", folder).stderr


def test_a_branch_takes_the_added_modules_that_fit(run, tmp_path):
    def branch(name, algo, start_from):
        child = train(Config(algo=algo, **TINY, lr=1e-30, start_from=start_from), tmp_path / name)
        return child, json.dumps(child.summary["parent"])

    def head_of(each):
        return load_file(max(Path(each.path).glob("checkpoints/*/learner.safetensors")))["modules/head.weight"]

    child, parent = branch("same", AUXILIARY, run.path)
    np.testing.assert_allclose(head_of(child), head_of(run), atol=1e-20)
    assert "self.head" in child.summary["parent"]["carried"]
    assert '"self.head": "keep_at does not keep it"' in branch("kept", AUXILIARY, f"{run.path}@128")[1]
    plain, parent = branch("plain", "ppo", run.path)
    assert "head" not in parent
    assert '"self.head": "the parent has none"' in branch("added", AUXILIARY, plain.path)[1]
    with pytest.raises(InputError, match="another kind of network"):
        branch("other", DQN, run.path)


def test_a_branch_is_refused_if_act_reads_what_the_parents_seed_drew(tmp_path):
    body = (
        "    def __init__(self, env): super().__init__(env); self.noise = torch.rand(4).numpy()\n"
        "    def act(self, i, rng): return super().act(i._replace(observations=i.observations + self.noise), rng)"
    )
    config = Config(algo=written(tmp_path, body), **TINY)
    parent = train(config, tmp_path / "parent")
    with pytest.raises(InputError, match=r"Mine\.noise is drawn from the seed"):
        train(config.replace(seed=1, start_from=parent.path), tmp_path / "child")


@pytest.mark.long
def test_a_study_tunes_its_arguments_and_goes_on_without_the_file(tmp_path, local_ray):
    shutil.copy(PER_STATE.rpartition(":")[0], tmp_path)
    methods = {"mine": {"algo": "per_state.py:PerState", "grid": {"algo_kwargs.floor": [0.01, 1]}}, "oppo": {}}
    base = {"num_envs": 4, "rollout_steps": 32, "bonus.warmup_steps": 4}
    study = {"envs": ["CartPole-v1"], "seeds": 1, "frames": 256, "base": base, "methods": methods}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    assert invoke("study", tmp_path / "study.yaml", "--out", tmp_path / "study").exit_code == 0
    (tmp_path / "per_state.py").unlink()
    result = invoke("study", tmp_path / "study", "--frames", 384)
    assert result.exit_code == 0, result.stderr
    runs = [load_run(path.parent) for path in (tmp_path / "study").rglob("summary.json")]
    assert len({each.summary["weights_sha256"] for each in runs if each.summary["frames"] == 384}) == 3
    assert invoke("report", tmp_path / "study", "--out", tmp_path / "report").exit_code == 0
    assert "algo_kwargs.floor" in (tmp_path / "report/index.html").read_text()
