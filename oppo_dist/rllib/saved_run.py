"""The run folder inside an RLlib checkpoint, which `load_run` and the command line can open."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyarrow import fs

from oppo_dist.config.bonus_choice import BONUS_FILE
from oppo_dist.errors import InputError
from oppo_dist.store import checkpoints, tables
from oppo_dist.store.documents import sealed, unsealed
from oppo_dist.store.run_files import CONFIG, SUMMARY, settings_from, settings_yaml

RUN = "run"
Location = tuple[fs.FileSystem, str]

_RUN_FILE = re.compile(
    "|".join(
        [
            *map(re.escape, (CONFIG, SUMMARY, BONUS_FILE)),
            *(f"{name}/{tables.PART_NAME.pattern}" for name in tables.SCHEMAS),
            f"{checkpoints.ROOT}/{checkpoints.CHECKPOINT_NAME.pattern}/({checkpoints.FILE_NAME.pattern})",
            f"{checkpoints.PACKS}/{checkpoints.PACK_NAME.pattern}",
            f"{checkpoints.KEPT}/{checkpoints.KEPT_NAME.pattern}",
        ]
    )
)
"""No other file is read, or deleted."""


def locate(path: str | os.PathLike[str], filesystem: fs.FileSystem | None) -> Location:
    """RLlib itself takes no relative path."""
    if filesystem is not None:
        return filesystem, os.fspath(path).rstrip("/")
    if "://" in os.fspath(path):
        return fs.FileSystem.from_uri(os.fspath(path).rstrip("/"))
    return fs.LocalFileSystem(), str(Path(path).expanduser().resolve())


def as_finished(files: dict[str, bytes], frames: int) -> dict[str, bytes]:
    """As if `frames` had been the budget."""
    if not files:
        return files
    summary: dict[str, Any] = unsealed(files[SUMMARY]) | {"status": "done", "budget_frames": frames}
    if "record" in summary:
        settings = summary["record"]["settings"] = summary["record"]["settings"] | {"frames": frames}
    else:  # Restored from format 1, and not trained since.
        settings = settings_from(files[CONFIG]) | {"frames": frames}
    return files | {CONFIG: settings_yaml(settings).encode(), SUMMARY: sealed(summary)}


def write_run(location: Location, files: Mapping[str, bytes], marker: str) -> None:
    """Replace the run of an earlier checkpoint, which is a folder that holds `marker`. Its files go last."""
    filesystem, root = location
    before = _names(location)
    if before and filesystem.get_file_info(f"{root}/{marker}").type == fs.FileType.NotFound:
        raise InputError(f"{root}/{RUN} holds files that are no checkpoint's; choose another path")
    for name in sorted(files, key=lambda name: name.endswith(checkpoints.MANIFEST)):
        write_file(location, f"{RUN}/{name}", files[name])
    for name in filter(_RUN_FILE.fullmatch, set(before) - set(files)):
        filesystem.delete_file(f"{root}/{RUN}/{name}")
    for info in sorted(_entries(location), key=lambda info: -len(info.path)):
        inside = fs.FileSelector(info.path, allow_not_found=True, recursive=True)
        if not info.is_file and not filesystem.get_file_info(inside):
            filesystem.delete_dir(info.path)


def read_run(location: Location) -> dict[str, bytes]:
    return {name: read_file(location, f"{RUN}/{name}") for name in _names(location) if _RUN_FILE.fullmatch(name)}


def write_file(location: Location, name: str, data: bytes) -> None:
    filesystem, root = location
    filesystem.create_dir(f"{root}/{name}".rpartition("/")[0])
    with filesystem.open_output_stream(f"{root}/{name}", compression=None) as stream:
        stream.write(data)


def read_file(location: Location, name: str) -> bytes:
    filesystem, root = location
    try:
        with filesystem.open_input_stream(f"{root}/{name}", compression=None) as stream:
            return stream.read()
    except FileNotFoundError:
        raise InputError(f"{root} is not a checkpoint of an algorithm: it has no {name}") from None


def _names(location: Location) -> list[str]:
    return [info.path.removeprefix(f"{location[1]}/{RUN}/") for info in _entries(location) if info.is_file]


def _entries(location: Location) -> list[fs.FileInfo]:
    filesystem, root = location
    return filesystem.get_file_info(fs.FileSelector(f"{root}/{RUN}", allow_not_found=True, recursive=True))
