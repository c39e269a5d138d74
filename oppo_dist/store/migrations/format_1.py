"""Reading runs of format 1, which recorded neither their experiment nor the extent of their tables."""

import hashlib
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from oppo_actors.fields import Flat
from oppo_dist.errors import Damaged
from oppo_dist.store import tables
from oppo_dist.store.checkpoints import KEPT, KEPT_NAME, Checkpoint
from oppo_dist.store.folder import Folder
from oppo_dist.store.names import CONFIG, SUMMARY, SUMMARY_ADVICE
from oppo_dist.store.record import Extent, Record

_COUNTERS = ("rounds", "frames", "steps", "updates", "episodes")
_LAST_KEYS = {"ppo": "ppo.normalize_advantages", "oppo": "oppo.eta2", "rainbow": "rainbow.noisy"}
ROW_COUNTERS = {"episodes": "episodes", "metrics": "rounds"}
"""This names, for each table, the field of `Totals` that counts its rows."""


def read_parts(folder: Folder, name: str, frames: int, rows: int) -> dict[str, pa.Table]:
    """Return a table's rows up to `frames`, by file, and raise `Damaged` if there are fewer than `rows`."""
    parts = {}
    for file in tables.part_names(folder, name):
        if tables.first_frames(file) <= frames:
            part = tables.read_part(folder, f"{name}/{file}")
            parts[file] = part[: np.count_nonzero(part["frames"].to_numpy() <= frames)]
    if (found := sum(map(len, parts.values()))) < rows:
        where = f"{name}/{max(parts, default='')}"
        raise Damaged(f"rows are missing from {where} in {folder}: it has {found:,} of {rows:,}. {tables.RESTORE}")
    return parts


def check_complete(folder: Folder, settings: Flat) -> None:
    """Refuse a truncated `config.yaml`. It may still be valid YAML, but lacks the key that was written last."""
    if (last := _LAST_KEYS.get(settings["algo"], "algo")) not in settings:
        raise Damaged(f"{CONFIG} in {folder} is incomplete: it has no {last}. Restore it")


def asked_frames(settings: Flat, summary: dict[str, Any]) -> int:
    """Return the budget of the last start: that of `config.yaml`, unless the file has been edited since."""
    frames, budget = settings["frames"], summary.get("budget_frames")
    if not budget or not summary.get("rounds"):
        return frames
    return frames if budget - summary["frames"] // summary["rounds"] < frames <= budget else budget


def summary_at(folder: Folder, summary: dict[str, Any], newest: Checkpoint) -> dict[str, Any]:
    """Return the summary, brought up to the checkpoint if its driver was killed between writing the two."""
    totals = {name: getattr(newest.totals, name) for name in _COUNTERS}
    totals["score"] = newest.totals.score_last_100 if newest.totals.recent_scores else None
    if summary["frames"] < newest.totals.frames and summary["status"] == "running":
        return summary | totals
    if summary["frames"] == newest.totals.frames:
        for name, value in totals.items():
            if repr(summary.get(name, value)) != repr(value):
                raise Damaged(
                    f"{SUMMARY} in {folder} gives {name} as {summary[name]}, and {newest.path}/manifest.json as "
                    f"{value}. {SUMMARY_ADVICE}"
                )
    return summary


def kept_checksums(folder: Folder, frames: float = math.inf) -> dict[str, str]:
    names = [name for name in folder.names(KEPT) if KEPT_NAME.fullmatch(name) and int(name[:15]) <= frames]
    return {name: hashlib.sha256(folder.read(f"{KEPT}/{name}")).hexdigest() for name in names}


def completed(folder: Folder, checkpoint: Checkpoint, settings: Flat) -> Checkpoint:
    """Return the checkpoint with the `Record` that it would have today."""
    frames, extents = checkpoint.totals.frames, dict[str, Extent]()
    for name, counter in ROW_COUNTERS.items():
        parts = read_parts(folder, name, frames, getattr(checkpoint.totals, counter))
        extents[name] = {file: tables.describe(part) for file, part in parts.items()}
    return replace(checkpoint, format=1, record=Record(settings, extents, kept_checksums(folder, frames)))
