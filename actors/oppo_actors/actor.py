"""The env actor: hosts any groups, plays them with the weights it is handed, and scores a learned bonus."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from torch import nn

from oppo_actors.acting import acting
from oppo_actors.arrays import Arrays, under
from oppo_actors.bonuses.base import LearnedBonus, checked_novelty
from oppo_actors.bonuses.state import read_only
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.exact import load_module, seeded, threads
from oppo_actors.group import Choice, Group, Played
from oppo_actors.segment import Segment
from oppo_actors.settings import ActingSettings
from oppo_actors.streams import Purpose, stream
from oppo_actors.transitions import Transitions

SCORING_BATCH = 128
"""Of images, whose activations must stay in cache."""
VECTOR_SCORING_BATCH = 2048


class Policy(ABC):
    network: nn.Module

    @abstractmethod
    def act(self, observations: np.ndarray, step: int | None, rng: np.random.Generator) -> Choice:
        """Choose for a batch of observations, when the whole run has taken `step` steps. None means evaluation."""


class Actor:
    def __init__(
        self, settings: ActingSettings, envs: EnvFactory, policy: Policy, bonus: LearnedBonus | None = None
    ) -> None:
        self._settings, self._envs, self._policy, self._bonus = settings, envs, policy, bonus
        if bonus is not None:
            bonus.eval()
        self._groups: dict[int, Group] = {}

    def load(self, weights: Arrays) -> None:
        with threads(1):
            load_module(self._policy.network, under("network", weights))
            if self._bonus is not None:
                load_module(self._bonus, under("bonus", weights))

    def adopt(self, group: int, state: Arrays | None, *, throwaway: bool = False) -> None:
        """Take over a group where another actor left it or, given no state, at the run's or the warm-up's start."""
        size = self._settings.group_size
        envs = [self._envs.make(group * size + offset) for offset in range(size)]
        self._groups[group] = Group(envs, self._envs.info, first_env=group * size)
        if state is None:
            purpose = Purpose.WARMUP_RESET if throwaway else Purpose.FIRST_RESET
            self._groups[group].reset(stream(self._settings.seed, purpose, group))
        else:
            self._groups[group].restore(state)

    def release(self, group: int) -> None:
        del self._groups[group]

    def play(self, group: int, round_: int) -> tuple[Played, Arrays]:
        """The group's segment of this round, and its end state."""
        settings = self._settings
        first_step = round_ * settings.steps_per_round
        rng = stream(settings.seed, Purpose.ACT, group, round_)
        with acting():
            played = self._groups[group].play(
                lambda observations, step: self._policy.act(observations, first_step + step * settings.num_envs, rng),
                settings.rollout_steps,
                stream(settings.seed, Purpose.ENV, group, round_),
            )
            if self._bonus is not None:
                with seeded(stream(settings.seed, Purpose.BONUS_SCORE, group, round_)), read_only(self._bonus):
                    played = replace(played, segment=self._scored(played.segment, self._bonus))
        return played, self._groups[group].state()

    def warm_up(self, group: int, part: int, steps: int) -> tuple[Played, Arrays]:
        """Random play on a throwaway group, which gives a bonus its first input statistics."""
        settings, size = self._settings, self._settings.group_size
        rng = stream(settings.seed, Purpose.WARMUP, group, part)

        def act(_observations: np.ndarray, _step: int) -> Choice:
            actions = rng.integers(self._envs.info.num_actions, size=size)
            return Choice(actions, np.zeros(size, np.float32), np.zeros((size, 0), np.float32))

        return self._groups[group].play(act, steps, rng), self._groups[group].state()

    def _scored(self, segment: Segment, bonus: LearnedBonus) -> Segment:
        transitions = Transitions.of(segment, scored=self._settings.bonus.scored)
        size = SCORING_BATCH if self._envs.info.has_images else VECTOR_SCORING_BATCH
        batches = (transitions[start : start + size] for start in range(0, len(transitions), size))
        novelty = np.concatenate([checked_novelty(bonus, bonus.novelty(batch), len(batch)) for batch in batches])
        return replace(segment, novelty=novelty.reshape(segment.actions.shape))
