"""Keeping the defaults under which a stored study began, when a later release has changed them.

A condition that has begun must resolve to the experiment that its runs have stored. The same method's other conditions
then get those defaults too, so that the method is the same on every task.
"""

import logging
from collections import defaultdict
from typing import Any, NamedTuple

from oppo_actors.fields import Flat
from oppo_dist.config.experiment import differences
from oppo_dist.config.keys import setting_fields
from oppo_dist.config.refusals import UnsupportedSetting
from oppo_dist.store.migrations.settings import values_of_changed_defaults
from oppo_dist.store.migrations.studies import default_on_other_task
from oppo_dist.study.planning.template import RunTemplate, resolve_template
from oppo_dist.study.reading.values import without

_PER_RUN_KEYS = ("seed", "parent_sha256", "search_sha256")
"""The keys in which the runs of one condition differ."""

log = logging.getLogger(__name__)


class _ChangedDefault(NamedTuple):
    """The default of one setting when a method began, and in this release."""

    stored: Any
    today: Any


class KeptDefaults:
    """Resolves a stored study's conditions. Give it the begun ones first, since they show which defaults to keep."""

    def __init__(self) -> None:
        self._by_method: defaultdict[str, dict[str, _ChangedDefault]] = defaultdict(dict)

    def resolve_begun(self, method: str, given: Flat, stored_settings: Flat) -> RunTemplate:
        """Resolve a condition to the settings that one of its runs has stored, and note the defaults that have changed.

        Setting one key to its stored value can change the defaults of others, so this repeats until nothing is left to
        set. If the experiments still differ then, `comparing/` refuses the study and shows the difference.
        """
        stored = without(stored_settings, _PER_RUN_KEYS)
        settings = dict(given)
        while True:
            template = _resolve_supported(settings)
            changed = _changed_settings(stored, template)
            if all(key in settings and settings[key] == change.stored for key, change in changed.items()):
                return template
            self._by_method[method] |= without(changed, given)
            settings |= {key: change.stored for key, change in changed.items()}

    def resolve_unbegun(self, method: str, given: Flat) -> RunTemplate:
        """Resolve a condition that has not begun, with the defaults that its method began with in other conditions."""
        template = _resolve_supported(given)
        today = template.resolved
        defaults = {}
        for key, change in without(self._by_method[method], given).items():
            has_same_default = key in today.settings and today.settings[key] == change.today
            if has_same_default:
                defaults[key] = default_on_other_task(key, change.stored, today.envs)
        return _resolve_supported(given | defaults) if defaults else template

    def warn(self, method: str) -> None:
        """Tell the user which defaults the method keeps, if any."""
        if kept := self._by_method[method]:
            listed = ", ".join(f"{key}={change.stored}" for key, change in kept.items())
            log.warning("the method %s keeps the defaults that it began with: %s", method, listed)


def _changed_settings(stored: Flat, template: RunTemplate) -> dict[str, _ChangedDefault]:
    """Return the settings to give their stored values next, out of those in which the template differs from `stored`.

    Defaults that are known to have changed come first, since the other differences may only follow from them.
    """
    differing = differences(stored, without(template.resolved.settings, _PER_RUN_KEYS))
    known_causes = differing.keys() & values_of_changed_defaults(stored)
    keys = sorted(known_causes or differing)
    return {key: _ChangedDefault(*differing[key]) for key in keys if key in stored or key in setting_fields()}


def _resolve_supported(given: Flat) -> RunTemplate:
    """Resolve settings without any that are unsupported. A stored study that holds one has been training without it."""
    try:
        return resolve_template(given)
    except UnsupportedSetting as error:
        if error.key not in given:
            raise
        return _resolve_supported(without(given, [error.key]))
