"""Every learner and bonus on a device that is not the CPU. It covers neither bf16, graph capture nor NCCL."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
import torch

from oppo_actors.bonuses.building import build_bonus
from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.bonuses.scorers import OnlineScorer
from oppo_actors.devices import Hardware
from oppo_learners.building import build_learner
from oppo_learners.on_policy.trainer import RoundTrainer
from oppo_learners.optim.adam import Adam
from oppo_learners.parts import LearnerParts
from oppo_learners.replay.trainer import ReplayTrainer
from tests.learners.building import Agent
from tests.learners.meta_device import META, watched_meta_device
from tests.small_runs import small
from tests.tasks import AIM

SHORT = {"num_envs": 2, "group_size": 2, "rollout_steps": 4, "bootstrap_truncated": True}
ENDS = {"Pong": {"atari.max_frames": 12}, "bandit_tile": {"tile.max_steps": 3}}
CASES = [
    *((algo, "Pong", bonus, {}) for algo in ("ppo", "oppo", "rainbow") for bonus in list(BUILT_IN_BONUSES)[:5]),
    *(("oppo", "Pong", bonus, {}) for bonus in list(BUILT_IN_BONUSES)[5:]),  # No learner has code of its own for them.
    ("oppo", "Pong", "rnd", {"network": "impala", "rnn": "lstm", "ppo.popart": True}),
    ("rainbow", "bandit_tile", "none", {"normalize_observations": True}),
    *((algo, env, "none", {}) for algo in ("ppo", "rainbow") for env in ENDS),
    *((algo, "bandit_tile", bonus, {}) for algo in ("oppo", "rainbow") for bonus in ("count", "rnd", "icm")),
    ("oppo", "Pong", "rnd", {"ppo.normalize_advantages": True, "max_grad_norm": 0.5, "policy_lag": 1}),
    ("rainbow", "Pong", "rnd", {"rainbow.noisy": True, "bonus.online": True, "bonus.scaling": "released"}),
    *(("rainbow", env, bonus, {"bonus.online": True}) for env in ENDS for bonus in ("rnd", "icm")),
]


@cache
def played(algo, env, has_bonus):
    """A round in which episodes are truncated."""
    settings = small(algo, env, "count" if has_bonus else "none", 1, **SHORT, **ENDS[env]).to_dict()
    segment = Agent(**settings).play(0)
    assert segment.truncated.any()
    return replace(segment, novelty=np.ones_like(segment.rewards))


@pytest.mark.filterwarnings("ignore:for .* copying from a non-meta parameter")
@pytest.mark.parametrize(("algo", "env", "bonus", "more"), CASES, ids=str)
def test_no_operation_mixes_devices_and_no_update_waits_for_one(algo, env, bonus, more):
    often = {"rainbow.min_replay_steps": 6, "rainbow.steps_per_update": 1} if algo == "rainbow" else {}
    config = small(algo, env, bonus, 1, **SHORT, **ENDS[env], **often, **more).resolved
    experiment, info, segment, reads_by_update = (
        config.experiment,
        config.envs.info,
        played(algo, env, bonus != "none"),
        [],
    )
    owner, name = (ReplayTrainer, "_step") if algo == "rainbow" else (RoundTrainer, "_step")
    update = getattr(owner, name)

    def counted(*arguments):
        before = watch.reads
        result = update(*arguments)
        reads_by_update.append(watch.reads - before)
        return result

    if "rnn" in more:
        segment = replace(segment, first_memory={"hidden": np.zeros((2, 256), np.float32)})
    model = None if bonus == "none" else build_bonus(experiment, None, info, Hardware(META))
    with watched_meta_device() as watch, patch.object(owner, name, counted):
        if experiment.bonus.online:
            actor = OnlineScorer(experiment, model, META)
            if experiment.bonus.warmup_steps:
                actor.warm_up(segment)
            assert actor.score(segment, 0).novelty.shape == segment.shape
            actor.restore(actor.state())
        learner = build_learner(
            LearnerParts(experiment, info, model if experiment.bonus.on_actors else None, Hardware(META))
        )
        learned = learner.learn(segment, 0)
        learner.restore(learner.weights(), learner.state())

    assert watch.mixed == [] and watch.operations > 100
    assert learned.updates > 0 and reads_by_update == [0] * learned.updates


@pytest.mark.filterwarnings("ignore:for .* copying from a non-meta parameter")
@pytest.mark.parametrize("space", ["integers", "choices", "bits"])
def test_no_operation_on_other_actions_mixes_devices(space):
    agent = Agent(preset="ppo-cleanrl", env=AIM, env_kwargs={"space": space}, ppo={"epochs": 1, "minibatches": 2})
    segment = agent.play(0)
    with watched_meta_device() as watch:
        learner = build_learner(LearnerParts(agent.experiment, agent.info, None, Hardware(META)))
        assert learner.learn(segment, 0).updates == 2
        agent.info.actions.encode(torch.tensor(segment.actions[0], device=META))
    assert watch.mixed == []


def test_the_watch_notices_a_mix_and_a_read():
    layer = torch.nn.Linear(3, 1, device=META)
    with watched_meta_device() as watch:
        layer(torch.ones(2, 3, device=META) * torch.tensor(2.0)).sum().backward()
        Adam(layer, 0.1, 1e-8).step()
        assert (watch.mixed, watch.reads) == ([], 0)
        layer.bias.item(), layer.weight.tolist(), layer.weight.cpu()
        with suppress(RuntimeError):
            layer.weight[0][torch.tensor([0, 1])]
    assert (watch.mixed, watch.reads) == (["aten.index.Tensor"], 3)
