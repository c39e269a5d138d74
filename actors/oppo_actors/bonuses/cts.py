"""This bonus derives pseudo-counts from a context tree switching (CTS) density model (Bellemare et al. 2016)."""

import cv2
import numpy as np
import torch
from torch import Tensor

from oppo_actors.bonuses.base import OnlineBonus
from oppo_actors.bonuses.cts_trees import NODE, ContextTrees
from oppo_actors.bonuses.inputs import grey_frames
from oppo_actors.bonuses.pseudo_count import LEVELS, SIDE, inverse_pseudo_count
from oppo_actors.bonuses.registry import BonusSpec
from oppo_actors.envs.base import EnvInfo
from oppo_actors.rollout.transitions import Transitions

NEIGHBOURS = ((0, -1), (-1, 0), (-1, -1), (-1, 1))  # left, up, up-left, up-right
SPEC = BonusSpec(is_neural=False, tuned={"rainbow": {"bonus.beta": 5e-4}})  # Taïga et al. 2020, appendix A.


class CTS(OnlineBonus):
    """The model has a tree for each pixel of a 42x42 frame with 8 greys, whose context is four neighbours."""

    is_count = True
    needs_images = True

    def __init__(self, env: EnvInfo) -> None:
        super().__init__(env)
        self._env = env
        places = np.arange((SIDE + 2) ** 2).reshape(SIDE + 2, SIDE + 2)  # In a frame with a border of zeros.
        shifted = [places[1 + down :, 1 + right :][:SIDE, :SIDE].ravel() for down, right in ((0, 0), *NEIGHBOURS)]
        self._trees = ContextTrees(shifted[0], np.stack(shifted[1:], axis=1))

    def update(self, batch: Transitions) -> Tensor:
        frames = grey_frames(batch.frame, self._env).cpu().numpy()
        return inverse_pseudo_count(torch.from_numpy(self.prediction_gains(frames)))

    def prediction_gains(self, frames: np.ndarray) -> np.ndarray:
        """Learn frames [N, 84, 84] in turn, and return the rise in each one's log-probability."""
        bordered = np.zeros((SIDE + 2, SIDE + 2), np.uint8)
        gains = np.empty(len(frames))
        for index, frame in enumerate(frames):
            bordered[1:-1, 1:-1] = cv2.resize(frame, (SIDE, SIDE), interpolation=cv2.INTER_AREA) // (256 // LEVELS)
            gains[index] = self._trees.update(bordered.ravel())
        return gains

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self._trees.nodes().view(np.uint8))

    def set_extra_state(self, state: Tensor) -> None:
        self._trees.restore(state.numpy().view(NODE))
