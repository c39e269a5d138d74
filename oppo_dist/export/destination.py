"""An exported file ends with a checksum of the rest, so that `export` replaces only what it wrote itself."""

import hashlib
import os
import re
from pathlib import Path

import onnx

from oppo_dist.errors import InputError
from oppo_dist.store.folder import Folder

CHECKSUM_KEY = "oppo_dist_checksum"


def sealed(model: bytes) -> bytes:
    """Add the checksum to a serialised model's metadata. Protocol buffers that are joined end to end read as one."""
    entry = onnx.StringStringEntryProto(key=CHECKSUM_KEY, value=hashlib.sha256(model).hexdigest())
    return model + onnx.ModelProto(metadata_props=[entry]).SerializeToString()


def check_destination(file: Path, run: Folder) -> None:
    """Refuse a file that cannot be written, or must not be."""
    if re.match(r"\w[\w+.-]*:/", str(file)):  # A `Path` keeps only one of a URI's slashes.
        raise InputError("FILE.onnx must be a local path, and not a URI; copy the file to the bucket afterwards")
    if file.suffix.lower() != ".onnx":
        raise InputError(f"the file's name must end in .onnx, and is {file}")
    path = _real(file)
    if run.is_local and path.is_relative_to(_real(Path(str(run)))):
        raise InputError(f"{file} is inside the run's folder, which export never changes; choose another place")
    Folder(next(parent for parent in path.parents if os.path.lexists(parent))).check_writable("")
    if os.path.lexists(path) and not (path.is_file() and os.access(path, os.R_OK) and _is_sealed(path.read_bytes())):
        raise InputError(f"{file} exists, and is not a file as export wrote it; move it away, or choose another name")


def write(file: Path, data: bytes) -> None:
    path = _real(file)
    Folder(path.parent).write(path.name, data)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path.expanduser()))  # `resolve` raises on a loop of links.


def _is_sealed(data: bytes) -> bool:
    return data == sealed(data[: -len(sealed(b""))])
