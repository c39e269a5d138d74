"""This module turns novelty into the intrinsic reward, or for OPPO the local uncertainty, that a learner trains on."""

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.nn.moments import ReleasedMoments, RunningMoments
from oppo_actors.settings import BonusSettings


def discounted_sums(values: Tensor, carried: Tensor, gamma: float) -> Tensor:
    """Return the running sums F_t = gamma * F_(t-1) + values_t of `values` [T, N], starting from `carried` [N].

    It looks backwards, unlike a return, and ignores episode ends, as RND's code does.
    """
    sums = []
    for row in values:
        carried = gamma * carried + row
        sums.append(carried)
    return torch.stack(sums)


class BonusReward(nn.Module):
    """This caps the novelty, takes its root and scales it, as the settings say. The learner applies `bonus.beta`."""

    carried: Tensor

    def __init__(self, settings: BonusSettings, num_envs: int) -> None:
        super().__init__()
        self._settings = settings
        self.moments = ReleasedMoments() if settings.scaling == "released" else RunningMoments()
        self.register_buffer("carried", torch.zeros(num_envs, dtype=torch.float64))

    def forward(self, novelty: Tensor) -> Tensor:
        """Convert one round's novelty [T, N] on the CPU. Call it once a round, as it updates the running moments."""
        settings, reward = self._settings, novelty.double()
        if settings.max_novelty is not None:
            reward = reward.clamp(max=settings.max_novelty)
        if settings.root:
            reward = reward.sqrt()
        if settings.scaling == "return":
            sums = discounted_sums(reward, self.carried, settings.gamma)
            self.carried.copy_(sums[-1])
            self.moments.update(sums.flatten())
            reward = reward / self.moments.var.sqrt()
        elif settings.scaling == "released":
            reward = self._released(reward.flatten().tolist()).view_as(reward)
        return reward.float()

    def _released(self, errors: list[float]) -> Tensor:
        """Standardise each error just after `ReleasedMoments` has seen it. Tensors would keep a GPU waiting."""
        state = self.moments.count, self.moments.mean, self.moments.var
        (count, mean, var), seen = (float(each) for each in state), []
        for error in errors:
            count, mean, var = ReleasedMoments.after(count, mean, var, error)
            seen.append((error - mean, var))
        for tensor, value in zip(state, (count, mean, var), strict=True):
            tensor.fill_(value)
        return torch.div(*torch.tensor(seen, dtype=torch.float64).T)


def count_visits(cells: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Add visits to `cells` to their `totals`, in turn, and return each visit's count, itself included."""
    order = np.argsort(cells, kind="stable")
    earlier_in_batch = np.empty_like(order)
    earlier_in_batch[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    counts = totals[cells] + earlier_in_batch + 1
    totals += np.bincount(cells, minlength=len(totals))
    return counts
