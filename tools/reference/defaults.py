"""The default of each key for every learner, bonus and kind of environment, and short descriptions of how it varies.

The defaults are found by resolving configs, so they are what a user gets, wherever in the code they come from.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.fields import Flat
from oppo_dist import Config, InputError
from oppo_dist.config.explanations import spelled
from oppo_learners.registry import algorithms


class Screen(gymnasium.Env):
    """An environment that shows a square RGB picture. It is only inspected, and never played."""

    def __init__(self, side: int) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(2)


# An example of each kind of environment that can have defaults of its own, under the page's word for its observations.
ENVIRONMENTS: dict[str, dict[str, Flat]] = {
    "images": {"Atari": {"env": "Pong"}, "other images": {"env": Screen, "env_kwargs.side": 40}},
    "grids": {"MiniGrid": {"env": "MiniGrid-Empty-5x5-v0"}, "other grids": {"env": Screen, "env_kwargs.side": 10}},
    "vectors": {
        "tile": {"env": "bandit_tile"},
        "Deep Sea": {"env": "deep_sea"},
        "other vectors": {"env": "CartPole-v1"},
    },
}
EXAMPLES = {name: settings for kinds in ENVIRONMENTS.values() for name, settings in kinds.items()}

ENABLING_SETTINGS: list[Flat] = [
    {"rnn": "gru", "eval_every": 1, "start_from": "parent"},
    {"rainbow.noisy": True},
    {"restart_from": "search", "ppo.self_imitation": 1},
    {"env": "MontezumaRevenge", "cells": "ram"},
]
"""Settings that give an effect to the keys which have none by default, such as `rnn_width`."""


class Case(NamedTuple):
    """A learner, by its name, on one of the `EXAMPLES`."""

    algo: str
    env: str


Defaults = dict[Case, str]
"""One key's default, as a user would write it, in each case where the key has an effect."""


@cache
def _resolved(**given: Any) -> dict[Case, Flat]:
    """Return the effective settings of each case that can be run with the `given` ones."""
    found = {}
    for algo, env in itertools.product(algorithms(), EXAMPLES):
        with suppress(InputError):  # Not every learner and bonus can run on every environment.
            found[Case(algo, env)] = Config(algo=algo, **(EXAMPLES[env] | given)).resolved.settings
    return found


def defaults_with(key: str, **given: Any) -> Defaults:
    return {case: spelled(settings[key]) for case, settings in _resolved(**given).items() if key in settings}


def defaults_once_enabled(key: str) -> Defaults:
    """Return the defaults of a key that has no effect until another is set."""
    for settings in ENABLING_SETTINGS:
        if key not in settings and (defaults := defaults_with(key, **settings)):
            return defaults
    raise ValueError(f"{key} has no effect by default, so ENABLING_SETTINGS must give it one")


def defaults_by_bonuses(key: str, bonuses: Iterable[str] = BUILT_IN_BONUSES) -> dict[tuple[str, ...], Defaults]:
    """Return a key's defaults for each set of bonuses that agree on them, wherever the key has an effect for both."""
    groups: dict[tuple[str, ...], Defaults] = {}
    for bonus in bonuses:
        own = defaults_with(key, bonus=bonus)
        if own:
            alike = next((names for names, theirs in groups.items() if _agree(own, theirs)), ())
            groups[*alike, bonus] = groups.pop(alike, {}) | own
    return groups


def _agree(first: Defaults, second: Defaults) -> bool:
    return all(first[case] == second[case] for case in first.keys() & second.keys())


def differ_by_learner(defaults: Defaults) -> bool:
    """Return whether two learners have different defaults on one environment."""
    values_on_envs = {(case.env, value) for case, value in defaults.items()}
    return len(values_on_envs) > len({case.env for case in defaults})


def described(defaults: Defaults) -> str:
    """Return the usual value and then the exceptions, as in "`1` (grids `0.1`); Rainbow: `0.005`"."""
    if not differ_by_learner(defaults):
        return _described_by_environment({case.env: value for case, value in defaults.items()})
    by_learner: dict[str, dict[str, str]] = defaultdict(dict)
    for case, value in defaults.items():
        by_learner[algorithms()[case.algo].title][case.env] = value
    learners_by_text = defaultdict(list)
    for title, by_environment in by_learner.items():
        learners_by_text[_described_by_environment(by_environment)].append(title)
    usual = max(learners_by_text, key=lambda text: len(learners_by_text[text]))
    exceptions = [f"{', '.join(titles)}: {text}" for text, titles in learners_by_text.items() if text != usual]
    return "; ".join([usual, *exceptions])


def _described_by_environment(values: dict[str, str]) -> str:
    usual = Counter(values.values()).most_common(1)[0][0]
    exceptions = []
    for value in dict.fromkeys(values.values()):
        if value != usual:
            envs = [env for env in values if values[env] == value]
            exceptions.append(f"{name_environments(envs)} `{value}`")
    return f"`{usual}` ({'; '.join(exceptions)})" if exceptions else f"`{usual}`"


def name_environments(envs: list[str]) -> str:
    """Return a short name for some of the `EXAMPLES`, such as `images, MiniGrid`."""
    left_out = [env for env in EXAMPLES if env not in envs]
    if len(left_out) < 2:
        return f"all but {left_out[0]}" if left_out else "all"
    words = []
    for observations, kinds in ENVIRONMENTS.items():
        included = [kind for kind in kinds if kind in envs]
        words += [observations] if len(included) == len(kinds) else included
    return ", ".join(words)
