"""All that is settled before a run's workers start, and what the run folder records of it."""

from dataclasses import dataclass
from typing import Any

from oppo_actors.fields import Flat
from oppo_dist.config.placement import NOT_STORED
from oppo_dist.engine.plan import Plan
from oppo_dist.resources import machine
from oppo_dist.resources.compute_setup import ComputeSetup
from oppo_dist.resources.resolved_placement import ResolvedPlacement
from oppo_dist.store.summary_file import library_versions

Change = dict[str, Any]
"""An entry of the summary's `changes`, with the keys `frames`, `what`, `from` and `to`."""
CHANGE_WARNING = "%(what)s was %(from)s and is now %(to)s, so rounding may differ from here on"
_STORED_AS_RESOLVED = ("precision", "learner_threads", "cpu_kernels")
"""`config.yaml` holds what `auto` came to for these, so that a resume rounds in the same way."""


@dataclass(frozen=True)
class EnvCheck:
    """The outcome of playing the environment for a moment before the run."""

    is_reproducible: bool
    """Whether an episode follows from its seed and its actions, so that another actor can restore it."""
    warnings: tuple[str, ...] = ()
    """Messages for the user, which the summary keeps too."""


@dataclass(frozen=True)
class Launch:
    """One start of a run: its plan, the placement that carries it out, and the check of its environment."""

    plan: Plan
    placement: ResolvedPlacement
    env_check: EnvCheck

    @property
    def balances_actors(self) -> bool:
        """Whether groups may move to faster actors. An irreproducible environment would lose its episode each time."""
        return self.plan.config.placement.balance_actors and self.env_check.is_reproducible

    @property
    def setup(self) -> ComputeSetup:
        placement = self.placement
        return ComputeSetup(
            versions=library_versions(self.plan.config.envs.libraries),
            processor=machine.processor(),
            device=placement.device,
            gpu=placement.gpu,
            precision=placement.precision,
            learner_threads=placement.learner_threads,
            learners=placement.learners,
            cpu_kernels=placement.cpu_kernels,
        )

    @property
    def new_changes(self) -> list[Change]:
        """The ways in which this start differs from the one that it continues. Each can change the rounding."""
        plan = self.plan
        if plan.checkpoint is None or plan.last_setup is None or not plan.has_rounds_left:
            return []
        before = plan.last_setup.known_values()
        return [
            {"frames": plan.frames_done, "what": what, "from": before[what], "to": value}
            for what, value in self.setup.known_values().items()
            if what in before and before[what] != value
        ]

    @property
    def stored_settings(self) -> Flat:
        """The settings to write in `config.yaml`."""
        plan = self.plan
        resolved = {key: getattr(self.placement, key) for key in _STORED_AS_RESOLVED if key in plan.config.settings}
        if plan.last_setup is not None and not plan.has_rounds_left:
            # This start computes nothing, so the run keeps the values that it was trained with.
            resolved |= {key: value for key, value in plan.last_setup.known_values().items() if key in resolved}
        is_past_asked_frames = plan.config.frames <= plan.budget_frames - plan.frames_per_round
        resolved["frames"] = plan.budget_frames if is_past_asked_frames else plan.config.frames
        return {key: value for key, value in (plan.config.settings | resolved).items() if key not in NOT_STORED}
