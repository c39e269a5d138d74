import math
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import ray
import torch
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.rl_module import RLModule

from oppo_actors.rollout.evaluation import play_episodes
from oppo_dist import InputError, RunFailed, load_run, make_env
from oppo_dist.evaluation.agent import open_agent
from oppo_dist.rllib import OPPO
from tests.manual import python_examples
from tests.oppo_dist.rllib.small import ROUND, config, plain_run, saved_sha256


def test_results_are_the_runs_own_figures_under_rllibs_keys(build, tmp_path):
    algorithm = build(config().reporting(metrics_num_episodes_for_smoothing=5), iterations=5)
    result, run = algorithm.train(), plain_run(tmp_path, rounds=6)
    scores, lengths = (run.episodes[column].to_pylist()[-5:] for column in ("score", "length"))
    row, runners, learner = run.metrics.to_pylist()[-1], result["env_runners"], result["learners"]["default_policy"]
    assert run.episodes.num_rows > 5
    assert runners["episode_return_mean"] == pytest.approx(np.mean(scores))
    assert (runners["episode_return_min"], runners["episode_return_max"]) == (min(scores), max(scores))
    assert runners["episode_len_mean"] == pytest.approx(np.mean(lengths))
    assert result["num_env_steps_sampled_lifetime"] == runners["num_env_steps_sampled_lifetime"] == 6 * ROUND
    assert result["num_env_steps_trained_lifetime"] == 6 * ROUND * run.config["ppo"]["epochs"]
    assert (result["num_episodes_lifetime"], result["training_iteration"]) == (run.episodes.num_rows, 6)
    assert [learner[key] for key in ("total_loss", "policy_loss", "vf_loss", "entropy", "eta2")] == [
        row[key] for key in ("loss", "policy_loss", "value_loss", "entropy", "eta2")
    ]
    assert result["timers"]["learn_busy_seconds"] > 0


def test_the_return_is_reported_as_nan_before_the_first_episode(build):
    result = build(config(env="MountainCar-v0")).train()
    assert math.isnan(result["env_runners"]["episode_return_mean"])


def test_an_iteration_lasts_until_its_minima_are_met(build):
    sampled = build(config().reporting(min_sample_timesteps_per_iteration=2 * ROUND + 1)).train()
    assert sampled["env_runners"]["num_env_steps_sampled"] == 3 * ROUND
    trained = build(config(num_epochs=2).reporting(min_train_timesteps_per_iteration=3 * ROUND)).train()
    assert trained["num_env_steps_trained_lifetime"] == 4 * ROUND
    assert build(config().reporting(min_time_s_per_iteration=0.3)).train()["time_this_iter_s"] >= 0.3


def test_without_a_seed_each_algorithm_draws_its_own_and_reports_it(build, tmp_path):
    one, other = (build(config().debugging(seed=None)) for _ in range(2))
    seed = one.train()["seed"]
    assert seed != other.train()["seed"]
    assert saved_sha256(one, tmp_path / "one") == plain_run(tmp_path / "plain", 1, seed=seed).summary["weights_sha256"]


def test_callbacks_hear_of_each_event_and_can_add_to_the_results(build, tmp_path):
    events = []

    class Listener(RLlibCallback):
        def on_algorithm_init(self, *, algorithm, metrics_logger):
            events.append("init")

        def on_evaluate_start(self, *, algorithm, metrics_logger):
            metrics_logger.log_value("logged", 7)

        def on_evaluate_end(self, *, algorithm, metrics_logger, evaluation_metrics):
            events.append(f"evaluated {evaluation_metrics['env_runners']['num_episodes']}")

        def on_checkpoint_loaded(self, *, algorithm):
            events.append(f"loaded {algorithm.iteration}")

    def on_train_result(*, result, **_):
        events.append(f"trained {result['training_iteration']}")
        result["added"] = True

    chosen = config().callbacks(Listener, on_train_result=on_train_result)
    algorithm = build(chosen.evaluation(evaluation_interval=2, evaluation_duration=3))
    first, second = algorithm.train(), algorithm.train()
    algorithm.restore(algorithm.save(str(tmp_path)))
    assert events == ["init", "trained 1", "evaluated 3", "trained 2", "loaded 2"]
    assert "evaluation" not in first and second["evaluation"]["env_runners"]["num_episodes"] == 3
    assert second["added"] and second["logged"] == 7


@pytest.mark.parametrize("algo", ["oppo", "rainbow"])
def test_evaluation_plays_the_current_weights_and_leaves_training_unchanged(build, tmp_path, algo):
    algorithm = build(config(algo, "CartPole-v1").evaluation(evaluation_duration=12), iterations=2)
    evaluated = algorithm.evaluate()["env_runners"]

    run = plain_run(tmp_path / "plain", 2, algo, env="CartPole-v1")
    agent = open_agent(run.folder, None, trust=False)
    experiment = algorithm.config.engine_config(Path.cwd()).resolved.experiment
    episodes = play_episodes(agent.policy(), agent.envs, experiment.num_envs, 12, seed=0)
    assert evaluated["episode_return_mean"] == pytest.approx(np.mean([episode.score for episode in episodes]))
    assert evaluated["num_env_steps_sampled"] == sum(episode.length for episode in episodes)

    algorithm.train()
    longer = plain_run(tmp_path / "plain", 3, algo, env="CartPole-v1")
    assert saved_sha256(algorithm, tmp_path / "saved") == longer.summary["weights_sha256"]


@pytest.mark.parametrize("algo", ["oppo", "rainbow"])
def test_the_module_is_the_runs_policy(build, tmp_path, algo):
    algorithm = build(config(algo, "CartPole-v1", lr=0.01), iterations=3)
    policy = load_run(f"{algorithm.save_to_path(tmp_path / 'saved')}/run").policy()
    module = RLModule.from_checkpoint(algorithm.get_module().save_to_path(tmp_path / "module"))
    observations = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    probabilities = module.forward_inference({"obs": torch.tensor(observations)})["action_dist_inputs"].softmax(1)
    shares = np.reshape(policy.act(observations.repeat(4000, axis=0)), (8, 4000)).mean(1)
    assert np.ptp(shares) > 0.1
    np.testing.assert_allclose(probabilities[:, 1], shares, atol=0.03)
    assert module.observation_space == make_env("CartPole-v1").observation_space


def test_the_weights_before_training_are_those_that_training_starts_from(build):
    """Rainbow makes no update until its replay has filled."""
    algorithm = build(config("rainbow", settings={"rainbow.min_replay_steps": 1000}))
    before = algorithm.get_weights()["default_policy"]
    algorithm.train()
    np.testing.assert_equal(dict(algorithm.get_weights()["default_policy"]), dict(before))
    with pytest.raises(InputError, match="cannot be set"):
        algorithm.set_weights({"default_policy": before})


@pytest.mark.long
def test_a_registered_environment_reaches_the_actors_with_its_config(build, tmp_path):
    class Corridor(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(10), gymnasium.spaces.Discrete(2)

        def __init__(self, env_config):
            self.length = env_config.pop("length")

        def reset(self, *, seed=None, options=None):
            self.place = 0
            return 0, {}

        def step(self, action):
            self.place += 1
            return self.place, 1.0, self.place == self.length, False, {}

    tune.register_env("my corridor.v1", lambda env_config: Corridor(env_config))
    by_name = build(config().environment("my corridor.v1", env_config={"length": 7}).env_runners(num_env_runners=1))
    by_class = build(config().environment(Corridor, env_config={"length": 5}))
    assert [each.train()["env_runners"]["episode_return_mean"] for each in (by_name, by_class)] == [7, 5]

    longer = build(config().environment(Corridor, env_config={"length": 6}))
    with pytest.raises(InputError, match="different experiment"):
        longer.restore_from_path(by_class.save_to_path(tmp_path))

    by_name.stop()
    assert ray.get(ray.remote(num_cpus=2)(lambda: "every core is free").remote(), timeout=60)


def test_a_gymnasium_id_takes_arguments(build):
    algorithm = build(config().environment("MountainCar-v0", env_config={"max_episode_steps": 9}))
    assert algorithm.train()["env_runners"]["episode_len_mean"] == 9


def test_after_an_interrupt_the_algorithm_goes_on_exactly(build, tmp_path):
    trigger = tmp_path / "trigger"

    class Interrupting(gymnasium.Wrapper):
        def step(self, action):
            if trigger.exists():
                trigger.unlink()
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    tune.register_env("interrupting", lambda _: Interrupting(gymnasium.make("CartPole-v1")))
    algorithm = build(config(env="interrupting").reporting(min_sample_timesteps_per_iteration=3 * ROUND), iterations=1)
    trigger.touch()
    with pytest.raises(KeyboardInterrupt):
        algorithm.train()
    rounds = algorithm.train()["frames"] // ROUND
    assert rounds < 9
    plain = plain_run(tmp_path / "plain", rounds, env="CartPole-v1")
    assert saved_sha256(algorithm, tmp_path / "saved") == plain.summary["weights_sha256"]


def test_a_round_that_broke_off_is_never_built_on(build, tmp_path):
    algorithm = build(config(lr=1e30))
    start = algorithm.save_to_path(tmp_path)
    with pytest.raises(FloatingPointError):
        algorithm.train()
    for call in algorithm.train, algorithm.get_module, algorithm.save_to_path:
        with pytest.raises(RunFailed, match="restore a checkpoint"):
            call()
    algorithm.restore_from_path(start)
    assert algorithm.get_weights()


def test_a_training_step_of_ones_own_is_refused():
    class Mine(OPPO):
        def training_step(self):
            pass

    with pytest.raises(InputError, match="never be called"):
        Mine(config())


def test_stopping_leaves_nothing_behind(build):
    algorithm = build(config(), iterations=1)
    algorithm.stop()
    assert not Path(algorithm.logdir).exists()
    with pytest.raises(RunFailed, match="stopped"):
        algorithm.train()


@pytest.mark.parametrize("marker", ["from_checkpoint(path)", "register_env"])
def test_the_manuals_examples_run(local_ray, tmp_path, monkeypatch, marker):
    monkeypatch.chdir(tmp_path)
    (example,) = [each for each in python_examples("guides/rllib.md") if marker in each]
    exec(example, names := {})
    assert names["algo"].iteration > 0


def test_no_example_of_the_manual_is_left_out():
    """The two above, the next test's, and the Tuner's."""
    assert len(python_examples("guides/rllib.md")) == 4


@pytest.mark.long
def test_the_manuals_first_example_trains_on_the_real_game(local_ray):
    example = python_examples("guides/rllib.md")[0]
    exec(example.removesuffix("algo.stop()\n"), names := {})
    algorithm, result = names["algo"], names["result"]
    try:
        assert (result["frames"], result["env_runners"]["rooms"]) == (4 * 32 * 128, 1)
        while not result["num_episodes_lifetime"] and algorithm.iteration < 8:
            result = algorithm.train()
        assert result["env_runners"]["episode_return_mean"] >= 0
    finally:
        algorithm.stop()


@pytest.mark.parametrize("algo", ["bootstrapped_dqn", "ube", "pqn"])
def test_a_q_learner_is_registered_trains_as_the_engine_does_and_deploys_as_a_stateless_module(build, tmp_path, algo):
    algorithm = build(config(algo), iterations=2)
    assert tune.registry.get_trainable_cls(type(algorithm).__name__).__name__ == type(algorithm).__name__
    run = plain_run(tmp_path / "plain", 2, algo)
    assert run.summary["updates"] > 0
    assert saved_sha256(algorithm, tmp_path / "saved") == run.summary["weights_sha256"]
    module = RLModule.from_checkpoint(tmp_path / "saved/learner_group/learner/rl_module/default_policy")
    states = np.eye(run.make_env().observation_space.shape[0], dtype=np.uint8)
    actions = module.forward_inference({"obs": states})["actions"].tolist()
    assert actions == run.policy().act(states).tolist() and len(set(actions)) > 1
    assert algorithm.compute_single_action(states[7]) == actions[7]


@pytest.mark.long
def test_an_algorithm_on_a_box_trains_as_a_plain_run_and_acts_within_its_bounds(build, tmp_path):
    algorithm = build(config(env="Pendulum-v1"), iterations=2)
    expected = plain_run(tmp_path / "plain", 2, env="Pendulum-v1").summary["weights_sha256"]
    assert saved_sha256(algorithm, tmp_path / "saved") == expected
    env = gymnasium.make("Pendulum-v1")
    observation, _ = env.reset(seed=0)
    actions = [algorithm.compute_single_action(observation) for _ in range(50)]
    assert all(map(env.action_space.contains, actions)) and np.ptp(actions) == 4  # Its deviation is still about 2.
