"""The bonus actor: the run's one online model."""

import numpy as np
import torch

from oppo_actors.arrays import Arrays
from oppo_actors.bonuses.as_online import AsOnline
from oppo_actors.bonuses.base import OnlineBonus, checked_novelty
from oppo_actors.bonuses.state import StateGuard, bonus_state, restore_bonus
from oppo_actors.exact import seeded, threads, without_tf32
from oppo_actors.segment import Segment
from oppo_actors.settings import ActingSettings
from oppo_actors.streams import Purpose, stream
from oppo_actors.transitions import Transitions


class BonusActor:
    def __init__(self, settings: ActingSettings, bonus: OnlineBonus, device: torch.device) -> None:
        self._settings, self._bonus, self._device = settings, bonus, device
        self._guard = StateGuard(bonus)

    def warm_up(self, segment: Segment) -> None:
        assert isinstance(self._bonus, AsOnline)
        with threads(1), without_tf32(), torch.no_grad():
            self._bonus.learned.observe(self._transitions(segment))

    def score(self, segment: Segment, round_: int) -> np.ndarray:
        """The novelty [T, N] of a whole round, seen by step and then by environment."""
        rng = stream(self._settings.seed, Purpose.BONUS_SCORE, round_=round_)
        with threads(1), without_tf32(), seeded(rng, self._device):
            novelty = self._bonus.update(self._transitions(segment))
        self._guard.check()
        return checked_novelty(self._bonus, novelty, segment.actions.size).reshape(segment.actions.shape)

    def state(self) -> Arrays:
        return bonus_state(self._bonus)

    def restore(self, state: Arrays) -> None:
        restore_bonus(self._bonus, state)

    def _transitions(self, segment: Segment) -> Transitions:
        return Transitions.of(segment, self._device, self._settings.bonus.scored)
