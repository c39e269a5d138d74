"""This module wraps the ALE emulator so that a restored snapshot continues exactly.

ALE's own snapshots leave out the screen buffers and the video chip's sprite masks. A frame drawn without them can
differ, and so can its collisions, and with those the rest of the game. They are rebuilt here by running the emulator
through its last few seconds, from an earlier state, before the exact one is loaded.
"""

from collections.abc import Iterator

import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

RUN_UP = 256
"""A snapshot holds between one and two times this many frames."""
REPLAYED = {"qbert", "tetris"}
"""ALE cannot safely load these games' states (its pull request 739), so their episode is replayed on a fresh emulator.

Replaying would not do for the other games, because in many a reset depends on the game before it.
"""
_RESET = 255  # This stands for a reset in the history, whose other entries are actions.


class Emulator:
    """Read the screen and the RAM from `ale`, but move it only through these methods."""

    def __init__(self, game: str) -> None:
        self._game, self._loads_states = game, game not in REPLAYED
        self.ale = _load(game)
        self._history = bytearray()
        self._older = self._newer = self._state()  # The states at entries 0 and `RUN_UP` of the history.

    def act(self, action: Action) -> int:
        """Emulate one frame, and return its reward."""
        reward = self.ale.act(action)
        self._record(action.value)
        return reward

    def reset(self) -> None:
        self.ale.reset_game()
        if not self._loads_states:
            self._history.clear()
        self._record(_RESET)

    def split_snapshot(self) -> tuple[bytes, bytes | bytearray]:
        """Return a head and an action log, as `Env.split_snapshot` does."""
        state = self._state()
        states = np.array([len(self._older), len(state)], "<u4").tobytes() + self._older + state
        return (states + self._history, b"") if self._loads_states else (states, self._history)

    def restoring(self, snapshot: bytes) -> Iterator[None]:
        """Go to the state of a snapshot's two parts, joined. It yields after each frame that it replays."""
        first, second = (8 + np.frombuffer(snapshot[:8], "<u4").cumsum()).tolist()
        older, state, history = snapshot[8:first], snapshot[first:second], snapshot[second:]
        if self._loads_states:
            self.ale.restoreState(ALEState(older))
        else:
            self.ale = _load(self._game)
        self._history, self._older = bytearray(), older
        for entry in history:
            if entry == _RESET:
                self.reset()
            else:
                self.act(Action(entry))
            yield
        if self._state() != state:  # The replay itself began without the buffers and masks, and so can drift.
            self.ale.restoreState(ALEState(state))

    def _record(self, entry: int) -> None:
        self._history.append(entry)
        if self._loads_states and len(self._history) % RUN_UP == 0:
            if len(self._history) > RUN_UP:
                self._older = self._newer
                del self._history[:RUN_UP]
            self._newer = self._state()

    def _state(self) -> bytes:
        return self.ale.cloneState().serialize() if self._loads_states else b""


def _load(game: str) -> ALEInterface:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)
    ale.loadROM(str(roms.get_rom_path(game)))
    return ale
