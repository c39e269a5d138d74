"""The lists of what a run is made of. Each function returns one topic of `oppo-dist list`."""

import inspect
from collections import defaultdict

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.envs.registry import FAMILIES
from oppo_actors.envs.suites import suites
from oppo_dist.cli.listing.sections import Entry, Section
from oppo_dist.config.bonus_choice import choose_bonus
from oppo_dist.config.explanations import spelled
from oppo_dist.config.presets import PRESETS, Preset
from oppo_dist.study.game_sets import GAME_SETS
from oppo_dist.study.reading import definition
from oppo_learners.encoders.registry import NETWORKS
from oppo_learners.registry import algorithms

_BONUS_KINDS = {
    "online": "Online bonuses, which learn after each transition, in one model for the whole run",
    "learned": "Learned bonuses, which the actors score and the learner trains after each round",
    "episodic": "Episodic bonuses, which have a memory of the current episode",
}


def learners() -> list[Section]:
    entries = [Entry(name, algorithm.summary) for name, algorithm in algorithms().items()]
    return [Section("For --algo", entries)]


def bonuses() -> list[Section]:
    """Return a section for each kind of bonus. A bonus's text is the first line of its class's docstring."""
    from oppo_actors.bonuses.building import bonus_class  # It loads torch, which the other topics do not need.

    by_kind = defaultdict(list)
    for name in BUILT_IN_BONUSES:
        bonus = choose_bonus(name, source=None)
        summary = (inspect.getdoc(bonus_class(name)) or "").partition("\n")[0]
        by_kind[bonus.kind].append(Entry(name, f"{summary} It needs images." if bonus.needs_images else summary))
    return [Section(_BONUS_KINDS[kind], entries) for kind, entries in by_kind.items()]


def networks() -> list[Section]:
    entries = [Entry(name, f"{spec.summary}; for {' and '.join(spec.reads)}") for name, spec in NETWORKS.items()]
    return [Section("For --set network=NAME", entries)]


def environments() -> list[Section]:
    return [Section(suite.summary, [Entry(name) for name in suite.names], suite.missing) for suite in suites()]


def presets() -> list[Section]:
    entries = [Entry(name, _describe(preset)) for name, preset in PRESETS.items()]
    return [Section("Presets of a run, for train --preset NAME", entries), *study_presets()]


def study_presets() -> list[Section]:
    """Return the presets of studies, and the named sets that a study may give in place of an environment."""
    entries = [Entry(name, definition.preset_summary(name)) for name in definition.preset_names()]
    sets = [Entry(name, f"{len(games)} games") for name, games in GAME_SETS.items()]
    return [
        Section("Presets of a study, for study NAME", entries, f"Their files are in {definition.PRESETS}"),
        Section("Named sets of Atari games, for a study's envs", sets),
    ]


def _describe(preset: Preset) -> str:
    family = next(family for family in FAMILIES if family.kind == preset.made_for)
    env = preset.settings.get("env", family.title)
    return f"{preset.summary}; {spelled(preset.settings['frames'])} frames on {env}"
