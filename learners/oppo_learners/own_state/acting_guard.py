"""Checks that a user's `act` changes nothing but the episodes' memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oppo_actors.errors import BrokenRule
from oppo_actors.fingerprints import fingerprint
from oppo_learners.learner import Learner
from oppo_learners.own_state.attributes import fixed_parts
from oppo_learners.own_state.watch import Watch

CHECK_EVERY = 256
"""A check is too slow for every step. It is made at steps 1, 2, 4 and so on, and from this many on, this often."""


class ActingGuard:
    """One copy of a learner acts for many groups, so what it kept of one would depend on which actor plays which."""

    def __init__(self, learner: Learner[Any]) -> None:
        self._learner = learner
        self._watch: Watch | None = None  # Made at the first step, when the network has been placed.
        self._steps = 0

    @contextmanager
    def step(self) -> Iterator[None]:
        """Run one call of `act`, and raise `BrokenRule` if it or an earlier one has changed the learner."""
        self._steps += 1
        is_power_of_two = self._steps & (self._steps - 1) == 0
        if not is_power_of_two and self._steps % CHECK_EVERY:
            yield
            return
        learner = self._learner
        if self._watch is None:
            self._watch = Watch(learner, fixed_parts(learner, learner.network))
        before = self._network_marks()
        yield
        changed = [f"self.{name}" for name in sorted(self._watch.changed_attributes(known=set()))]
        changed += [f"self.network.{name}" for name, _ in sorted(self._network_marks().items() - before.items())]
        culprit = changed[0] if changed else self._watch.changed_outside()
        if culprit:
            raise BrokenRule(
                f"{type(learner).__name__}.act changes {culprit}, but each actor holds only a copy. Keep it in "
                "inputs.memory, which initial_memory declares, or work it out from inputs.step"
            )

    def _network_marks(self) -> dict[str, object]:
        """Return a value for each of the network's tensors that differs once the tensor has been changed."""
        network = self._learner.network
        marks: dict[str, object] = {name: parameter._version for name, parameter in network.named_parameters()}
        return marks | {name: fingerprint(buffer, set()) for name, buffer in network.named_buffers()}
