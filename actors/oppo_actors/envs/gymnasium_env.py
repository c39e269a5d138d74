"""One Gymnasium environment behind the interface `Env`.

Gymnasium has no way to save an environment. So each episode gets a seed of its own, and a snapshot is that seed and the
actions so far. A restore replays them, and compares a checksum to see that the episode went the same way.
"""

import copy
import inspect
import struct
import zlib
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from oppo_actors.envs.actions import action_space_of
from oppo_actors.envs.gymnasium_masks import MaskReader, MaskSource
from oppo_actors.envs.info_values import InfoValues, info_values
from oppo_actors.envs.measures import Measures
from oppo_actors.envs.observations.preprocessor import Preprocessor
from oppo_actors.envs.rendering import RGB_ARRAY, rendered
from oppo_actors.envs.rewards import checked_reward
from oppo_actors.envs.single_env import Env, Step
from oppo_actors.envs.wrappers import layers_of
from oppo_actors.errors import BrokenRule, Irreproducible
from oppo_actors.slices import Work, run_whole

_SPACES = "observation_space", "action_space"
_OLD_GYM = "That is the old Gym interface: port it to Gymnasium"
_HEAD = struct.Struct("<II")  # A snapshot has the episode's seed and a checksum, and then the exact actions.


class GymnasiumEnv(Env):
    """Steps a Gymnasium environment, and checks all that it returns."""

    is_spot_checked = True
    measures: ClassVar[Measures] = {}  # What `final_measures` gives. The factory declares them for the run.

    def __init__(self, env: gymnasium.Env, name: str, preprocessor: Preprocessor) -> None:
        self.is_strict = False
        """Whether each observation must also have its space's exact shape, and lie within its bounds."""
        self._env = env
        self._name = name
        self._preprocessor = preprocessor
        self._actions = action_space_of(env.action_space)
        self._seed = 0
        self._score = 0.0
        self._action_log = bytearray()
        self._info_values: InfoValues = {}
        self._last_info: Any = None
        self._mask_reader: MaskReader | None = None
        self._mask: np.ndarray | None = None
        self._frame = np.zeros(preprocessor.format.frame_shape, preprocessor.format.dtype)
        _copy_spaces(env.unwrapped)

    def read_masks_from(self, source: MaskSource) -> None:
        """Have `action_mask` give the environment's masks. Call it before the first reset."""
        self._mask_reader = MaskReader(self._env, source, self._name)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        return self._begin(self.levels[int(rng.integers(len(self.levels)))])

    def step(self, action: Any, rng: np.random.Generator | None = None) -> Step:
        self._action_log += np.asarray(action, self._actions.dtype).tobytes()
        try:
            observation, reward, terminated, truncated, info = self._env.step(self._actions.to_env(action))
        except (TypeError, ValueError):
            self._explain_interface()
            raise
        reward = checked_reward(reward, self._name)
        self._score += reward
        self._last_info = info
        if self.info_keys:
            self._info_values |= info_values(info, self.info_keys)
        if self._mask_reader is not None:
            self._mask = self._mask_reader.read(observation, info, bool(terminated), bool(truncated))
        return self._observe(observation), reward, bool(terminated), bool(truncated)

    def snapshot(self) -> bytes:
        return b"".join(self.split_snapshot())

    def split_snapshot(self) -> tuple[bytes, bytearray]:
        return _HEAD.pack(self._seed, self._checksum()), self._action_log

    def restore(self, snapshot: bytes) -> None:
        run_whole(self.restoring(snapshot))

    def restoring(self, snapshot: bytes) -> Work[None]:
        return self._replaying(snapshot, has_ended=False)

    def replaying_episode(self, snapshot: bytes) -> Work[None]:
        return self._replaying(snapshot, has_ended=True)

    def action_mask(self) -> np.ndarray | None:
        return self._mask

    def info_values(self) -> InfoValues:
        return self._info_values

    def last_info(self) -> Mapping[str, Any]:
        return self._last_info if isinstance(self._last_info, Mapping) else {}

    def picture(self, frame: np.ndarray) -> np.ndarray:
        return rendered(self._env, self._name) if self._env.render_mode == RGB_ARRAY else super().picture(frame)

    def close(self) -> None:
        self._env.close()

    def _begin(self, seed: int) -> np.ndarray:
        """Begin the episode that this seed gives, and return its first frame."""
        self._seed = seed
        self._score = 0.0
        self._action_log = bytearray()
        for index, space in enumerate(_distinct_spaces(self._env), 1):  # An environment may sample from its spaces.
            space.seed(seed + (index << 32))
        try:
            result = self._env.reset(seed=seed)
        except (TypeError, ValueError):
            self._explain_interface()
            raise
        observation, info = self._checked_reset(result)
        self._last_info = info
        self._info_values = info_values(info, self.info_keys)
        if self._mask_reader is not None:
            self._mask = self._mask_reader.read(observation, info)
        return self._observe(observation)

    def _observe(self, observation: Any) -> np.ndarray:
        self._frame = self._preprocessor(observation, self.is_strict)
        return self._frame

    def _replaying(self, snapshot: bytes, *, has_ended: bool) -> Work[None]:
        """Replay a snapshot's actions. `has_ended` says whether the last of them must end the episode."""
        seed, checksum = _HEAD.unpack_from(snapshot)
        self._begin(seed)
        is_over = False
        logged = np.frombuffer(snapshot, self._actions.dtype, offset=_HEAD.size)
        for action in self._actions.unbatch(logged.reshape(-1, *self._actions.shape)):
            yield
            _, _, terminated, truncated = self.step(action)
            is_over = terminated or truncated
            if is_over:
                break
        has_all_steps = _HEAD.size + len(self._action_log) == len(snapshot)
        if not (has_all_steps and is_over == has_ended and self._checksum() == checksum):
            raise Irreproducible(f"{self._name} did not repeat an episode from its seed and its actions")

    def _checksum(self) -> int:
        """Return a checksum of the frame, the episode's score and any action mask."""
        checksum = zlib.crc32(struct.pack("<d", self._score), zlib.crc32(self._frame.tobytes()))
        return checksum if self._mask is None else zlib.crc32(self._mask.tobytes(), checksum)

    def _checked_reset(self, result: Any) -> Any:
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
            raise BrokenRule(f"{self._name}'s reset must return (observation, info), and info must be a dict") from None
        return result

    def _explain_interface(self) -> None:
        """Raise `BrokenRule` if the environment or a wrapper does not have Gymnasium's `reset` and `step`.

        Each layer is tried by itself, the innermost first, since an outer wrapper would fail with an obscure error.
        """
        for layer in reversed(list(layers_of(self._env))):
            try:
                inspect.signature(layer.reset).bind(seed=0, options=None)
            except TypeError:
                raise BrokenRule(f"{self._name}'s reset must take seed and options as keywords. {_OLD_GYM}") from None
            try:
                first = layer.reset(seed=self._seed)
                result = layer.step(layer.action_space.sample())
            except Exception:  # The action may be an illegal one. The caller raises the first error.
                return
            self._checked_reset(first)
            count = len(result) if isinstance(result, tuple | list) else 1
            if count != 5:
                returned = "1 value" if count == 1 else f"{count} values"
                advice = f". {_OLD_GYM}" if count == 4 else ""
                raise BrokenRule(
                    f"{self._name}'s step must return (observation, reward, terminated, truncated, info), and "
                    f"returned {returned}{advice}"
                ) from None


def _copy_spaces(env: gymnasium.Env) -> None:
    """Give an environment its own spaces. If they were class attributes, all copies would share their generators."""
    for attribute in _SPACES:
        if not isinstance(getattr(type(env), attribute, None), property):
            setattr(env, attribute, copy.deepcopy(getattr(env, attribute, None)))


def _distinct_spaces(env: gymnasium.Env) -> list[spaces.Space]:
    """Return the spaces of all layers, each once. A wrapper often has the same space as the layer inside it."""
    by_identity = {}
    for layer in layers_of(env):
        for attribute in _SPACES:
            space = getattr(layer, attribute, None)
            if isinstance(space, spaces.Space):
                by_identity[id(space)] = space
    return list(by_identity.values())
