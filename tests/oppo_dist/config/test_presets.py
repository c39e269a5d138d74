"""The presets hold the published constants, and each pair of algorithm and bonus has its defaults."""

import pytest

from oppo_dist import Config
from oppo_dist.config.presets import PRESETS

# Taïga et al. 2020, appendix A.1, which counts frames; and Dopamine's rainbow.gin.
RAINBOW = {
    "algo": "rainbow",
    "gamma": 0.99,
    "rainbow.min_replay_steps": 80_000 // 4,
    "rainbow.target_every_steps": 32_000 // 4,
    "lr": 6.25e-5,
    "adam_epsilon": 1.5e-4,
    "rainbow.n_step": 3,
    "rainbow.atoms": 51,
    "rainbow.v_min": -10,
    "rainbow.v_max": 10,
    "rainbow.batch_size": 32,
    "rainbow.steps_per_update": 4,
    "rainbow.replay_capacity": 1_000_000,
    "network": "dopamine",
    "max_grad_norm": None,
    "clip_rewards": True,
    "bootstrap_truncated": False,
    "atari.protocol": "dopamine",
    "atari.sticky": 0.25,
    "atari.max_frames": 108_000,
    "frames": 200_000_000,
}
GREEDY = RAINBOW | {"rainbow.noisy": False, "rainbow.epsilon": 0.01, "rainbow.epsilon_decay_steps": 1_000_000 // 4}
ONLINE = GREEDY | {"bonus.online": True, "bonus.max_novelty": None}
PSEUDO_COUNT = ONLINE | {"bonus.root": True, "bonus.scaling": "none", "bonus.clip_total": True, "bonus.scored": "state"}
PIXELCNN = PSEUDO_COUNT | {"bonus.name": "pixelcnn", "bonus.lr": 1e-4}
TAIGA_RND = ONLINE | {"bonus.name": "rnd", "bonus.beta": 5e-5, "bonus.lr": 1e-4, "bonus.clip_total": False}
TAIGA_RND |= {"bonus.scaling": "released", "bonus.root": False, "bonus.warmup_steps": 0, "bonus.scored": "state"}

# Burda et al. 2019, from their released code.
BURDA = {
    "num_envs": 128,
    "rollout_steps": 128,
    "policy_lag": 0,
    "network": "rnd",
    "lr": 1e-4,
    "anneal_frames": None,
    "adam_epsilon": 1e-8,
    "max_grad_norm": None,
    "clip_rewards": True,
    "bootstrap_truncated": False,
    "ppo.epochs": 4,
    "ppo.minibatches": 4,
    "ppo.shuffle": False,
    "ppo.gae_lambda": 0.95,
    "ppo.clip": 0.1,
    "ppo.entropy": 0.001,
    "ppo.value_weight": 0.5,
    "ppo.reward_weight": 2,
    "ppo.normalize_advantages": False,
    "bonus.name": "rnd",
    "bonus.online": False,
    "bonus.scored": "next_state",
    "bonus.scaling": "return",
    "bonus.episodic": False,
    "bonus.warmup_steps": 6_400,
    "bonus.train_fraction": 32 / 128,
    "bonus.lr": 1e-4,
    "atari.protocol": "rnd",
    "atari.sticky": 0.25,
    "atari.max_frames": 4_500 * 4,
}
# Imagawa et al. 2019, section 4. The second discount is read as the square of the first.
DISCOUNTS = {"gamma": 0.99, "bonus.gamma": 0.9801}
OPPO_ATARI = BURDA | DISCOUNTS | {"algo": "oppo", "frames": 50_000_000 * 4, "oppo.beta": 1, "oppo.c": 1}
TILE = {"frames": 1_000_000, "tile.high_mean": 0.5, "tile.low_mean": 0.3, "tile.variance": 0.5, "tile.max_steps": 100}
TILE |= {"clip_rewards": False, "ppo.reward_weight": 1}
BILLION = {"env": "montezuma_revenge", "frames": 10**9, "policy_lag": 1}

PUBLISHED = {
    "oppo-tile": TILE | DISCOUNTS | {"algo": "oppo", "bonus.name": "rnd", "bonus.scaling": "return"},
    "oppo-tile-count": TILE | DISCOUNTS | {"algo": "oppo", "bonus.name": "count", "bonus.scaling": "none"},
    "rnd-tile": TILE | DISCOUNTS | {"algo": "ppo", "bonus.name": "rnd", "bonus.beta": 1},
    "ppo-tile": TILE | {"algo": "ppo", "bonus.name": "none"},
    "oppo-atari": OPPO_ATARI,
    "rnd-atari": BURDA | DISCOUNTS | {"algo": "ppo", "bonus.beta": 1, "frames": 50_000_000 * 4},
    "burda-rnd": BURDA | {"algo": "ppo", "bonus.beta": 1, "gamma": 0.999, "bonus.gamma": 0.99, "frames": 1.97e9},
    "ppo-atari": {"num_envs": 8, "rollout_steps": 128, "lr": 2.5e-4, "ppo.clip": 0.1, "ppo.entropy": 0.01}
    | {"network": "nature", "bonus.name": "none", "ppo.reward_weight": 1, "frames": 4e7, "anneal_frames": 4e7},
    "taiga-epsilon-greedy": GREEDY | {"bonus.name": "none"},
    "taiga-noisy": RAINBOW | {"bonus.name": "none", "rainbow.noisy": True, "rainbow.noisy_sigma": 0.5},
    "taiga-cts": PSEUDO_COUNT | {"bonus.name": "cts", "bonus.beta": 0.0005},
    "taiga-pixelcnn": PIXELCNN | {"bonus.beta": 0.1, "bonus.c": 1.0},
    "taiga-icm": ONLINE | {"bonus.name": "icm", "bonus.beta": 0.005, "bonus.alpha": 0.005, "bonus.scaling": "none"},
    "taiga-rnd": TAIGA_RND,
    "taiga-cts-second-set": PSEUDO_COUNT | {"bonus.name": "cts", "bonus.beta": 0.0001},
    "taiga-rnd-second-set": TAIGA_RND,
    "taiga-pixelcnn-released": PIXELCNN | {"bonus.beta": 0.5, "bonus.c": 0.1},
    "ppo-cleanrl": {
        "num_envs": 1,
        "rollout_steps": 2048,
        "ppo.epochs": 10,
        "ppo.minibatches": 32,
        "mlp_width": 64,
        "lr": 3e-4,
        "anneal_frames": 10**6,
        "adam_epsilon": 1e-5,
        "max_grad_norm": 0.5,
        "policy_lag": 0,
        "gamma": 0.99,
        "ppo.gae_lambda": 0.95,
        "ppo.clip": 0.2,
        "ppo.value_clip": 0.2,
        "ppo.entropy": 0,
        "ppo.value_weight": 0.5 * 0.5,
        "ppo.reward_unit": "return",
        "ppo.reward_clip": 10,
        "ppo.popart": False,
    },
    "oppo-1b": OPPO_ATARI | BILLION,
    "oppo-1b-wide": OPPO_ATARI | BILLION | {"num_envs": 1024, "bonus.train_fraction": 32 / 1024},
    "rainbow-1b": TAIGA_RND | BILLION,
    "rainbow-1b-batched": GREEDY | BILLION | {"bonus.name": "rnd", "bonus.online": False, "bonus.scaling": "return"},
}


def from_preset(name, **settings):
    preset = PRESETS[name]
    env = preset.settings.get("env", "Pong" if preset.made_for == "atari" else "Pendulum-v1")
    return Config(preset=name, env=env, **settings)


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_holds_the_published_constants(name):
    config = from_preset(name)
    assert {key: config[key] for key in PUBLISHED[name]} == PUBLISHED[name]


@pytest.mark.parametrize("name", ["oppo-1b", "oppo-1b-wide", "rainbow-1b", "rainbow-1b-batched"])
def test_a_billion_frame_preset_can_spread_and_keeps_the_tables_budgets(name):
    config = from_preset(name)
    assert config["num_envs"] // config["group_size"] >= 8
    assert {10**7, 5 * 10**7, 10**8, 2 * 10**8, 10**9} <= set(config["keep_at"])


def test_constants_tuned_for_one_bonus_or_scaling_do_not_pass_to_another():
    assert from_preset("taiga-cts", bonus="pixelcnn") == from_preset("taiga-pixelcnn")
    assert from_preset("taiga-cts", bonus=None) == from_preset("taiga-epsilon-greedy")
    assert from_preset("taiga-cts", bonus={"scaling": "return"})["bonus.beta"] == 0.1
    rescaled = from_preset("taiga-rnd", bonus={"scaling": "return"})
    assert (rescaled["bonus.beta"], rescaled["bonus.online"]) == (0.1, True)


def test_defaults_follow_what_the_user_changed():
    assert from_preset("oppo-tile", gamma=0.9)["bonus.gamma"] == 0.81
    assert from_preset("rainbow-1b", num_envs=6)["group_size"] == 3
    assert Config(env="Pong", atari={"protocol": "rnd"})["atari.max_frames"] == 18_000
    assert Config(env="Pong", anneal_frames="1M")["frames"] == 1_000_000


# The weight, the root, the cap on novelty, the scaling, and the clamp of the total; None where the key has no effect.
COLUMNS = ("bonus.beta", "bonus.root", "bonus.max_novelty", "bonus.scaling", "bonus.clip_total")
PAIRS = {
    **{("oppo", name): (None, None, 1, "none", None) for name in ("count", "cts", "pixelcnn")},
    **{("oppo", name): (None, None, None, "return", None) for name in ("rnd", "icm")},
    **{("ppo", name): (1, True, 1, "return", None) for name in ("count", "cts", "pixelcnn")},
    **{("ppo", name): (1, False, None, "return", None) for name in ("rnd", "icm")},
    ("rainbow", "count"): (0.1, True, None, "none", True),
    ("rainbow", "cts"): (5e-4, True, None, "none", True),
    ("rainbow", "pixelcnn"): (0.1, True, None, "none", True),
    ("rainbow", "rnd"): (0.1, False, None, "return", False),
    ("rainbow", "icm"): (0.005, False, None, "none", True),
}


@pytest.mark.parametrize(("algo", "bonus"), PAIRS)
def test_each_pair_has_its_defaults_and_the_bonus_changes_no_other(dry_run, algo, bonus):
    def agent(settings):
        return {key: value for key, value in settings.items() if not key.startswith(("bonus", "reward_free"))}

    settings = dry_run("--env", "Pong", "--algo", algo, "--bonus", bonus)
    assert tuple(settings.get(key) for key in COLUMNS) == PAIRS[algo, bonus]
    assert settings["bonus.online"] == (bonus not in ("rnd", "icm"))
    assert settings["reward_free"] is False  # Only a run with a bonus has this setting.
    assert agent(settings) == agent(dry_run("--env", "Pong", "--algo", algo))


def test_the_default_protocol_is_sticky_with_whole_games(dry_run):
    settings = dry_run("--env", "Pong")
    assert (settings["atari.sticky"], settings["atari.max_frames"]) == (0.25, 108_000)


@pytest.mark.parametrize("bonus", ["count", "icm"])
def test_rainbow_does_not_clamp_rewards_that_were_not_clipped(bonus):
    assert not Config(env="CartPole-v1", algo="rainbow", bonus=bonus)["bonus.clip_total"]
