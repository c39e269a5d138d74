"""A bonus is learned, episodic or online. `docs/bonuses.md` has examples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from oppo_actors.bonuses import logs
from oppo_actors.bonuses.results import backpropagate, checked_loss, per_transition
from oppo_actors.envs.base import EnvInfo
from oppo_actors.rollout.transitions import Transitions

ADAM_EPSILON = 1e-5  # `AsOnline` uses the value of the released RND code.
KERNEL_ROWS = 256  # A kernel prepares the inputs of so many transitions at once.

Memory = dict[str, Tensor]


class Bonus(nn.Module, ABC):
    """This is the base of all bonuses. A constructor's arguments after `env` become the `bonus.*` settings."""

    is_count: ClassVar[bool] = False
    """It is true if the novelty is 1/visits, of which PPO and Rainbow take the root, and not a squared error."""
    needs_images: ClassVar[bool] = False

    bf16 = False
    """The run sets this when bf16 arithmetic is allowed. Novelty stays fp32 regardless."""
    _has_online_kernels = False  # The run sets this on a built-in bonus, where it may use the CPU kernels.

    def __init__(self, env: EnvInfo) -> None:
        super().__init__()

    def log(self, name: str, value: Any) -> None:
        """Add a number, or each of a tensor's, to the round's metric `bonus_NAME`, which is their mean."""
        logs.add(name, value)

    def growth_bytes(self) -> int:
        """Return the most memory that this module takes later, beyond its first tensors and the modules in it."""
        return 0


class ActorBonus(Bonus):
    """This is the base of the two kinds that the env actors score, each with a copy of the learner's weights."""

    def loss(self, batch: Transitions) -> Tensor:
        """Return the losses [N], whose mean is minimised. By default it is the sum of those of the bonuses held."""
        losses = (losses_of(each, batch) for each in held_by(self) if is_trained(each))
        return sum(losses, torch.zeros(len(batch), device=batch.action.device))

    def observe(self, batch: Transitions) -> None:
        """Update any input statistics. This sees each transition once, the warm-up's too, after it is scored."""
        for each in held_by(self):
            each.observe(batch)

    def observe_logged(self, means: Mapping[str, float]) -> None:
        """Update any statistics of what scoring has logged. This gets each name's mean, once for each round."""
        for each in held_by(self):
            each.observe_logged(means)


class LearnedBonus(ActorBonus):
    """This kind is a function of its weights, which the learner trains with Adam on each round's transitions."""

    @abstractmethod
    def novelty(self, batch: Transitions) -> Tensor:
        """Return the novelties [N], at least 0. This must not change the module: each actor holds only a copy."""

    def loss(self, batch: Transitions) -> Tensor:
        """By default this is the novelty, unless all that can be trained belongs to built-in bonuses that it holds."""
        return super().loss(batch) if _only_combines(self) else self.novelty(batch)

    def _online_kernel(self) -> "Callable[[Transitions, torch.optim.Adam], Tensor] | None":
        """Return a faster form of `AsOnline.update` for a CPU, if this bonus has one."""
        return None


class EpisodicBonus(ActorBonus):
    """This kind also has a memory for each environment, which the run clears at each episode's start."""

    @abstractmethod
    def initial_memory(self) -> Memory:
        """Return one environment's memory at an episode's start. Each tensor keeps its shape and its dtype."""

    @abstractmethod
    def step(self, memory: Memory, batch: Transitions) -> tuple[Tensor, Memory]:
        """Return the novelties [B] of one step of B environments, and the memory after it, whose tensors are [B, ...].

        This may change the memory in place, and must not change the module.
        """


class OnlineBonus(Bonus):
    """This kind has one model for the whole run, which sees every transition in a fixed order."""

    @abstractmethod
    def update(self, batch: Transitions) -> Tensor:
        """Score and learn each transition in turn. Return the novelties [N], at least 0."""


class LearnerOnly(nn.Module):
    """The state of such a module in a bonus is checkpointed, but not sent to the actors. A replay is one."""

    def growth_bytes(self) -> int:
        """Return the most memory that this module takes later, beyond its first tensors and the modules in it."""
        return 0


class AsOnline(OnlineBonus):
    """This scores each transition with a learned bonus, then takes an Adam step on it alone, as Taïga et al. did."""

    def __init__(self, env: EnvInfo, learned: LearnedBonus, lr: float) -> None:
        super().__init__(env)
        self.learned = learned
        self._loss_method = loss_method(learned)
        trained = [parameter for parameter in learned.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.Adam(trained, lr, eps=ADAM_EPSILON, fused=True)

    def update(self, batch: Transitions) -> Tensor:
        if self.learned._has_online_kernels and (kernel := self.learned._online_kernel()):
            self.optimizer_tensors()
            with torch.no_grad():
                parts = (batch[row : row + KERNEL_ROWS] for row in range(0, len(batch), KERNEL_ROWS))
                return torch.cat([kernel(part, self.optimizer) for part in parts])
        return torch.cat([self._update_one(batch[row : row + 1]) for row in range(len(batch))])

    def optimizer_tensors(self) -> list[Tensor]:
        """Return Adam's state. Torch would make it in the first step, which a kernel or a graph replaces."""
        state = self.optimizer.state
        for each in self.optimizer.param_groups[0]["params"]:
            if not state[each]:
                state[each] = {"step": each.new_zeros(())}
                state[each] |= {name: torch.zeros_like(each) for name in ("exp_avg", "exp_avg_sq")}
        return [tensor for slots in state.values() for tensor in slots.values()]

    def _update_one(self, one: Transitions) -> Tensor:
        with torch.enable_grad():
            loss = losses_of(self.learned, one).sum()
        with torch.no_grad():
            if self._loss_method == "novelty":
                novelty = loss.detach()[None]
            else:
                novelty = per_transition(self.learned, "novelty", "novelty", self.learned.novelty(one), 1)
            self.optimizer.zero_grad()
            backpropagate(self.learned, self._loss_method, loss)
            self.optimizer.step()
            self.learned.observe(one)
        return novelty


def losses_of(bonus: ActorBonus, batch: Transitions) -> Tensor:
    """Return the bonus's losses [N], and raise if they have another shape or no gradient."""
    losses = bonus.loss(batch)
    return checked_loss(bonus, loss_method(bonus), losses, len(batch))


def loss_method(bonus: ActorBonus) -> str:
    """Return the name of the method that computes the bonus's loss: `novelty` where that serves as the loss."""
    is_default = isinstance(bonus, LearnedBonus) and type(bonus).loss is LearnedBonus.loss
    return "novelty" if is_default and not _only_combines(bonus) else "loss"


def held_by(module: nn.Module) -> Iterator[ActorBonus]:
    """Yield the bonuses in a module's attributes, also through containers, but not those that they hold in turn."""
    for child in module.children():
        yield from (child,) if isinstance(child, ActorBonus) else held_by(child)


def is_trained(bonus: ActorBonus) -> bool:
    if isinstance(bonus, EpisodicBonus) and type(bonus).loss is ActorBonus.loss:
        return any(map(is_trained, held_by(bonus)))
    return any(parameter.requires_grad for parameter in bonus.parameters())


def observes(bonus: ActorBonus) -> bool:
    """Return whether it keeps statistics of its inputs, and so needs a warm-up."""
    return type(bonus).observe is not ActorBonus.observe or any(map(observes, held_by(bonus)))


def _only_combines(bonus: ActorBonus) -> bool:
    held = list(held_by(bonus))
    theirs = {id(parameter) for each in held for parameter in each.parameters()}
    are_built_in = all(any(cls.__module__.startswith(__package__) for cls in _concrete(each)) for each in held)
    return bool(held) and are_built_in and all(id(each) in theirs for each in bonus.parameters() if each.requires_grad)


def _concrete(bonus: Bonus) -> list[type]:
    return [cls for cls in type(bonus).__mro__ if cls.__module__ != __name__]
