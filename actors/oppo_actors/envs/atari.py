"""Sticky-action Atari, driven through `ALEInterface`.

ALE's own stickiness is off, because its held action is missing from a snapshot. It is drawn here instead,
on each emulator frame.
"""

from functools import cache

import cv2
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

from oppo_actors.envs.base import FRAME_SIZE, Env, EnvInfo, Step, shrink
from oppo_actors.settings import FRAME_SKIP, AtariSettings

ROOM_BYTE = {"montezuma_revenge": 3, "pitfall": 1}
MULTIPLAYER_ONLY = {"combat", "joust", "maze_craze", "warlords"}
REPLAYED = {"qbert", "tetris"}
"""ALE restores these wrongly (its pull request 739), so their episode is replayed on a fresh emulator.

That is no answer for the rest: in many games a reset depends on the game before it.
"""


def games() -> list[str]:
    return sorted(set(roms.get_all_rom_ids()) - MULTIPLAYER_ONLY)


def atari_info(game: str, settings: AtariSettings) -> EnvInfo:
    actions = len(Action.__members__) if settings.full_action_space else _minimal_action_count(game)
    return EnvInfo("atari", (FRAME_SIZE, FRAME_SIZE), "uint8", actions, FRAME_SKIP, has_rooms=game in ROOM_BYTE)


@cache
def _minimal_action_count(game: str) -> int:
    return len(_emulator(game).getMinimalActionSet())


def _emulator(game: str) -> ALEInterface:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)
    ale.loadROM(str(roms.get_rom_path(game)))
    return ale


class Atari(Env):
    def __init__(self, game: str, settings: AtariSettings) -> None:
        self.ale = _emulator(game)
        self._game, self._settings = game, settings
        self._actions = self.ale.getLegalActionSet() if settings.full_action_space else self.ale.getMinimalActionSet()
        self._colour = settings.protocol == "rnd"
        self._screens = np.zeros((2, *self.ale.getScreenDims(), *((3,) if self._colour else ())), np.uint8)
        self._held = Action.NOOP
        self._frames = 0
        self._history = bytearray() if game in REPLAYED else None

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        self.ale.reset_game()
        self._held, self._frames = Action.NOOP, 0
        if self._history is not None:
            self._history.clear()
        return self._frame(pooled=False)

    def step(self, action: int, rng: np.random.Generator) -> Step:
        ale, sticky = self.ale, self._settings.sticky
        reward, terminated, tick = 0, False, 0
        for tick, draw in enumerate(rng.random(FRAME_SKIP).tolist()):
            if draw >= sticky:
                self._held = self._actions[action]
            reward += ale.act(self._held)
            self._frames += 1
            if self._history is not None:
                self._history.append(self._held.value)
            if terminated := ale.game_over(with_truncation=False):
                break
            if tick == FRAME_SKIP - 2:
                self._grab(1)
        truncated = not terminated and self._frames >= self._settings.max_frames
        return self._frame(pooled=tick == FRAME_SKIP - 1), reward, terminated, truncated

    def room(self) -> int:
        return int(self.ale.getRAM()[ROOM_BYTE[self._game]])

    def snapshot(self) -> bytes:
        body = self.ale.cloneState().serialize() if self._history is None else bytes(self._history)
        return np.array([self._held.value, self._frames], "<i8").tobytes() + body

    def restore(self, snapshot: bytes) -> None:
        held, self._frames = np.frombuffer(snapshot[:16], "<i8").tolist()
        self._held, body = Action(held), snapshot[16:]
        if self._history is None:
            self.ale.restoreState(ALEState(body))
            return
        self.ale = _emulator(self._game)
        self.ale.reset_game()
        self._history = bytearray(body)
        for action in body:
            self.ale.act(Action(action))

    def _grab(self, slot: int) -> None:
        (self.ale.getScreenRGB if self._colour else self.ale.getScreenGrayscale)(self._screens[slot])

    def _frame(self, *, pooled: bool) -> np.ndarray:
        self._grab(0)
        screen = np.maximum(self._screens[0], self._screens[1]) if pooled else self._screens[0]
        return shrink(cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if self._colour else screen)
