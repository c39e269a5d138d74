import os
import signal
import subprocess
import sys
import time

import gymnasium
import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from oppo_dist import InputError, load_run
from oppo_dist.rllib import OPPO
from oppo_dist.rllib.startup import register
from tests.manual import python_examples
from tests.oppo_dist.rllib.small import config, plain_run

METRIC = "env_runners/episode_return_mean"


def sha256_of(result):
    return load_run(f"{result.checkpoint.path}/run").summary["weights_sha256"]


def test_a_trial_fits_its_bundles_on_two_cores_and_computes_the_plain_run(local_ray, tmp_path):
    """With every kind of worker: the driver, an env actor, the bonus actor, the rollout service and a learner."""
    register()
    register()
    tune.register_env("pole", lambda _: gymnasium.make("CartPole-v1"))
    chosen = config("rainbow", "pole", bonus="count", beta=tune.grid_search([0.5])).env_runners(num_env_runners=1)
    (result,) = tune.Tuner(
        "RainbowBonus",
        param_space=chosen.learners(num_learners=1),
        tune_config=tune.TuneConfig(metric=METRIC, mode="max", scheduler=ASHAScheduler(max_t=3)),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    plain = plain_run(tmp_path / "plain", 3, "rainbow", env="CartPole-v1", bonus={"name": "count", "beta": 0.5})
    assert result.error is None and sha256_of(result) == plain.summary["weights_sha256"]
    assert result.metrics["env_runners"]["episode_return_mean"] == pytest.approx(plain.summary["score_last_100"])
    assert result.metrics["score"] == plain.summary["score"]


def test_a_trial_that_could_never_start_is_refused(local_ray, tmp_path):
    chosen = config().env_runners(num_env_runners=2)
    with pytest.raises(InputError, match=r"needs 3 CPUs.* has 2"):
        tune.Tuner(OPPO, param_space=chosen, run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0)).fit()


@pytest.mark.long
def test_the_manuals_tuner_runs(local_ray, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = [each for each in python_examples("guides/rllib.md") if "Tuner" in each]
    exec(example, names := {})
    assert (len(names["results"]), names["results"].num_errors) == (2, 0)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "algo", "key"), [("OPPO", "oppo", "oppo.beta"), ("RainbowBonus", "rainbow", "bonus.beta")]
)
def test_asha_runs_a_grid_over_beta_to_the_end(local_ray, tmp_path, name, algo, key):
    register()
    betas = [0.01, 0.1, 1.0, 10.0]
    results = tune.Tuner(
        name,
        param_space=config(algo, bonus="rnd", beta=tune.grid_search(betas)),
        tune_config=tune.TuneConfig(
            metric=METRIC, mode="max", scheduler=ASHAScheduler(max_t=16, grace_period=4, reduction_factor=2)
        ),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert (results.num_errors, sorted(result.config["beta"] for result in results)) == (0, betas)
    assert max(result.metrics["training_iteration"] for result in results) == 16
    for result in results:
        beta, rounds = result.config["beta"], result.metrics["training_iteration"]
        plain = plain_run(tmp_path / f"plain-{beta}", rounds, algo, bonus="rnd", **{key: beta})
        assert sha256_of(result) == plain.summary["weights_sha256"]


TUNER = """
import sys, time
from ray import tune
from oppo_dist.rllib import start_ray
from tests.oppo_dist.rllib.small import config

start_ray()
name, algo, folder = sys.argv[1:]
if tune.Tuner.can_restore(f"{folder}/grid"):
    tuner = tune.Tuner.restore(f"{folder}/grid", name)
else:
    chosen = config(algo, bonus="count", beta=tune.grid_search([0.1, 1.0]))
    tuner = tune.Tuner(
        name,
        param_space=chosen.callbacks(on_train_result=lambda **_: time.sleep(0.3)),
        run_config=tune.RunConfig(
            name="grid",
            verbose=0,
            storage_path=folder,
            stop={"training_iteration": 30},
            checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=2),
        ),
    )
tuner.fit()
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "algo", "key"), [("OPPO", "oppo", "oppo.beta"), ("RainbowBonus", "rainbow", "bonus.beta")]
)
def test_an_interrupted_tuner_restores_and_ends_on_the_same_weights(tmp_path, request, name, algo, key):
    (home := tmp_path / "home").mkdir()
    command = [sys.executable, "-c", TUNER, name, algo, str(tmp_path)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    options = {"cwd": request.config.rootpath, "env": environment | {"HOME": str(home)}}
    with subprocess.Popen(command, **options) as first:
        try:
            deadline = time.monotonic() + 120
            while not list(tmp_path.glob("grid/*/checkpoint_000002")):
                assert first.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            first.send_signal(signal.SIGINT)
            first.wait(120)
        finally:
            first.kill()
    subprocess.run(command, check=True, timeout=300, **options)

    trials = tune.ExperimentAnalysis(str(tmp_path / "grid")).trials
    assert [trial.last_result["training_iteration"] for trial in trials] == [30, 30]
    assert min(trial.last_result["iterations_since_restore"] for trial in trials) < 30
    for trial in trials:
        beta = trial.config["beta"]
        plain = plain_run(tmp_path / f"plain-{beta}", 30, algo, bonus="count", **{key: beta})
        assert sha256_of(trial) == plain.summary["weights_sha256"]
    assert not list(home.iterdir())
