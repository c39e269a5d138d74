"""The two kinds of bonus. Both are public; `docs/bonuses.md` shows how to write one."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.envs.base import EnvInfo
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.transitions import Transitions


class Bonus(nn.Module, ABC):
    """A constructor's arguments after `env`, with their types and defaults, are the `bonus.*` settings."""

    is_count: ClassVar[bool] = False
    """Whether the novelty is 1/visits, of which PPO and Rainbow take the root, rather than a squared error."""
    needs_images: ClassVar[bool] = False

    bf16 = False
    """Set by the run when bf16 arithmetic is allowed. Novelty stays fp32 regardless."""

    def __init__(self, env: EnvInfo) -> None:
        super().__init__()


class LearnedBonus(Bonus):
    """Scored on the env actors, and trained with Adam by the learner on each round's fresh transitions."""

    @abstractmethod
    def novelty(self, batch: Transitions) -> Tensor:
        """[N], at least 0. It must not change the module: each actor holds only a copy."""

    def loss(self, batch: Transitions) -> Tensor:
        """[N], whose mean is minimised."""
        return self.novelty(batch)

    def observe(self, batch: Transitions) -> None:
        """Sees each transition once, the warm-up's too, after it is scored: the place to update input statistics."""


class OnlineBonus(Bonus):
    """One model for the whole run, which sees every transition in a fixed order."""

    @abstractmethod
    def update(self, batch: Transitions) -> Tensor:
        """Score and learn each transition in turn. Return the novelties [N], at least 0."""


def checked_novelty(bonus: Bonus, novelty: Any, size: int) -> np.ndarray:
    values = torch.as_tensor(novelty).detach().float().cpu().numpy()
    if values.shape != (size,):
        raise BrokenRule(f"{type(bonus).__name__} gave novelty of shape {values.shape} for {size} transitions")
    if (bad := values[~(np.isfinite(values) & (values >= 0))]).size:
        raise BrokenRule(f"{type(bonus).__name__} gave a novelty of {bad[0]}; it must be finite and at least 0")
    return values
