"""When Rainbow explores, updates and copies its target. All count the steps of the whole run, as in Dopamine."""

from collections.abc import Iterator
from typing import Literal

from oppo_learners.rainbow.settings import RainbowSettings


def epsilon(step: int, settings: RainbowSettings) -> float:
    """1 until learning starts, and only then a linear fall. NoisyNets explore without it from the first step."""
    if settings.noisy:
        return 0.0
    left = (settings.min_replay_steps + settings.epsilon_decay_steps - step) / settings.epsilon_decay_steps
    return settings.epsilon + (1 - settings.epsilon) * min(max(left, 0.0), 1.0)


def events(start: int, stop: int, settings: RainbowSettings) -> Iterator[Literal["update", "copy_target"]]:
    """What the learner owes, in order, once the run has gone from `start` steps to `stop`."""
    for step in range(max(start, settings.min_replay_steps) + 1, stop + 1):
        if step % settings.steps_per_update == 0:
            yield "update"
        if step % settings.target_every_steps == 0:
            yield "copy_target"
