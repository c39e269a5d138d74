"""The keys of `log_info` become the episode table's `info_KEY` columns, each of numbers or of text."""

import logging
from collections.abc import Sequence

import pyarrow as pa

from oppo_actors.envs.info_values import InfoValues

PREFIX = "info_"
PATIENCE = 100
"""A key that is absent from this many episodes is probably misspelled."""

log = logging.getLogger(__name__)


class InfoColumns:
    """A column has the type of its first value. `episodes` are the run's rows so far."""

    def __init__(self, keys: Sequence[str], episodes: pa.Table) -> None:
        self._keys, self._episodes, self._mixed = keys, 0, set[str]()
        known = {field.name: field.type for field in episodes.schema if not pa.types.is_null(field.type)}
        self._is_text = {key: pa.types.is_string(known[PREFIX + key]) for key in keys if PREFIX + key in known}

    def row(self, values: InfoValues) -> dict[str, float | str | None]:
        row = {PREFIX + key: self._typed(key, values[key]) if key in values else None for key in self._keys}
        self._episodes += 1
        if self._episodes == PATIENCE:
            self._warn_of_absent_keys()
        return row

    def close(self) -> None:
        if 0 < self._episodes < PATIENCE:
            self._warn_of_absent_keys()

    def _typed(self, key: str, value: float | str) -> float | str | None:
        if self._is_text.setdefault(key, isinstance(value, str)):
            return str(value)
        if not isinstance(value, str):
            return value
        if key not in self._mixed:
            self._mixed.add(key)
            log.warning("info[%r] was a number and is now %r; such values are null in %s", key, value, PREFIX + key)
        return None

    def _warn_of_absent_keys(self) -> None:
        for key in self._keys:
            if key not in self._is_text:
                log.warning("log_info names %r, which the environment's info has not held in any episode so far", key)
