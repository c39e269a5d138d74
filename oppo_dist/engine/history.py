"""The part of a run's summary that tells what it ran on and what befell it, over all of its starts."""

import logging
from typing import Any

from oppo_dist.engine.launch import CHANGE_WARNING, Launch

FAILURES_KEPT = 100
_SUMMARY_FIELDS_OF_PARENT = ("weights_sha256", "frames", "carried", "not_carried")

log = logging.getLogger(__name__)


class RunHistory:
    """A run's hardware, changes, failures and warnings. Unlike its totals, they do not go back with a recovery."""

    def __init__(self, launch: Launch) -> None:
        plan = launch.plan
        before = plan.summary
        setup = launch.setup
        self.recoveries: int = before.get("recoveries", 0)
        self.failures: list[dict[str, Any]] = list(before.get("failures", []))
        self._plan = plan
        self._changes = before.get("changes", []) + launch.new_changes
        self._actor_processors = list(before.get("actor_processors", []))
        earlier_warnings = before.get("warnings", []) if plan.checkpoint else []
        self._warnings = list(dict.fromkeys([*earlier_warnings, *launch.env_check.warnings]))
        self._versions = setup.versions
        self._hardware = {"device": setup.device, "processor": setup.processor, "gpu": setup.gpu}
        if not plan.has_rounds_left:  # This start has tried no card, and computes nothing with its own hardware.
            self._hardware |= {key: before[key] for key in self._hardware if key in before}

    def add_failure(self, cause: str, *, frames: int, back_to: int) -> None:
        """Record a loss at `frames`, after which the run went on from `back_to` frames."""
        self.recoveries += 1
        self.failures.append({"frames": frames, "back_to": back_to, "cause": cause})
        del self.failures[:-FAILURES_KEPT]

    def add_warnings(self, warnings: set[str]) -> None:
        """Record and log those of the warnings that are new."""
        for warning in sorted(warnings.difference(self._warnings)):
            log.warning("%s", warning)
            self._warnings.append(warning)

    def add_actor_processors(self, processors: set[str], frames: int) -> None:
        """Record the processor types that played a round. A further type is a change, as it may round differently."""
        for processor in sorted(processors.difference(self._actor_processors)):
            is_known_change = any(change["to"] == processor for change in self._changes)
            if self._actor_processors and not is_known_change:
                first = self._actor_processors[0]
                change = {"frames": frames, "what": "an actor's processor", "from": first, "to": processor}
                log.warning(CHANGE_WARNING, change)
                self._changes.append(change)
            self._actor_processors.append(processor)

    def summary_fields(self) -> dict[str, Any]:
        parent = self._plan.parent
        search = self._plan.search
        return {
            **self._hardware,
            "actor_processors": self._actor_processors,
            "versions": self._versions,
            "parent": None if parent is None else {key: getattr(parent, key) for key in _SUMMARY_FIELDS_OF_PARENT},
            "search_frames": None if search is None else search.frames,
            "restarts": self._plan.restarts,
            "changes": self._changes,
            "recoveries": self.recoveries,
            "failures": self.failures,
            "warnings": self._warnings,
        }
