"""What a learner is built from. The engine fills it in, and a learner's author never sees it."""

from dataclasses import dataclass
from typing import Generic

from oppo_actors.bonuses.base import ActorBonus
from oppo_actors.devices import Hardware
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.restarts.points import RestartPoints
from oppo_actors.sources import Source
from oppo_learners.process_group import SINGLE_LEARNER, ProcessGroup
from oppo_learners.settings import E


@dataclass(frozen=True)
class LearnerParts(Generic[E]):
    """The experiment, and the place where one copy of its learner runs."""

    experiment: E
    env: EnvInfo
    bonus: ActorBonus | None  # The run's learned or episodic bonus, if it has one.
    hardware: Hardware
    world: ProcessGroup = SINGLE_LEARNER
    network_source: Source | None = None  # The file of a user's network.
    restart_points: RestartPoints | None = None  # What the run took from a search, for the copy that learns.
