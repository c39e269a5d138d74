"""Whatever a user's learner keeps is checkpointed or refused, and never lost."""

import collections
import math
import textwrap
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from oppo_actors.devices import Hardware
from oppo_actors.errors import BrokenRule
from oppo_learners.building import build_learner
from oppo_learners.own_state.data import load_data, save_data
from oppo_learners.parts import LearnerParts
from oppo_learners.process_group import ProcessGroup
from tests.learners.building import CPU, Agent
from tests.learners.test_process_group import here, summing_between_two_threads

TEMPLATE = """\
import collections, copy, dataclasses, itertools, random
import numpy as np
import torch
from torch import nn
from oppo_dist import Learner

TALLY = []
TICKS = (each for each in range(9))

@dataclasses.dataclass(slots=True)
class Mean:
    total: float = 0.0

def counter():
    count = [0]
    return lambda: count.append(1)

class Mine(Learner):
    shared = []

    def __init__(self, env):
        super().__init__(env)
        self.network = nn.Sequential(self.build_encoder()[0], nn.Linear(64, env.num_actions))
        self.scale = 1.0
{init}

    def act(self, inputs, rng):
        output = self.epsilon_greedy(self.network(torch.from_numpy(inputs.observations)), 0.5, rng)
{act}
        return output

    def update(self, experience):
{update}
        self.learn(experience)

    def learn(self, experience):
        self.train_on_round(experience, dict(reward=experience.reward * self.scale), minibatches=2)

    def loss(self, batch):
        losses = (batch.outputs.sum(1) - batch.targets.reward).square()
{loss}
        return losses
"""


def agent_of(folder, settings=None, **code):
    bodies = {part: textwrap.indent(textwrap.dedent(code.get(part, "")), " " * 8) for part in ("init", "act", "update")}
    (folder / "mine.py").write_text(TEMPLATE.format(**bodies, loss=" " * 8 + code.get("loss", "")))
    return Agent(algo=f"{folder}/mine.py:Mine", env="CartPole-v1", **settings or {})


KEPT = {
    "a number": {"update": "self.scale *= 0.5"},
    "an attribute that comes and goes": {
        "update": "self.scale = vars(self).pop('spare', 3)\nif experience.round == 1: self.spare = 5"
    },
    "containers that share a member": {
        "init": "self.recent = collections.deque(maxlen=2); self.all = {'recent': self.recent}",
        "update": "self.recent.append(np.float32(experience.round)); self.scale = float(sum(self.all['recent']))",
    },
    "a member that is shared before it first changes": {
        "init": "self.inner = []; self.outer = [self.inner]",
        "update": "self.outer.append(0); self.inner += [1] * (experience.round > 1); self.scale = len(self.outer[0])",
    },
    "counts": {
        "init": "self.counts = collections.defaultdict(lambda: 1)",
        "update": "self.counts[experience.round % 2, 'a'] += 1; self.scale = sum(self.counts.values())",
    },
    "a large array and a tensor in an object": {
        "init": "self.table = np.zeros((300, 300)); self.mean = Mean(torch.zeros((), dtype=torch.bfloat16))",
        "update": "self.table[1] += 1; self.mean.total += 1; self.scale = self.table[1, 0] * self.mean.total.item()",
    },
    "generators": {
        "init": """
            numpy_rng = np.random.Generator(np.random.MT19937(1))
            self.rngs = numpy_rng, torch.Generator().manual_seed(1), random.Random(1)""",
        "update": "a, b, c = self.rngs; self.scale = a.random() + torch.rand((), generator=b).item() + c.random()",
    },
    "a parameter and a module": {
        "init": "self.bias = nn.Parameter(torch.zeros(())); self.head = nn.Linear(2, 1)",
        "loss": "losses = losses + (self.head(batch.outputs)[:, 0] - self.bias).square()",
    },
    "a replacement for Adam, with a schedule": {
        "init": """
            self.optimizer = torch.optim.RMSprop(self.network.parameters(), momentum=0.5)
            self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: 0.5**step)""",
        "update": "if experience.round: self.schedule.step()",
    },
    "a second optimiser that gathers gradients": {
        "init": "self.model = nn.Linear(4, 1); self.fit = torch.optim.Adam(self.model.parameters(), 0.1)",
        "update": """
            error = (self.model(experience.transitions.state) - 1).square().mean()
            error.backward()
            if experience.round % 3 == 2:
                self.fit.step(); self.fit.zero_grad()
            self.scale = error.item()""",
    },
    "a layer that is frozen later": {"update": "if experience.round == 1: self.network[1].requires_grad_(False)"},
}


@pytest.mark.parametrize("code", KEPT.values(), ids=KEPT)
def test_state_survives_a_checkpoint(tmp_path, code):
    agent = agent_of(tmp_path, **code)
    agent.train(2)
    resumed = agent_of(tmp_path, **code).learner
    resumed.restore(agent.learner.weights(), agent.learner.state())
    for round_ in (2, 3):
        segment = agent.play(round_)
        assert resumed.learn(segment, round_) == agent.learner.learn(segment, round_)
    np.testing.assert_equal(resumed.weights(), agent.learner.weights())


REFUSED = {
    "act reads it, but the actors get only": {"update": "self.scale += 1", "act": "self.scale"},
    "act reads self.head": {"init": "self.head = nn.Linear(2, 2)", "act": "self.head"},
    "act reads self.target": {"init": "self.target = self.add_target_network()", "act": "[self.target for _ in ()]"},
    "act changes self.scale": {"act": "self.scale += 1"},
    "act changes self.seen": {"init": "self.seen = set()", "act": "self.seen.add(inputs.step)"},
    "act changes self.network.steps": {
        "init": "self.network.register_buffer('steps', torch.zeros(()))",
        "act": "self.network.steps += 1",
    },
    "changes the global variable TALLY": {"update": "TALLY.append(1)"},
    "changes Mine.shared, which belongs to the class": {"update": "self.shared.append(1)"},
    "what the function counter.* has captured": {"init": "self.tick = counter()", "update": "self.tick()"},
    "self.late, which holds a Linear": {"update": "self.late = nn.Linear(1, 1)"},
    "what the function list.append has captured": {
        "init": "self.all = []; self.add = self.all.append",
        "update": "self.add(1)",
    },
    "self.first, which holds a view": {
        "init": "self.first = self.network[1].weight.detach()",
        "update": "self.first[0] += 1",
    },
    "the attribute steps of a Sequential": {"init": "self.network.steps = 0", "update": "self.network.steps += 1"},
    "replaces self.network": {"update": "self.network = copy.deepcopy(self.network)"},
    "self.ticks, which holds a count": {"init": "self.ticks = itertools.count()", "update": "next(self.ticks)"},
    "self.turns, which holds a cycle": {"init": "self.turns = itertools.cycle('ab')", "update": "next(self.turns)"},
    "changes the global variable TICKS": {"update": "next(TICKS)"},
    "keeps a generator in self.ticks": {"init": "self.ticks = (each for each in range(9))"},
    "keeps a Linear in self.heads.*ModuleList": {"init": "self.heads = [nn.Linear(1, 1)]"},
    "make it an nn.Parameter": {"init": "self.alpha = torch.zeros(1, requires_grad=True)"},
    "lazy module": {"init": "self.head = nn.LazyLinear(1)"},
    "copy of self.network, and would be trained": {"init": "self.old = copy.deepcopy(self.network)"},
    "never steps self.opt": {"init": "self.opt = torch.optim.SGD(self.network.parameters())"},
    "hides its method": {"init": "self.loss = 0"},
    "unfreezes a parameter": {
        "init": "self.network[1].requires_grad_(False)",
        "update": "self.network.requires_grad_(True)",
    },
    "leaves gradients that nothing applies": {"update": "return self.network(torch.ones(1, 4)).sum().backward()"},
    "must call store_in_replay once": {"init": "self.add_replay(capacity=999, batch_size=4)"},
    r"capacity \(9\) must be at least .* \(line 25\)": {"init": "self.add_replay(capacity=9, batch_size=4)"},
    r"an action for each environment, \[4\], and gave \[\]": {"act": "output = 1"},
    "actions from 0 to 1": {"act": "output = output.actions + 2"},
    "the extra value as numbers with a row": {"act": "output = output.actions, dict(value=1.0)"},
    "must log the same names": {"loss": "self.log(f'x{int(batch.transitions.env[0])}', 1)"},
    "the target reward should begin with": {"update": "self.scale = torch.ones(2, 1, 1)"},
}


@pytest.mark.parametrize(("message", "code"), REFUSED.items(), ids=REFUSED)
def test_what_would_be_lost_or_wrong_is_refused(tmp_path, message, code):
    with pytest.raises(BrokenRule, match=message):
        agent_of(tmp_path, **code).train(1)


@pytest.mark.parametrize(("read", "unread"), [("", "bonus,"), ("experience.bonus", "bonus_decay")])
def test_a_bonus_or_its_decay_cannot_be_ignored(tmp_path, read, unread):
    agent = agent_of(tmp_path, {"bonus": "count", "bonus_half_life_frames": 10}, update=read)
    with pytest.raises(BrokenRule, match=f"does not read experience.{unread}"):
        agent.train(2)


def test_plain_data_is_loaded_as_it_was():
    loop = [math.inf, None]
    loop.append(loop)
    data = {(1, "a"): [b"x", range(3), {4, 5}, frozenset([2]), np.int8(3), np.zeros((0, 2)), torch.Size([2])]}
    data["dicts"] = collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.defaultdict(list, a=[1])
    data["others"] = types.SimpleNamespace(a=2**70), 0.1, loop
    loaded = load_data(save_data(data, []), [], CPU)
    assert repr(loaded) == repr(data)
    assert loaded["others"][2][2] is loaded["others"][2]


def test_saved_data_cannot_name_other_code():
    arrays = {"json": np.frombuffer(b'["code", "builtins", "print"]', np.uint8), "bytes": np.zeros(0, np.uint8)}
    with pytest.raises(ValueError, match=r"cannot hold builtins\.print"):
        load_data(arrays, [], CPU)


@pytest.mark.parametrize(
    "name", ["a replacement for Adam, with a schedule", "a second optimiser that gathers gradients"]
)
def test_two_learners_with_optimisers_of_their_own_make_the_updates_of_one(tmp_path, name):
    agent = agent_of(tmp_path, {"adam_epsilon": 1e-3}, **KEPT[name])
    all_reduce = summing_between_two_threads()
    worlds = [ProcessGroup(rank, 2, all_reduce) for rank in range(2)]
    pair = [build_learner(LearnerParts(agent.experiment, agent.info, None, Hardware(CPU), world)) for world in worlds]
    segments = [agent.play(round_) for round_ in range(3)]

    def learn(rank):
        here.rank = rank
        return [pair[rank].learn(segment, round_) for round_, segment in enumerate(segments)]

    with ThreadPoolExecutor(2) as threads:
        first, _ = threads.map(learn, range(2))
    for round_, segment in enumerate(segments):
        assert first[round_].metrics == pytest.approx(agent.learner.learn(segment, round_).metrics, rel=1e-2)
    np.testing.assert_equal(pair[0].replicated_state(), pair[1].replicated_state())


def test_update_draws_the_same_global_numbers_on_every_learner(tmp_path):
    agent = agent_of(tmp_path, update="self.log('draw', torch.rand(()) + np.random.rand() + random.random()); return")
    segment = agent.play(0)
    second = build_learner(LearnerParts(agent.experiment, agent.info, None, Hardware(CPU), ProcessGroup(1, 2)))
    assert second.learn(segment, 0).metrics == agent.learner.learn(segment, 0).metrics
    assert second.learn(segment, 1).metrics != agent.learner.learn(segment, 0).metrics
