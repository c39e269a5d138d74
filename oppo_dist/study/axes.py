"""Reading a study's environments, seeds and budgets."""

import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from oppo_actors.envs.registry import canonical_name
from oppo_actors.spelling import near_match
from oppo_dist.config.keys import read_value, refusals
from oppo_dist.errors import InputError
from oppo_dist.study.game_sets import GAME_SETS

MAX_RUNS = 50_000


def read_envs(value: Any, place: str) -> list[str]:
    with within(place):
        return list(dict.fromkeys(env for name in listed(value) for env in _envs(name)))


def read_seeds(value: Any) -> list[int]:
    if isinstance(value, list) or "," in str(value):
        if isinstance(value, str) and re.search(r"\d,\d{3}(\D|$)", value):
            raise InputError(f"{value} may be one number or several; write a list, such as [1, 2]")
        seeds = [read_value("seed", seed) for seed in listed(value)]
        if len(set(seeds)) < len(seeds) or not seeds:
            raise InputError(f"{reprlib.repr(seeds)} should name some seeds, each once")
        return seeds
    if not 1 <= (count := read_value("seed", value)) <= MAX_RUNS:
        raise InputError(f"one number is a count, from 1 to {MAX_RUNS:,}; for that very seed write [{count}]")
    return list(range(count))


def read_budgets(value: Any, envs: list[str]) -> dict[str, int]:
    """`frames` is one budget, or a mapping from games, sets and `default` to theirs. The narrowest name wins."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(envs, read_value("frames", value))
    budgets: dict[str, int] = {}
    with within("frames"):
        named = {name: _envs(name) for name in value if plain(name) != "default"}
        for name in sorted(value, key=lambda name: -len(named[name]) if name in named else -MAX_RUNS):
            budgets |= dict.fromkeys(named.get(name, envs), read_value("frames", value[name]))
        if missing := [env for env in envs if env not in budgets]:
            raise InputError(f"{missing[0]} has no budget; add it, or a `default`")
    return {env: budgets[env] for env in envs}


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where in the study a refusal arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [part.strip() for part in str(value).split(",") if part.strip()]


def plain(name: Any) -> str:
    return re.sub(r"[\s_]+", "-", str(name).strip().lower())


def _envs(name: Any) -> tuple[str, ...]:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"expected the name of an environment or of a set, and got {reprlib.repr(name)}")
    if plain(name) in GAME_SETS:
        return GAME_SETS[plain(name)]
    try:
        with refusals():
            return (canonical_name(name),)
    except InputError as error:
        match = near_match(name, GAME_SETS)
        raise InputError(f"{error}. The nearest named set is {match}" if match else str(error)) from None
