"""The list of the settings, each with its meaning and its default.

Many defaults follow from the learner, the environment or the bonus. So the list gives those of one run, which is
resolved as `train` would resolve it. A key that has no effect on that run gets its default from a similar run.
"""

import itertools
from collections import defaultdict
from contextlib import suppress

from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_actors.fields import Flat
from oppo_dist.api.config import Config
from oppo_dist.cli.listing.sections import Entry, Section
from oppo_dist.config.bonus_choice import choose_bonus
from oppo_dist.config.explanations import WORDED_DEFAULTS, bonus_meanings, meanings, spelled
from oppo_dist.config.keys import in_open_section, setting_fields
from oppo_dist.config.placement import Placement
from oppo_dist.errors import InputError
from oppo_learners.registry import algorithms

EXAMPLE_ENVS = "montezuma_revenge", "deep_sea", "bandit_tile"
"""Every family's keys have an effect on one of these. The first is the list's own, unless the user names another."""
_PREPOSITIONS = {"algo": "for", "bonus.name": "with", "env": "on"}


class SettingsList:
    """The settings, with the defaults of the run that `given` names by `algo`, `env` and `bonus.name`."""

    def __init__(self, given: Flat) -> None:
        self._given = {"env": EXAMPLE_ENVS[0]} | given
        self._run = Config(**self._given)
        bonus = given.get("bonus.name", self._run["bonus.name"])
        with_same_bonus = [{"algo": algo, "bonus.name": bonus} for algo in algorithms()]
        envs = dict.fromkeys([self._given["env"], *EXAMPLE_ENVS])
        with_own_bonus = [{"env": env, "algo": algo} for env, algo in itertools.product(envs, algorithms())]
        self._similar_runs = self._runs_with(with_same_bonus + with_own_bonus)  # The most similar come first.

    def footer(self) -> str:
        label = self._run.resolved.label
        bonus = f" with {label('bonus.name')}" if self._run.resolved.experiment.bonus.is_on else ""
        return (
            f"These are the defaults for {label('algo')}{bonus} on {label('env')}. Add --algo, --bonus or --env for "
            "another run's. To change a setting, give train --set KEY=VALUE."
        )

    def sections(self) -> list[Section]:
        by_title = defaultdict(list)
        for key, meaning in meanings().items():
            by_title[_title_of(key)].append(_entry(key, meaning, self._default(key)))
        sections = [Section(title, entries) for title, entries in by_title.items()]
        return sections + [self._bonus_section(name) for name in BUILT_IN_BONUSES if bonus_meanings(name)]

    def _default(self, key: str) -> str:
        """Return the default of one of the product's own keys in words, or nothing if it has none."""
        if key in self._given:
            return ""
        if key in WORDED_DEFAULTS or in_open_section(key):
            return WORDED_DEFAULTS.get(key, "")
        run = next((run for run in (self._run, *self._similar_runs) if key in run), None)
        if run is None:  # It waits for another setting, as `eval_episodes` does for `eval_every`.
            return spelled(setting_fields()[key].default)
        return spelled(run[key]) + self._difference(run, key)

    def _difference(self, run: Config, key: str) -> str:
        """Return what sets a similar run apart, such as ` (for ppo)`, unless the key's section already says it."""
        section = key.partition(".")[0]
        words = [
            f"{preposition} {run.resolved.label(part)}"
            for part, preposition in _PREPOSITIONS.items()
            if run[part] not in (self._run[part], section, "none")
        ]
        return f" ({' '.join(words)})" if words else ""

    def _bonus_section(self, name: str) -> Section:
        """Return a bonus's own keys. Where the bonus cannot be used, they have its constructor's defaults."""
        values = {key: field.default for key, field in choose_bonus(name, source=None).own_fields.items()}
        for run in self._runs_with([{"bonus.name": name}]):
            values |= run.resolved.settings
        entries = [_entry(key, meaning, spelled(values[key])) for key, meaning in bonus_meanings(name).items()]
        return Section(f"With --bonus {name}", entries)

    def _runs_with(self, changes: list[Flat]) -> list[Config]:
        """Return the run under each of the changes, leaving out those that are refused, such as DQN on torques."""
        runs = []
        for change in changes:
            with suppress(InputError):
                runs.append(Config(**self._given | change))
        return runs


def _title_of(key: str) -> str:
    if key in Placement.model_fields:
        return "The placement, which may change when a run resumes"
    if "." in key and not in_open_section(key):
        return f"The section {key.partition('.')[0]}"
    return "The experiment and its budget"


def _entry(key: str, meaning: str, default: str) -> Entry:
    return Entry(key, f"{meaning} Default: {default}." if default else meaning)
