"""A learned bonus run as an online one, which is how Taïga et al. trained RND and ICM."""

import torch
from torch import Tensor

from oppo_actors.bonuses.base import LearnedBonus, OnlineBonus
from oppo_actors.envs.base import EnvInfo
from oppo_actors.rollout.transitions import Transitions

ADAM_EPSILON = 1e-5  # As in the released RND code.


class AsOnline(OnlineBonus):
    """Scores each transition, and then takes one Adam step on it alone."""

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
