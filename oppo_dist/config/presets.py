"""Named settings: the papers' agents, and standard PPO. `docs/reference/settings.md` lists them."""

from dataclasses import dataclass
from typing import Any

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.registry import FAMILIES
from oppo_actors.fields import Flat
from oppo_actors.settings import largest_divisor
from oppo_dist.config.quoting import quoted
from oppo_dist.errors import InputError, suggestion
from oppo_learners.algorithm import Algorithm
from oppo_learners.registry import algorithms


@dataclass(frozen=True)
class Preset:
    """A named set of settings, which counts as given by the user."""

    summary: str  # The agent, in a few words.
    made_for: str  # The `kind` of a family of environments.
    settings: Flat


# The code of RND, which OPPO follows, and that of Dopamine treat an episode cut at the cap as over.
_TILE = {"env": "bandit_tile", "frames": 1_000_000, "bootstrap_truncated": False}
_BURDA = {
    "atari.protocol": "rnd",
    "bootstrap_truncated": False,
    "num_envs": 128,
    "bonus.name": "rnd",
    "bonus.warmup_steps": 6_400,
    "frames": 200_000_000,
    "checkpoint_every": 2_000_000,
}
_RND_BASELINE = {"algo": "ppo", "bonus.name": "rnd", "bonus.gamma": 0.9801}  # With OPPO's pair of discounts.
_BURDA_FINAL = {"algo": "ppo", "gamma": 0.999, "bonus.gamma": 0.99, "frames": 1_970_000_000}
_TAIGA = {
    "algo": "rainbow",
    "bootstrap_truncated": False,
    "bonus.scored": "state",
    "frames": 200_000_000,
    "checkpoint_every": 1_000_000,
}
_TAIGA_RND = _TAIGA | {"bonus.name": "rnd", "bonus.online": True, "bonus.scaling": "released", "bonus.beta": 5e-5}
_TAIGA_ICM = _TAIGA | {"bonus.name": "icm", "bonus.online": True, "bonus.beta": 0.005, "bonus.alpha": 0.005}
_BILLION = {
    "env": "montezuma_revenge",
    "frames": 1_000_000_000,
    "policy_lag": 1,
    "group_size": 4,
    # The budgets of Taïga et al.'s tables, and two more.
    "keep_at": [10_000_000, 50_000_000, 100_000_000, 200_000_000, 500_000_000, 1_000_000_000],
}
# Eight times the environments. RND's predictor still trains on 32 environments' worth, or novelty would fade sooner.
_WIDE = {"num_envs": 1024, "bonus.train_fraction": 32 / 1024, "checkpoint_every": 20_000_000}
_BATCHED_RND = {"bonus.name": "rnd", "bonus.online": False}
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
_CLEANRL_CONTINUOUS = {  # Those of CleanRL's ppo_continuous_action.py.
    "algo": "ppo",
    "num_envs": 1,
    "rollout_steps": 2048,
    "lr": 3e-4,
    "adam_epsilon": 1e-5,
    "max_grad_norm": 0.5,
    "anneal_frames": 1_000_000,
    "frames": 1_000_000,
    "normalize_observations": True,
    "bootstrap_truncated": False,
    "ppo.epochs": 10,
    "ppo.minibatches": 32,
    "ppo.shuffle": True,
    "ppo.clip": 0.2,
    "ppo.value_clip": 0.2,
    "ppo.value_weight": 0.25,  # Its 0.5 weighs half the squared error.
    "ppo.entropy": 0.0,
    "ppo.normalize_advantages": True,
    "ppo.scale_rewards": True,
    "ppo.reward_unit": "return",
    "ppo.reward_clip": 10.0,
    "ppo.popart": False,
}

PRESETS = {
    "oppo-tile": Preset("OPPO with RND", "tile", _TILE | {"algo": "oppo", "bonus.name": "rnd"}),
    "oppo-tile-count": Preset("OPPO with exact counts", "tile", _TILE | {"algo": "oppo", "bonus.name": "count"}),
    "rnd-tile": Preset("PPO with RND, at OPPO's discounts", "tile", _TILE | _RND_BASELINE),
    "ppo-tile": Preset("PPO", "tile", _TILE | {"algo": "ppo"}),
    "oppo-atari": Preset("OPPO with RND", "atari", _BURDA | {"algo": "oppo"}),
    "rnd-atari": Preset("PPO with RND, at OPPO's discounts", "atari", _BURDA | _RND_BASELINE),
    "burda-rnd": Preset("Burda et al.'s RND, with their CNN policy", "atari", _BURDA | _BURDA_FINAL),
    "ppo-atari": Preset("Standard Atari PPO", "atari", _STANDARD_PPO),
    "ppo-cleanrl": Preset("CleanRL's PPO for continuous control", "gymnasium", _CLEANRL_CONTINUOUS),
    "taiga-epsilon-greedy": Preset("Rainbow", "atari", _TAIGA),
    "taiga-noisy": Preset("Rainbow with NoisyNets", "atari", _TAIGA | {"rainbow.noisy": True}),
    "taiga-cts": Preset("Rainbow with CTS", "atari", _TAIGA | {"bonus.name": "cts", "bonus.beta": 5e-4}),
    "taiga-pixelcnn": Preset(
        "Rainbow with PixelCNN", "atari", _TAIGA | {"bonus.name": "pixelcnn", "bonus.beta": 0.1, "bonus.c": 1.0}
    ),
    "taiga-icm": Preset("Rainbow with ICM", "atari", _TAIGA_ICM),
    "taiga-rnd": Preset("Rainbow with RND", "atari", _TAIGA_RND),
    "taiga-cts-second-set": Preset(
        "CTS as tuned on five easier games", "atari", _TAIGA | {"bonus.name": "cts", "bonus.beta": 1e-4}
    ),
    # The second sweep chose the same constants.
    "taiga-rnd-second-set": Preset("RND as tuned on five easier games", "atari", _TAIGA_RND),
    "taiga-pixelcnn-released": Preset(
        "PixelCNN as in the released code",
        "atari",
        _TAIGA | {"bonus.name": "pixelcnn", "bonus.beta": 0.5, "bonus.c": 0.1},
    ),
    "oppo-1b": Preset(
        "OPPO for a cluster", "atari", _BURDA | _BILLION | {"algo": "oppo", "checkpoint_every": 5_000_000}
    ),
    "oppo-1b-wide": Preset("OPPO for hundreds of actors", "atari", _BURDA | _BILLION | _WIDE | {"algo": "oppo"}),
    # Taïga et al. ran every agent for 1B frames. On Montezuma's Revenge only RND gained from it (section 3.5).
    "rainbow-1b": Preset(
        "Rainbow with RND, for a cluster", "atari", _TAIGA_RND | _BILLION | {"num_envs": 32, "rollout_steps": 32}
    ),
    "rainbow-1b-batched": Preset(
        "Rainbow with RND trained in batches",
        "atari",
        _TAIGA | _BILLION | _BATCHED_RND | {"num_envs": 128, "rollout_steps": 32},
    ),
}

_FOR_ANY_BONUS = ("bonus.gamma", "bonus.scored")  # A preset keeps them when the user names another bonus.


def find_preset(name: str) -> Preset:
    key = name.strip().lower().replace("_", "-")
    if key not in PRESETS:
        raise InputError(f"unknown preset {quoted(name)}" + suggestion(key, PRESETS, f"choose {', '.join(PRESETS)}"))
    return PRESETS[key]


def applicable_settings(preset: Preset, given: Flat, algorithm: Algorithm[Any]) -> Flat:
    """Return the preset's settings that still hold, given the user's and the learner that those name.

    Constants tuned for one bonus never pass to another, nor a `bonus.beta` to another scaling.
    """
    settings = dict(preset.settings)
    changed = {key for key, value in given.items() if value != settings.get(key)}
    # Two learners with the same sections of settings, as PPO and OPPO are, can use each other's presets.
    if algorithm.experiment_type is not algorithms()[settings["algo"]].experiment_type:
        raise InputError(
            f"the preset is made for algo {settings['algo']}, and not for {algorithm.name}; "
            f"{_advice(algorithm.family, preset.made_for)}"
        )
    if "bonus.name" in changed:
        tuned = {key for key in settings if key.startswith("bonus.") and key not in _FOR_ANY_BONUS}
        settings = {key: value for key, value in settings.items() if key not in tuned}
    if given.get("bonus.scaling") not in (None, settings.get("bonus.scaling", "none")):
        settings.pop("bonus.beta", None)
    if "num_envs" in changed and "group_size" in settings:
        settings["group_size"] = largest_divisor(given["num_envs"], at_most=settings["group_size"])
    return settings


def check_suits(preset: Preset, envs: EnvFactory) -> None:
    """Refuse a preset that was made for another family of environments."""
    if preset.made_for != envs.kind:
        title = next(family.title for family in FAMILIES if family.kind == preset.made_for)
        advice = _advice(preset.settings["algo"], envs.kind)
        raise InputError(f"the preset is made for {title}, and not for {envs.name}; {advice}")


def _advice(algo: str, kind: str) -> str:
    """Return what to do about an unsuitable preset, for a learner on a family of environments."""
    for name, preset in PRESETS.items():
        if preset.settings["algo"] == algo and preset.made_for == kind:
            return f"leave it out, or use {name}"
    return "leave it out"
