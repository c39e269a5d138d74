"""The public `Config`: a run's settings, from keywords or a YAML file."""

import copy
import os
from pathlib import Path
from typing import Any, Self

from oppo_actors.fields import Flat
from oppo_dist.config.derived import PINNED, is_spelled_out
from oppo_dist.config.experiment import differences, experiment_settings
from oppo_dist.config.keys import describe_unknown, flatten, nest, setting_fields
from oppo_dist.config.parsing import with_absolute_paths
from oppo_dist.config.placement import RAY_ONLY, Placement
from oppo_dist.config.references import REFERENCE_KEYS, checksum_prefix
from oppo_dist.config.resolve import Resolved, resolve
from oppo_dist.config.user_files import read_yaml
from oppo_dist.config.values import read_value
from oppo_dist.store.migrations.settings import upgraded_settings
from oppo_dist.user_code import exit_is_failure


class Config:
    """A run's settings, checked and with every default filled in. Bad ones raise `InputError` at once.

    The keys are those of a YAML file, and `preset` names a starting point:

        Config(algo="oppo", env="Frostbite", frames="10M", bonus="rnd", oppo={"beta": 2})

    Two configs are equal when they resolve alike, however they were spelled.

    Public: the constructor, `from_file`, `replace`, `to_dict`, `config["oppo.beta"]`, `in`, `==` and pickling.
    """

    def __init__(self, /, **settings: Any) -> None:
        given = _flat_settings(settings, Path.cwd())
        with exit_is_failure():  # Resolving runs the user's files, and builds an environment.
            self.resolved = resolve(given)
        self._given = copy.deepcopy(given)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], /, **overrides: Any) -> Self:
        """Read a YAML file, with `overrides` on top. Paths inside the file are relative to it."""
        in_file = _flat_settings(read_yaml(Path(path)), Path(path).parent)
        changes = flatten(overrides)
        if experiment_settings(changes) and is_spelled_out(in_file):
            # The file's derived values must follow the changes, and only its own experiment shows which those are.
            # Most of its placement is left out of that, since it may not suit this machine.
            needed_keys = "frames", "start_from", "start_from_method", "restart_from"
            needed = {key: in_file[key] for key in needed_keys if key in in_file}
            unchanged = cls(**experiment_settings(in_file), **needed)
            in_file = _without_derived(in_file, unchanged.resolved, changes)
        return cls(**_with_overrides(in_file, changes))

    def replace(self, /, **changes: Any) -> Self:
        """Return a new config. Defaults that follow from a changed setting change with it."""
        changes = flatten(changes)
        given = self._given
        if experiment_settings(changes) and is_spelled_out(given):
            given = _without_derived(given, self.resolved, changes)
        return type(self)(**_with_overrides(given, changes))

    def to_dict(self) -> dict[str, Any]:
        """Return every setting that has an effect, nested as in `config.yaml`, so without `address` and `redis`."""
        return nest(copy.deepcopy(self.resolved.portable(self.resolved.settings)))

    def __getitem__(self, key: str) -> Any:
        if key in self:
            return copy.deepcopy(self.resolved.settings[key])
        known = setting_fields()
        raise KeyError(f"{key} has no effect here" if key in known else describe_unknown(str(key), known))

    def __contains__(self, key: str) -> bool:
        return key in self.resolved.settings

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Config):
            return NotImplemented
        # Unlike `==`, `differences` also sees the order of the keys within a user's own arguments.
        return self.resolved == other.resolved and not differences(self.resolved.settings, other.resolved.settings)

    def __hash__(self) -> int:
        settings = self.resolved.settings
        return hash(frozenset((key, value) for key, value in settings.items() if isinstance(value, str | int | float)))

    def __repr__(self) -> str:
        shown = dict(self._given)
        if "redis" in shown:
            shown["redis"] = self["redis"]  # The resolved value has no password.
        return f"Config({', '.join(f'{key}={value!r}' for key, value in nest(shown).items())})"


def _flat_settings(nested: dict[str, Any], folder: Path) -> Flat:
    """Return flat settings with absolute paths. A copy of an earlier release's `config.yaml` still gives that run."""
    settings = flatten(nested)
    if is_spelled_out(settings):
        settings = upgraded_settings(settings)
    return with_absolute_paths(settings, folder)


def _without_derived(settings: Flat, resolved: Resolved, changes: Flat) -> Flat:
    """Return spelled-out settings without the derived values, and without the placement's defaults."""
    left_out = resolved.derived | {PINNED}
    if changes.keys() & {"env", "network", "pictures"} and settings.get("precision") == "bf16":
        left_out |= {"precision"}  # A run stores what `auto` came to, and another network may have no bf16.
    kept = {key: value for key, value in settings.items() if key not in left_out}
    return {key: value for key, value in kept.items() if not _is_placement_default(key, value)}


def _is_placement_default(key: str, value: Any) -> bool:
    return key in Placement.model_fields and read_value(key, value) == Placement.model_fields[key].default


def _with_overrides(settings: Flat, overrides: Flat) -> Flat:
    """Return the settings with `overrides` on top, and without those that only went with an overridden value."""
    dropped: set[str] = set()
    if str(overrides.get("runtime")).strip().lower() == "inline":  # So that a Ray run's config can be tried inline.
        dropped.update(RAY_ONLY)
    if "start_from" in overrides:
        dropped.update(("parent_sha256", "start_from_method"))
    if "restart_from" in overrides:
        dropped.add("search_sha256")
    of_replaced_files = tuple(checksum_prefix(key) for key in REFERENCE_KEYS if key in overrides)
    dropped.update(key for key in settings if key.startswith(of_replaced_files))
    return {key: value for key, value in settings.items() if key not in dropped} | overrides
