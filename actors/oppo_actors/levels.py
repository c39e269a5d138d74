"""The setting `levels`: the fixed seeds from which a task's episodes begin, as in Procgen (Cobbe et al. 2020)."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from oppo_actors.fields import parse_whole

ALL_SEEDS = range(2**32)
"""The seeds of a task with unlimited levels."""
UNSEEN = "unseen"
"""The value of `levels`, in a held-out task, that stands for levels on which the run has not trained."""
UNSEEN_SEEDS = range(1_000_000_000, 1_000_001_000)
"""The candidates for unseen levels, the same for all runs. Any that a run has trained on is left out."""
MAX_LEVELS = 1_000_000
_FORMS = "should be a count, such as 100, a list of seeds, such as [3, 7], or unlimited"


def _read_levels(value: Any) -> int | list[int] | None:
    """Return a count, a sorted list of seeds, or None for unlimited. The list of the first n seeds is the count n."""
    if isinstance(value, list | tuple | range | np.ndarray):
        return _read_seeds(list(value))
    text = str(value).strip().lower()
    if text in ("none", "null", "unlimited"):
        return None
    if text == UNSEEN:
        raise ValueError("only a task of eval_envs or of `oppo-dist eval` can have unseen levels")
    if re.search(r"\d,\d{3}(\D|$)", text):
        raise ValueError("its commas may separate seeds or thousands; write a list in [ ], or a count without commas")
    if "," in text:
        return _read_seeds([part for part in text.split(",") if part.strip()])
    count = _read_number(text)
    if not 1 <= count <= MAX_LEVELS:
        raise ValueError(f"a count is from 1 to {MAX_LEVELS:,}. Write unlimited for no limit, or [{count}] for a seed")
    return count


def _read_seeds(values: list[Any]) -> int | list[int]:
    seeds = sorted(map(_read_number, values))
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError("should name some seeds, each once")
    if seeds[0] not in ALL_SEEDS or seeds[-1] not in ALL_SEEDS:
        raise ValueError(f"a seed is from 0 to {ALL_SEEDS[-1]:,}")
    return len(seeds) if seeds[-1] == len(seeds) - 1 else seeds


def _read_number(value: Any) -> int:
    try:
        return parse_whole(value)
    except ValueError:
        raise ValueError(_FORMS) from None


Levels = Annotated[int | list[int] | None, BeforeValidator(_read_levels)]


def seeds_of(levels: int | list[int] | None) -> Sequence[int]:
    """Return the seeds that a value of `levels` stands for."""
    if levels is None:
        return ALL_SEEDS
    return range(levels) if isinstance(levels, int) else levels


def levels_in_words(levels: int | list[int] | str | None) -> str:
    """Return a value of `levels` as a title shows it. Of a long list, it gives the ends and the length."""
    if levels is None:
        return "unlimited"
    if isinstance(levels, list) and len(levels) > 4:
        return f"[{len(levels)} from {levels[0]} to {levels[-1]}]"
    return str(levels)
