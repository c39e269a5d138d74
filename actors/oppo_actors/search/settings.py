"""The settings of a search."""

from typing import Annotated, Any

from pydantic import Field

from oppo_actors.fields import Count, NonNegative, Positive, Real, Settings, Whole
from oppo_actors.settings import ActingSettings


class GoExploreSettings(Settings):
    """The keys `go_explore.*`."""

    repeat: Annotated[Real, Field(ge=0, lt=1)] = 0.95
    """The probability of repeating the last action while exploring. Otherwise a new one is drawn uniformly."""
    survival_steps: Whole = 0
    """Where cells have dead ends, a visit counts only if its rollout takes at least this many more steps. Otherwise a
    doomed state, such as one in a fall, can hold a cell for ever."""
    width: Annotated[Count, Field(le=256)] = 11
    """The width of a downscaled cell, in pixels."""
    height: Annotated[Count, Field(le=256)] = 8
    """The height of a downscaled cell, in pixels."""
    depth: Annotated[Whole, Field(ge=1, le=255)] = 8
    """A downscaled pixel p becomes ⌊depth × p / 255⌋, and so has depth + 1 levels."""
    neighbour_weight: NonNegative = 0.0
    """With Montezuma's `ram` cells, what each missing neighbour adds to a cell's weight. The paper has 0.1."""
    key_weight: NonNegative = 0.0
    """What it adds to that weight if no cell of the same place has more keys. The paper has 1."""
    focus: bool = False
    """With Montezuma's `ram` cells, whether to draw mostly from the least explored rooms, and half of the time only
    from the cells with the most keys."""
    bin_width: Positive = 0.1
    """In `state` cells, real numbers are rounded to multiples of this."""
    dynamic: bool = False
    """Whether the downscaling, or the bins' widths, are fitted to what the search sees. The keys above then only
    begin it."""
    refit_steps: Count = 10_000_000
    """The steps between two fits of dynamic cells. The first comes after at most 10,000."""
    refit_cells: Count = 50_000
    """Dynamic cells are also fitted again when the archive has more cells than this."""


class SearchSettings(ActingSettings):
    """The part of a search's experiment that actors need."""

    cells: str = "auto"
    """What a search counts as one cell: `auto`, `downscale`, `ram`, `state`, or a function as `FILE.py:Name`."""
    cells_kwargs: dict[str, Any] = Field(default={})
    """The further arguments of that function."""
    go_explore: GoExploreSettings = GoExploreSettings()
