"""Learners on cards that round differently must still hold the same weights. Threads stand in for them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from oppo_actors.bonuses.building import build_bonus
from oppo_actors.devices import Hardware
from oppo_actors.nn.moments import RunningMoments
from oppo_learners.building import build_learner
from oppo_learners.learner import LearnerParts
from oppo_learners.process_group import ProcessGroup
from oppo_learners.rainbow.sum_tree import SumTree
from tests.learners.building import CPU, Agent
from tests.small_runs import small

here = threading.local()


def summing_between_two_threads():
    barrier, parts = threading.Barrier(2, timeout=60), {}

    def all_reduce(tensor):
        parts[here.rank] = tensor.clone()
        barrier.wait()
        tensor.copy_(parts[0] + parts[1])
        barrier.wait()

    return all_reduce


@pytest.mark.parametrize("rounding_may_differ", [True, False])
@pytest.mark.parametrize("what", ["moments", "norm", "draws"])
def test_what_each_learner_computes_alone_is_agreed(monkeypatch, what, rounding_may_differ):
    updates = {"rainbow.min_replay_steps": 128, "rainbow.steps_per_update": 32} if what == "draws" else {}
    algo = "rainbow" if what == "draws" else "oppo"
    agent = Agent(**small(algo, "bandit_tile", "rnd", 1, max_grad_norm=1e-3, **updates).to_dict())
    segment, all_reduce = agent.play(0), summing_between_two_threads()
    update, norm, find = RunningMoments.update, torch.nn.utils.get_total_norm, SumTree.find
    if what == "moments":
        skewed = lambda moments, batch: update(moments, batch + 1e-3 * here.rank * (batch.ndim > 1))  # noqa: E731
        monkeypatch.setattr(RunningMoments, "update", skewed)
    elif what == "norm":
        monkeypatch.setattr(torch.nn.utils, "get_total_norm", lambda each: norm(each) * (1 + 0.1 * here.rank))
    else:
        monkeypatch.setattr(SumTree, "find", lambda tree, quantiles: find(tree, quantiles * (1 - 0.1 * here.rank)))

    def build(rank):
        hardware, world = Hardware(CPU), ProcessGroup(rank, 2, all_reduce, rounding_may_differ)
        bonus = build_bonus(agent.experiment, None, agent.info)
        return build_learner(LearnerParts(agent.experiment, agent.info, bonus, hardware, world))

    def learn(rank, learner):
        here.rank = rank
        learner.learn(segment, 0)
        return learner.weights() | {"priorities": learner.state().get("priorities", 0)}

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(learn, range(2), [build(0), build(1)])
    assert all(np.array_equal(first[name], second[name]) for name in first) == rounding_may_differ
