"""Which of RLlib's settings and callbacks the engine honours. Choosing any other is refused."""

import logging
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from oppo_dist.config.keys import FIELDS
from oppo_dist.errors import InputError, suggestion

HOOKS = ("on_algorithm_init", "on_train_result", "on_evaluate_start", "on_evaluate_end", "on_checkpoint_loaded")

# Those that the Algorithm reads itself, with the kind of number and the least value of each.
_NUMBERS: dict[str, tuple[type, int]] = {
    "num_env_runners": (numbers.Integral, 0),
    "num_learners": (numbers.Integral, 0),
    "num_cpus_for_main_process": (numbers.Real, 1),
    "evaluation_interval": (numbers.Integral, 0),
    "evaluation_duration": (numbers.Integral, 1),
    "metrics_num_episodes_for_smoothing": (numbers.Integral, 1),
    "min_time_s_per_iteration": (numbers.Real, 0),
    "min_sample_timesteps_per_iteration": (numbers.Real, 0),
    "min_train_timesteps_per_iteration": (numbers.Real, 0),
}
HONOURED = (
    *_NUMBERS,
    *("env", "env_config", "clip_rewards", "seed", "settings", "_saved_files"),
    *("num_cpus_per_learner", "num_gpus_per_learner", "placement_strategy", "custom_resources_for_main_process"),
    *("log_level", "log_sys_usage", "callbacks_class", *(f"callbacks_{hook}" for hook in HOOKS)),
)

_ONE_AGENT = "there is one agent"
_OWN_NETWORKS = 'choose a network with .training(settings={"network": ...})'
_ADVICE = {
    "policies": _ONE_AGENT,
    "policy_mapping_fn": _ONE_AGENT,
    "model": _OWN_NETWORKS,
    "_model_config": _OWN_NETWORKS,
    "_rl_module_spec": _OWN_NETWORKS,
    "num_gpus": "use .learners(num_gpus_per_learner=1)",
    "evaluation_num_env_runners": "evaluate() plays in the algorithm's own process",
    "evaluation_config": "evaluate() plays the training environment, as `oppo-dist eval` does",
}


def check(chosen: Mapping[str, Any], defaults: Mapping[str, Any], honoured: Sequence[str]) -> None:
    for name, value in chosen.items():
        if name not in defaults:
            raise InputError(unknown(name, honoured))
        if name not in honoured:
            advice = _ADVICE.get(name, f"leave it at {reprlib.repr(defaults[name])}")
            raise InputError(f"the engine cannot honour {name.strip('_')}={reprlib.repr(value)}; {advice}")
        if name in _NUMBERS:
            kind, least = _NUMBERS[name]
            if not isinstance(value, kind) or not value >= least:  # type: ignore[operator]
                number = "a whole number" if kind is numbers.Integral else "a number"
                raise InputError(f"{name} cannot be {reprlib.repr(value)}: should be {number}, at least {least}")
    if (level := chosen.get("log_level", "WARN")) not in (levels := logging.getLevelNamesMapping()):
        raise InputError(
            f"log_level cannot be {level!r}" + suggestion(str(level), levels, "use DEBUG, INFO, WARN or ERROR")
        )
    for callback in force_list(chosen.get("callbacks_class")):
        if isinstance(callback, type):
            check_hooks(callback)


def check_hooks(callback: type) -> None:
    for hook in dir(RLlibCallback):
        ours = getattr(RLlibCallback, hook)
        if hook.startswith("on_") and hook not in HOOKS and getattr(callback, hook, ours) is not ours:
            raise InputError(f"{callback.__name__}.{hook} would never be called; only {', '.join(HOOKS)} are")


def unknown(name: str, known: Sequence[str]) -> str:
    if name in FIELDS:
        return f'{name} is a setting of the engine; give it as .training(settings={{"{name}": ...}})'
    return f"unknown setting {reprlib.repr(name)}" + suggestion(name, [each.strip("_") for each in known])


def same(value: Any, default: Any) -> bool:
    """An array compares element by element, and is never a default. A restored Tuner has lists for tuples."""
    if isinstance(value, dict) and isinstance(default, dict):
        return value.keys() == default.keys() and all(same(value[key], default[key]) for key in value)
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return list(value) == list(default)
    equal = value == default
    return not getattr(equal, "ndim", 0) and bool(equal)
