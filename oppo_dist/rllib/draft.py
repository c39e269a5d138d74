"""The engine's settings while they are being gathered from an RLlib config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from oppo_actors.fields import Count, Flat
from oppo_dist.api.config import Config
from oppo_dist.config.keys import flatten, read_value, refusals
from oppo_dist.errors import InputError

_COUNT: TypeAdapter[int] = TypeAdapter(Count)


@dataclass
class Draft:
    """The engine's settings so far, and the RLlib name behind each."""

    chosen: Mapping[str, Any]
    settings: Flat = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)

    def add(self, origin: str, settings: Flat) -> None:
        for key, value in flatten(settings).items():
            if key in self.settings and self.settings[key] != value:
                raise InputError(f"{key} is given twice, by {self.origins[key]} and by {origin}")
            self.settings[key], self.origins[key] = value, origin

    def count(self, name: str) -> int:
        """A chosen whole number, above 0."""
        with refusals(name.strip("_")):
            return _COUNT.validate_python(self.chosen[name])

    def value(self, key: str, defaults: Config) -> Any:
        return read_value(key, self.settings[key]) if key in self.settings else defaults[key]

    @property
    def learners(self) -> int:
        return max(self.chosen.get("num_learners", 0), 1)

    def batch_size(self) -> tuple[str, int] | None:
        """The batch of all learners together, and the name that gave it."""
        per_learner = "_train_batch_size_per_learner"
        if per_learner in self.chosen and "train_batch_size" in self.chosen:
            raise InputError("give train_batch_size or train_batch_size_per_learner, and not both")
        if per_learner in self.chosen:
            return per_learner[1:], self.count(per_learner) * self.learners
        return ("train_batch_size", self.count("train_batch_size")) if "train_batch_size" in self.chosen else None


@dataclass(frozen=True)
class Dialect:
    """One algorithm's part in the translation."""

    algos: tuple[str, ...]
    names: dict[str, str | None]
    """RLlib's names, each with the engine's key, or with None where `derive` deals with it."""
    fixed: dict[str, Any]
    """RLlib's options for which the engine has only this value."""
    derive: Callable[[Draft, Config], None]
    """Adds the settings that take arithmetic, given the defaults of the environment and the preset."""
