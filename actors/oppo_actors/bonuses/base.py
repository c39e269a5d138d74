"""The base classes of the three kinds of bonus: learned, episodic and online. `docs/guides/own-bonus.md` has examples.

A bonus's author overrides the public methods. Through the private ones, the scorers run any kind in the same way.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.bonuses import logs
from oppo_actors.bonuses.memories import GroupMemory, Memory
from oppo_actors.bonuses.results import checked_initial_memory, checked_loss, checked_novelty, checked_step
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.rollout.transitions import Transitions

OnlineKernel = Callable[[Transitions, torch.optim.Adam], Tensor]
"""A hand-written CPU version of `AsOnline.update`. It gets a batch and the optimiser, and returns the novelties."""


class Bonus(nn.Module, ABC):
    """The base of all bonuses. A constructor's arguments after `env` become the `bonus.*` settings."""

    is_count: ClassVar[bool] = False
    """Whether the novelty is 1/visits, rather than a squared error. PPO and Rainbow take the root of a count's."""
    needs_images: ClassVar[bool] = False
    """Whether to refuse environments whose observations are not images."""
    info_keys: Sequence[str] = ()
    """The keys of the environment's `info` that `batch.info` is to have. The constructor may set them too."""

    bf16 = False
    """Whether bf16 arithmetic is allowed. The run sets it. Novelty stays fp32 regardless."""
    _may_use_cpu_kernels = False  # The run sets it, on a built-in bonus only.
    _novelty_method: ClassVar[str]  # The name of the method that gives the novelty, for error messages.

    def __init__(self, env: EnvInfo) -> None:
        super().__init__()

    def log(self, name: str, value: Any) -> None:
        """Log a number or a tensor. The round's metric `bonus_NAME` is the mean of all values logged under `name`."""
        logs.add(name, value)

    def growth_bytes(self) -> int:
        """Return how many bytes this module may allocate after it is built. Its submodules answer for themselves."""
        return 0

    def _checked_initial_memory(self) -> Memory:
        """Return one environment's memory at an episode's start. Only an episodic bonus has any."""
        return {}


class ActorBonus(Bonus):
    """The base of the learned and the episodic kind. The learner trains them, and each env actor scores with a copy.

    A bonus may *hold* other bonuses as submodules. By default, each method here passes on to those.
    """

    _is_guarded_on_actors: ClassVar[bool] = False  # Whether the actors check its plain attributes for changes.

    def loss(self, batch: Transitions) -> Tensor:
        """Return the losses [N], whose mean is minimised. The default is the sum of the held bonuses' losses."""
        losses = (losses_of(each, batch) for each in held_by(self) if is_trained(each))
        return sum(losses, torch.zeros(len(batch), device=batch.action.device))

    def observe(self, batch: Transitions) -> None:
        """Update any input statistics. It sees each transition once, after scoring, and the warm-up too."""
        for each in held_by(self):
            each.observe(batch)

    def observe_logged(self, means: Mapping[str, float]) -> None:
        """Update any statistics of what scoring has logged. Called once a round, with the mean for each name."""
        for each in held_by(self):
            each.observe_logged(means)

    def _keeps_statistics(self) -> bool:
        """Return whether `observe` does anything besides passing on to the held bonuses."""
        return type(self).observe is not ActorBonus.observe

    @abstractmethod
    def _score_segment(
        self, transitions: Transitions, ended: np.ndarray, memory: GroupMemory, rows_at_once: int
    ) -> Iterator[np.ndarray]:
        """Yield the checked novelties of one group's segment, in consecutive pieces, and advance the group's memory.

        `ended` is [T, B], and marks the steps that end an episode. A network gets about `rows_at_once` rows at a time.
        """


class LearnedBonus(ActorBonus):
    """A bonus whose novelty depends only on its weights, which the learner trains with Adam on each round."""

    _novelty_method = "novelty"

    @abstractmethod
    def novelty(self, batch: Transitions) -> Tensor:
        """Return the novelties [N], at least 0. Do not change the module here: each actor holds only a copy."""

    def loss(self, batch: Transitions) -> Tensor:
        """Return the losses [N], whose mean is minimised. The default is the novelty.

        If the bonus holds only built-in bonuses, and has nothing of its own to train, it is the sum of their losses.
        """
        return super().loss(batch) if _only_combines_built_ins(self) else self.novelty(batch)

    def _score_segment(
        self, transitions: Transitions, ended: np.ndarray, memory: GroupMemory, rows_at_once: int
    ) -> Iterator[np.ndarray]:
        for start in range(0, len(transitions), rows_at_once):
            batch = transitions[start : start + rows_at_once]
            yield checked_novelty(self, "novelty", self.novelty(batch), len(batch))

    def _online_kernel(self) -> OnlineKernel | None:
        """Return this bonus's faster way to learn online on a CPU, if it has one.

        A kernel is fast because it avoids autograd, so it has to repeat the loss and its gradient by hand. To keep the
        two alike, write the kernel beside the loss, never offer it for a subclass, and compare it with autograd in
        `tests/actors/accel/test_online.py`.
        """
        return None


class EpisodicBonus(ActorBonus):
    """A bonus that remembers the current episode of each environment. The run clears that memory at each reset."""

    _novelty_method = "step"
    _is_guarded_on_actors = True  # `step` runs nowhere else, so no other check would see what it changes.

    @abstractmethod
    def initial_memory(self) -> Memory:
        """Return one environment's memory at an episode's start. Each tensor must keep its shape and its dtype."""

    @abstractmethod
    def step(self, memory: Memory, batch: Transitions) -> tuple[Tensor, Memory]:
        """Score one step of B environments. Return the novelties [B] and the new memory, whose tensors are [B, ...].

        The memory may be changed in place. The module must not change.
        """

    def _checked_initial_memory(self) -> Memory:
        return checked_initial_memory(self, self.initial_memory())

    def _score_segment(
        self, transitions: Transitions, ended: np.ndarray, memory: GroupMemory, rows_at_once: int
    ) -> Iterator[np.ndarray]:
        num_envs = ended.shape[1]
        for batch, ends in zip(transitions.steps(num_envs, rows_at_once), ended, strict=True):
            result = self.step(dict(memory.tensors), batch)
            novelty, tensors = checked_step(self, result, memory.initial, num_envs)
            memory.replace(tensors)
            memory.clear(np.flatnonzero(ends).tolist())
            yield novelty


class OnlineBonus(Bonus):
    """A bonus with a single model for the whole run, which sees every transition in a fixed order."""

    _novelty_method = "update"

    @abstractmethod
    def update(self, batch: Transitions) -> Tensor:
        """Score and learn each transition in turn. Return the novelties [N], at least 0."""

    def _observe_warm_up(self, batch: Transitions) -> None:
        """Take input statistics from random play. Only a learned bonus that runs online has a warm-up."""
        raise NotImplementedError(f"{type(self).__name__} has no warm-up")

    def _observe_round_logs(self, means: Mapping[str, float]) -> None:
        """Take note of the means of what `update` logged in the round."""

    def _checked_novelty(self, novelty: Any, size: int) -> np.ndarray:
        """Return the result of `update` as an array, or raise an error that points to the code at fault."""
        return checked_novelty(self, self._novelty_method, novelty, size)

    def _built_in_optimizers(self) -> list[torch.optim.Adam]:
        """Return the optimisers that the run has added to the bonus, each with its state already allocated."""
        return []


class LearnerOnly(nn.Module):
    """A part of a bonus, such as a replay, whose state is checkpointed but is not sent to the actors."""

    def growth_bytes(self) -> int:
        """Return how many bytes this module may allocate after it is built. Its submodules answer for themselves."""
        return 0


def losses_of(bonus: ActorBonus, batch: Transitions) -> Tensor:
    """Return the bonus's losses [N], and raise if they have another shape or no gradient."""
    losses = bonus.loss(batch)
    return checked_loss(bonus, loss_method(bonus), losses, len(batch))


def loss_method(bonus: ActorBonus) -> str:
    """Return the name of the method that computes the bonus's loss: `novelty` where that serves as the loss."""
    is_default = isinstance(bonus, LearnedBonus) and type(bonus).loss is LearnedBonus.loss
    return "novelty" if is_default and not _only_combines_built_ins(bonus) else "loss"


def held_by(module: nn.Module) -> Iterator[ActorBonus]:
    """Yield the bonuses in a module's attributes, also through containers, but not those that they hold in turn."""
    for child in module.children():
        if isinstance(child, ActorBonus):
            yield child
        else:
            yield from held_by(child)


def is_trained(bonus: ActorBonus) -> bool:
    """Return whether the bonus has both a loss and parameters for that loss to train."""
    if isinstance(bonus, EpisodicBonus) and type(bonus).loss is ActorBonus.loss:
        return any(map(is_trained, held_by(bonus)))
    return any(parameter.requires_grad for parameter in bonus.parameters())


def observes(bonus: ActorBonus) -> bool:
    """Return whether the bonus keeps statistics of its inputs, and so needs a warm-up."""
    return bonus._keeps_statistics() or any(map(observes, held_by(bonus)))


def _only_combines_built_ins(bonus: ActorBonus) -> bool:
    """Return whether the bonus holds built-in bonuses and no others, and has no trained parameters besides theirs."""
    held = list(held_by(bonus))
    if not held or not all(map(_derives_from_built_in, held)):
        return False
    held_parameters = {id(parameter) for each in held for parameter in each.parameters()}
    return all(id(parameter) in held_parameters for parameter in bonus.parameters() if parameter.requires_grad)


def _derives_from_built_in(bonus: Bonus) -> bool:
    """Return whether the bonus is a built-in one or a subclass of one. The base classes in this file do not count."""
    return any(cls.__module__.startswith(__package__) and cls.__module__ != __name__ for cls in type(bonus).__mro__)
