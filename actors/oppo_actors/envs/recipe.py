"""A recipe tells someone without oppo-dist how to play an environment as an agent does.

`docs/reference/formats.md` has its format.
"""

from dataclasses import dataclass, field
from typing import Any

from oppo_actors.envs.observations.operations import Description


@dataclass(frozen=True)
class Construction:
    """How to make the environment. The fields are the keys of `environment` in an export's metadata."""

    id: str | None = None  # Its Gymnasium id, if it has one.
    entry_point: str | None = None  # `MODULE:Name` or `FILE.py:Name`. None if it exists only within oppo-dist.
    registered_kwargs: dict[str, Any] = field(default_factory=dict)  # The arguments that the id stands for.
    kwargs: dict[str, Any] = field(default_factory=dict)  # The arguments that the run adds.
    max_episode_steps: int | None = None
    wrappers: list[dict[str, Any]] = field(default_factory=list)  # Each one's `name` and `kwargs`, the innermost first.
    note: str | None = None


@dataclass(frozen=True)
class Recipe:
    """How to make an environment, and turn what it shows into frames."""

    environment: Construction
    preprocessing: list[Description] = field(default_factory=list)  # The steps to one frame, before any stacking.
