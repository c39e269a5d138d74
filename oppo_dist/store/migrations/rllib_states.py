"""Upgrading the state in an RLlib checkpoint."""

from collections.abc import Callable
from typing import Any

from oppo_actors.fields import Flat
from oppo_dist.store.migrations.settings import values_of_changed_defaults
from oppo_dist.store.names import CONFIG


def upgraded_state(state: dict[str, Any], read_settings: Callable[[bytes], Flat]) -> dict[str, Any]:
    """Add `kept_defaults` to a state that lacks them. An RLlib config holds only what its user chose.

    `read_settings` parses the `config.yaml` among the files of the state's run.
    """
    if "kept_defaults" in state:
        return state
    config = state["run"].get(CONFIG)  # An algorithm that was saved before its first iteration has no files.
    return state | {"kept_defaults": values_of_changed_defaults(read_settings(config)) if config else {}}
