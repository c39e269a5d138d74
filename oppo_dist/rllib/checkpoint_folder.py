"""Reading and writing the folder of an RLlib checkpoint.

Beside RLlib's own files it holds a whole run folder, `run/`, which `load_run` and the command line can open.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from pyarrow import fs

from oppo_dist.config.references import FILE_NAMES, MODULE_PATHS
from oppo_dist.errors import InputError
from oppo_dist.store import checkpoints, tables
from oppo_dist.store.names import CONFIG, INHERITED, RESTART_POINTS, SUMMARY

RUN_FOLDER = "run"

_RUN_FILE_PATTERNS = [
    *map(re.escape, (CONFIG, INHERITED, RESTART_POINTS, SUMMARY)),
    FILE_NAMES,
    MODULE_PATHS,
    *(f"{name}/{tables.PART_NAME.pattern}" for name in tables.SCHEMAS),
    f"{checkpoints.ROOT}/{checkpoints.CHECKPOINT_NAME.pattern}/({checkpoints.FILE_NAME.pattern})",
    f"{checkpoints.PACKS}/{checkpoints.PACK_NAME.pattern}",
    f"{checkpoints.KEPT}/{checkpoints.KEPT_NAME.pattern}",
]
_RUN_FILE = re.compile("|".join(_RUN_FILE_PATTERNS))
"""The paths of the files that a run writes. No other file under `run/` is read or deleted."""


class CheckpointFolder:
    """An RLlib checkpoint's folder, on any of pyarrow's file systems."""

    def __init__(self, path: str | os.PathLike[str], filesystem: fs.FileSystem | None) -> None:
        if filesystem is not None:
            self.filesystem = filesystem
            self.root = os.fspath(path).rstrip("/")
        elif "://" in os.fspath(path):
            self.filesystem, self.root = fs.FileSystem.from_uri(os.fspath(path).rstrip("/"))
        else:  # RLlib itself takes no relative path.
            self.filesystem = fs.LocalFileSystem()
            self.root = str(Path(path).expanduser().resolve())
        self._run = f"{self.root}/{RUN_FOLDER}"

    def write_run(self, files: Mapping[str, bytes], marker: str) -> None:
        """Write `run/`, and then delete what is left of an earlier one.

        An earlier `run/` is replaced only if it belongs to a checkpoint, which the file `marker` beside it shows.
        """
        earlier_files = self._run_files()
        if earlier_files and self.filesystem.get_file_info(f"{self.root}/{marker}").type == fs.FileType.NotFound:
            raise InputError(f"{self._run} holds files that are no checkpoint's; choose another path")
        manifests_last = sorted(files, key=lambda name: name.endswith(checkpoints.MANIFEST))
        for name in manifests_last:  # A manifest says that its checkpoint is complete.
            self.write(f"{RUN_FOLDER}/{name}", files[name])
        for name in set(earlier_files) - set(files):
            if _RUN_FILE.fullmatch(name):
                self.filesystem.delete_file(f"{self._run}/{name}")
        deepest_first = sorted(self._entries(self._run), key=lambda entry: -len(entry.path))
        for entry in deepest_first:
            if not entry.is_file and not self._entries(entry.path):
                self.filesystem.delete_dir(entry.path)

    def read_run(self) -> dict[str, bytes]:
        return {name: self.read(f"{RUN_FOLDER}/{name}") for name in self._run_files() if _RUN_FILE.fullmatch(name)}

    def write(self, name: str, data: bytes) -> None:
        self.filesystem.create_dir(f"{self.root}/{name}".rpartition("/")[0])
        with self.filesystem.open_output_stream(f"{self.root}/{name}", compression=None) as stream:
            stream.write(data)

    def read(self, name: str) -> bytes:
        try:
            with self.filesystem.open_input_stream(f"{self.root}/{name}", compression=None) as stream:
                return stream.read()
        except FileNotFoundError:
            raise InputError(f"{self.root} is not a checkpoint of an algorithm: it has no {name}") from None

    def _run_files(self) -> list[str]:
        return [info.path.removeprefix(f"{self._run}/") for info in self._entries(self._run) if info.is_file]

    def _entries(self, folder: str) -> list[fs.FileInfo]:
        return self.filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True))
