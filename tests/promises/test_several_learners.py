import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from oppo_dist import train
from oppo_dist.engine import rendezvous
from oppo_dist.errors import RendezvousFailed
from tests.promises.driver import Driver
from tests.promises.faults import ENDLESS_ROUNDS, Saboteur
from tests.small_runs import assert_same_result, small

ONE_UPDATE_A_ROUND = {
    "oppo": {"ppo.minibatches": 1, "policy_lag": 1, "bonus.train_fraction": 0.5, "ppo.normalize_advantages": True},
    "rainbow": {"rainbow.steps_per_update": 16, "rainbow.batch_size": 7, "rainbow.noisy": True},
    "bootstrapped_dqn": {
        "bootstrapped_dqn.steps_per_update": 16,
        "bootstrapped_dqn.members": 2,
        "bootstrapped_dqn.mask_probability": 0.5,
    },
    "ube": {"ube.steps_per_update": 16, "ube.batch_size": 7},
    "pqn": {"pqn.minibatches": 1},
}


def first_gradients(run):
    """After one step, Adam's first moment is a tenth of the gradient."""
    frames = run.metrics["frames"][run.metrics["updates"].to_pylist().index(1)].as_py()
    state = load_file(f"{run.path}/checkpoints/{frames:015d}/learner.safetensors")
    return {name: 10 * array for name, array in state.items() if name.endswith(("exp_avg", "priorities"))}


@pytest.mark.parametrize(
    ("algo", "bonus"),
    [
        ("oppo", "rnd"),
        pytest.param("rainbow", "none", marks=pytest.mark.long),
        pytest.param("bootstrapped_dqn", "none", marks=pytest.mark.long),
        pytest.param("ube", "count", marks=pytest.mark.long),
        pytest.param("pqn", "none", marks=pytest.mark.long),
    ],
)
def test_two_learners_compute_the_gradient_of_one_and_stay_identical(local_ray, tmp_path, algo, bonus):
    """Each checkpoint compares the learners' weights and priorities, and the run fails if they differ."""
    config = small(algo, "MsPacman", bonus, 4, checkpoint_every=1, keep_checkpoints=9, **ONE_UPDATE_A_ROUND[algo])
    one = train(config.replace(precision="fp32"), tmp_path / "one")
    two = train(config.replace(precision="fp32", runtime="ray", actors=1, learners=2), tmp_path / "two")

    expected, gradients = first_gradients(one), first_gradients(two)
    assert gradients.keys() == expected.keys()
    for name, gradient in expected.items():
        assert np.linalg.norm(gradient) > 0
        assert np.linalg.norm(gradients[name] - gradient) <= 1e-5 * np.linalg.norm(gradient), name
    own_metrics = {"oppo": ("eta2", "bonus_loss", "bonus_mean"), "rainbow": ("max_priority",)}
    for name in ("loss", *own_metrics.get(algo, ("target_value",))):
        np.testing.assert_allclose(two.metrics[name], one.metrics[name], rtol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("algo", ["oppo", "rainbow"])
def test_losing_one_of_two_learners_changes_nothing(local_ray, tmp_path, algo):
    config = small(
        algo, "bandit_tile", "rnd", ENDLESS_ROUNDS, runtime="ray", actors=2, learners=2, checkpoint_every=1024
    )
    with Saboteur(["learner"], seed=0) as saboteur:
        summary = train(config, tmp_path / "disturbed", callback=saboteur).summary
    assert summary["recoveries"] == 1
    finished = config.replace(frames=summary["frames"])
    assert_same_result(train(finished, tmp_path / "disturbed"), train(finished, tmp_path / "undisturbed"))


@pytest.mark.long
def test_learners_that_cannot_meet_fail_at_once_with_the_whole_cause(tmp_path):
    config = small("ppo", "bandit_tile", "none", 2, runtime="ray", actors=1, learners=2)
    driver = Driver(config, tmp_path)
    driver.environment["GLOO_SOCKET_IFNAME"] = "absent0"
    driver.start()
    output = driver.process.communicate()[0]
    assert driver.process.returncode == 1 and "going back" not in output and "Traceback" not in output
    assert "error: the learners could not meet" in output and "absent0" in output and "NCCL_SOCKET_IFNAME" in output


def test_the_cause_that_nccl_gives_last_is_kept(monkeypatch, tmp_path):
    def fail(*_, **__):
        raise RuntimeError(
            "NCCL error: unhandled system error\nLast error:\nNo space in /dev/shm\nException raised from x"
        )

    monkeypatch.setattr(rendezvous.distributed, "init_process_group", fail)
    cpu = torch.device("cpu")
    with pytest.raises(RendezvousFailed, match=r"system error Last error: No space in /dev/shm\. Let"):
        rendezvous.connect(rendezvous.process_group(0, 2, cpu), str(tmp_path / "point"), "192.0.2.1", cpu, 1)
