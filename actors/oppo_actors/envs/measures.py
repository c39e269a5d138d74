"""Measures: what a family of environments reports besides rewards, such as rooms, cells or goals.

A family declares a mapping from each measure's name to its kind. The run's tables then get columns of those names,
with no other code knowing what they mean. The agent never sees a measure.
"""

from collections.abc import Mapping
from dataclasses import dataclass

MeasureValue = float | list[int] | None
"""What one episode has for a measure: a number, a list of ids, or None if that is unknown."""


@dataclass(frozen=True)
class Place:
    """Where the agent is after each step, as an integer id. The run counts the distinct places that it has reached."""

    singular: str
    """The word for one place, such as "room". Lists of ids are stored under this word with `_ids` after it."""


@dataclass(frozen=True)
class EpisodePlace(Place):
    """A place that is also counted and listed for each episode, from the episode's first frame on."""

    limit: int
    """All ids are below this number."""


@dataclass(frozen=True)
class FinalNumber:
    """A number that the environment gives at an episode's end, such as the goal that was reached."""


@dataclass(frozen=True)
class Achievement(FinalNumber):
    """How many times an episode did one thing, such as collecting wood. A count above 0 unlocks the achievement."""

    title: str
    """Its name for people, such as "Collect wood"."""


@dataclass(frozen=True)
class FinalIds:
    """A list of ids that the environment gives at an episode's end, such as the cells that were visited."""

    singular: str
    """As in `Place`."""


Measure = Place | FinalNumber | FinalIds
Measures = Mapping[str, Measure]

NO_MEASURES: Measures = {}
CELLS: Measures = {"cells": FinalIds("cell")}
"""The measure of grid worlds. Reports draw heat maps from it."""


def places_among(measures: Measures) -> dict[str, Place]:
    return {name: measure for name, measure in measures.items() if isinstance(measure, Place)}


def episode_places_among(measures: Measures) -> dict[str, EpisodePlace]:
    return {name: measure for name, measure in measures.items() if isinstance(measure, EpisodePlace)}


def achievements_among(measures: Measures) -> dict[str, Achievement]:
    return {name: measure for name, measure in measures.items() if isinstance(measure, Achievement)}


def ids_name(measure: Place | FinalIds) -> str:
    """Return the name under which lists of the measure's ids are stored, such as `room_ids`."""
    return f"{measure.singular}_ids"


def episode_columns(measures: Measures, values: Mapping[str, MeasureValue]) -> dict[str, MeasureValue]:
    """Return an episode's columns in the episode table. A list of ids gives two: its length, and the list."""
    columns: dict[str, MeasureValue] = {}
    for name, value in values.items():
        measure = measures[name]
        if isinstance(measure, FinalNumber):
            columns[name] = value
        else:
            columns[name] = len(value) if isinstance(value, list) else None
            columns[ids_name(measure)] = value
    return columns
