"""Tiny runs, their exports, and the comparison of an export with the product's policy over whole episodes."""

import copy

import numpy as np
import torch

from oppo_actors.envs.as_gymnasium import AsGymnasium
from oppo_actors.rollout.history import EpisodeHistory
from oppo_dist import Config, train
from oppo_dist.evaluation.agent import open_agent
from oppo_dist.store.folder import Folder
from tests.command_line import invoke
from tests.oppo_dist.export.caller import Caller

TINY = {"runtime": "inline", "learner_threads": 1, "num_envs": 2, "group_size": 2, "rollout_steps": 8, "frames": 64}
PPO = TINY | {"algo": "ppo", "ppo.epochs": 2, "ppo.minibatches": 1, "lr": 3e-3}
RAINBOW = TINY | {"algo": "rainbow", "lr": 3e-3, "rainbow.batch_size": 4, "rainbow.steps_per_update": 8}
RAINBOW |= {"rainbow.min_replay_steps": 8, "rainbow.replay_capacity": 200}


def trained(folder, settings):
    train(Config(**settings), folder / "run")
    return folder / "run"


def exported(run, file, *flags):
    result = invoke("export", run, file, *flags)
    assert (result.exit_code, result.stderr) == (0, "")
    return file


def refusal(run, file, *flags):
    result = invoke("export", run, file, *flags)
    assert (result.exit_code, result.stdout) == (2, "") and result.stderr.count("\n") == 1
    return result.stderr


def same_start(ours, theirs, kind):
    """Begin one episode in the product's environment and in the caller's, and return both first observations."""
    seed = int(np.random.default_rng(5).integers(2**32))  # What the product seeds a Gymnasium environment with.
    return ours.reset(seed=5)[0], theirs.reset(None if kind == "atari" else seed)


@torch.no_grad()
def products_outputs(policy, observation, history, rng):
    """Return what the policy acts on, without its graph. Its network draws any noise from `rng`."""
    batch = torch.tensor(observation[None])
    if hasattr(policy.network, "support"):
        distribution = policy.network(batch, rng).softmax(2)[0]
        return {"q_values": (distribution @ policy.network.support).numpy(), "distribution": distribution.numpy()}
    hidden = history.memory.get("hidden")
    if not hasattr(policy.network, "step"):
        return q_learners_outputs(policy, batch, history, rng)
    logits = policy.network.step(batch, None if hidden is None else torch.tensor(hidden))[0][0]
    actions, extras = history.act(policy, history.inputs(observation[None]), rng)
    np.testing.assert_allclose(logits.log_softmax(0)[actions[0]], extras["log_probs"][0], atol=1e-6)
    outputs = {"probabilities": logits.softmax(0).numpy(), "logits": logits.numpy(), "values": extras["values"][0]}
    return outputs | ({} if hidden is None else {"next_state": hidden[0].copy()})


def q_learners_outputs(policy, batch, history, rng):
    """Return the outputs of Bootstrapped DQN, UBE or PQN, and check that the policy takes their best action."""
    network = policy.network
    hidden = history.memory.get("hidden")
    outputs = network(batch) if hidden is None else network.heads(network.features(batch, torch.tensor(hidden))[0])
    q_values = getattr(outputs, "q", outputs)[0]
    if q_values.ndim == 2:  # There is a row for each member.
        q_values = q_values.mean(0)
    assert history.act(policy, history.inputs(batch.numpy()), rng).actions[0] == q_values.argmax()
    return {"q_values": q_values.numpy()} | ({} if hidden is None else {"next_state": hidden[0].copy()})


def assert_plays_like_the_product(run, file, at=None, plain=True):
    """Play a whole episode. The caller keeps its own state and, if `plain`, its own environment."""
    agent, caller, rng = open_agent(Folder(run), at, trust=True), Caller(file), np.random.default_rng(0)
    policy, ours, theirs = agent.policy(), AsGymnasium(agent.envs), caller.environment() if plain else None
    observation, seen = same_start(ours, theirs, agent.envs.kind) if plain else [ours.reset(seed=5)[0]] * 2
    history, ended, steps = EpisodeHistory(1, agent.envs.info.actions, policy.initial_memory()), False, []
    while not ended:
        np.testing.assert_array_equal(seen, observation, strict=True)
        expected = products_outputs(policy, observation, history, copy.deepcopy(rng))
        outputs = caller.outputs(seen, rng)
        steps.append((outputs, expected))
        action = caller.action(outputs, rng)
        if len(steps) % 3 == 0:  # A greedy agent that has hardly learned may face one wall for ever.
            action = rng.choice(caller.about["actions"])
        observation, reward, terminated, truncated, _ = ours.step(action["env_action"])
        seen, *result = theirs.step(action["env_action"]) if plain else (observation, reward, terminated or truncated)
        ended = terminated or truncated
        assert result == [reward, ended]

    assert outputs.keys() == expected.keys()
    for name in expected:
        got, wanted = (np.stack([step[side][name] for step in steps]) for side in (0, 1))
        has_support = name == "q_values" and hasattr(policy.network, "support")
        unit = min(1, float(policy.network.support.abs().max())) if has_support else 1  # A fitted support is small.
        tolerance = 1e-5 * max(unit, np.abs(wanted).max())
        print(f"{name} differ by {np.abs(got - wanted).max():.1e} over {len(steps)} steps")
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, strict=True)
        assert np.ptp(wanted, axis=0).max() > 10 * tolerance, f"{name} hardly depend on the observation"
    return caller
