"""The public `Config`."""

import copy
import os
from pathlib import Path
from typing import Any, Self

from oppo_dist.config.keys import Flat, flatten, nest
from oppo_dist.config.placement import RAY_ONLY
from oppo_dist.config.resolve import anchored, resolve
from oppo_dist.config.user_files import read_yaml


class Config:
    """A run's settings, checked and with every default filled in. Bad ones raise `InputError` at once.

    The keys are those of a YAML file, and `preset` names a starting point:

        Config(algo="oppo", env="Frostbite", frames="10M", bonus="rnd", oppo={"beta": 2})

    Public: the constructor, `from_file`, `replace`, `to_dict`, and `config["oppo.beta"]`.
    """

    def __init__(self, **settings: Any) -> None:
        self._given = anchored(flatten(settings), Path.cwd())
        self.resolved = resolve(self._given)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], /, **overrides: Any) -> Self:
        """Paths inside the file are relative to it."""
        return cls(**_overridden(anchored(flatten(read_yaml(Path(path))), Path(path).parent), flatten(overrides)))

    def replace(self, **changes: Any) -> Self:
        """A new config. Defaults that follow from a changed setting change with it."""
        return type(self)(**_overridden(self._given, flatten(changes)))

    def to_dict(self) -> dict[str, Any]:
        """Every setting that has an effect, nested as in `config.yaml`."""
        return nest(copy.deepcopy(self.resolved.settings))

    def __getitem__(self, key: str) -> Any:
        return self.resolved.settings[key]

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{key}={value!r}' for key, value in nest(self._given).items())})"


def _overridden(settings: Flat, overrides: Flat) -> Flat:
    if str(overrides.get("runtime")).lower() == "inline":  # So that a Ray run's config can be tried in one process.
        settings = {key: value for key, value in settings.items() if key not in RAY_ONLY}
    return settings | overrides
