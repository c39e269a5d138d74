"""A wrapper around the ALE emulator whose snapshots restore a game exactly.

ALE's own saved states leave out the screen buffers and the video chip's sprite masks. A frame that is drawn without
them can differ, and so can its collisions and the rest of the game. So a snapshot also holds a state from a few seconds
earlier, and the actions since then. Replaying those actions rebuilds the buffers and the masks.

A quick snapshot has no such history. Most games set their masks anew in every frame, and so go on alike without it.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

RUN_UP = 256
"""The fewest frames that a restore replays, once that many were played. It replays at most twice as many."""
REPLAYED = {"qbert", "tetris"}
"""The games whose states ALE cannot load safely (its pull request 739).

They are restored by replaying the whole episode on a fresh emulator. That would not work for all games, because in
many a reset depends on the episode before it.
"""
RAM_BYTES = 128
_RESET = 255  # The history's entry for a reset. Its other entries are actions.


class Emulator:
    """One game's emulator, with a history of its last actions.

    Read the screen and the RAM from `ale`, but act and reset only through this class, so that the history is complete.
    """

    def __init__(self, game: str, mode: int | None = None, difficulty: int = 0) -> None:
        """`mode` and `difficulty` must be among the game's. They apply from the first reset on."""
        self._load = partial(_load, game, mode, difficulty)
        self._loads_states = game not in REPLAYED
        self.ale = self._load()
        self._history = bytearray()
        self._older_state = self._state()  # The state before the history's first entry.
        self._newer_state = self._older_state  # The state after its first `RUN_UP` entries.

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
        """Return a snapshot as a head and an action log. Until the next reset, the log only grows at its end.

        Joined, they hold the lengths of the older and the current state, those two states, and the history.
        """
        if self._loads_states and not self._history:
            return self.quick_snapshot(), b""
        state = self._state()
        lengths = np.array([len(self._older_state), len(state)], "<u4").tobytes()
        states = lengths + self._older_state + state
        if self._loads_states:  # The history then loses its oldest entries as it grows, so it is no action log.
            return states + self._history, b""
        return states, self._history

    def quick_snapshot(self) -> bytes:
        """Return a snapshot with no older state, and with the RAM in place of the history."""
        if not self._loads_states:
            return b"".join(self.split_snapshot())
        state = self._state()
        return np.array([0, len(state)], "<u4").tobytes() + state + self.ale.getRAM().tobytes()

    def quick_restore(self, snapshot: bytes) -> None:
        """Load a `quick_snapshot`'s state. The masks stay as they were, and so does the RAM until the next frame."""
        self._older_state = snapshot[8:-RAM_BYTES]
        self._history = bytearray()
        self.ale.restoreState(ALEState(self._older_state))

    def restoring(self, snapshot: bytes) -> Iterator[None]:
        """Restore a snapshot of either kind, and yield after each frame that is replayed.

        The result does not depend on what this emulator played before.
        """
        older_end, state_end = (8 + np.frombuffer(snapshot[:8], "<u4").cumsum()).tolist()
        older_state = snapshot[8:older_end]
        state = snapshot[older_end:state_end]
        history = snapshot[state_end:]
        if not self._loads_states:
            self.ale = self._load()
        elif older_state:
            self._load_afresh(older_state)
        else:
            self._load_afresh(state, ram=history)
            older_state = state
            history = b""
        self._history = bytearray()
        self._older_state = older_state
        for entry in history:
            if entry == _RESET:
                self.reset()
            else:
                self.act(Action(entry))
            yield
        if self._state() != state:  # The replay itself began without the buffers and masks, and so can drift.
            self.ale.restoreState(ALEState(state))

    def _load_afresh(self, state: bytes, ram: bytes = b"") -> None:
        """Load a state after a reset, which clears the buffers and the masks. ALE's copy of the RAM is set apart."""
        self.ale.restoreState(ALEState(state))
        self.ale.reset_game()
        for address, value in enumerate(ram):
            self.ale.setRAM(address, value)
        self.ale.restoreState(ALEState(state))

    def _record(self, entry: int) -> None:
        """Add to the history. Every `RUN_UP` entries, save a state and drop what a restore no longer needs."""
        self._history.append(entry)
        if self._loads_states and len(self._history) % RUN_UP == 0:
            if len(self._history) > RUN_UP:
                self._older_state = self._newer_state
                del self._history[:RUN_UP]
            self._newer_state = self._state()

    def _state(self) -> bytes:
        return self.ale.cloneState().serialize() if self._loads_states else b""


def _load(game: str, mode: int | None, difficulty: int) -> ALEInterface:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)
    ale.loadROM(str(roms.get_rom_path(game)))
    if mode is not None:
        ale.setMode(mode)
    if difficulty:
        ale.setDifficulty(difficulty)
    return ale
