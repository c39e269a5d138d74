"""An axis of a grid's key spaces its values evenly, since sweeps are often geometric, or hold 0 or a name."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes

from oppo_dist.report.wording import setting


def value_places(values: Iterable[Any]) -> dict[str, int]:
    """Return the place of each distinct value, by its text. Numbers come first, in order."""
    ordered = sorted(values, key=lambda value: (0, value) if isinstance(value, int | float) else (1, setting(value)))
    return {text: at for at, text in enumerate(dict.fromkeys(map(setting, ordered)))}


def value_ticks(panel: Axes, key: str, texts: Sequence[str]) -> None:
    labels = [text if len(text) <= 14 else f"…{text[-13:]}" for text in texts]
    every, room_in_letters = math.ceil(len(labels) / 14), 60 if len(panel.figure.axes) == 1 else 28
    is_crowded = len(labels) * (max(map(len, labels)) + 1) > room_in_letters
    panel.set_xticks(range(0, len(labels), every), labels[::every], rotation=90 if is_crowded else 0)
    panel.set(xlabel=key, xlim=(-0.5, len(labels) - 0.5))
