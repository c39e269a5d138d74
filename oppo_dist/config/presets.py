"""Named settings: the papers' agents, and standard Atari PPO. `docs/settings.md` lists them."""

from dataclasses import dataclass

from oppo_actors.envs.base import Kind
from oppo_dist.config.keys import Flat
from oppo_dist.errors import InputError, nearest


@dataclass(frozen=True)
class Preset:
    made_for: Kind
    settings: Flat


# Both papers' code treats an episode cut at the cap as over.
_TILE = {"env": "bandit_tile", "frames": 1_000_000, "bootstrap_truncated": False, "bonus.gamma": 0.9801}
_BURDA = {
    "atari.protocol": "rnd",
    "bootstrap_truncated": False,
    "num_envs": 128,
    "bonus.name": "rnd",
    "bonus.warmup_steps": 6_400,
    "frames": 200_000_000,
    "checkpoint_every": 2_000_000,
}
_TAIGA = {
    "algo": "rainbow",
    "bootstrap_truncated": False,
    "bonus.scored": "state",
    "frames": 200_000_000,
    "checkpoint_every": 1_000_000,
}
_TAIGA_RND = _TAIGA | {"bonus.name": "rnd", "bonus.scaling": "released", "bonus.beta": 5e-5}
_BILLION = {
    "env": "montezuma_revenge",
    "frames": 1_000_000_000,
    "policy_lag": 1,
    "group_size": 4,
    # The budgets of Taïga et al.'s tables, and two more.
    "keep_at": [10_000_000, 50_000_000, 100_000_000, 200_000_000, 500_000_000, 1_000_000_000],
}
_STANDARD_PPO = {
    "algo": "ppo",
    "network": "nature",
    "num_envs": 8,
    "group_size": 4,
    "lr": 2.5e-4,
    "adam_epsilon": 1e-5,
    "max_grad_norm": 0.5,
    "anneal_frames": 40_000_000,
    "frames": 40_000_000,
    "ppo.shuffle": True,
    "ppo.entropy": 0.01,
    "ppo.reward_weight": 1.0,
    "ppo.normalize_advantages": True,
}

PRESETS = {
    "oppo-tile": Preset("tile", _TILE | {"algo": "oppo", "bonus.name": "rnd"}),
    "oppo-tile-count": Preset("tile", _TILE | {"algo": "oppo", "bonus.name": "count"}),
    "rnd-tile": Preset("tile", _TILE | {"algo": "ppo", "bonus.name": "rnd"}),
    "ppo-tile": Preset("tile", _TILE | {"algo": "ppo"}),
    "oppo-atari": Preset("atari", _BURDA | {"algo": "oppo"}),
    "rnd-atari": Preset("atari", _BURDA | {"algo": "ppo", "bonus.gamma": 0.9801}),
    "burda-rnd": Preset("atari", _BURDA | {"algo": "ppo", "gamma": 0.999, "bonus.gamma": 0.99}),
    "ppo-atari": Preset("atari", _STANDARD_PPO),
    "taiga-epsilon-greedy": Preset("atari", _TAIGA),
    "taiga-noisy": Preset("atari", _TAIGA | {"rainbow.noisy": True}),
    "taiga-cts": Preset("atari", _TAIGA | {"bonus.name": "cts", "bonus.beta": 5e-4}),
    "taiga-pixelcnn": Preset("atari", _TAIGA | {"bonus.name": "pixelcnn", "bonus.beta": 0.1, "bonus.c": 1.0}),
    "taiga-icm": Preset(
        "atari", _TAIGA | {"bonus.name": "icm", "bonus.online": True, "bonus.beta": 0.005, "bonus.alpha": 0.005}
    ),
    "taiga-rnd": Preset("atari", _TAIGA_RND),
    "taiga-cts-second-set": Preset("atari", _TAIGA | {"bonus.name": "cts", "bonus.beta": 1e-4}),
    "taiga-rnd-second-set": Preset("atari", _TAIGA_RND),  # The second sweep chose the same constants.
    "taiga-pixelcnn-released": Preset("atari", _TAIGA | {"bonus.name": "pixelcnn", "bonus.beta": 0.5, "bonus.c": 0.1}),
    "oppo-1b": Preset("atari", _BURDA | _BILLION | {"algo": "oppo", "checkpoint_every": 5_000_000}),
    # Taïga et al. ran every agent for 1B frames. On Montezuma's Revenge only RND gained from it (section 3.5).
    "rainbow-1b": Preset("atari", _TAIGA_RND | _BILLION | {"num_envs": 32, "rollout_steps": 32}),
}

_FOR_ANY_BONUS = ("bonus.gamma", "bonus.scored")


def find_preset(name: str) -> Preset:
    key = name.strip().lower().replace("_", "-")
    if key not in PRESETS:
        raise InputError(f"unknown preset {name!r}; the nearest is {nearest(key, PRESETS)}")
    return PRESETS[key]


def inherited(preset: Preset, given: Flat) -> Flat:
    """The preset's settings that still hold under the user's. Constants tuned for one bonus never pass to another."""
    settings = preset.settings
    if (given.get("algo", settings["algo"]) == "rainbow") != (settings["algo"] == "rainbow"):
        raise InputError(f"the preset's settings are for {settings['algo']}, and do not suit algo {given['algo']}")
    if given.get("bonus.name", settings.get("bonus.name")) == settings.get("bonus.name"):
        return settings
    return {key: value for key, value in settings.items() if not key.startswith("bonus.") or key in _FOR_ANY_BONUS}
