"""`Algorithm`, with which a learner describes itself. The rest of the product knows a learner only by its description.

A description loads no torch until the class is asked for, so settings are checked, and stored runs read, without it.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Generic, Self

from oppo_actors.arrays import Arrays
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.fields import Flat
from oppo_actors.sources import NO_SOURCES, Sources
from oppo_learners.encoders.registry import NETWORKS
from oppo_learners.replay.sizes import ReplaySize
from oppo_learners.settings import E

if TYPE_CHECKING:
    from oppo_learners.learner import Learner
    from oppo_learners.measuring import LearnerSizes


class Algorithm(ABC, Generic[E]):
    """A learner's name, traits, defaults and checks, and the way to its class."""

    name: str
    """The value of the setting `algo`."""
    title: str
    """What reports and messages call the learner."""
    summary: str = ""
    """A sentence on what it does, with its paper, which `oppo-dist list` shows for a built-in learner."""
    class_path: str
    """Its subclass of `Learner`, as `MODULE:Class`."""
    experiment_type: type[E]
    """The subclass of `Experiment` that has the learner's own settings."""
    uses: ClassVar[tuple[str, ...]]
    """The optional keys, and sections such as `ppo.`, that it reads. A key that only other learners list is refused."""
    networks: tuple[str, ...] = tuple(NETWORKS)
    """The built-in networks that it takes."""
    extra_networks: ClassVar[int] = 0
    """How many further copies of the network a checkpoint holds, such as a target network."""
    network_settings: tuple[str, ...] = ()
    """Its own keys that change the shapes of the network's weights."""
    is_value_based: bool = False
    """Whether it has a value for each action, and so takes only `Discrete` actions."""
    has_value_heads: bool = False
    """Whether the network has values apart from its policy, so that a branch can start them afresh."""
    value_settings: tuple[str, ...] = ()
    """Its own keys that set the unit in which the reward's values are learned."""
    is_search: bool = False
    """Whether it keeps an archive of states in place of a network. Its result is then a path, and no policy."""
    task_defaults: ClassVar[Flat] = {}
    """Its defaults for keys of the task. With them it plays another task than other learners do."""
    smoke_test: ClassVar[Flat] = {}
    """Settings with which the doctor's round of 16 steps makes two updates."""

    @property
    def family(self) -> str:
        """The name of the built-in learner that it is or derives from, for which presets and bonuses are tuned."""
        return self.name

    @property
    def own_keys(self) -> tuple[str, ...]:
        """The part of `uses` that is known without loading torch, which includes the learner's own sections."""
        return self.uses

    def learner_class(self, sources: Sources = NO_SOURCES) -> "type[Learner[E]]":
        """Import the learner's class. `sources` are a stored run's files, of which one may hold it."""
        return pkgutil.resolve_name(self.class_path)

    def for_run(self, env: EnvInfo, sources: Sources) -> Self:
        """Return the description for one run. One that finds its sizes by building the learner needs these two."""
        return self

    @abstractmethod
    def defaults(self, envs: EnvFactory, given: Flat) -> Flat:
        """Return the learner's defaults on these environments. `given` has the settings that the user chose.

        They must not depend on the bonus, so that two bonuses are compared on equal terms.
        """

    def default_bonus(self, env: EnvInfo) -> str:
        """Return the name of the bonus that a run has unless the user names one."""
        return "none"

    def bonus_defaults(self, values: Flat, env: EnvInfo, is_count: bool, tuned: Flat) -> Flat:
        """Return the defaults of `bonus.*`.

        `values` has the settings so far, `is_count` says whether the novelty stands for 1/n after n visits, and
        `tuned` has the defaults that the bonus itself names for this learner.
        """
        return tuned

    def unused_settings(self, values: Flat) -> dict[str, str]:
        """Return the keys that have no effect under the settings in `values`, each with the reason."""
        return {}

    def check(self, experiment: E) -> None:
        """Raise `ValueError` if the settings contradict each other. Stored runs must pass this too."""

    def check_can_learn(self, experiment: E) -> None:
        """Raise `ValueError` if training with these settings would be pointless."""

    def exploration(self, settings: Flat) -> list[str]:
        """Return a label for each way of exploring that the settings turn on, apart from the bonus."""
        return []

    def replay_size(self, experiment: E, env: EnvInfo) -> ReplaySize:
        """Return the size of the learner's replay, for the estimates of memory and disk."""
        return ReplaySize()

    def inherited_network(
        self, parent: Arrays, fresh: Arrays, carried_heads: Sequence[bool], parent_experiment: E
    ) -> Arrays:
        """Return the weights with which a branch starts: the `parent` network's, adapted to the shapes of `fresh`.

        `carried_heads` says whether the reward's values are kept, and whether the bonus's are.
        """
        return parent

    @abstractmethod
    def batch_size(self, experiment: E) -> int:
        """Return the number of transitions in one update, which the run's learners share."""

    def sizes(self, experiment: E) -> "LearnerSizes | None":
        """Return the measured sizes of its modules, or None if its encoder and `extra_networks` tell enough."""
        return None
