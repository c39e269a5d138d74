"""Masks apply by default, to every learner and in all that plays, and runs with masks are exact.

The environments here raise on an illegal action.
"""

from pathlib import Path

import numpy as np
import pytest
import yaml

from oppo_actors.errors import BrokenRule
from oppo_dist import Config, InputError, make_env, train
from tests import masked_envs
from tests.command_line import invoke
from tests.promises.faults import ENDLESS_ROUNDS, Saboteur
from tests.small_runs import LIGHT_PPO, assert_same_result, train_until

DQN = Path(__file__).parents[2] / "examples/dqn.py"
ROUND = 4 * 16
RING = {"env": f"{masked_envs.__file__}:Ring"}
TASKS = {
    "one move": {"env": f"{masked_envs.__file__}:OneMove"},
    "taxi": {
        "env": "Taxi-v3",
        "env_kwargs.max_episode_steps": 20,
        "env_wrappers": [f"{masked_envs.__file__}:StrictTaxi"],
    },
}
REPLAY = {"batch_size": 8, "min_replay_steps": 32, "steps_per_update": 16, "target_every_steps": 64}
RAINBOW = {"algo": "rainbow", "rainbow": REPLAY | {"replay_capacity": 3 * ROUND}}
SMALL_DQN = {"batch": 8, "min_replay_steps": 32, "epsilon_steps": 2 * ROUND}
LEARNERS = {
    "ppo": {"algo": "ppo"} | LIGHT_PPO,
    "oppo": {"algo": "oppo", "bonus": "rnd", "bonus.warmup_steps": 8, "rnn": "gru"} | LIGHT_PPO,
    "rainbow": RAINBOW | {"rainbow.epsilon_decay_steps": ROUND},
    "ez-greedy": RAINBOW | {"rainbow.epsilon_decay_steps": ROUND, "rainbow.ez_greedy": True, "rainbow.epsilon": 0.3},
    "noisy": RAINBOW | {"rainbow.noisy": True},
    "pqn": {"algo": "pqn", "pqn.epsilon_decay_steps": 2 * ROUND, "pqn.epochs": 1},
    "bootstrapped_dqn": {"algo": "bootstrapped_dqn", "bootstrapped_dqn": REPLAY | {"members": 3, "epsilon": 0.1}},
    "ube": {"algo": "ube", "ube": REPLAY, "bonus": "count"},
    "dqn": {"algo": f"{DQN}:DQN", "algo_kwargs": SMALL_DQN},
}


def config_of(learner, task=RING, rounds=4, **more):
    sizes = {"num_envs": 4, "group_size": 2, "rollout_steps": 16, "frames": rounds * ROUND, "runtime": "inline"}
    return Config(**sizes | task | LEARNERS[learner] | more)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("learner", LEARNERS)
def test_in_training_and_in_evaluations(tmp_path, learner, task):
    config = config_of(learner, TASKS[task], eval_every=2 * ROUND, eval_episodes=3, eval_greedy=task == "taxi")
    run = train(config, tmp_path)
    assert run.config["action_masks"] is True
    assert run.summary["updates"] > 0 and len(run.episodes) >= 12 and len(run.evaluations) == 6


@pytest.mark.parametrize(
    ("learner", "placement"), [("oppo", {}), ("pqn", {}), ("ez-greedy", {"runtime": "ray", "actors": 2})]
)
def test_a_resumed_run_has_the_same_weights(local_ray, tmp_path, learner, placement):
    config = config_of(learner, rounds=7)
    train_until(config, tmp_path / "resumed", 4)
    assert_same_result(train(config.replace(**placement), tmp_path / "resumed"), train(config, tmp_path / "whole"))


@pytest.mark.long
@pytest.mark.parametrize("learner", ["ez-greedy", "oppo"])
def test_two_actors_and_kills_change_nothing(local_ray, tmp_path, learner):
    config = config_of(learner, rounds=ENDLESS_ROUNDS, checkpoint_every=4 * ROUND, runtime="ray", actors=2)
    with Saboteur(["actor", "learner"], seed=0) as saboteur:
        summary = train(config, tmp_path / "disturbed", callback=saboteur).summary
    assert summary["recoveries"] == 2
    finished = config.replace(frames=summary["frames"], runtime="inline", checkpoint_every="1B")
    assert_same_result(train(finished, tmp_path / "disturbed"), train(finished, tmp_path / "undisturbed"))


@pytest.mark.parametrize(
    ("left_out", "message"),
    [
        (", inputs.action_mask", r"chose the action \d, which the environment's mask forbids.*inputs.action_mask"),
        ("batch.next_action_mask", r"DQN.loss \(careless.py, line \d+\) does not read batch.next_action_mask"),
    ],
)
def test_a_users_learner_that_ignores_the_masks_is_stopped(tmp_path, left_out, message):
    file = tmp_path / "careless.py"
    file.write_text(DQN.read_text().replace(left_out, "" if left_out.startswith(",") else "None"))
    config = config_of("dqn", algo=f"{file}:DQN")
    with pytest.raises(BrokenRule, match=message):
        train(config, tmp_path / "masked")
    assert train(config.replace(env="Taxi-v3", action_masks=False), tmp_path / "unmasked").summary["updates"] > 0


def test_the_start_up_lines_say_whether_masks_apply(tmp_path):
    command = "train", "--env", "Taxi-v3", "--algo", "ppo", "--frames", 64, "--runtime", "inline"
    command += "--set", "num_envs=4", "--set", "rollout_steps=16"
    assert 'action masks: from info["action_mask"]' in invoke(*command, "--out", tmp_path / "on").stdout
    assert "action masks: off" in invoke(*command, "--out", tmp_path / "off", "--set", "action_masks=false").stdout


def test_a_run_from_before_masks_goes_on_without_them(tmp_path):
    config = config_of("ppo", {"env": "Taxi-v3", "env_kwargs.max_episode_steps": 20}, action_masks=False)
    train_until(config, tmp_path / "old", 2)
    file = tmp_path / "old/config.yaml"
    settings = yaml.safe_load(file.read_text())
    del settings["action_masks"]
    file.write_text(yaml.safe_dump(settings, sort_keys=False))
    assert_same_result(train(Config.from_file(file), tmp_path / "old"), train(config, tmp_path / "whole"))


def test_the_setting_follows_the_environment():
    cartpole = Config(env="CartPole-v1", algo="ppo")
    assert not cartpole["action_masks"] and Config(**cartpole.to_dict()).replace(env="Taxi-v3")["action_masks"]
    assert not Config(**Config(env="Taxi-v3", algo="ppo").to_dict()).replace(env="CartPole-v1")["action_masks"]
    for env in "CartPole-v1", "bandit_tile":
        with pytest.raises(InputError, match=f"action_masks would be ignored, because {env} gives no action masks"):
            Config(env=env, action_masks=True)


def test_a_branch_may_turn_masks_on(tmp_path):
    taxi = {"env": "Taxi-v3"}
    train(config_of("rainbow", taxi, action_masks=False), tmp_path / "parent")
    branch = train(config_of("rainbow", TASKS["taxi"], start_from=str(tmp_path / "parent")), tmp_path / "branch")
    assert branch.config["action_masks"] and branch.summary["updates"] > 0


@pytest.mark.parametrize(("learner", "env"), [("oppo", "MultiDiscreteRing"), ("rainbow", "Ring")])
def test_in_python_and_in_eval(tmp_path, learner, env):
    run = train(config_of(learner, {"env": f"{masked_envs.__file__}:{env}"}, rounds=1), tmp_path)
    assert invoke("eval", tmp_path, "--episodes", 8, "--trust").exit_code == 0
    env, policy = run.make_env(), run.policy()
    for seed in range(10):
        observation, info = env.reset(seed=seed)
        policy.reset()
        assert env.action_masks().tolist() == info["action_mask"].tolist()
        env.step(policy.act(observation, action_mask=info["action_mask"]))

    with pytest.raises(InputError, match=r'trained with action masks.*action_mask=info\["action_mask"\]'):
        policy.act(observation)
    with pytest.raises(InputError, match="leaves no legal action"):
        policy.act(observation, action_mask=0 * info["action_mask"])
    with pytest.raises(InputError, match="should have 2 rows of"):
        policy.act(np.stack([observation] * 2), action_mask=info["action_mask"])


def test_make_env_gives_masks_unless_they_are_off():
    assert make_env("Taxi-v3").reset(seed=0)[1]["action_mask"].shape == (6,)
    unmasked = make_env("Taxi-v3", action_masks=False)
    assert unmasked.reset(seed=0)[1] == {} and not hasattr(unmasked, "action_masks")


@pytest.mark.parametrize("env", ["Ring", "MultiBinaryRing"])
def test_the_example_for_any_actions_keeps_to_masks(tmp_path, env):
    algo = f"{DQN.with_name('policy_gradient.py')}:PolicyGradient"
    config = Config(algo=algo, env=f"{masked_envs.__file__}:{env}", num_envs=4, rollout_steps=16, frames=2 * ROUND)
    assert train(config.replace(runtime="inline"), tmp_path).summary["updates"] == 2


def test_eval_on_another_task_follows_that_tasks_masks(tmp_path):
    train(config_of("ppo", rounds=1), tmp_path)
    command = "eval", tmp_path, "--episodes", 4, "--trust"
    assert invoke(*command, "--set", "env_kwargs.way=method").exit_code == 0
