"""Writes the defaults, the presets' constants and the limits into the tables of `settings.md`. `make docs` runs it.

A table is recognised by its head. Its explanations are edited in the page itself, and this script fills in the rest
from configs that it resolves. The two tables under "Defaults that vary" are generated whole.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.envs.tile_map import MAX_CELLS
from oppo_actors.fields import Flat
from oppo_dist import Config, InputError
from oppo_dist.config import user_files, values, yaml_limits
from oppo_dist.config.keys import setting_fields
from oppo_dist.config.presets import PRESETS
from oppo_learners.registry import algorithms

PAGE = Path(__file__).parent / "reference/settings.md"

TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)
KEYS_HEAD = ["Key", "Meaning", "Unit", "Default"]
RULES_HEAD = ["Key", "Rule", "Example", "Its default"]

Row = list[str]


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

# Settings that give an effect to the keys which have none by default, such as `rnn_width`.
ENABLING_SETTINGS = [
    {"rnn": "gru", "eval_every": 1, "start_from": "parent"},
    {"algo": "rainbow", "rainbow.noisy": True},
]

# The defaults that a user would not write as the value that a config holds.
WORDED_DEFAULTS = {
    "env": "required",
    "pictures": "computed",
    "missions": "computed",
    "action_masks": "computed",
    "parent_sha256": "computed",
    "bonus.sha256": "computed",
    "tile.map": "`default`",
    "actors": "`auto`",
    "learner_threads": "`auto`",
}

LIMITS = {
    "A file": f"{user_files.MAX_BYTES // 1024} KiB",
    "Nesting, with aliases expanded": f"{yaml_limits.MAX_DEPTH} levels",
    "Keys and values, with aliases expanded": (
        f"{yaml_limits.MAX_VALUES:,}, of {yaml_limits.MAX_CHARACTERS:,} characters in all"
    ),
    "One value": f"{values.MAX_VALUE_CHARACTERS:,} characters",
    "A tile map": f"{MAX_CELLS:,} cells",
}


class Case(NamedTuple):
    """A combination whose defaults the page gives. A `bonus` of None stands for the learner's default bonus."""

    algo: str
    env: str
    bonus: str | None


@cache
def defaults() -> dict[Case, Flat]:
    """Return the effective settings of every combination that can be run."""
    found = {}
    for case in itertools.starmap(Case, itertools.product(algorithms(), EXAMPLES, [None, *BUILT_IN_BONUSES])):
        bonus = {} if case.bonus is None else {"bonus": case.bonus}
        with suppress(InputError):  # Some bonuses need images.
            found[case] = Config(algo=case.algo, **EXAMPLES[case.env], **bonus).resolved.settings
    return found


def every_key() -> set[str]:
    """Return the keys that the page must explain: the product's own, and the arguments of the built-in bonuses."""
    of_bonuses = {key for settings in defaults().values() for key in settings if key.startswith("bonus.")}
    return setting_fields().keys() | of_bonuses


def spelled(value: Any) -> str:
    """Return a value as a user would write it, such as `250k`, `1e-4` or `null`."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    if isinstance(value, int):
        for suffix, unit in ("B", 10**9), ("M", 10**6), ("k", 10**3):
            if value >= unit and value % 1000 == 0:
                return f"{value / unit:.12g}{suffix}"
    if isinstance(value, float):
        is_small = 0 < abs(value) < 0.001
        return np.format_float_scientific(value, trim="-", exp_digits=1) if is_small else f"{value:.12g}"
    return str(value)


@cache
def distinct_defaults(key: str) -> set[str]:
    """Return each value that a key has by default somewhere."""
    if key == "algo":
        return {Config(env="Pong")["algo"]}
    cases = [case for case in defaults() if key != "bonus.name" or case.bonus is None]
    found = {spelled(defaults()[case][key]) for case in cases if key in defaults()[case]}
    if not found:
        configs = [Config(env="Pong", **settings) for settings in ENABLING_SETTINGS]
        found = {spelled(config[key]) for config in configs if key in config}
    return found


def varies(key: str) -> bool:
    return key not in WORDED_DEFAULTS and len(distinct_defaults(key)) > 1


def is_of_bonus(key: str) -> bool:
    return key.startswith("bonus.") and key != "bonus.name"


def default_cell(key: str, follows_others: bool) -> str:
    if key in WORDED_DEFAULTS:
        return WORDED_DEFAULTS[key]
    if varies(key):
        cell = "[varies](#by-bonus)" if is_of_bonus(key) else "[varies](#by-learner-and-environment)"
    else:
        (value,) = distinct_defaults(key)
        cell = f"`{value}`"
    return f"{cell}, [by rule](#by-other-settings)" if follows_others else cell


def rows_by_environment(key: str, bonus: str | None) -> tuple[tuple[str, ...], ...]:
    """Return a row for each set of environments with the same defaults: its name, and a cell for each learner."""
    possible = [env for env in EXAMPLES if any(Case(algo, env, bonus) in defaults() for algo in algorithms())]
    envs_by_cells = defaultdict(list)
    for env in possible:
        settings = [defaults().get(Case(algo, env, bonus), {}) for algo in algorithms()]
        cells = tuple(spelled(each[key]) if key in each else "" for each in settings)
        envs_by_cells[cells].append(env)
    return tuple((name_environments(envs, possible), *cells) for cells, envs in envs_by_cells.items() if any(cells))


def name_environments(envs: list[str], possible: list[str]) -> str:
    """Return a short name for some kinds of environment, such as `images, MiniGrid`."""
    if envs == possible:
        return "all"
    if envs == possible[1:]:
        return f"all but {possible[0]}"
    words = []
    for observations, kinds in ENVIRONMENTS.items():
        included = [kind for kind in kinds if kind in envs]
        words += [observations] if len(included) == len(kinds) else included
    return ", ".join(words)


def by_learner_table(keys: list[str]) -> list[Row]:
    rows = []
    for key in keys:
        if varies(key) and not is_of_bonus(key):
            check_ignores_bonus(key)
            rows += [[f"`{key}`", *row] for row in rows_by_environment(key, None)]
    return without_repeated_labels(rows, columns=1)


def check_ignores_bonus(key: str) -> None:
    """Fail if the table by learner, which shows each learner with its default bonus, would be wrong for another."""
    for case, settings in defaults().items():
        if key != "bonus.name" and settings.get(key) != defaults()[case._replace(bonus=None)].get(key):
            raise ValueError(f"the default of {key} depends on the bonus, as in {case}")


def by_bonus_table(keys: list[str]) -> list[Row]:
    rows = []
    for key in keys:
        if varies(key) and is_of_bonus(key):
            bonuses_by_rows = defaultdict(list)
            for bonus in BUILT_IN_BONUSES:
                bonuses_by_rows[rows_by_environment(key, bonus)].append(bonus)
            for own_rows, bonuses in bonuses_by_rows.items():
                rows += [[f"`{key}`", ", ".join(bonuses), *row] for row in own_rows]
    return without_repeated_labels(rows, columns=2)


def without_repeated_labels(rows: list[Row], columns: int) -> list[Row]:
    """Leave a row's first `columns` cells empty as far as they repeat those of the row above."""
    shortened = [row.copy() for row in rows]
    for above, row, short in zip(rows, rows[1:], shortened[1:], strict=False):
        for column in range(columns):
            if row[: column + 1] == above[: column + 1]:
                short[column] = ""
    return shortened


def preset_row(name: str, agent: str) -> Row:
    settings = PRESETS[name].settings
    example = "Pong" if PRESETS[name].made_for == "atari" else "Pendulum-v1"
    config = Config(preset=name, env=settings.get("env", example))
    keys = [key for key in settings if key not in ("algo", "bonus.name", "env", "frames")]
    constants = ", ".join(f"`{key}` {spelled(config[key])}" for key in keys if key in config)
    return [f"`{name}`", agent, spelled(config["frames"]), constants]


def rule_row(row: Row) -> Row:
    """Fill in what a rule's example, a list of `key=value`, gives on Pong."""
    key, rule, example, _ = row
    settings = dict(assignment.split("=") for assignment in example.strip("`").split())
    return [key, rule, example, spelled(Config(env="Pong", **settings)[key.strip("`")])]


def tables_in(page: str) -> list[list[Row]]:
    """Return each Markdown table as its head and its rows."""
    return [parse_table(text) for text in TABLE.findall(page)]


def parse_table(text: str) -> list[Row]:
    head, _, *rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    return [head, *rows]


def format_table(head: Row, rows: list[Row]) -> str:
    lines = ["|" + "".join(f" {cell} |" if cell else " |" for cell in row) for row in [head, *rows]]
    lines.insert(1, "|" + "---|" * len(head))
    return "\n".join(lines) + "\n"


def listed_keys(page: str, head: Row = KEYS_HEAD) -> list[str]:
    """Return the keys in the first column of the tables that have this head, in the page's order."""
    return [row[0].strip("`") for first, *rows in tables_in(page) if first == head for row in rows]


def check_listed(listed: list[str], expected: Collection[str]) -> None:
    """Fail unless the page has exactly one row for each `expected` name, since only a person can explain a new one."""
    wrong = {name for name in {*listed, *expected} if listed.count(name) != (name in expected)}
    if wrong:
        raise ValueError(f"{PAGE.name} needs one row for each that the code has, and no other: {sorted(wrong)}")


def generate(page: str) -> str:
    """Return the page with every generated cell as the code has it."""
    keys = listed_keys(page)
    check_listed(keys, every_key())
    with_rule = listed_keys(page, RULES_HEAD)
    learners = [algorithm.title for algorithm in algorithms().values()]

    def generated_table(found: re.Match[str]) -> str:
        head, *rows = parse_table(found[0])
        names = [row[0].strip("`") for row in rows]
        if head == KEYS_HEAD:
            rows = [[*row[:-1], default_cell(key, key in with_rule)] for key, row in zip(names, rows, strict=True)]
        elif head == RULES_HEAD:
            rows = [rule_row(row) for row in rows]
        elif head[:2] == ["Key", "Environment"]:
            head = [*head[:2], *learners]
            rows = by_learner_table(keys)
        elif head[:3] == ["Key", "Bonus", "Environment"]:
            head = [*head[:3], *learners]
            rows = by_bonus_table(keys)
        elif head[0] == "Preset":
            check_listed(names, PRESETS)
            rows = [preset_row(name, agent=row[1]) for name, row in zip(names, rows, strict=True)]
        elif head == ["What", "Limit"]:
            rows = [[what, limit] for what, limit in LIMITS.items()]
        return format_table(head, rows)

    return TABLE.sub(generated_table, page)


if __name__ == "__main__":
    PAGE.write_text(generate(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
