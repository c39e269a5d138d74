"""One Atari game with sticky actions, played directly through `ALEInterface`, and the settings of its protocol.

ALE's own sticky actions are off, because its snapshots leave out the held action. They are drawn here instead, on each
emulator frame.
"""

import struct
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from ale_py import Action, ALEInterface
from pydantic import AfterValidator, Field

from oppo_actors.envs.emulator import Emulator
from oppo_actors.envs.env_info import FRAME_SIZE
from oppo_actors.envs.observations.operations import Divide, Grey, MaxPool, Operation, Resize, apply_all
from oppo_actors.envs.single_env import Env, Step
from oppo_actors.fields import AnyCase, Count, Real, Settings, Whole
from oppo_actors.slices import Work, run_whole

FRAME_SKIP = 4  # How many emulator frames one action lasts.
ROOM_BYTE = {"montezuma_revenge": 3, "pitfall": 1}  # Where the RAM holds the number of the room.
PLAYER_BYTES = {"montezuma_revenge": [42, 43], "pitfall": [97, 105]}  # Where it holds the player's x and y.
SQUARE = 8
"""Positions within a square of this many pixels a side count as one."""

MAX_POOL = MaxPool()
_HEAD = struct.Struct("<qq")  # A snapshot begins with the held action and the episode's frames.


def _whole_steps(frames: int) -> int:
    if frames % FRAME_SKIP:
        rounded_up = frames + -frames % FRAME_SKIP
        raise ValueError(f"should be a multiple of {FRAME_SKIP}, such as {rounded_up}")
    return frames


class AtariSettings(Settings):
    """The settings `atari.*`."""

    protocol: Annotated[Literal["dopamine", "rnd"], AnyCase] = "dopamine"
    """Whose greyscale and episode cap to use: `dopamine` or `rnd`."""
    sticky: Annotated[Real, Field(ge=0, lt=1)] = 0.25
    """The probability, per frame, that the last action holds."""
    max_frames: Annotated[Count, AfterValidator(_whole_steps)] = 108_000
    """An episode's cap in frames, a multiple of 4. The default is the protocol's."""
    full_action_space: bool = False
    """Use all legal actions, 18 in most games."""
    mode: Whole | None = None
    """The game's mode, by ALE's number; `null` is its first."""
    difficulty: Whole = 0
    """The game's difficulty, by ALE's number."""
    observation: Annotated[Literal["pixels", "ram"], AnyCase] = "pixels"
    """What the agent sees: `pixels` or `ram`."""

    @property
    def shows_ram(self) -> bool:
        return self.observation == "ram"

    @property
    def pools_in_colour(self) -> bool:
        """Whether two screens are pooled in RGB and then made grey, and not taken from ALE in grey."""
        return self.protocol == "rnd"


def frame_operations(settings: AtariSettings) -> list[Operation]:
    """Return the steps from a pooled screen, or from the RAM, to a frame."""
    if settings.shows_ram:
        return [Divide(255)]
    resize = Resize(FRAME_SIZE, FRAME_SIZE)
    return [Grey(), resize] if settings.pools_in_colour else [resize]


def action_set(ale: ALEInterface, is_full: bool) -> list[Action]:
    """Return the game's actions. A full set has 18, unless the game forbids some, as Skiing does FIRE."""
    return ale.getLegalActionSet() if is_full else ale.getMinimalActionSet()


class Atari(Env):
    """One game. A step holds an action for `FRAME_SKIP` emulator frames, and shows the last two screens as one."""

    def __init__(self, game: str, settings: AtariSettings) -> None:
        self._game = game
        self._settings = settings
        self._emulator = Emulator(game, settings.mode, settings.difficulty)
        self._actions = action_set(self.ale, settings.full_action_space)
        self._operations = frame_operations(settings)
        self._shows_ram = settings.shows_ram
        self._is_in_colour = settings.pools_in_colour
        channels = (3,) if self._is_in_colour else ()
        self._screens = np.zeros((2, *self.ale.getScreenDims(), *channels), np.uint8)  # The newer one comes first.
        self._grey_screen = np.zeros(self.ale.getScreenDims(), np.uint8)
        self._stale_frame: np.ndarray | None = None  # What steps return once frames are skipped.
        self._held_action = Action.NOOP
        self._episode_frames = 0

    @property
    def ale(self) -> ALEInterface:
        return self._emulator.ale

    @property
    def action_names(self) -> list[str]:
        return [action.name for action in self._actions]

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        self._emulator.reset()
        self._held_action = Action.NOOP
        self._episode_frames = 0
        return self._frame(pooled=False)

    def step(self, action: int, rng: np.random.Generator) -> Step:
        return self.step_with_delay(action, self.draw_delay(rng))

    def draw_delay(self, rng: np.random.Generator) -> int:
        """Return for how many of a step's frames the last action sticks, from 0 to `FRAME_SKIP`."""
        sticky = self._settings.sticky
        for tick, draw in enumerate(rng.random(FRAME_SKIP).tolist()):
            if draw >= sticky:
                return tick
        return FRAME_SKIP

    def step_with_delay(self, action: int, delay: int) -> Step:
        """Take a step whose first `delay` frames repeat the last action."""
        ale = self.ale
        pools_screens = self._stale_frame is None and not self._shows_ram
        reward = 0
        terminated = False
        tick = 0
        for tick in range(FRAME_SKIP):
            if tick == delay:
                self._held_action = self._actions[action]
            reward += self._emulator.act(self._held_action)
            self._episode_frames += 1
            terminated = ale.game_over(with_truncation=False)
            if terminated:
                break
            if tick == FRAME_SKIP - 2 and pools_screens:
                self._grab_screen(1)
        truncated = not terminated and self._episode_frames >= self._settings.max_frames
        if self._stale_frame is not None:
            return self._stale_frame, reward, terminated, truncated
        has_two_screens = tick == FRAME_SKIP - 1  # A game that ended earlier in the step has only its last one.
        return self._frame(pooled=has_two_screens), reward, terminated, truncated

    def places(self) -> dict[str, int]:
        """Return the room, and a number for the room together with the player's square in it."""
        ram = self.ale.getRAM().tobytes()
        room = ram[ROOM_BYTE[self._game]]
        x_byte, y_byte = PLAYER_BYTES[self._game]
        x, y = ram[x_byte], ram[y_byte]
        squares_per_side = 256 // SQUARE
        position = (room * squares_per_side + y // SQUARE) * squares_per_side + x // SQUARE
        return {"rooms": room, "positions": position}

    def last_info(self) -> Mapping[str, Any]:
        """Return the RAM and the lives and, in a game with rooms, the room and the player's x and y."""
        ram = self.ale.getRAM()
        info = {"ram": ram, "lives": self.ale.lives()}
        if self._game in ROOM_BYTE:
            info |= {"room": ram[ROOM_BYTE[self._game]], "position": ram[PLAYER_BYTES[self._game]]}
        return info

    def picture(self, frame: np.ndarray) -> np.ndarray:
        return self.ale.getScreenRGB().repeat(2, axis=1)  # The console's pixels are twice as wide as they are high.

    def snapshot(self) -> bytes:
        return b"".join(self.split_snapshot())

    def split_snapshot(self) -> tuple[bytes, bytes | bytearray]:
        head, action_log = self._emulator.split_snapshot()
        return self._snapshot_head() + head, action_log

    def restore(self, snapshot: bytes) -> None:
        run_whole(self.restoring(snapshot))

    def restoring(self, snapshot: bytes) -> Work[None]:
        self._restore_head(snapshot)
        yield from self._emulator.restoring(snapshot[_HEAD.size :])

    def quick_snapshot(self) -> bytes:
        return self._snapshot_head() + self._emulator.quick_snapshot()

    def quick_restore(self, snapshot: bytes) -> None:
        self._restore_head(snapshot)
        self._emulator.quick_restore(snapshot[_HEAD.size :])

    def skip_frames(self) -> None:
        self._stale_frame = self._frame(pooled=False)

    def current_frame(self, frame: np.ndarray) -> np.ndarray:
        """While frames are skipped, it shows only the last screen, as at a reset."""
        return frame if self._stale_frame is None else self._frame(pooled=False)

    def screen(self) -> np.ndarray:
        self.ale.getScreenGrayscale(self._grey_screen)
        return self._grey_screen

    def map_place(self) -> int | None:
        return self.places()["rooms"] if self._game in ROOM_BYTE else None

    def _snapshot_head(self) -> bytes:
        return _HEAD.pack(self._held_action.value, self._episode_frames)

    def _restore_head(self, snapshot: bytes) -> None:
        held_action, self._episode_frames = _HEAD.unpack_from(snapshot)
        self._held_action = Action(held_action)

    def _grab_screen(self, slot: int) -> None:
        if self._is_in_colour:
            self.ale.getScreenRGB(self._screens[slot])
        else:
            self.ale.getScreenGrayscale(self._screens[slot])

    def _frame(self, *, pooled: bool) -> np.ndarray:
        if self._shows_ram:
            return apply_all(self._operations, self.ale.getRAM())
        self._grab_screen(0)
        screen = MAX_POOL(self._screens) if pooled else self._screens[0]
        return apply_all(self._operations, screen)
