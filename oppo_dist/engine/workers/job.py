"""What the driver sends to each worker that it starts."""

from dataclasses import dataclass, field
from typing import Any, Self

from oppo_actors.bonuses.building import bonus_needs, build_bonus
from oppo_actors.bonuses.scorers import ActorScorer
from oppo_actors.devices import Hardware
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.restarts.points import RestartPoints
from oppo_actors.rollout.actor import Actor
from oppo_actors.rollout.bonus_inputs import NO_NEEDS, BonusNeeds
from oppo_actors.rollout.policy import Policy
from oppo_actors.search.cells.base import Cells
from oppo_actors.search.cells.registry import build_cells
from oppo_actors.search.explorer import Explorer
from oppo_actors.search.settings import SearchSettings
from oppo_actors.sources import Sources
from oppo_dist.config.references import BONUS_FILE, NETWORK_FILE
from oppo_dist.config.resolve import Resolved
from oppo_dist.resources import machine
from oppo_dist.resources.resolved_placement import ResolvedPlacement
from oppo_learners.building import build_learner, build_policy
from oppo_learners.experiment import algorithm_of
from oppo_learners.go_explore.host import ArchiveHost
from oppo_learners.host import LearnerHost
from oppo_learners.parts import LearnerParts
from oppo_learners.process_group import SINGLE_LEARNER, ProcessGroup
from oppo_learners.settings import Experiment


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know of its run, with methods that build the run's policy, bonus and learner."""

    experiment: Experiment
    envs: EnvFactory
    sources: Sources
    placement: ResolvedPlacement
    info_keys: tuple[str, ...] = ()  # The keys of the environment's `info` that go into the episode table.
    bonus_needs: BonusNeeds = NO_NEEDS
    restart_points: RestartPoints | None = field(default=None, repr=False)  # What the run took from a search.

    @classmethod
    def of(cls, config: Resolved, placement: ResolvedPlacement, restart_points: RestartPoints | None = None) -> Self:
        needs = bonus_needs(config.experiment, config.bonus_source, config.envs.info)
        info_keys = tuple(config.placement.log_info)
        return cls(config.experiment, config.envs, config.sources, placement, info_keys, needs, restart_points)

    def hardware(self, device: str, threads: int = 1) -> Hardware:
        """Return a worker's hardware.

        If the learner is on a CPU, every actor uses the run's precision, so that no result depends on which one plays.
        A run on a GPU does not repeat bit for bit anyway, so its actors use bf16 only if their own processor has it.
        """
        placement = self.placement
        suits_bf16 = device == placement.device or (device == "cpu" and machine.has_fast_bf16())
        bf16 = placement.precision == "bf16" and suits_bf16
        return Hardware.from_settings(cpu_kernels=placement.cpu_kernels, device=device, threads=threads, bf16=bf16)

    def bonus(self, hardware: Hardware) -> Any:
        return build_bonus(self.experiment, self.sources.get(BONUS_FILE), self.envs.info, hardware)

    def actor(self) -> Actor | Explorer:
        """Return what plays the groups in an env actor."""
        experiment = self.experiment
        if algorithm_of(experiment).is_search:
            return Explorer(*self._search_parts())
        hardware = self.hardware("cpu")
        scorer = ActorScorer(experiment, self.envs.info, self.bonus(hardware)) if experiment.bonus.on_actors else None
        policy = self.policy(hardware)
        return Actor(experiment, self.envs, policy, scorer, self.info_keys, self.bonus_needs, self.restart_points)

    def host(self, world: ProcessGroup) -> LearnerHost | ArchiveHost:
        """Return what takes in each round: a learner, or a search's archive."""
        return ArchiveHost(*self._search_parts()) if algorithm_of(self.experiment).is_search else self.learner(world)

    def learner(self, world: ProcessGroup = SINGLE_LEARNER) -> LearnerHost:
        hardware = self.hardware(self.placement.device, self.placement.learner_threads)
        bonus = self.bonus(hardware) if self.experiment.bonus.on_actors else None
        network = self.sources.get(NETWORK_FILE)
        parts = LearnerParts(self.experiment, self.envs.info, bonus, hardware, world, network, self.restart_points)
        return build_learner(parts)

    def policy(self, hardware: Hardware) -> Policy:
        return build_policy(self.experiment, self.envs.info, hardware, self.sources)

    def _search_parts(self) -> tuple[SearchSettings, EnvFactory, Cells]:
        assert isinstance(self.experiment, SearchSettings)
        return self.experiment, self.envs, build_cells(self.experiment, self.envs, self.sources)
