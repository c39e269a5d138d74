import pytest

from oppo_dist import train
from oppo_dist.errors import RunFailed
from tests.promises.faults import ENDLESS_ROUNDS, Saboteur
from tests.small_runs import assert_same_result, small

CHECKPOINT_ROUNDS = 4
LONG = pytest.mark.long
WORKERS = ["actor", "bonus", "learner", "service", "frozen actor", "every actor"]


def case(algo, env, bonus, faults, marks=(), **more):
    return pytest.param(algo, env, bonus, faults, more, marks=marks, id=f"{algo}-{env}-{'-'.join(faults)}")


@pytest.mark.parametrize(
    ("algo", "env", "bonus", "faults", "more"),
    [
        case("oppo", "bandit_tile", "count", ["actor", "bonus", "learner"], policy_lag=1),
        case("rainbow", "bandit_tile", "none", ["redis"]),
        case("oppo", "MontezumaRevenge", "count", WORKERS, LONG, policy_lag=1),
        case("oppo", "Qbert", "rnd", ["actor", "redis", "learner", "frozen actor", "actor"], LONG),
        case("rainbow", "MsPacman", "cts", WORKERS, LONG),
        case("rainbow", "Pong", "count", ["redis", "actor", "bonus", "learner", "redis"], LONG),
        case("ppo", "bandit_tile", "rnd", ["frozen service", "frozen learner"], LONG, learner_timeout_seconds=20),
    ],
)
def test_killed_workers_change_nothing(local_ray, redis_server, tmp_path, algo, env, bonus, faults, more):
    round_frames = small(algo, env, bonus, 1)["frames"]
    config = small(algo, env, bonus, ENDLESS_ROUNDS, checkpoint_every=CHECKPOINT_ROUNDS * round_frames)
    placement = {"runtime": "ray", "actors": 2} | ({"redis": redis_server.url} if "redis" in faults else {})
    placement |= {"actor_timeout_seconds": 10} if any("frozen" in fault for fault in faults) else {}
    config, rounds_seen = config.replace(**placement | more), []

    with Saboteur(faults, seed=len(env), redis_server=redis_server) as saboteur:

        def callback(result):
            rounds_seen.append(result.metrics["round"])
            return saboteur(result)

        summary = train(config, tmp_path / "disturbed", callback=callback).summary

    assert saboteur.landed == faults
    assert rounds_seen == list(range(summary["rounds"]))
    assert summary["recoveries"] == len(summary["failures"]) == len(faults) + faults.count("every actor")
    for failure in summary["failures"]:
        assert 0 < failure["frames"] < summary["frames"]
        redone = failure["frames"] - failure["back_to"]
        assert redone == 0 if "env actor" in failure["cause"] else redone <= CHECKPOINT_ROUNDS * round_frames
    actor_faults = sum(1 + (fault == "every actor") for fault in faults if "actor" in fault)
    assert sum("env actor" in failure["cause"] for failure in summary["failures"]) == actor_faults

    finished = config.replace(frames=summary["frames"], runtime="inline", redis=None, checkpoint_every="1B")
    assert_same_result(train(finished, tmp_path / "disturbed"), train(finished, tmp_path / "undisturbed"))


BROKEN_BONUS = """
import os
import torch
from oppo_dist import LearnedBonus, OnlineBonus

class Raises(OnlineBonus):
    def update(self, batch):
        raise KeyError("a bug of mine")

class CrashesTheBonusActor(OnlineBonus):
    def update(self, batch):
        os._exit(1)

class CrashesAnActor(LearnedBonus):
    def __init__(self, env):
        super().__init__(env)
        self.weight = torch.nn.Parameter(torch.ones(1))

    def novelty(self, batch):
        os._exit(1)
"""


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Raises", "the bonus actor failed: KeyError: 'a bug of mine'"),
        pytest.param("CrashesTheBonusActor", "5 attempts in a row .* the bonus actor was lost", marks=LONG),
        pytest.param("CrashesAnActor", "env actors were lost 5 times .* env actor 0", marks=LONG),
    ],
)
def test_a_failure_that_would_recur_ends_the_run_with_its_cause(local_ray, tmp_path, name, cause):
    (tmp_path / "mine.py").write_text(BROKEN_BONUS)
    config = small("oppo", "bandit_tile", f"{tmp_path}/mine.py:{name}", 2, runtime="ray", actors=1)
    with pytest.raises(RunFailed, match=cause):
        train(config, tmp_path / "run")
    assert '"status": "failed"' in (tmp_path / "run/summary.json").read_text()
