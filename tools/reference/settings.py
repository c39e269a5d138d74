"""The tables of the reference of settings: the keys with their meanings and defaults, the presets and the limits."""

from collections import defaultdict
from collections.abc import Iterable

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.envs.registry import FAMILIES
from oppo_actors.envs.tile_map import MAX_CELLS
from oppo_dist import Config
from oppo_dist.config import user_files, values, yaml_limits
from oppo_dist.config.explanations import WORDED_DEFAULTS, bonus_meanings, meanings, spelled
from oppo_dist.config.keys import in_open_section, setting_fields
from oppo_dist.config.placement import Placement
from oppo_dist.config.presets import PRESETS
from oppo_learners.registry import algorithms
from tools.reference.defaults import (
    EXAMPLES,
    Case,
    defaults_by_bonuses,
    defaults_once_enabled,
    defaults_with,
    described,
    differ_by_learner,
    name_environments,
)

Row = list[str]

FIRST_KEYS = ("algo", "env", "frames", "seed")
"""The keys that nearly every run sets, which open the experiment's table."""

GUIDES = {
    "env": "environments.md",
    "env_wrappers": "../guides/own-environment.md",
    "pictures": "../guides/own-environment.md",
    "levels": "../guides/generalisation.md",
    "eval_envs": "../guides/generalisation.md",
    "action_masks": "../guides/actions.md",
    "group_size": "../guides/scaling.md",
    "actors": "../guides/scaling.md",
    "network": "../guides/networks.md",
    "rnn": "../guides/networks.md",
    "start_from": "../guides/branching.md",
    "start_fresh": "../guides/branching.md",
    "atari.mode": "../guides/variants.md",
    "device": "../guides/gpus.md",
    "eval_every": "../guides/evaluation.md",
    "loggers": "../guides/trackers.md",
    "share": "../guides/trackers.md",
    "cells": "../learners/go-explore.md",
    "restart_from": "../guides/restarts.md",
    "cpu_kernels": "speed.md",
}
"""The page that a key's name links to, for the keys of which a sentence cannot say enough."""

LIMITS = {
    "A file": f"{user_files.MAX_BYTES // 1024} KiB",
    "Nesting, with aliases expanded": f"{yaml_limits.MAX_DEPTH} levels",
    "Keys and values, with aliases expanded": (
        f"{yaml_limits.MAX_VALUES:,}, of {yaml_limits.MAX_CHARACTERS:,} characters in all"
    ),
    "One value": f"{values.MAX_VALUE_CHARACTERS:,} characters",
    "A tile map": f"{MAX_CELLS:,} cells",
}


def page_parts() -> dict[str, str]:
    """Return the text for each placeholder of the template."""
    sections = _keys_by_section()
    learners = [
        f"### {algorithm.title}\n\n{_keys_table(sections.pop(name))}" for name, algorithm in algorithms().items()
    ]
    families = [key for family in FAMILIES for key in sections.pop(family.kind, [])]
    bonus_keys = sections.pop("bonus")
    placement = sections.pop("placement")
    others = [key for keys in sections.values() for key in keys if key not in FIRST_KEYS]
    return {
        "experiment": _keys_table([*FIRST_KEYS, *others]),
        "families": _keys_table(families),
        "learners": "\n\n".join(learners),
        "bonus": _keys_table(bonus_keys),
        "bonus_arguments": _bonus_arguments_table(),
        "placement": _keys_table(placement),
        "by_learner": _by_learner_table(),
        "by_bonus": _by_bonus_table(),
        "presets": _presets_table(),
        "limits": _table(["What", "Limit"], map(list, LIMITS.items())),
    }


def _keys_by_section() -> dict[str, list[str]]:
    sections = defaultdict(list)
    for key, meaning in meanings().items():
        if not meaning:
            raise ValueError(f"the setting {key} needs a docstring under its field")
        if key in Placement.model_fields:
            sections["placement"].append(key)
        elif key.startswith("bonus"):
            sections["bonus"].append(key)
        elif "." in key and not in_open_section(key):
            sections[key.partition(".")[0]].append(key)
        else:
            sections["experiment"].append(key)
    return sections


def _keys_table(keys: list[str]) -> str:
    explained = meanings()
    rows = []
    for key in keys:
        name = f"[`{key}`]({GUIDES[key]})" if key in GUIDES else f"`{key}`"
        rows.append([name, explained[key], _default_cell(key)])
    return _table(["Key", "Meaning", "Default"], rows)


def _default_cell(key: str) -> str:
    if key in WORDED_DEFAULTS:
        return WORDED_DEFAULTS[key]
    if in_open_section(key):
        return ""
    if _varies_by_bonus(key):
        return "[varies](#by-bonus)"
    if _varies_by_learner(key):
        return "[varies](#by-learner)"
    if key == "algo":
        return f"`{setting_fields()[key].default}`"
    return described(_whatever_the_bonus(key))


def _varies_by_bonus(key: str) -> bool:
    return key != "bonus.name" and len(defaults_by_bonuses(key)) > 1


def _varies_by_learner(key: str) -> bool:
    if key == "algo" or key in WORDED_DEFAULTS or in_open_section(key):
        return False
    return not _varies_by_bonus(key) and differ_by_learner(_whatever_the_bonus(key))


def _whatever_the_bonus(key: str) -> dict[Case, str]:
    """Return the defaults of a key that does not vary by bonus, though it may have an effect only with some."""
    with_any_bonus = next(iter(defaults_by_bonuses(key).values()), {})
    return (with_any_bonus | defaults_with(key)) or defaults_once_enabled(key)


def _by_learner_table() -> str:
    """Return a table with a column for each learner, and a row for each set of environments with equal defaults."""
    rows = []
    for key in filter(_varies_by_learner, meanings()):
        defaults = _whatever_the_bonus(key)
        envs_by_cells = defaultdict(list)
        for env in EXAMPLES:
            cells = tuple(defaults.get(Case(algo, env), "") for algo in algorithms())
            if any(cells):
                envs_by_cells[cells].append(env)
        rows += [[f"`{key}`", name_environments(envs), *cells] for cells, envs in envs_by_cells.items()]
    titles = [algorithm.title for algorithm in algorithms().values()]
    return _table(["Key", "On", *titles], _without_repeated_keys(rows))


def _by_bonus_table() -> str:
    rows = []
    for key in filter(_varies_by_bonus, meanings()):
        groups = defaults_by_bonuses(key)
        *exceptions, largest = sorted(groups, key=len)
        rows += [[f"`{key}`", ", ".join(bonuses), described(groups[bonuses])] for bonuses in exceptions]
        rows.append([f"`{key}`", "others", described(groups[largest])])
    return _table(["Key", "Bonus", "Default"], _without_repeated_keys(rows))


def _bonus_arguments_table() -> str:
    bonuses_by_argument = defaultdict(list)
    for bonus in BUILT_IN_BONUSES:
        for key, meaning in bonus_meanings(bonus).items():
            if not meaning:
                raise ValueError(f"the argument {key} of {bonus} needs a `Field(description=...)` in its annotation")
            bonuses_by_argument[key, meaning].append(bonus)
    rows = []
    for (key, meaning), bonuses in sorted(bonuses_by_argument.items()):
        for alike, defaults in defaults_by_bonuses(key, bonuses).items():
            rows.append([f"`{key}`", ", ".join(alike), meaning, described(defaults)])
    return _table(["Key", "Bonus", "Meaning", "Default"], _without_repeated_keys(rows))


def _presets_table() -> str:
    """Return a row for each preset, which gives its settings as changes to the most similar preset above it."""
    above: dict[str, dict[str, str]] = {}
    rows = []
    for name, preset in PRESETS.items():
        settings = _preset_settings(name)
        shortest = _assignments(settings)
        for base, inherited in above.items():
            changes = [f"`{base}`", *_assignments({k: v for k, v in settings.items() if inherited.get(k) != v})]
            if inherited.keys() <= settings.keys() and len(changes) < len(shortest):
                shortest = changes
        rows.append([f"`{name}`", preset.summary, ", ".join(shortest)])
        above[name] = settings
    return _table(["Preset", "Agent", "Settings"], rows)


def _preset_settings(name: str) -> dict[str, str]:
    """Return those of a preset's settings that have an effect."""
    preset = PRESETS[name]
    example = "Pong" if preset.made_for == "atari" else "Pendulum-v1"
    config = Config(preset=name, env=preset.settings.get("env", example))
    return {key: spelled(value) for key, value in preset.settings.items() if key in config}


def _assignments(settings: dict[str, str]) -> list[str]:
    return [f"`{key}={value}`" for key, value in settings.items()]


def _without_repeated_keys(rows: list[Row]) -> list[Row]:
    """Leave a row's first cell empty where it repeats that of the row above."""
    keys_above = ["", *(row[0] for row in rows)]
    return [["" if key == above else key, *cells] for above, (key, *cells) in zip(keys_above, rows, strict=False)]


def _table(head: Row, rows: Iterable[Row]) -> str:
    lines = ["|" + "".join(f" {cell} |" if cell else " |" for cell in row) for row in [head, *rows]]
    lines.insert(1, "|" + "---|" * len(head))
    return "\n".join(lines)
