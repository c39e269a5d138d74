"""What a probe finds for bonuses whose results are known."""

import pytest

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_dist import Config
from oppo_dist.probe.workload import WORKLOADS, with_small_rounds
from tests.oppo_dist.probe.probing import ROUND, probed


def assert_is_one_over_n(agreement):
    assert agreement["rank_correlation"] == pytest.approx(1) and agreement["within_factor_2"] == 1
    assert len(agreement["bins"]) > 2
    for each in agreement["bins"]:
        assert each["median"] == pytest.approx(1 / each["visits"])


@pytest.mark.parametrize(
    ("env", "settings", "approximation"),
    [
        ("bandit_tile", (), None),
        ("deep_sea", ("bonus.scored=state",), None),
        ("CartPole-v1", ("bonus.bin_width=0.5",), "real numbers are rounded to multiples of 0.5"),
    ],
)
def test_count_is_exactly_one_over_n(env, settings, approximation):
    counts = probed("count", *settings, env=env)["counts"]
    assert_is_one_over_n(counts["lifelong"])
    assert counts["episodic"]["within_factor_2"] < 1 and counts["approximation"] == approximation


def test_episodic_count_is_exactly_one_over_n_within_episodes_and_does_not_fall_with_repetition():
    found = probed("episodic_count", "tile.max_steps=21")
    assert_is_one_over_n(found["counts"]["episodic"])
    assert found["counts"]["lifelong"]["within_factor_2"] < 1
    assert found["repetition"]["repeated_left"] == found["repetition"]["unseen_left"] == 1
    assert found["cost"]["weights_bytes"] == 0 < found["cost"]["memory_bytes_per_env"]


@pytest.mark.parametrize("lag", [0, 1])
def test_a_learned_count_is_compared_with_the_visits_that_its_weights_know(lag):
    assert_is_one_over_n(probed("Table", f"policy_lag={lag}", "bonus.warmup_steps=12")["counts"]["lifelong"])


def test_an_online_bonus_never_learns_from_the_unseen_play():
    found = probed("Steps")["repetition"]
    assert found["repeats"] == [0, 1, 2, 4, 8, 16, 32]
    assert found["repeated"] == found["unseen"] == pytest.approx([1 / (ROUND * (k + 1)) for k in found["repeats"]])


def test_the_warm_up_the_logged_means_and_learner_only_state_act_as_in_a_run():
    found, warm_up = probed("Relay", "bonus.warmup_steps=10"), 10 * 4
    assert found["scale"]["novelty"]["round_means"] == [warm_up + (ROUND + 1000) * k for k in range(32)]
    assert found["repetition"]["unseen"] == [warm_up + (ROUND + 1000) * k for k in found["repetition"]["repeats"]]
    assert found["logged"] == {"bonus_thousand": [1000] * 32}
    assert found["cost"]["weights_bytes"] == found["cost"]["state_bytes"] == 4


def test_a_constant_bonus_is_capped_rooted_and_weighted():
    settings = "algo=ppo", "bonus.value=9", "bonus.max_novelty=4", "bonus.root=true", "bonus.scaling=none"
    found = probed("Constant", *settings, "bonus.beta=0.25", f"bonus_half_life_frames={ROUND}")
    scale = found["scale"]
    assert (scale["novelty"]["min"], scale["novelty"]["max"], scale["scaled"]["median"]) == (9, 9, 2)
    assert scale["weighted"]["round_means"][:3] == [0.5, 0.25, 0.125]
    assert found["counts"]["lifelong"]["rank_correlation"] is None
    assert found["noise"]["ratio_before"] == found["noise"]["noisy_left"] == 1
    assert found["logged"] == {"bonus_broken": [None] * 32, "bonus_rows": [ROUND] * 32}


def test_noise_stays_novel_to_a_count_of_images():
    found = probed("count", env="Colour")
    assert "11 × 11" in found["counts"]["approximation"]
    assert found["noise"]["ratio_before"] > 10 and found["noise"]["noisy_left"] > 0.9


@pytest.mark.parametrize(
    ("bonus", "deterministic", "first_difference"),
    [
        ("GlobalCounter", False, "the novelty in round 0"),
        ("GlobalSet", False, "the novelty in round 0"),
        ("Unseeded", False, "self.weight after round 0"),
        ("ResetCounter", True, "the novelty in round 1"),
        ("Forgetful", True, "the novelty in round 1"),
    ],
)
def test_an_inexact_bonus_fails(bonus, deterministic, first_difference):
    found = probed(bonus, status=1)
    checks = found["exactness"]
    assert (found["ok"], checks["deterministic"]["ok"], checks["restores"]["ok"]) == (False, deterministic, False)
    assert first_difference in checks["restores"]["detail"]


def test_a_probe_of_a_trained_episodic_bonus_repeats_but_for_its_times():
    first, second = (probed("noveld", "bonus.epochs=1", "bonus.minibatches=1") | {"cost": None} for _ in range(2))
    assert first == second and first["repetition"]["repeated_left"] < 0.5


def test_rounds_are_made_small_unless_the_user_sets_their_shape():
    config = Config(env="Pong", bonus="rnd", num_envs=32, group_size=16, rollout_steps=128).resolved
    for given, shape in ((), (8, 8, 32)), (["num_envs"], (32, 16, 8)), (["rollout_steps"], (8, 8, 128)):
        small = with_small_rounds(config, WORKLOADS["images"], given).experiment
        assert (small.num_envs, small.group_size, small.rollout_steps) == shape


@pytest.mark.long
@pytest.mark.parametrize("bonus", BUILT_IN_BONUSES)
@pytest.mark.parametrize(
    "env", ["bandit_tile", "deep_sea", "CartPole-v1", "MiniGrid-DoorKey-5x5-v0", "Colour", "Mixed", "Pong"]
)
def test_every_built_in_bonus_is_exact_on_every_kind_of_observation(env, bonus):
    if bonus in ("cts", "pixelcnn") and env not in ("Colour", "Pong"):
        pytest.skip("it needs images")
    is_always_zero = (env, bonus) == ("Colour", "re3")  # Of six pictures, each one's nearest neighbours are its copies.
    found = probed(bonus, "algo=rainbow", env=env, status=int(is_always_zero))
    assert found["exactness"]["deterministic"]["ok"] and found["exactness"]["restores"]["ok"]
    assert found["ok"] == (found["scale"]["novelty"]["max"] > 0) == (not is_always_zero)
