"""`EnvFactory`, the base class of a family of environments, such as the Atari games. `registry.py` lists them."""

import copy
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, ClassVar, Self

import cv2

from oppo_actors.envs.action_descriptions import space_in_words
from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.batch import EnvBatch
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.env_loop import EnvLoop
from oppo_actors.envs.measures import CELLS, NO_MEASURES, Measures
from oppo_actors.envs.recipe import Construction, Recipe
from oppo_actors.envs.single_env import Env
from oppo_actors.fields import Flat, Settings
from oppo_actors.levels import seeds_of
from oppo_actors.settings import Pictures
from oppo_actors.sources import NO_SOURCES, Sources


class EnvFactory(ABC):
    """Describes one environment, and makes copies of it. The driver builds the factory, and sends it to the actors.

    Each family has a subclass. Its class attributes and class methods hold for all the family's members.
    """

    kind: ClassVar[str]  # The family's name, which is also that of its section of the settings.
    title: ClassVar[str]  # What messages call one of its members.
    summary: ClassVar[str]  # What its members are, as `oppo-dist list` says above their names.
    settings_type: ClassVar[type[Settings]] = Settings  # The keys of that section.
    frames_per_step: ClassVar[int] = 1
    bytes_per_env: ClassVar[int] = 0  # An estimate of one environment's memory.
    table_bytes_per_step: ClassVar[float] = 0.5  # An estimate of how fast the episode table grows on disk.
    max_evaluation_steps: ClassVar[float] = math.inf  # An evaluation cuts an episode off after this many steps.
    variant_keys: ClassVar[tuple[str, ...]] = ()  # The keys of its section whose values suit only one member.
    resets_fully: ClassVar[bool] = True  # Whether an episode is independent of the one before it.
    is_sample_limited: ClassVar[bool] = False  # Whether its benchmark allows only about a million steps.

    info: EnvInfo
    measures: Measures = NO_MEASURES  # What its environments report besides rewards.
    reading: str  # How the observations are read, in words, for the start-up lines.
    pictures: Pictures | None = None  # The value of the setting `pictures` with which they are read.
    usual_pictures: Pictures | None = None  # That setting's default, or None if the setting has no effect here.
    usual_missions = False  # The default of the setting `missions`.
    has_pictures = True  # Whether `EnvBatch.picture` can show the environment. See also `for_video`.
    steps_per_second = 15.0  # The pace of a video. This one is an Atari game's own.
    libraries: tuple[str, ...] = ()  # The optional packages that compute its steps. A run records their versions.
    has_small_rewards = True  # Whether rewards are at most about 1, after any default clipping.
    action_meanings: tuple[str, ...] = ()  # The actions' names, if the environment gives any.
    recipe_note: str | None = None  # What else the user of an exported policy must know about the environment.
    offers_masks = False  # Whether it gives action masks, which is the default of the setting `action_masks`.
    is_numbered = False  # Whether the run's environments may differ by their index.
    has_discrete_states = False  # Whether its observations hold neither images nor real numbers.
    restores_quickly = False  # Whether `EnvBatch.quick_restore` works. If not, a search replays its paths.
    screen_shape: tuple[int, int] | None = None  # That of `EnvBatch.screen`, if there is a screen behind the frames.
    waiting_is_free = False  # Whether an agent can wait for an episode's end, and lose no points.

    def __init__(self, name: str, settings: Mapping[str, Any], sources: Sources = NO_SOURCES) -> None:
        """`settings` are the run's, nested. `sources` are the user's files that they name."""
        self.name = name
        self.label = name  # The name for messages. It has a user's own file name where `name` has the stored one.
        self.settings: Any = self.settings_type(**settings.get(self.kind, {}))
        self.levels = seeds_of(settings.get("levels"))  # The seeds from which its episodes begin.

    @property
    def is_grid_world(self) -> bool:
        """Whether the agent moves among numbered cells. `EnvBatch.grid_state` then tells the states apart."""
        return CELLS.keys() <= self.measures.keys()

    @classmethod
    def names(cls) -> Sequence[str]:
        """Return the names of the family's members, as a run stores them."""
        return ()

    @classmethod
    def defaults(cls, given: Flat) -> Flat:
        """Return the defaults that follow from the family, and from the settings that the user gave."""
        return {"frames": 1_000_000, "clip_rewards": False}

    @classmethod
    def default_arguments(cls, name: str) -> Flat:
        """Return the `env_kwargs.*` that an environment has by default, if no user's code must run to find them."""
        return {}

    @classmethod
    def cell_map(cls, settings: Flat) -> list[str] | None:
        """Return the rows of the map whose cells are numbered row by row, if a run's stored settings fix one.

        A cell is `.` floor, `#` a wall, `S` a start, `G` or `g` a goal, or a space where no agent can be. Reports call
        this, so it makes no environment and runs none of a user's code.
        """
        return None

    @classmethod
    def score_range(cls, name: str, settings: Flat) -> tuple[float, float] | None:
        """Return the worst and the best score of an episode, if the environment's name and its settings fix them.

        Reports map these to 0 and 1 before they average tasks, so this makes no environment and runs none of a user's
        code. A setting that `settings` lacks has its default.
        """
        return None

    @classmethod
    def scores_only_success(cls, name: str, settings: Flat) -> bool:
        """Return whether an episode has succeeded exactly if its score is positive, which gives a report its rate."""
        return False

    def with_pictures(self, pictures: Pictures) -> Self:
        """Return the factory that this value of `pictures` would have given, without making an environment.

        Raise `ValueError` if the observations cannot be read in that way.
        """
        raise ValueError(f"pictures cannot be {pictures}: {self.label} is always read in one way")

    def with_levels(self, levels: Sequence[int]) -> Self:
        """Return the same factory, with these seeds for its episodes."""
        other = copy.copy(self)
        other.levels = levels
        return other

    def layouts(self) -> list[bytes]:
        """Return what each of `levels` generates, by which equal levels are found, or nothing if that is unknown."""
        return []

    def for_video(self) -> Self:
        """Return the factory whose `EnvBatch.picture` a video shows, or raise `ValueError` with why there is none."""
        if not self.has_pictures:
            raise ValueError("a video needs pictures, and it gives only vectors")
        return self

    def stored_settings(self) -> Flat:
        """Return the settings that only the environment itself could read or fill in, as a run stores them."""
        return {}

    def unused_settings(self) -> dict[str, str]:
        """Return the keys and the sections that have no effect on this environment, each with the reason."""
        reason = f"{self.name} is not a Gymnasium environment, and has its settings under {self.kind}"
        return dict.fromkeys(("env_kwargs.", "env_wrappers", "levels", "pictures", "missions", "log_info"), reason) | {
            "action_masks": f"{self.name} gives no action masks"
        }

    def unsupported_settings(self) -> dict[str, str]:
        """Return the keys that would mean something on this environment but are not implemented, each with advice.

        A study may skip an unused setting for one of its tasks, but never an unsupported one.
        """
        return {
            "env_wrappers": "only Atari games and Gymnasium environments take wrappers",
            "levels": "only Gymnasium environments begin each episode from a seed",
        }

    def protocol_lines(self) -> list[str]:
        """Return the start-up lines that say how the environment is played, if its name does not fix that."""
        return []

    def interface_names(self) -> dict[str, list[str]]:
        """Return the names of the observation's `entries` and of the `actions`, in the order that a network has them.

        A list is empty if the environment gives no such names. Actions that are not `Discrete` also have their
        `action_space` in words.
        """
        names = {"entries": [], "actions": list(self.action_meanings)}
        if not isinstance(self.info.actions, DiscreteActions):
            names["action_space"] = [space_in_words(self.info.actions)]
        return names

    def recipe(self) -> Recipe:
        """Return how to play the environment without oppo-dist, for an exported policy's metadata.

        By default it is the family's settings and a note. Override it if the environment exists outside oppo-dist, or
        if its observations need preprocessing.
        """
        note = self.recipe_note or f"Its observations are {self.reading}."
        return Recipe(Construction(kwargs=self.settings.model_dump(), note=note))

    def check_new_run(self) -> None:  # noqa: B027
        """Raise `BrokenRule` if a run would not train on what the user asked for. A resumed run skips this check."""

    def check(self) -> str | None:
        """Try the environment, and raise `BrokenRule` if it cannot be trained on.

        Return a warning if it is irreproducible, and otherwise None. The warning also turns load balancing off.
        """
        return None

    @abstractmethod
    def make_batch(self, indices: Sequence[int], info_keys: Sequence[str] = ()) -> EnvBatch:
        """Make the environments that have these indices in the run. `info_keys` are those of `log_info`."""


class SingleEnvFactory(EnvFactory):
    """A family whose environments are written one at a time, as `Env`s. A batch is a loop over them."""

    def make_batch(self, indices: Sequence[int], info_keys: Sequence[str] = ()) -> EnvBatch:
        with ExitStack() as on_error:
            envs = [on_error.enter_context(closing(self.make(index))) for index in indices]
            on_error.pop_all()
        for env in envs:
            env.info_keys = info_keys
        return EnvLoop(envs, self.info, self.measures, indices)

    def make(self, index: int = 0) -> Env:
        cv2.setNumThreads(0)  # Actors already take a core each.
        env = self._make(index)
        env.levels = self.levels
        return env

    def layouts(self) -> list[bytes]:
        with closing(self.make()) as env:
            layouts = (env.layout_of(level) for level in self.levels)
            return list(itertools.takewhile(bool, layouts))

    @abstractmethod
    def _make(self, index: int) -> Env: ...
