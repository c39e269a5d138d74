"""The defaults that depend on the algorithm, the environment and the bonus. None depends on the machine.

Whatever the bonus, an algorithm keeps its settings, so that two bonuses are compared on equal terms.
"""

import math
from dataclasses import dataclass, field

from pydantic.fields import FieldInfo

from oppo_actors.envs.base import EnvInfo
from oppo_dist.config.keys import FIELDS, Flat

PROTOCOL_CAPS = {"dopamine": 108_000, "rnd": 18_000}

_PPO_IMAGES = {"network": "rnd", "ppo.reward_weight": 2.0}
_PPO_VECTORS = {"network": "mlp", "group_size": 16, "rollout_steps": 64, "lr": 1e-3}
_RAINBOW = {"num_envs": 8, "group_size": 4, "policy_lag": 1, "adam_epsilon": 1.5e-4}
_RAINBOW_IMAGES = _RAINBOW | {"network": "dopamine", "lr": 6.25e-5}
_RAINBOW_VECTORS = _RAINBOW | {
    "network": "mlp",
    "mlp_width": 128,
    "rollout_steps": 32,
    "lr": 1e-3,
    "rainbow.batch_size": 64,
    "rainbow.target_every_steps": 500,
    "rainbow.min_replay_steps": 1_000,
    "rainbow.replay_capacity": 100_000,
    "rainbow.epsilon_decay_steps": 10_000,
}
_UNCLIPPED_SUPPORT = {"rainbow.v_min": -100.0, "rainbow.v_max": 100.0}

# Taïga et al., appendix A. Every other bonus is scaled by its return and weighted 0.1.
_RAINBOW_BONUSES: dict[str, Flat] = {
    "cts": {"bonus.beta": 5e-4},
    "pixelcnn": {"bonus.beta": 0.1},
    "icm": {"bonus.beta": 0.005, "bonus.scaling": "none", "bonus.clip_total": True},
}
_RELEASED_RND = {"bonus.online": True, "bonus.warmup_steps": 0, "bonus.beta": 5e-5}


@dataclass(frozen=True)
class BonusTraits:
    """What resolving needs to know of a bonus's class."""

    learned: bool = False
    is_count: bool = False
    observes: bool = False
    fields: dict[str, FieldInfo] = field(default_factory=dict)


def with_defaults(given: Flat, env: EnvInfo, bonus: BonusTraits) -> Flat:
    """Every setting. `given` holds checked values, among them `algo`, `bonus.name` and the bonus's own."""
    values = {key: info.default for key, info in FIELDS.items() if not info.is_required()}
    values |= _for_agent(given["algo"], env) | given
    values["atari.max_frames"] = PROTOCOL_CAPS[values["atari.protocol"]]
    values["frames"] = values["anneal_frames"] or values["frames"]
    if "group_size" not in given:
        values["group_size"] = largest_divisor(values["num_envs"], at_most=values["group_size"])
    if given["bonus.name"] != "none":
        values |= _for_bonus(values, env, bonus, given.get("bonus.scaling"))
        if "bonus.lr" in bonus.fields and isinstance(own_lr := bonus.fields["bonus.lr"].default, float):
            values["bonus.lr"] = own_lr
        if given.get("bonus.scaling") == "released":
            values |= _RELEASED_RND
    return values | given


def own_bonus_defaults(algo: str, name: str) -> Flat:
    """Defaults for a built-in bonus's own settings, where an algorithm's differ from the constructor's."""
    return {"bonus.alpha": 0.005} if (algo, name) == ("rainbow", "icm") else {}


def format_1_defaults(algo: str, name: str) -> Flat:
    """The defaults that have changed since runs were stored in format 1, as they were then."""
    return {"bonus.alpha": 0.2} if (algo, name) == ("rainbow", "icm") else {}


def largest_divisor(whole: int, at_most: int) -> int:
    return max(n for n in range(1, at_most + 1) if whole % n == 0)


def _for_agent(algo: str, env: EnvInfo) -> Flat:
    values: Flat = {"frames": 10_000_000 if env.kind == "atari" else 1_000_000, "clip_rewards": env.kind == "atari"}
    if algo == "rainbow":
        values |= _RAINBOW_IMAGES if env.has_images else _RAINBOW_VECTORS
        return values | (_UNCLIPPED_SUPPORT if env.kind == "gymnasium" else {})
    values |= _PPO_IMAGES if env.has_images else _PPO_VECTORS
    return values | ({"oppo.c": 1e-3} if env.kind == "tile" else {})


def _for_bonus(values: Flat, env: EnvInfo, bonus: BonusTraits, scaling: str | None) -> Flat:
    algo = values["algo"]
    common = {
        "bonus.online": not bonus.learned,
        "bonus.root": bonus.is_count,
        "bonus.warmup_steps": 128,
        "bonus.minibatches": math.gcd(values["ppo.minibatches"], values["num_envs"]),
    }
    if algo == "rainbow":
        scaled = {"bonus.scaling": "none" if bonus.is_count else "return", "bonus.clip_total": bonus.is_count}
        own = _RAINBOW_BONUSES.get(values["bonus.name"], {})
        if scaling == "return":  # The paper's weights suit only the unscaled bonus.
            own = own | {"bonus.beta": 0.1}
        if not values["clip_rewards"]:  # The clamp would cut the environment's own rewards.
            own = own | {"bonus.clip_total": False} | ({"bonus.max_novelty": 1.0} if bonus.is_count else {})
        return common | scaled | {"bonus.beta": 0.1, "bonus.epochs": 1} | own
    return common | {
        # A density model's first frames have pseudo-counts far below 1, which would swamp the value head.
        "bonus.max_novelty": 1.0 if bonus.is_count else None,
        "bonus.scaling": "none" if bonus.is_count and algo == "oppo" else "return",
        "bonus.gamma": round(values["gamma"] ** 2, 12) if algo == "oppo" else 0.99,
        "bonus.epochs": values["ppo.epochs"],
        "bonus.train_fraction": 0.25 if env.has_images else 1.0,
        "bonus.lr": 1e-4 if env.has_images else 1e-3,
    }
