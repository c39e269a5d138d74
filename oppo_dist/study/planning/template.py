"""Resolving the settings that a study gives to a run.

A study gives the same settings to unlike methods. So a setting that has no meaning for a run is skipped here, where
`oppo-dist train` would refuse it.
"""

from dataclasses import dataclass

from oppo_actors.fields import Flat
from oppo_dist.api.config import Config
from oppo_dist.config.keys import setting_fields
from oppo_dist.config.placement import TIMEOUTS
from oppo_dist.config.refusals import IgnoredSetting
from oppo_dist.config.resolve import Resolved
from oppo_dist.config.values import read_value
from oppo_dist.errors import InputError


@dataclass(frozen=True)
class Timeouts:
    """How long one call of a run's environment, and one round, may take before the run counts as hung."""

    actor_timeout_seconds: float
    learner_timeout_seconds: float


@dataclass(frozen=True)
class RunTemplate:
    """Checked settings, shared by the runs that differ only in their seed or their Atari game.

    Resolving settings is slow, so a study resolves them once for each template and not for each run.
    """

    settings: Flat
    """The given settings that have an effect."""
    resolved: Resolved
    """The config of one of the runs. The others need the same resources."""
    skipped: dict[str, IgnoredSetting]
    """The given settings that have no meaning for these runs, each with the error that says why."""
    timeouts: Timeouts
    may_add_actors: bool
    """Whether the study leaves `runtime` unset, so that cores which are left over may become env actors."""

    @property
    def portable_settings(self) -> Flat:
        """The resolved settings, naming the user's own files and not the copies that a run stores."""
        return self.resolved.portable(self.resolved.settings)


def resolve_template(given: Flat) -> RunTemplate:
    """Resolve a run's settings, skipping those that have no meaning for it. An unsupported setting is refused."""
    settings = _with_study_placement(given)
    timeouts = Timeouts(**{key: read_value(key, given.get(key, setting_fields()[key].default)) for key in TIMEOUTS})
    skipped: dict[str, IgnoredSetting] = {}
    while True:
        try:
            resolved = Config(**settings).resolved
        except IgnoredSetting as error:
            if error.key not in settings:
                raise
            del settings[error.key]
            # A run in one process ignores timeouts, but the study applies them to it.
            if error.key in given and error.key not in TIMEOUTS:
                skipped[error.key] = error
        else:
            return RunTemplate(settings, resolved, skipped, timeouts, may_add_actors="runtime" not in given)


def _with_study_placement(given: Flat) -> Flat:
    """Give a run one process and one thread, unless the study asks for more.

    That way no core idles while one stage waits for another. Nothing is left on `auto`, which would give each run the
    whole machine.
    """
    actors = read_value("actors", given.get("actors"))
    threads = read_value("learner_threads", given.get("learner_threads"))
    default_runtime = "ray" if actors else "inline"
    runtime = read_value("runtime", given.get("runtime", default_runtime))
    if runtime == "ray" and not actors:
        raise InputError("runtime ray gives each run actors of its own; say how many, as in `actors: 8`")
    return given | {"runtime": runtime, "learner_threads": threads or 1}
