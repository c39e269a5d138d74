"""A loss of the wrong shape, or with no gradient, stops the run with one line that points into the user's file."""

import pytest

from oppo_actors.errors import BrokenRule
from oppo_dist import train
from tests.command_line import invoke
from tests.small_runs import small

SOURCE = """\
import torch
from oppo_dist import EpisodicBonus, LearnedBonus
from oppo_dist.bonuses import RND

class Plain(LearnedBonus):
    def __init__(self, env):
        super().__init__(env)
        self.layer = torch.nn.Linear(env.frame_shape[0], 3)

    def novelty(self, batch):
        errors = self.layer(batch.frame.float()).square()
        return {novelty}

class WithLoss(Plain):
    def loss(self, batch):
        errors = self.layer(batch.frame.float()).square()
        return {loss}

class Holder(EpisodicBonus):
    def __init__(self, env):
        super().__init__(env)
        self.held = WithLoss(env)

    def initial_memory(self):
        return dict()

    def step(self, memory, batch):
        return self.held.novelty(batch), memory

class Frozen(RND):
    def __init__(self, env):
        super().__init__(env)
        self.predictor.register_forward_hook(lambda layer, inputs, outputs: outputs.detach())
"""
ONLINE_OR_NOT = pytest.mark.parametrize("online", [False, True], ids=["in batches", "online"])


def written(folder, name, novelty="errors.mean(1)", loss="errors.mean(1)"):
    (folder / "mine.py").write_text(SOURCE.format(novelty=novelty, loss=loss))
    return f"{folder}/mine.py:{name}"


def error_of(folder, bonus, online=False):
    with pytest.raises(BrokenRule) as caught:
        train(small("ppo", "bandit_tile", bonus, 1, **{"bonus.online": online}), folder / "run")
    return str(caught.value)


@ONLINE_OR_NOT
@pytest.mark.parametrize(
    ("loss", "problem"),
    [
        ("errors.mean()", "a loss of shape (); expected the shape (ROWS,), one for each transition, and not their"),
        ("errors", "a loss of shape (ROWS, 3); expected the shape (ROWS,)"),
        ("errors.mean(1).detach()", "a loss that depends on no trained parameter. Look for a .detach()"),
        ("errors.mean(1).exp().add_(1)", "a loss whose gradient cannot be computed: one of the variables"),
    ],
)
def test_a_faulty_loss_is_named(tmp_path, loss, problem, online):
    message = error_of(tmp_path, written(tmp_path, "WithLoss", loss=loss), online)
    assert message.startswith(
        "WithLoss.loss (mine.py, line 17) gave " + problem.replace("ROWS", "1" if online else "128")
    )


@pytest.mark.parametrize("loss", ["errors.mean()", "errors.mean(1, keepdim=True)"])
def test_a_held_bonus_is_named_and_not_broadcast(tmp_path, loss):
    message = error_of(tmp_path, written(tmp_path, "Holder", loss=loss))
    assert message.startswith("WithLoss.loss (mine.py, line 17) gave a loss of shape")


def test_an_online_novelty_beside_a_loss_is_checked(tmp_path):
    message = error_of(tmp_path, written(tmp_path, "WithLoss", novelty="errors.mean()"), online=True)
    assert message.startswith("WithLoss.novelty (mine.py, line 12) gave novelty of shape ()")


def test_a_subclass_of_a_built_in_bonus_is_named_with_its_own_file(tmp_path):
    message = error_of(tmp_path, written(tmp_path, "Frozen"))
    assert "(mine.py, which inherits it from rnd.py" in message and "no trained parameter" in message


@ONLINE_OR_NOT
def test_a_detached_novelty_gives_one_line_and_no_traceback(tmp_path, online):
    bonus = written(tmp_path, "Plain", novelty="errors.detach().mean(1)")
    settings = "--set", "num_envs=4", "--set", "rollout_steps=16", "--set", f"bonus.online={online}"
    run = "--env", "bandit_tile", "--frames", 64, "--runtime", "inline", "--out", tmp_path / "run"
    result = invoke("train", "--bonus", bonus, *run, *settings)
    assert result.exit_code == 1 and len(result.stderr.splitlines()) == 1
    assert "Plain.novelty (mine.py, line 12) gave a novelty, which is also its loss" in result.stderr
    assert ".detach()" in result.stderr
