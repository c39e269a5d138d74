"""A scorer runs a bonus over segments: a learned bonus on each env actor, or an online one in the bonus actor."""

import numpy as np
import torch

from oppo_actors.arrays import Arrays, under
from oppo_actors.bonuses.base import AsOnline, LearnedBonus, OnlineBonus, checked_novelty
from oppo_actors.bonuses.state import StateGuard, bonus_state, read_only, restore_bonus
from oppo_actors.determinism import load_module, seeded, threads, without_tf32
from oppo_actors.envs.base import EnvInfo
from oppo_actors.rollout.segment import Segment
from oppo_actors.rollout.transitions import Transitions
from oppo_actors.settings import ActingSettings
from oppo_actors.streams import Purpose, stream

BATCH_SIZES = {"images": 128, "grids": 512, "vectors": 2048}
"""Images are scored few at a time, so that their activations stay in cache."""


class LearnedScorer:
    """This scores segments with a copy of a learned bonus, whose weights come from the learner."""

    def __init__(self, settings: ActingSettings, env: EnvInfo, bonus: LearnedBonus) -> None:
        self._settings, self._bonus, self._batch = settings, bonus, BATCH_SIZES[env.modality]
        bonus.eval()

    def load(self, weights: Arrays) -> None:
        load_module(self._bonus, under("bonus", weights))

    def score(self, segment: Segment, round_: int, group: int = 0) -> np.ndarray:
        """Return the novelty [T, B] of one group's segment. Call it inside `acting`."""
        bonus, size = self._bonus, self._batch
        transitions = Transitions.of(segment, scored=self._settings.bonus.scored)
        batches = (transitions[start : start + size] for start in range(0, len(transitions), size))
        with seeded(stream(self._settings.seed, Purpose.BONUS_SCORE, group, round_)), read_only(bonus):
            novelty = [checked_novelty(bonus, bonus.novelty(batch), len(batch)) for batch in batches]
        return np.concatenate(novelty).reshape(segment.actions.shape)


class OnlineScorer:
    """This scores rounds with the run's one online model, which learns from each transition as it goes."""

    def __init__(self, settings: ActingSettings, bonus: OnlineBonus, device: torch.device) -> None:
        self._settings, self._bonus, self._device = settings, bonus, device
        self._guard = StateGuard(bonus)

    def warm_up(self, segment: Segment) -> None:
        assert isinstance(self._bonus, AsOnline)
        with threads(1), without_tf32(), torch.no_grad():
            self._bonus.learned.observe(self._transitions(segment))

    def score(self, segment: Segment, round_: int) -> np.ndarray:
        """Return the novelty [T, N] of a whole round, which the model sees by step and then by environment."""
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
