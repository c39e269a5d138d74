"""From RLlib's names to the engine's settings."""

import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oppo_actors.fields import Flat
from oppo_dist.api.config import Config
from oppo_dist.config.keys import read_value
from oppo_dist.errors import InputError
from oppo_dist.rllib.draft import Dialect, Draft
from oppo_dist.rllib.environments import environment_settings
from oppo_dist.rllib.named_files import located

AUTO = "auto"
NO_BUDGET = 10**15
"""An algorithm trains for as long as it is asked to."""

_SHARED_NAMES = {
    "gamma": "gamma",
    "grad_clip": "max_grad_norm",
    "clip_rewards": "clip_rewards",
    "rollout_fragment_length": "rollout_steps",
    "num_cpus_per_learner": "learner_threads",
    "preset": "preset",
}
_SET_ELSEWHERE = {
    "env": ".environment(...)",
    "seed": ".debugging(seed=...)",
    "runtime": ".env_runners(num_env_runners=...), where 0 is inline",
    "actors": ".env_runners(num_env_runners=...)",
    "learners": ".learners(num_learners=...)",
    "device": ".learners(num_gpus_per_learner=...)",
    "address": "ray.init(address) before building the algorithm",
}


def translate(chosen: Mapping[str, Any], dialect: Dialect, home: Path, in_trial: bool) -> Config:
    draft = Draft(chosen)
    try:
        _add_plain(draft, dialect)
        _add_placement(draft, in_trial)
        with located(draft.settings, chosen.get("_saved_files", {}), home):
            _add_derived(draft, dialect)
            return Config(**{"keep_checkpoints": 1} | draft.settings)
    except InputError as error:
        words = set(re.findall(r"[\w.]*\w", str(error)))
        glosses = [f"{key} comes from {name}" for key, name in draft.origins.items() if key in words - {name}]
        if not glosses or "given twice" in str(error):
            raise
        raise InputError(f"{error} ({'; '.join(glosses)})") from None


def _add_plain(draft: Draft, dialect: Dialect) -> None:
    chosen = draft.chosen
    draft.add("settings", chosen.get("settings", {}))
    if misplaced := draft.settings.keys() & _SET_ELSEWHERE:
        raise InputError(f"settings cannot hold {min(misplaced)}; use {_SET_ELSEWHERE[min(misplaced)]}")
    draft.add("seed", {"seed": chosen["seed"]})
    for name, settings in environment_settings(chosen.get("env"), chosen.get("env_config", {})).items():
        draft.add(name, settings)
    if "bonus" in chosen:
        draft.add("bonus", {"bonus": chosen["bonus"] or "none"})
    for name, key in (_SHARED_NAMES | dialect.names).items():
        if key and name in chosen:
            draft.add(name, {key: chosen[name]})


def _add_placement(draft: Draft, in_trial: bool) -> None:
    runners, gpus = draft.chosen.get("num_env_runners", 0), draft.chosen.get("num_gpus_per_learner", 0)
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
    chosen, settings = draft.chosen, draft.settings
    if settings.get("preset") is None:
        settings.setdefault("algo", dialect.algos[0])
    defaults = Config(**{key: settings[key] for key in ("env", "preset", "algo") if key in settings})
    if (algo := defaults["algo"]) not in dialect.algos:
        other = "RainbowBonusConfig" if algo == "rainbow" else "OPPOConfig"
        raise InputError(f"this config trains {' or '.join(dialect.algos)}; for {algo}, use {other}")
    if "beta" in chosen:
        draft.add("beta", {"oppo.beta" if algo == "oppo" else "bonus.beta": chosen["beta"]})
    if "lr" in chosen:
        draft.add("lr", _learning_rate(chosen["lr"], defaults.resolved.envs.info.frames_per_step))
    dialect.derive(draft, defaults)
    settings.setdefault("frames", draft.value("anneal_frames", defaults) or NO_BUDGET)


def _learning_rate(lr: Any, frames_per_step: int) -> Flat:
    match lr:
        case [[0, first], [steps, 0]]:
            return {"lr": first, "anneal_frames": read_value("anneal_frames", steps) * frames_per_step}
        case [*_]:
            example = "[[0, 1e-4], [1_000_000, 0]]"
            raise InputError(f"lr cannot be {reprlib.repr(lr)}: the only schedule is a line to 0, such as {example}")
    return {"lr": lr}
