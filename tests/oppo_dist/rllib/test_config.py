"""Configs alone: nothing here starts Ray."""

import json
from pathlib import Path

import numpy as np
import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.tune.utils.serialization import TuneFunctionDecoder, TuneFunctionEncoder

from oppo_dist import Config, InputError
from oppo_dist.rllib import OPPO, BootstrappedDQNConfig, OPPOConfig, PQNConfig, RainbowBonusConfig, UBEConfig


def oppo(env="bandit_tile", **training):
    return OPPOConfig().environment(env).training(**training)


def rainbow(env="bandit_tile", **training):
    return RainbowBonusConfig().environment(env).training(**training)


def bootstrapped(env="bandit_tile", **training):
    return BootstrappedDQNConfig().environment(env).training(**training)


def ube(env="bandit_tile", **training):
    return UBEConfig().environment(env).training(**training)


def pqn(env="bandit_tile", **training):
    return PQNConfig().environment(env).training(**training)


def resolved(config):
    """As the algorithm gets it, from `build_algo` and from a restored Tuner, which kept it as JSON."""
    kept = TuneFunctionDecoder(allow_cloudpickle=True).decode(json.dumps(config.to_dict(), cls=TuneFunctionEncoder))
    routes = config.from_state(config.get_state()), type(config)().update_from_dict(kept)
    first, second = (each.engine_config(Path.cwd()) for each in routes)
    assert first.to_dict() == second.to_dict()
    return first


@pytest.mark.parametrize("env", ["bandit_tile", "ALE/Frostbite-v5", "ale_py:ALE/Frostbite-v5", "CartPole-v1"])
@pytest.mark.parametrize(("make", "algo"), [(oppo, "oppo"), (rainbow, "rainbow")])
def test_the_defaults_are_the_engines(make, algo, env):
    assert resolved(make(env)).resolved.experiment == Config(algo=algo, env=env).resolved.experiment


TRANSLATIONS = [
    (oppo(bonus="count", beta=3, c=0.5), {"bonus.name": "count", "oppo.beta": 3, "oppo.c": 0.5}),
    (oppo(algo="ppo", bonus="icm", beta=3), {"algo": "ppo", "bonus.beta": 3}),
    (oppo(algo="ppo", bonus=None), {"bonus.name": "none"}),
    (oppo(preset="rnd-tile", beta=3), {"algo": "ppo", "bonus.beta": 3, "bootstrap_truncated": False}),
    (oppo(lambda_=0.8, clip_param=0.3), {"ppo.gae_lambda": 0.8, "ppo.clip": 0.3}),
    (oppo(entropy_coeff=0, vf_loss_coeff=2), {"ppo.entropy": 0, "ppo.value_weight": 2}),
    (oppo(gamma=0.9, grad_clip=5, shuffle_batch_per_epoch=True), {"gamma": 0.9, "max_grad_norm": 5, "ppo.shuffle": 1}),
    (oppo(train_batch_size=640, minibatch_size=80), {"rollout_steps": 20, "ppo.minibatches": 8}),
    (oppo(minibatch_size=None), {"ppo.minibatches": 1}),
    (
        oppo(train_batch_size_per_learner=320, minibatch_size=40)
        .env_runners(num_env_runners=1)
        .learners(num_learners=2),
        {"learners": 2, "rollout_steps": 20, "ppo.minibatches": 8},
    ),
    (
        oppo().env_runners(num_env_runners=2, num_envs_per_env_runner=16, rollout_fragment_length=10),
        {"runtime": "ray", "actors": 2, "num_envs": 32, "rollout_steps": 10},
    ),
    (oppo().learners(num_learners=1, num_cpus_per_learner=2), {"runtime": "inline", "learner_threads": 2}),
    (oppo().learners(num_gpus_per_learner=1), {"device": "cuda"}),
    (oppo(settings={"bonus": {"lr": 0.5}}).training(settings={"policy_lag": 1}), {"bonus.lr": 0.5, "policy_lag": 1}),
    (oppo("Pong", lr=[[0, 0.1], [1000, 0]]), {"lr": 0.1, "anneal_frames": 4000, "frames": 4000}),
    (oppo("Pong", preset="ppo-atari"), {"max_grad_norm": 0.5, "frames": 40_000_000}),
    (oppo().environment(env_config={"max_steps": 7}, clip_rewards=True), {"tile.max_steps": 7, "clip_rewards": True}),
    (oppo("Pong").environment(env_config={"repeat_action_probability": 0}), {"atari.sticky": 0}),
    (oppo(use_kl_loss=False, use_gae=True).framework("torch").debugging(seed=7), {"seed": 7}),
    (rainbow(bonus="count", beta=0.5, n_step=5), {"bonus.beta": 0.5, "rainbow.n_step": 5}),
    (rainbow(noisy=True, sigma0=0.1, num_atoms=11), {"rainbow.noisy_sigma": 0.1, "rainbow.atoms": 11}),
    (rainbow(replay_buffer_config={"capacity": 5000}, dueling=False), {"rainbow.replay_capacity": 5000}),
    (
        rainbow(target_network_update_freq=8, num_steps_sampled_before_learning_starts=99, adam_epsilon=0.1),
        {"rainbow.target_every_steps": 8, "rainbow.min_replay_steps": 99, "adam_epsilon": 0.1},
    ),
    (bootstrapped(members=3, prior_scale=2), {"bootstrapped_dqn.members": 3, "bootstrapped_dqn.prior_scale": 2}),
    (bootstrapped(train_batch_size=9, bonus="count", beta=2), {"bootstrapped_dqn.batch_size": 9, "bonus.beta": 2}),
    (
        ube(beta=2, optimism=0, target_network_update_freq=8),
        {"ube.beta": 2, "ube.optimism": 0, "ube.target_every_steps": 8},
    ),
    (pqn(lambda_=0.5, num_epochs=1), {"algo": "pqn", "pqn.trace_lambda": 0.5, "pqn.epochs": 1}),
    (pqn(train_batch_size=640, minibatch_size=160), {"rollout_steps": 20, "pqn.minibatches": 4}),
    # Values that RLlib takes for its own defaults or, in the case of -1, for a deprecated setting.
    (oppo("Pong", lr=0.001, num_epochs=1), {"lr": 0.001, "ppo.epochs": 1}),
    (oppo("Pong", preset="ppo-atari", grad_clip=None), {"max_grad_norm": None}),
    (rainbow(train_batch_size=32, v_min=-1, v_max=1), {"rainbow.batch_size": 32, "rainbow.v_min": -1}),
]


@pytest.mark.parametrize(("config", "expected"), TRANSLATIONS)
def test_rllibs_names_reach_the_engine(config, expected):
    engine = resolved(config)
    assert {key: engine[key] for key in expected} == expected


def test_the_number_of_runners_is_no_part_of_the_experiment():
    one, other = (resolved(oppo().env_runners(num_env_runners=count)).resolved.experiment for count in (0, 2))
    assert one == other


class Customised(OPPOConfig):
    def __init__(self):
        super().__init__()
        self.lr, self.gamma, self.for_my_callback = 0.5, 0.5, 1


def test_what_a_subclass_sets_reaches_the_engine_and_its_own_attributes_are_kept():
    config = Customised().environment("bandit_tile").training(gamma="auto", for_my_callback=2)
    assert (resolved(config)["lr"], resolved(config)["gamma"]) == (0.5, 0.99)
    assert config.from_state(config.get_state()).for_my_callback == 2


class PerEpisode(RLlibCallback):
    def on_episode_end(self, **kwargs):
        pass


REFUSALS = [
    (lambda: OPPOConfig(), "env should be"),
    (lambda: oppo("Frostbyte"), "frostbite"),
    (lambda: rainbow("Pendulum-v1"), "needs Discrete actions"),
    (lambda: oppo(betta=1), "nearest is beta"),
    (lambda: oppo().update_from_dict({"entropy_coef": 1}), "nearest is entropy_coeff"),
    (lambda: oppo(policy_lag=1), "settings="),
    (lambda: oppo(n_step=3), "unknown setting"),
    (lambda: oppo(use_kl_loss=True), "use_kl_loss"),
    (lambda: rainbow(dueling=True), "dueling"),
    (lambda: rainbow(num_epochs=3), "num_epochs"),
    (lambda: rainbow(beta=1), "there is no bonus.*comes from beta"),
    (lambda: rainbow(replay_buffer_config={"capacity": 5000, "alpha": 1}), "only a .capacity"),
    (lambda: rainbow(preset="oppo-tile"), "use OPPOConfig"),
    (lambda: oppo(algo="rainbow"), "use RainbowBonusConfig"),
    (lambda: oppo(algo="pqn"), "use PQNConfig"),
    (lambda: oppo(clip_param=-1), "ppo.clip comes from clip_param"),
    (lambda: oppo(beta=1, settings={"oppo.beta": 2}), "given twice"),
    (lambda: oppo(settings={"actors": 2}), "num_env_runners"),
    (lambda: oppo(train_batch_size=1000), "992 would do"),
    (lambda: oppo(train_batch_size=0), "train_batch_size cannot be 0"),
    (lambda: oppo(train_batch_size=640).env_runners(rollout_fragment_length=10), "given twice"),
    (lambda: oppo(minibatch_size=100), "must divide"),
    (lambda: oppo(lr=[[0, 1e-3], [10, 1e-4]]), "only schedule"),
    (lambda: oppo(lr=[[0, 1e-3], [10, 1e-4], [20, 0]]), "only schedule"),
    (lambda: oppo(lr=np.array([1e-3, 1e-4])), "lr cannot be"),
    (lambda: oppo(model={"fcnet_hiddens": [8]}), "network"),
    (lambda: oppo().rl_module(model_config={"use_lstm": True}), "network"),
    (lambda: oppo().multi_agent(policies={"a", "b"}), "one agent"),
    (lambda: oppo().env_runners(env_to_module_connector=lambda *_: []), "connector"),
    (lambda: oppo().env_runners(batch_mode="complete_episodes"), "batch_mode"),
    (lambda: oppo().env_runners(num_env_runners=-1), "at least 0"),
    (lambda: oppo().offline_data(input_="data"), "input"),
    (lambda: oppo().framework("tf2"), "framework"),
    (lambda: oppo().learners(num_learners=2), "num_env_runners=1"),
    (lambda: oppo().learners(num_gpus_per_learner=0.5), "whole GPU"),
    (lambda: oppo().evaluation(evaluation_duration="auto"), "whole number"),
    (lambda: oppo().evaluation(evaluation_num_env_runners=1), "own process"),
    (lambda: oppo().debugging(log_level="LOUD"), "log_level"),
    (lambda: oppo().callbacks(PerEpisode), "PerEpisode.on_episode_end"),
    (lambda: oppo().callbacks(on_episode_end=print), "on_episode_end"),
    (lambda: oppo().experimental(_validate_config=False), "validate_config"),
    (lambda: oppo("Pong").environment(env_config={"frameskip": 1}), "frameskip"),
    (lambda: oppo("CartPole-v1").environment(env_config={"gravty": 1}), "gravty"),
]


@pytest.mark.parametrize(("make", "message"), REFUSALS)
def test_what_the_engine_cannot_honour_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make().validate()
    with pytest.raises(InputError, match=message):
        config = make()
        config.algo_class.default_resource_request(config.to_dict())


@pytest.mark.parametrize(
    ("runners", "learners", "bundles"),
    [
        (0, {}, [{"CPU": 1}]),
        (0, {"num_gpus_per_learner": 1, "num_cpus_per_learner": 2}, [{"CPU": 2, "GPU": 1}]),
        (2, {"num_learners": 1}, [{"CPU": 1}] * 3),
        (1, {"num_gpus_per_learner": 1}, [{"CPU": 1}, {"CPU": 1}, {"GPU": 1}]),
        (
            1,
            {"num_learners": 2, "num_gpus_per_learner": 1, "num_cpus_per_learner": 4},
            [{"CPU": 4}, {"CPU": 1}, {"GPU": 1}, {"CPU": 4, "GPU": 1}],
        ),
    ],
)
def test_a_trial_reserves_what_its_workers_ask_for(runners, learners, bundles):
    config = oppo().env_runners(num_env_runners=runners).learners(**learners)
    assert OPPO.default_resource_request(config.to_dict()).bundles == bundles


def test_a_trials_learner_keeps_to_the_core_that_it_reserved():
    assert oppo("Pong").engine_config(Path.cwd(), in_trial=True)["learner_threads"] == 1
