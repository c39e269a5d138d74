"""On a CPU, a traced graph stands in for a CUDA graph: both replay fixed operations on fixed tensors."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from oppo_actors.accel import direct, distinct
from oppo_actors.bonuses.building import build_bonus
from oppo_actors.bonuses.scorers import OnlineScorer
from oppo_actors.cuda_graph import checked_graph
from oppo_actors.devices import CPU, PLAIN_CPU
from oppo_dist import Config
from oppo_dist.bench.stage_costs import recorded_segment
from tests.learners.building import Agent
from tests.tasks import AIM

WAITS_FOR_THE_DEVICE = ("_local_scalar_dense", "item", "nonzero", "masked_select", "unique", "lift_fresh")
RAINBOW = {"batch_size": 4, "steps_per_update": 8, "min_replay_steps": 16, "target_every_steps": 24}


def operations(graph):
    return [str(node.target) for node in graph.graph.nodes if node.op == "call_function"]


@pytest.mark.filterwarnings("error:updates run without")
@pytest.mark.parametrize(("env", "noisy"), [("Pong", False), ("bandit_tile", True)])
def test_rainbows_update_is_one_graph_that_never_waits_for_the_device(env, noisy, monkeypatch):
    monkeypatch.setattr(direct, "suits_processor", lambda _: False)  # A GPU has PyTorch's convolutions.
    monkeypatch.setattr(distinct, "can_plan", lambda *_: False)
    settings = {"algo": "rainbow", "env": env, "num_envs": 2, "rollout_steps": 8}
    eager, traced = (Agent(**settings, rainbow=RAINBOW | {"noisy": noisy, "replay_capacity": 9000}) for _ in range(2))
    graphs = []
    traced.learner.training.replay_trainer.capture = lambda step: (
        graphs.append(make_fx(lambda: step())()) or torch.no_grad()(graphs[0].forward)
    )

    assert repr(traced.train(4)) == repr(eager.train(4))
    for name, array in (eager.learner.weights() | eager.learner.state()).items():
        np.testing.assert_array_equal((traced.learner.weights() | traced.learner.state())[name], array)
    (graph,) = graphs
    assert {"searchsorted", "_fused_adam_", "scatter_reduce_"} <= {
        name.split(".")[1] for name in operations(graph) if "." in name
    }
    assert [name for name in operations(graph) if any(f".{word}" in name for word in WAITS_FOR_THE_DEVICE)] == []


@pytest.mark.filterwarnings("error:updates run without")
@pytest.mark.parametrize("bonus", ["rnd", "icm", "pixelcnn"])
def test_an_online_bonuss_step_is_one_graph_that_never_waits_for_the_device(bonus):
    settings = {"bonus": bonus, "bonus.online": True} | ({"bonus.scaling": "released"} if bonus == "rnd" else {})
    short = {"env": "MsPacman", "algo": "rainbow", "num_envs": 2, "group_size": 2, "rollout_steps": 3}
    config, graphs = Config(**short, **settings).resolved, []
    eager, traced = (
        OnlineScorer(config.experiment, build_bonus(config.experiment, None, config.envs.info, PLAIN_CPU), CPU.device)
        for _ in range(2)
    )
    traced.capture = lambda step: graphs.append(make_fx(lambda: step())()) or torch.no_grad()(graphs[-1].forward)
    for round_, cap in enumerate((400, 4, 8)):  # Each round has another number of last frames.
        segment = recorded_segment(Config(**short, **{"atari.max_frames": cap}))[0]
        segment = replace(
            segment, frames=np.random.default_rng(cap).integers(256, size=segment.frames.shape, dtype="u1")
        )
        np.testing.assert_array_equal(traced.score(segment, round_).novelty, eager.score(segment, round_).novelty)
        if round_ == 1:
            traced.restore(eager.state())
    np.testing.assert_equal(traced.state(), eager.state())
    assert len(graphs) == 2  # The second follows the restore.
    assert [name for name in operations(graphs[0]) if any(f".{word}" in name for word in WAITS_FOR_THE_DEVICE)] == []


@pytest.mark.filterwarnings("error:updates run without")
@pytest.mark.parametrize("space", ["unequal", "choices", "bits"])
def test_online_icm_is_one_graph_on_other_actions_too(space):
    short = {"num_envs": 2, "group_size": 2, "rollout_steps": 3, "algo": "ppo"}
    agent, graphs = Agent(env=AIM, env_kwargs={"space": space}, **short), []
    experiment = Config(
        env=AIM, env_kwargs={"space": space}, bonus={"name": "icm", "online": True}, **short
    ).resolved.experiment
    eager, traced = (
        OnlineScorer(experiment, build_bonus(experiment, None, agent.info, PLAIN_CPU), CPU.device) for _ in range(2)
    )
    traced.capture = lambda step: graphs.append(make_fx(lambda: step())()) or torch.no_grad()(graphs[-1].forward)
    for round_ in range(2):
        segment = agent.play(round_)
        np.testing.assert_array_equal(traced.score(segment, round_).novelty, eager.score(segment, round_).novelty)
    assert [name for name in operations(graphs[0]) if any(f".{word}" in name for word in WAITS_FOR_THE_DEVICE)] == []


def test_a_graph_that_differs_from_the_eager_step_is_not_used():
    weight = torch.ones(3)

    def step():
        return weight.mul_(2).sum()

    with pytest.warns(UserWarning, match="its result differs"):
        assert checked_graph(step, [weight], capture=lambda _: lambda: 2 * weight.sum()) is step
    assert weight.tolist() == [1, 1, 1]


def test_a_capture_that_breaks_off_after_backward_leaves_no_trace():
    settings = {"algo": "rainbow", "num_envs": 2, "rollout_steps": 8, "rainbow": RAINBOW}
    eager, broken = Agent(**settings), Agent(**settings)

    def record(_step):
        for parameter in broken.learner.network.parameters():  # Allocated in the capture, and never computed.
            parameter.grad = torch.full_like(parameter, torch.nan)
        raise RuntimeError("operation not permitted when stream is capturing")

    broken.learner.training.replay_trainer.capture = record
    with pytest.warns(UserWarning, match="not permitted"):
        assert repr(broken.train(3)) == repr(eager.train(3))
    np.testing.assert_equal(broken.learner.weights(), eager.learner.weights())


def test_convolutions_are_true_fp32_while_learning_and_torchs_setting_is_put_back():
    torch.backends.cudnn.allow_tf32 = True  # Torch's default, which tests with learners in threads can leave off.
    agent, cudnn, seen = Agent(env="Pong", algo="ppo", rollout_steps=2), torch.backends.cudnn, set()
    agent.learner.network.body.register_forward_hook(lambda *_: seen.add((cudnn.allow_tf32, cudnn.conv.fp32_precision)))
    agent.train(1)
    assert seen == {(False, "none")} and cudnn.allow_tf32 and cudnn.conv.fp32_precision == "tf32"
