"""The base of `OPPOConfig` and `RainbowBonusConfig` takes the RLlib settings that the engine honours, and no others."""

import logging
import numbers
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list
from ray.rllib.utils.from_config import NotProvided

from oppo_actors.fields import Flat
from oppo_dist.api.config import Config
from oppo_dist.config.keys import FIELDS
from oppo_dist.errors import InputError, suggestion
from oppo_dist.rllib.named_files import SavedFiles
from oppo_dist.rllib.translation import AUTO, Dialect, translate

# RLlib's defaults for these are not the engine's, which depend on the environment and the preset.
_ON_AUTO = (
    *("lr", "gamma", "grad_clip", "train_batch_size", "_train_batch_size_per_learner"),
    *("rollout_fragment_length", "num_envs_per_env_runner", "bonus", "beta", "preset"),
)
_NOT_SETTINGS = ("algo_class", "class", "_is_frozen", "__stdout_file__", "__stderr_file__")
_HOOKS = ("on_algorithm_init", "on_train_result", "on_evaluate_start", "on_evaluate_end", "on_checkpoint_loaded")

# The algorithm reads these numbers itself, so the engine never checks them. Each has its type and least value.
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
_HONOURED = (
    *_NUMBERS,
    *("env", "env_config", "clip_rewards", "seed", "settings", "_saved_files"),
    *("num_cpus_per_learner", "num_gpus_per_learner", "placement_strategy", "custom_resources_for_main_process"),
    *("log_level", "log_sys_usage", "callbacks_class", *(f"callbacks_{hook}" for hook in _HOOKS)),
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


class EngineConfig(AlgorithmConfig):
    """Settings are flat attributes, so that Tune can search over each. "auto" stands for the engine's default."""

    dialect: ClassVar[Dialect]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class)
        self.__dict__.update(dict.fromkeys([*_ON_AUTO, *self.dialect.names], AUTO), **self.dialect.fixed)
        self.settings: dict[str, Any] = {}
        self._saved_files: SavedFiles = {}

    def training(
        self,
        *,
        bonus: Any = NotProvided,
        beta: Any = NotProvided,
        preset: Any = NotProvided,
        settings: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Set how to train. `beta` weighs the bonus, `settings` has keys of `Config`, and `kwargs` RLlib's names."""
        for name, value in ({"bonus": bonus, "beta": beta, "preset": preset} | kwargs).items():
            if not hasattr(self, name) or callable(getattr(type(self), name, None)):
                raise InputError(self._describe_unknown(name))
            if value is not NotProvided:
                setattr(self, name, value)
        self.settings = self.settings | dict(settings or {})
        return self

    def validate(self) -> None:
        """Refuse every setting that the engine cannot honour."""
        self.engine_config(Path.cwd())

    def engine_config(
        self, home: Path, *, seed: int = 0, in_trial: bool = False, defaults: Flat | None = None
    ) -> Config:
        """Return the engine's config. Paths are relative to `home`. `seed` and `defaults` yield to the user's own."""
        chosen = self.chosen()
        self._refuse_unsupported(chosen)
        return translate({"seed": seed} | chosen, self.dialect, home, in_trial, defaults or {})

    def chosen(self) -> dict[str, Any]:
        """Return the settings that the user or a subclass changed, without the attributes that a subclass adds."""
        pristine = self._pristine()
        added = vars(type(self)()).keys() - vars(pristine).keys()
        return {name: value for name, value in _differences(self, pristine).items() if name not in added}

    def get_state(self) -> dict[str, Any]:
        """Return only what differs from a new config, so that a checkpoint outlives RLlib's defaults.

        RLlib's own version would also drop every setting whose value is -1, its mark for a deprecated one.
        """
        return {"class": type(self)} | _differences(self, type(self)())

    def _pristine(self) -> AlgorithmConfig:
        """Return a new config of the built-in class that this one derives from."""
        return next(cls for cls in type(self).__mro__ if "dialect" in vars(cls))()

    def _honoured(self) -> list[str]:
        return [*_ON_AUTO, *self.dialect.names, *_HONOURED]

    def _refuse_unsupported(self, chosen: Mapping[str, Any]) -> None:
        defaults, honoured = vars(self._pristine()), self._honoured()
        for name, value in chosen.items():
            if name not in defaults:
                raise InputError(self._describe_unknown(name))
            if name not in honoured:
                advice = _ADVICE.get(name, f"leave it at {reprlib.repr(defaults[name])}")
                raise InputError(f"the engine cannot honour {name.strip('_')}={reprlib.repr(value)}; {advice}")
            if name in _NUMBERS:
                kind, least = _NUMBERS[name]
                if not isinstance(value, kind) or not value >= least:  # type: ignore[operator]
                    number = "a whole number" if kind is numbers.Integral else "a number"
                    raise InputError(f"{name} cannot be {reprlib.repr(value)}: should be {number}, at least {least}")
        if (level := chosen.get("log_level", "WARN")) not in (levels := logging.getLevelNamesMapping()):
            hint = suggestion(str(level), levels, "use DEBUG, INFO, WARN or ERROR")
            raise InputError(f"log_level cannot be {level!r}{hint}")
        for callback in force_list(chosen.get("callbacks_class")):
            if isinstance(callback, type):
                check_hooks(callback)

    def _describe_unknown(self, name: str) -> str:
        if name in FIELDS:
            return f'{name} is a setting of the engine; give it as .training(settings={{"{name}": ...}})'
        known = [each.strip("_") for each in self._honoured()]
        return f"unknown setting {reprlib.repr(name)}" + suggestion(name, known)


def check_hooks(callback: type) -> None:
    for hook in dir(RLlibCallback):
        ours = getattr(RLlibCallback, hook)
        if hook.startswith("on_") and hook not in _HOOKS and getattr(callback, hook, ours) is not ours:
            raise InputError(f"{callback.__name__}.{hook} would never be called; only {', '.join(_HOOKS)} are")


def _differences(config: AlgorithmConfig, other: AlgorithmConfig) -> dict[str, Any]:
    defaults = _comparable(other)
    return {
        name: value
        for name, value in _comparable(config).items()
        if name not in _NOT_SETTINGS and not (name in defaults and _same(value, defaults[name]))
    }


def _comparable(config: AlgorithmConfig) -> dict[str, Any]:
    """Return the attributes, with each policy as its state, as after Tune's round trip through a dict."""
    policies: Any = config.policies
    if isinstance(policies, dict):
        policies = {name: each.get_state() if hasattr(each, "get_state") else each for name, each in policies.items()}
    return vars(config) | {"policies": policies}


def _same(value: Any, default: Any) -> bool:
    """Tell whether a value is the default. An array never is, and a list may equal a tuple, as in a restored Tuner."""
    if isinstance(value, dict) and isinstance(default, dict):
        return value.keys() == default.keys() and all(_same(value[key], default[key]) for key in value)
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return list(value) == list(default)
    equal = value == default
    return not getattr(equal, "ndim", 0) and bool(equal)
