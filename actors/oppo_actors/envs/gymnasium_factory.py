"""The Gymnasium family: any registered id, or a class or a function in a user's file."""

import copy
from collections.abc import Mapping
from contextlib import closing
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from oppo_actors.envs import mazes, mujoco, rendering
from oppo_actors.envs.action_meanings import action_meanings
from oppo_actors.envs.actions import action_space_of
from oppo_actors.envs.as_gymnasium import noting_factories
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import SingleEnvFactory
from oppo_actors.envs.gymnasium_env import GymnasiumEnv
from oppo_actors.envs.gymnasium_maker import LOADING_ERRORS, GymnasiumMaker, closed_on_error, default_kwargs, find_spec
from oppo_actors.envs.gymnasium_masks import check_masks_fit_actions, check_no_late_masks, find_mask_source
from oppo_actors.envs.gymnasium_observations import ObservationChoices
from oppo_actors.envs.minigrid import MiniGridEnv, is_minigrid
from oppo_actors.envs.misreadings import check_no_inner_game, check_paint_is_seen, check_picture_scales, check_wrappers
from oppo_actors.envs.missions import has_room_for_mission, no_room_message
from oppo_actors.envs.observations.preprocessor import Preprocessor
from oppo_actors.envs.recipe import Recipe
from oppo_actors.envs.score_ranges import known_range
from oppo_actors.envs.time_limits import check_time_limits
from oppo_actors.envs.wrappers import layers_of
from oppo_actors.errors import BrokenRule
from oppo_actors.fields import Flat
from oppo_actors.settings import Pictures
from oppo_actors.sources import NO_SOURCES, Sources, describe_error, names_file


class GymnasiumFactory(SingleEnvFactory):
    """The family of all environments that no other family lists. It makes one copy at once, to read its spaces."""

    kind = "gymnasium"
    title = "a Gymnasium id"
    summary = "Gymnasium's own tasks, of which some need other packages"
    max_evaluation_steps = 27_000  # Atari's limit. Some environments have none, and an agent could stay for ever.
    is_one_hot = False  # Whether the observations are one-hot codes of the states, before any wrapper.
    pays_at_most_one = False  # Whether no member's reward is above about 1, before any wrapper.

    def __init__(self, name: str, settings: Mapping[str, Any], sources: Sources = NO_SOURCES) -> None:
        super().__init__(name, settings, sources)
        self._maker = GymnasiumMaker(name, settings, sources, self._find_spec)
        self.label = self._maker.label
        self.is_numbered = self._maker.is_numbered
        if mazes.is_maze_id(name):
            mazes.check_arguments(self._maker.kwargs)
        try:
            env = self._maker.make(0)
        except Exception as error:
            raise ValueError(f"cannot make {self.label}: {describe_error(error)}") from error
        with closing(env):
            self._inspect(env)
            self._offered_masks = find_mask_source(env)
        self._wants_masks: bool | None = settings.get("action_masks")  # None unless it was given.
        self._mask_source = None if self._wants_masks is False else self._offered_masks
        self.offers_masks = self._offered_masks is not None
        self._given_missions: bool | None = settings.get("missions")
        self.usual_missions = self._observations.needs_mission
        self._wants_mission = self._observations.has_mission and settings.get("missions", self.usual_missions)
        self.usual_pictures = self._usual_pictures(has_own_network=names_file(settings.get("network", "")))
        self._set_pictures(settings.get("pictures", self.usual_pictures), is_given="pictures" in settings)

    @classmethod
    def default_arguments(cls, name: str) -> Flat:
        if ":" in name:  # It names a user's module or file.
            return {}
        try:
            return _as_settings(default_kwargs(cls._find_spec(name)))
        except LOADING_ERRORS:
            return {}

    @classmethod
    def cell_map(cls, settings: Flat) -> list[str] | None:
        return mazes.cell_map(settings)

    @classmethod
    def score_range(cls, name: str, settings: Flat) -> tuple[float, float] | None:
        return known_range(name, settings)

    @classmethod
    def scores_only_success(cls, name: str, settings: Flat) -> bool:
        """The known tasks whose best score is 1, such as MiniGrid's and FrozenLake, pay only for reaching the goal."""
        ends = known_range(name, settings)
        return ends is not None and ends[1] == 1

    def with_pictures(self, pictures: Pictures) -> Self:
        other = copy.copy(self)
        other._set_pictures(pictures, is_given=True)
        return other

    def for_video(self) -> Self:
        """Prefer the environment's own `render`, and try it once."""
        if not self._can_render:
            return super().for_video()
        other = copy.copy(self)
        other._maker = self._maker.rendering()
        other.steps_per_second = self._declared_pace or self.steps_per_second
        rendering.quieten_pygame()
        if mujoco.LIBRARY in self.libraries:
            mujoco.choose_graphics()
        try:
            with closing(other._make(0)) as env:
                env.picture(env.reset(np.random.default_rng(0)))
        except Exception as error:
            raise ValueError(f"its render failed: {describe_error(error)}") from error
        return other

    def stored_settings(self) -> Flat:
        return _as_settings(self._maker.kwargs) | {
            "env_wrappers": self._maker.wrappers,
            "pictures": self.pictures,
            "missions": self._reads_mission,
            "action_masks": self.info.has_action_masks,
        }

    def unused_settings(self) -> dict[str, str]:
        unused = {}
        if self.usual_pictures is None:
            unused["pictures"] = f"the observations of {self.label} hold no picture"
        if self._given_missions and not self._observations.has_mission:
            unused["missions"] = f"the observations of {self.label} hold no mission of MiniGrid's"
        if self._wants_masks and not self.offers_masks:
            unused["action_masks"] = f"{self.label} gives no action masks"
        return unused

    def unsupported_settings(self) -> dict[str, str]:
        return {}

    def protocol_lines(self) -> list[str]:
        return [*self._goal_lines, *self._mask_lines()]

    def _mask_lines(self) -> list[str]:
        if self._offered_masks is None:
            return []
        if self._mask_source is None:
            return [f"action masks: off, so {self._offered_masks.value} is ignored"]
        return [f"action masks: from {self._mask_source.value}; action_masks=false turns them off"]

    def interface_names(self) -> dict[str, list[str]]:
        return super().interface_names() | {"entries": self._observations.entry_names(self.info.layout)}

    def recipe(self) -> Recipe:
        return Recipe(self._maker.construction(self.recipe_note), self._preprocessor.describe())

    def check_new_run(self) -> None:
        if self._wants_mission and not self._reads_mission:
            raise BrokenRule(no_room_message(self.label, self.pictures))
        maker = self._maker
        with noting_factories() as inner_factories:
            made = maker.make_without_wrappers(0)
        with closing(maker.wrap(made)) as env:
            check_no_inner_game(inner_factories, self.label)
            check_wrappers(env, self.label)
            check_paint_is_seen(env)
            if self._mask_source is not None:
                check_masks_fit_actions(env, self._mask_source, self.label)
            check_time_limits(
                env, made, self.label, maker.kwargs, maker.has_own_time_limit_argument, self.info.has_action_masks
            )
            if not self._is_pictures_given:
                check_picture_scales(self._adapted(env), self.info, self.label)
            if self._wants_masks is None and not self.offers_masks and self._actions.choices:
                check_no_late_masks(env, self.label)

    def check(self) -> str | None:
        from oppo_actors.envs.check import irreproducibility  # It loads torch.

        cause = irreproducibility(lambda: self._make(0), self.info.actions)
        if cause is None:
            return None
        return (
            f"{self.label} cannot be reproduced from its seed and its actions: {cause}. So one seed may give different "
            "results, and a resumed run begins new episodes. Draw only from self.np_random, call "
            "super().reset(seed=seed), and keep no state across episodes"
        )

    def _make(self, index: int) -> GymnasiumEnv:
        with closed_on_error(self._maker.make(index)) as env:
            return self._adapted(env)

    def _adapted(self, env: gymnasium.Env) -> GymnasiumEnv:
        adapted = self._env_type(env, self.label, self._preprocessor)
        if self._mask_source is not None:
            adapted.read_masks_from(self._mask_source)
        elif self._wants_masks:  # A stored run's environment may have changed since.
            raise BrokenRule(f"the run has action_masks on, and {self.label} gives none")
        return adapted

    @classmethod
    def _find_spec(cls, name: str) -> EnvSpec:
        return find_spec(name)

    def _env_type_for(self, env: gymnasium.Env) -> type[GymnasiumEnv]:
        if mazes.is_maze_id(self.name):
            return mazes.MazeEnv
        return MiniGridEnv if is_minigrid(env) else GymnasiumEnv

    def _usual_pictures(self, has_own_network: bool) -> Pictures | None:
        return self._observations.usual_pictures(has_own_network, self._wants_mission)

    def _inspect(self, env: gymnasium.Env) -> None:
        """Read from one copy of the environment all that does not depend on the setting `pictures`."""
        for attribute in "observation_space", "action_space":
            if not isinstance(getattr(env, attribute, None), spaces.Space):
                raise ValueError(f"{self.label} needs an {attribute} from gymnasium.spaces")
        try:
            self._actions = action_space_of(env.action_space)
        except ValueError as error:
            raise ValueError(f"{self.label} has actions {env.action_space}, {error}") from None
        self.action_meanings = action_meanings(env)

        self._observations = ObservationChoices(env, self.label)
        self._is_minigrid = is_minigrid(env)
        self._env_type = self._env_type_for(env)
        self.measures = self._env_type.measures
        self.libraries = mujoco.libraries_of(env)
        self._goal_lines = [mazes.describe_goal(env)] if mazes.is_maze_id(self.name) else []
        draws_itself = self._env_type.picture is not GymnasiumEnv.picture
        self._can_render = rendering.can_render(env) and not draws_itself
        self._declared_pace = rendering.declared_pace(env)
        changes_rewards = any(isinstance(layer, gymnasium.RewardWrapper) for layer in layers_of(env))
        self.has_small_rewards = (self.pays_at_most_one or self._is_minigrid) and not changes_rewards

    def _set_pictures(self, pictures: Pictures | None, *, is_given: bool) -> None:
        """Choose how the observations are read. `is_given` says that the user chose, and so needs no advice."""
        self.pictures = pictures
        self._is_pictures_given = is_given
        self._reads_mission = self._wants_mission and has_room_for_mission(pictures)
        if self._given_missions and self._wants_mission and not self._reads_mission:
            raise ValueError(no_room_message(self.label, pictures))
        leaves = self._observations.leaves(pictures, self._reads_mission)
        if pictures is None or self.usual_pictures is None:
            pictures = "flat"
        is_one_hot = self.is_one_hot and not self._maker.wrappers
        self._preprocessor = Preprocessor(self.label, leaves, pictures, is_one_hot)
        frames = self._preprocessor.format
        self.info = EnvInfo(
            kind=self.kind,
            actions=self._actions,
            is_one_hot=is_one_hot,
            has_action_masks=self._mask_source is not None,
            **frames._asdict(),
        )
        has_real_numbers = any(np.dtype(leaf.space.dtype or int).kind == "f" for leaf in leaves)
        self.has_discrete_states = not has_real_numbers and self.info.modality != "images"
        self.has_pictures = self._is_minigrid or self.info.has_images
        self.reading = self._preprocessor.summary()
        if left_out := self._observations.left_out(leaves):
            self.reading += f"; left out: {', '.join(left_out)}"


def _as_settings(kwargs: Mapping[str, Any]) -> Flat:
    return {f"env_kwargs.{name}": value for name, value in kwargs.items()}
