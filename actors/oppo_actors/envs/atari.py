"""The Atari family. `atari_game.py` plays a game, and `atari_wrappers.py` one that has `env_wrappers`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from ale_py import roms
from ale_py.registration import rom_id_to_name

from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.atari_game import (
    FRAME_SKIP,
    MAX_POOL,
    ROOM_BYTE,
    Atari,
    AtariSettings,
    action_set,
    frame_operations,
)
from oppo_actors.envs.atari_wrappers import WrappedGameFactory
from oppo_actors.envs.emulator import RAM_BYTES, REPLAYED, Emulator
from oppo_actors.envs.env_info import FRAME_SIZE, EnvInfo, ObservationPart
from oppo_actors.envs.factory import SingleEnvFactory
from oppo_actors.envs.measures import EpisodePlace, Measures, Place
from oppo_actors.envs.observations.operations import Description, describe_all, description
from oppo_actors.envs.recipe import Construction, Recipe
from oppo_actors.envs.single_env import Env
from oppo_actors.fields import Flat
from oppo_actors.sources import NO_SOURCES, Sources

STACK = 4  # How many frames make an observation.
PROTOCOL_CAPS = {"dopamine": 108_000, "rnd": 18_000}  # Each protocol's limit on an episode, in emulator frames.
WRAP_REWARD = -50_000
"""A score counter that rolls over pays about minus its range. No game has a real penalty this large."""
FOUR_DIGIT_GAMES = {"frogger", "keystone_kapers", "king_kong", "tutankham"}
FOUR_DIGIT_WRAP_REWARD = -1_000
"""The same threshold for the games whose counters roll over at 10,000. None of them has penalties."""
ROOM_MEASURES: Measures = {"rooms": EpisodePlace("room", limit=256), "positions": Place("position")}
MULTIPLAYER_ONLY = {"combat", "joust", "maze_craze", "warlords"}


class _GameOptions(NamedTuple):
    """What ALE says of one game."""

    minimal_actions: tuple[str, ...]
    all_actions: tuple[str, ...]
    modes: list[int]  # The first is the default.
    difficulties: list[int]
    screen_shape: tuple[int, int]


class AtariFactory(SingleEnvFactory):
    """The family of ALE's single-player games."""

    kind = "atari"
    title = "an Atari game"
    summary = "Atari games, with sticky actions"
    settings_type = AtariSettings
    frames_per_step = FRAME_SKIP
    bytes_per_env = 1_000_000
    table_bytes_per_step = 0.05
    resets_fully = False
    variant_keys = "atari.mode", "atari.difficulty"
    recipe_note = "Press nothing at a reset: no no-ops, and no FIRE. Losing a life does not end the episode."

    def __init__(self, name: str, settings: Mapping[str, Any], sources: Sources = NO_SOURCES) -> None:
        super().__init__(name, settings, sources)
        options = _options_of(name)
        _check_variant(name, self.settings, options)
        self.action_meanings = options.all_actions if self.settings.full_action_space else options.minimal_actions
        self.measures = ROOM_MEASURES if name in ROOM_BYTE else {}
        if self.settings.shows_ram:
            self.reading = f"the {RAM_BYTES} bytes of the RAM, divided by 255"
        else:
            self.reading = f"grey frames; the last {STACK} are stacked as {[STACK, FRAME_SIZE, FRAME_SIZE]}"
        info = self._unwrapped_info()

        self._wrapped: WrappedGameFactory | None = None
        if settings.get("env_wrappers"):
            self._wrapped = WrappedGameFactory(name, settings, sources)
            self.action_meanings = self._wrapped.action_meanings
            keeps_form = (self._wrapped.info.layout, self._wrapped.info.stack) == (info.layout, info.stack)
            self.reading = f"through the wrappers, {self.reading if keeps_form else self._wrapped.reading}"
            self.offers_masks = self._wrapped.offers_masks
            info = self._wrapped.info
        else:
            self.restores_quickly = name not in REPLAYED
            self.screen_shape = options.screen_shape
            self.waiting_is_free = name in ROOM_BYTE
        wrap_reward = FOUR_DIGIT_WRAP_REWARD if name in FOUR_DIGIT_GAMES else WRAP_REWARD
        self.info = replace(info, kind=self.kind, frames_per_step=FRAME_SKIP, wrap_reward=wrap_reward)

    @classmethod
    @cache
    def names(cls) -> list[str]:
        return sorted(set(roms.get_all_rom_ids()) - MULTIPLAYER_ONLY)

    @classmethod
    def defaults(cls, given: Flat) -> Flat:
        cap = PROTOCOL_CAPS[given.get("atari.protocol", "dopamine")]
        return {"frames": 10_000_000, "clip_rewards": True, "atari.max_frames": cap}

    def stored_settings(self) -> Flat:
        """The game's default mode is stored as no mode, so that naming it makes no other task."""
        is_default_mode = self.settings.mode == _options_of(self.name).modes[0]
        of_wrappers = self._wrapped.stored_settings() if self._wrapped else {}
        return {"atari.mode": None if is_default_mode else self.settings.mode} | of_wrappers

    def protocol_lines(self) -> list[str]:
        settings = self.settings
        sticky = f"sticky actions with probability {settings.sticky:g}" if settings.sticky else "no sticky actions"
        options = _options_of(self.name)
        if settings.full_action_space:
            actions = f"all {len(options.all_actions)}"
        else:
            actions = f"the game's minimal {len(options.minimal_actions)}"
        variant = "".join(f", {key} {value}" for key, value in self._variant().items())
        game = rom_id_to_name(self.name)
        return [
            f"protocol {settings.protocol}: {sticky}, {FRAME_SKIP} frames a step, no no-op starts, {actions} "
            f"actions, at most {settings.max_frames:,} frames an episode{variant}",
            f"this is not the protocol of an id such as {game}NoFrameskip-v4 or ALE/{game}-v5 in Gymnasium; here an "
            "id chooses only the game, and the atari.* settings choose the protocol",
            *(self._wrapped.protocol_lines() if self._wrapped else []),
        ]

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings()
        del unused["env_wrappers"]
        if self._wrapped:  # A wrapper may add to `info`.
            del unused["log_info"]
        if self.offers_masks:
            del unused["action_masks"]
        return unused

    def unsupported_settings(self) -> dict[str, str]:
        return {
            "levels": "a game starts alike from every seed. Its variants are atari.mode and atari.difficulty",
            "pictures": "a game is read as stacked grey frames, or with atari.observation=ram as its RAM",
            "env_kwargs.max_episode_steps": "set atari.max_frames",
        }

    def recipe(self) -> Recipe:
        settings = self.settings
        screen_type = "rgb" if settings.pools_in_colour else "grayscale"
        environment = Construction(
            id=f"ALE/{rom_id_to_name(self.name)}-v5",
            entry_point="ale_py.env:AtariEnv",
            registered_kwargs={"game": self.name},
            kwargs={
                "frameskip": 1,
                "obs_type": "ram" if settings.shows_ram else screen_type,
                "repeat_action_probability": settings.sticky,
                "full_action_space": settings.full_action_space,
                "max_num_frames_per_episode": settings.max_frames,
                **self._variant(),
            },
            note=self.recipe_note,
        )
        if self._wrapped is None:
            return Recipe(environment, self._steps_to_frame())
        of_wrappers = self._wrapped.recipe()
        text = "The wrappers apply here, to an environment that has taken the steps so far, and not to ALE's own."
        steps = [*self._steps_to_frame(), description("wrappers", text), *of_wrappers.preprocessing]
        environment = replace(environment, wrappers=of_wrappers.environment.wrappers)
        return replace(of_wrappers, environment=environment, preprocessing=steps)

    def check_new_run(self) -> None:
        if self._wrapped:
            self._wrapped.check_new_run()

    def check(self) -> str | None:
        return self._wrapped.check() if self._wrapped else None

    def _make(self, index: int) -> Env:
        return self._wrapped.make(index) if self._wrapped else Atari(self.name, self.settings)

    def _unwrapped_info(self) -> EnvInfo:
        actions = DiscreteActions(len(self.action_meanings))
        if self.settings.shows_ram:
            return EnvInfo(kind=self.kind, frame_shape=(RAM_BYTES,), dtype="float32", actions=actions)
        return EnvInfo(
            kind=self.kind,
            frame_shape=(FRAME_SIZE, FRAME_SIZE),
            dtype="uint8",
            actions=actions,
            layout=(ObservationPart("observation", (STACK, FRAME_SIZE, FRAME_SIZE), scale=1 / 255),),
            stack=STACK,
            has_atari_frames=True,
        )

    def _variant(self) -> dict[str, int]:
        """Return the mode and the difficulty, where the settings choose them."""
        variant = {} if self.settings.mode is None else {"mode": self.settings.mode}
        return variant | ({"difficulty": self.settings.difficulty} if self.settings.difficulty else {})

    def _steps_to_frame(self) -> list[Description]:
        text = f"Repeat each action for {FRAME_SKIP} frames, or until the episode ends, and add up the rewards."
        pooling = [] if self.settings.shows_ram else [MAX_POOL]
        operations = [*pooling, *frame_operations(self.settings)]
        return [description("repeat_action", text, frames=FRAME_SKIP), *describe_all(operations)]


@cache
def _options_of(game: str) -> _GameOptions:
    ale = Emulator(game).ale
    return _GameOptions(
        minimal_actions=tuple(action.name for action in action_set(ale, is_full=False)),
        all_actions=tuple(action.name for action in action_set(ale, is_full=True)),
        modes=ale.getAvailableModes(),
        difficulties=ale.getAvailableDifficulties(),
        screen_shape=ale.getScreenDims(),
    )


def _check_variant(game: str, settings: AtariSettings, options: _GameOptions) -> None:
    """Refuse a mode or a difficulty that the game lacks."""
    if settings.mode is not None and settings.mode not in options.modes:
        raise ValueError(f"atari.mode cannot be {settings.mode}: the modes of {game} are {options.modes}")
    if settings.difficulty and settings.difficulty not in options.difficulties:  # 0 leaves a game as it is.
        raise ValueError(
            f"atari.difficulty cannot be {settings.difficulty}: the difficulties of {game} are {options.difficulties}"
        )
