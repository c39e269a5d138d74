"""The run folder inside an RLlib checkpoint, which `load_run` and the command line can open."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import yaml
from pyarrow import fs

from oppo_dist.config.keys import Flat, flatten
from oppo_dist.errors import InputError
from oppo_dist.store.run_files import CONFIG, SUMMARY, settings_yaml

RUN = "run"
Location = tuple[fs.FileSystem, str]


def locate(path: str | os.PathLike[str], filesystem: fs.FileSystem | None) -> Location:
    """RLlib itself takes no relative path."""
    if filesystem is not None:
        return filesystem, os.fspath(path).rstrip("/")
    if "://" in os.fspath(path):
        return fs.FileSystem.from_uri(os.fspath(path).rstrip("/"))
    return fs.LocalFileSystem(), str(Path(path).expanduser().resolve())


def settings_of(files: Mapping[str, bytes]) -> Flat:
    return flatten(yaml.safe_load(files[CONFIG]))


def as_finished(files: dict[str, bytes], frames: int) -> dict[str, bytes]:
    """As if `frames` had been the budget."""
    if not files:
        return files
    summary = json.loads(files[SUMMARY]) | {"status": "done", "budget_frames": frames}
    return files | {
        CONFIG: settings_yaml(settings_of(files) | {"frames": frames}).encode(),
        SUMMARY: json.dumps(summary, indent=2).encode() + b"\n",
    }


def write_run(location: Location, files: Mapping[str, bytes], marker: str) -> None:
    """Replace the run of an earlier checkpoint, which is a folder that holds `marker`. Its files go last."""
    filesystem, root = location
    before = _names(location)
    if before and filesystem.get_file_info(f"{root}/{marker}").type == fs.FileType.NotFound:
        raise InputError(f"{root}/{RUN} holds files that are no checkpoint's; choose another path")
    for name in sorted(files, key=lambda name: name.endswith("manifest.json")):
        path = f"{root}/{RUN}/{name}"
        filesystem.create_dir(path.rpartition("/")[0])
        with filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(files[name])
    for name in set(before) - set(files):
        filesystem.delete_file(f"{root}/{RUN}/{name}")
    for info in sorted(_entries(location), key=lambda info: -len(info.path)):
        if not info.is_file and not filesystem.get_file_info(fs.FileSelector(info.path, allow_not_found=True)):
            filesystem.delete_dir(info.path)


def read_run(location: Location) -> dict[str, bytes]:
    return {name: read_file(location, f"{RUN}/{name}") for name in _names(location)}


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
