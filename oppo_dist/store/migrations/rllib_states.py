"""Upgrading the state in an RLlib checkpoint."""

from collections.abc import Callable
from typing import Any

from oppo_actors.fields import Flat
from oppo_dist.store.migrations.settings import values_of_changed_defaults
from oppo_dist.store.names import CONFIG


def upgraded_state(state: dict[str, Any], read_settings: Callable[[bytes], Flat]) -> dict[str, Any]:
    """Add `kept_defaults` to a state from before format 3.

    An RLlib config holds only what its user chose, so the defaults that have changed since are taken from the
    `config.yaml` of the state's run. `read_settings` parses that file.
    """
    if "kept_defaults" in state:
        return state
    config_file = state["run"].get(CONFIG)  # An algorithm that was saved before its first iteration has no files.
    kept_defaults = values_of_changed_defaults(read_settings(config_file)) if config_file else {}
    return state | {"kept_defaults": kept_defaults}


def upgraded_module_env(env: dict[str, Any]) -> dict[str, Any]:
    """Add `layout`, `stack` and `has_atari_frames` to the description of the environment in a saved RLModule.

    Earlier releases inferred them: frames with two axes were Atari's, and every stack had four frames.
    """
    if "layout" in env:
        return env
    frame_shape = tuple(env["frame_shape"])
    has_atari_frames = len(frame_shape) == 2
    stack = 4 if has_atari_frames or env.get("is_stacked") else 1
    default_scale = 1 / 255 if len(frame_shape) > 1 else 1.0
    layout = list(env.get("parts") or [("observation", (), default_scale, ())])
    if len(layout) == 1:  # A single part had the shape that the environment gave, before any stacking.
        name, _, scale, symbols = layout[0]
        shape = (stack, *frame_shape) if has_atari_frames else (stack * frame_shape[0], *frame_shape[1:])
        layout = [(name, shape, scale, symbols)]
    return env | {"layout": layout, "stack": stack, "has_atari_frames": has_atari_frames}
