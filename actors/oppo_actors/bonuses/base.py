"""A bonus is learned or online, and `AsOnline` turns the first into the second. `docs/bonuses.md` has examples."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.envs.base import EnvInfo
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.transitions import Transitions

ADAM_EPSILON = 1e-5  # `AsOnline` uses the value of the released RND code.


class Bonus(nn.Module, ABC):
    """This is the base of all bonuses. A constructor's arguments after `env` become the `bonus.*` settings."""

    is_count: ClassVar[bool] = False
    """It is true if the novelty is 1/visits, of which PPO and Rainbow take the root, and not a squared error."""
    needs_images: ClassVar[bool] = False

    bf16 = False
    """The run sets this when bf16 arithmetic is allowed. Novelty stays fp32 regardless."""

    def __init__(self, env: EnvInfo) -> None:
        super().__init__()


class LearnedBonus(Bonus):
    """This kind is scored on the env actors, and trained with Adam by the learner on each round's transitions."""

    @abstractmethod
    def novelty(self, batch: Transitions) -> Tensor:
        """Return the novelties [N], at least 0. This must not change the module: each actor holds only a copy."""

    def loss(self, batch: Transitions) -> Tensor:
        """Return the losses [N], whose mean is minimised."""
        return self.novelty(batch)

    def observe(self, batch: Transitions) -> None:
        """Update any input statistics. This sees each transition once, the warm-up's too, after it is scored."""


class OnlineBonus(Bonus):
    """This kind has one model for the whole run, which sees every transition in a fixed order."""

    @abstractmethod
    def update(self, batch: Transitions) -> Tensor:
        """Score and learn each transition in turn. Return the novelties [N], at least 0."""


class AsOnline(OnlineBonus):
    """This scores each transition with a learned bonus, then takes an Adam step on it alone, as Taïga et al. did."""

    def __init__(self, env: EnvInfo, learned: LearnedBonus, lr: float) -> None:
        super().__init__(env)
        self.learned = learned
        trained = [parameter for parameter in learned.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.Adam(trained, lr, eps=ADAM_EPSILON, fused=True)

    def update(self, batch: Transitions) -> Tensor:
        return torch.cat([self._update_one(batch[row : row + 1]) for row in range(len(batch))])

    def _update_one(self, one: Transitions) -> Tensor:
        with torch.enable_grad():
            loss = self.learned.loss(one)
        with torch.no_grad():
            novelty = loss.detach() if type(self.learned).loss is LearnedBonus.loss else self.learned.novelty(one)
            self.optimizer.zero_grad()
            loss.backward(torch.ones_like(loss))
            self.optimizer.step()
            self.learned.observe(one)
        return novelty


def checked_novelty(bonus: Bonus, novelty: Any, size: int) -> np.ndarray:
    values = torch.as_tensor(novelty).detach().float().cpu().numpy()
    if values.shape != (size,):
        raise BrokenRule(f"{type(bonus).__name__} gave novelty of shape {values.shape} for {size} transitions")
    if (bad := values[~(np.isfinite(values) & (values >= 0))]).size:
        raise BrokenRule(f"{type(bonus).__name__} gave a novelty of {bad[0]}; it must be finite and at least 0")
    return values
