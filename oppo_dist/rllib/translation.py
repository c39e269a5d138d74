"""Translating the settings of an RLlib config, under RLlib's names, into the engine's `Config`."""

import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from oppo_actors.fields import Count, Flat
from oppo_dist.api.config import Config
from oppo_dist.config.keys import flatten
from oppo_dist.config.values import as_input_error, read_value
from oppo_dist.errors import InputError
from oppo_dist.rllib.environments import environment_settings
from oppo_dist.rllib.named_files import with_saved_files

AUTO = "auto"
NO_BUDGET = 10**15  # An algorithm has no budget of frames: it trains for as long as `train()` is called.

_COUNT: TypeAdapter[int] = TypeAdapter(Count)
# From RLlib's name to the engine's key, for the settings that every algorithm has.
_SHARED_NAMES = {
    "gamma": "gamma",
    "grad_clip": "max_grad_norm",
    "clip_rewards": "clip_rewards",
    "rollout_fragment_length": "rollout_steps",
    "num_cpus_per_learner": "learner_threads",
    "preset": "preset",
}
# The settings on which the engine's other defaults depend.
_DECIDE_DEFAULTS = "env", "env_kwargs", "env_wrappers", "pictures", "missions", "preset", "algo"
# The engine's keys that `settings` may not hold, each with RLlib's way to set it.
_SET_ELSEWHERE = {
    "env": ".environment(...)",
    "seed": ".debugging(seed=...)",
    "runtime": ".env_runners(num_env_runners=...), where 0 is inline",
    "actors": ".env_runners(num_env_runners=...)",
    "learners": ".learners(num_learners=...)",
    "device": ".learners(num_gpus_per_learner=...)",
    "loggers": "Tune's WandbLoggerCallback or MLflowLoggerCallback",
    "address": "ray.init(address) before building the algorithm",
}


@dataclass
class Draft:
    """The engine's settings while they are being translated."""

    chosen: Mapping[str, Any]  # The user's settings, under RLlib's names.
    settings: Flat = field(default_factory=dict)  # The engine's settings so far.
    origins: dict[str, str] = field(default_factory=dict)  # The RLlib name that gave each of them, for error messages.

    def add(self, origin: str, settings: Flat) -> None:
        for key, value in flatten(settings).items():
            if key in self.settings and self.settings[key] != value:
                raise InputError(f"{key} is given twice, by {self.origins[key]} and by {origin}")
            self.settings[key] = value
            self.origins[key] = origin

    def count(self, name: str) -> int:
        """Return the value that the user chose for `name`, which must be a whole number above 0."""
        with as_input_error(name.strip("_")):
            return _COUNT.validate_python(self.chosen[name])

    def value(self, key: str, defaults: Config) -> Any:
        """Return the parsed value of an engine's key, or its default if the draft does not have the key."""
        return read_value(key, self.settings[key]) if key in self.settings else defaults[key]

    @property
    def learners(self) -> int:
        return max(self.chosen.get("num_learners", 0), 1)

    def batch_size(self) -> tuple[str, int] | None:
        """Return the name under which the user gave a batch size, and that size over all learners together."""
        per_learner = "_train_batch_size_per_learner"
        if per_learner in self.chosen and "train_batch_size" in self.chosen:
            raise InputError("give train_batch_size or train_batch_size_per_learner, and not both")
        if per_learner in self.chosen:
            return per_learner.removeprefix("_"), self.count(per_learner) * self.learners
        if "train_batch_size" in self.chosen:
            return "train_batch_size", self.count("train_batch_size")
        return None


@dataclass(frozen=True)
class Dialect:
    """The part of the translation that differs from one algorithm's config to another's."""

    algos: tuple[str, ...]  # The values of `algo` that the config trains, the default first.
    names: dict[str, str | None]  # From RLlib's name to the engine's key, or to None if `derive` deals with it.
    fixed: dict[str, Any]  # RLlib's options for which the engine supports only this value.
    derive: Callable[[Draft, Config], None]
    """Adds the settings that have to be computed, given the defaults for the environment and the preset."""
    beta_keys: dict[str, str] = field(default_factory=dict)  # What `beta` sets for an `algo`, if not `bonus.beta`.


def translate(chosen: Mapping[str, Any], dialect: Dialect, home: Path, in_trial: bool, defaults: Flat) -> Config:
    """Return the engine's config. An error that names the engine's key also says which RLlib name gave it.

    `chosen` holds the user's settings, and `defaults` the engine's settings to use where the user chose none. Relative
    paths start from `home`. `in_trial` says whether Tune runs the algorithm.
    """
    draft = Draft(chosen)
    try:
        _add_renamed(draft, dialect)
        _add_placement(draft, in_trial)
        draft.settings = with_saved_files(draft.settings, chosen.get("_saved_files", {}), home)
        _add_derived(draft, dialect)
        settings: Flat = {"keep_checkpoints": 1} | defaults | draft.settings
        return Config(**settings)
    except InputError as error:
        words = set(re.findall(r"[\w.]*\w", str(error)))
        renamed = {key: name for key, name in draft.origins.items() if key != name}
        origins = [f"{key} comes from {name}" for key, name in renamed.items() if key in words]
        if not origins or "given twice" in str(error):
            raise
        raise InputError(f"{error} ({'; '.join(origins)})") from None


def _add_renamed(draft: Draft, dialect: Dialect) -> None:
    """Add the environment, and the settings whose values the engine takes as they are."""
    chosen = draft.chosen
    draft.add("settings", chosen.get("settings", {}))
    if misplaced := draft.settings.keys() & _SET_ELSEWHERE:
        first = min(misplaced)
        raise InputError(f"settings cannot hold {first}; use {_SET_ELSEWHERE[first]}")
    draft.add("seed", {"seed": chosen["seed"]})
    for name, settings in environment_settings(chosen.get("env"), chosen.get("env_config", {})).items():
        draft.add(name, settings)
    if "bonus" in chosen:
        draft.add("bonus", {"bonus": chosen["bonus"] or "none"})
    for name, key in (_SHARED_NAMES | dialect.names).items():
        if key and name in chosen:
            draft.add(name, {key: chosen[name]})


def _add_placement(draft: Draft, in_trial: bool) -> None:
    """Translate RLlib's env runners, learners and GPUs into the engine's runtime, actors, learners and device."""
    runners = draft.chosen.get("num_env_runners", 0)
    gpus = draft.chosen.get("num_gpus_per_learner", 0)
    if gpus not in (0, 1):
        raise InputError(f"num_gpus_per_learner cannot be {gpus!r}: a learner takes one whole GPU, or none")
    if draft.learners > 1 and not runners:
        raise InputError("num_env_runners=0 is one process, which holds one learner; use num_env_runners=1 or more")
    draft.add("num_gpus_per_learner", {"device": "cuda" if gpus else "cpu"})
    draft.add("num_env_runners", {"runtime": "ray", "actors": runners} if runners else {"runtime": "inline"})
    if draft.learners > 1:
        draft.add("num_learners", {"learners": draft.learners})
    if "num_envs_per_env_runner" in draft.chosen:
        draft.add("num_envs_per_env_runner", {"num_envs": draft.count("num_envs_per_env_runner") * max(runners, 1)})
    if in_trial and str(draft.settings.get("learner_threads")).lower() in ("none", AUTO):
        draft.settings["learner_threads"] = 1  # The automatic count is for a run that has the machine to itself.


def _add_derived(draft: Draft, dialect: Dialect) -> None:
    """Add the settings that depend on the learner, the environment or the preset."""
    chosen = draft.chosen
    settings = draft.settings
    if settings.get("preset") is None:
        settings.setdefault("algo", dialect.algos[0])
    defaults = Config(**{key: value for key, value in settings.items() if key.partition(".")[0] in _DECIDE_DEFAULTS})
    algo = defaults["algo"]
    if algo not in dialect.algos:
        raise InputError(f"this config trains {' or '.join(dialect.algos)}; for {algo}, use {_config_for(algo)}")
    if "beta" in chosen:
        draft.add("beta", {dialect.beta_keys.get(algo, "bonus.beta"): chosen["beta"]})
    if "lr" in chosen:
        draft.add("lr", _learning_rate(chosen["lr"], defaults.resolved.envs.info.frames_per_step))
    dialect.derive(draft, defaults)
    settings.setdefault("frames", draft.value("anneal_frames", defaults) or NO_BUDGET)


def _config_for(algo: str) -> str:
    """Return the name of the config that trains a learner, for a message."""
    from oppo_dist.rllib import ALGORITHMS

    configs = [algorithm.get_default_config() for algorithm in ALGORITHMS]
    names = (type(config).__name__ for config in configs if algo in config.dialect.algos)
    return next(names, "oppo_dist.train, since RLlib has only the built-in learners that train a policy")


def _learning_rate(lr: Any, frames_per_step: int) -> Flat:
    """Translate a learning rate, or a schedule `[[step, lr], ...]` that falls in a straight line to 0."""
    match lr:
        case [[0, first], [steps, 0]]:
            return {"lr": first, "anneal_frames": read_value("anneal_frames", steps) * frames_per_step}
        case [*_]:
            example = "[[0, 1e-4], [1_000_000, 0]]"
            raise InputError(f"lr cannot be {reprlib.repr(lr)}: the only schedule is a line to 0, such as {example}")
    return {"lr": lr}
