"""Keeps all drivers but one from changing a folder on a disk, even where file locks do not reach across machines.

The holder has a private subfolder in `.drivers/`. Each of its writes is a rename out of that subfolder, and each of its
deletions a rename into it. A successor removes the subfolder before it reads anything. From then on the file system
itself refuses the old holder's changes, wherever that one was paused.
"""

import errno
import hashlib
import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from oppo_dist.store.heartbeat import Heartbeat, in_use, wait_out_holder

DRIVERS = ".drivers"
LEASE_SECONDS = 30.0
"""A holder on another machine that has been silent for this long is taken for dead."""
_BEAT = ".beat"


@contextmanager
def private_subfolder(folder: Path, descriptor: int) -> Iterator[Path]:
    """Take the folder, and yield the holder's subfolder. The caller has the file lock on `descriptor`, the folder's."""
    for holder in _holders(folder):
        if not _is_of_this_machine(holder):  # Otherwise the file lock has shown that it is dead.
            wait_out_holder(partial(_last_beat, holder), folder, LEASE_SECONDS)
        _evict(holder)
    own = _claim(folder)
    heartbeat = Heartbeat(lambda: _beat(own), LEASE_SECONDS)
    try:
        yield own
    finally:
        heartbeat.stop()
        # The descriptor finds the folder even if it was moved.
        shutil.rmtree(own.relative_to(folder), ignore_errors=True, dir_fd=descriptor)
        with suppress(OSError):  # It may hold a successor's subfolder.
            os.rmdir(DRIVERS, dir_fd=descriptor)


def is_held_from_elsewhere(folder: Path) -> bool:
    """Return whether a driver on another machine has lately shown that it is alive."""
    for holder in _holders(folder):
        with suppress(OSError):
            if not _is_of_this_machine(holder) and time.time() - (holder / _BEAT).stat().st_mtime < LEASE_SECONDS:
                return True
    return False


def machine_id() -> str:
    """Return a name for the running kernel, among whose processes a file lock always holds."""
    try:
        name = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        name = socket.gethostname()
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def _holders(folder: Path) -> list[Path]:
    try:
        return list((folder / DRIVERS).iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _is_of_this_machine(holder: Path) -> bool:
    return holder.name.startswith(machine_id())


def _claim(folder: Path) -> Path:
    """Make the subfolder. A rename cannot replace a folder that holds anything, so of two claims only one succeeds."""
    name = f"{machine_id()}-{secrets.token_hex(8)}"
    claim = folder / f"{DRIVERS}-{name}"
    try:
        (claim / name).mkdir(parents=True)
        _beat(claim / name)
        claim.rename(folder / DRIVERS)
    except OSError as error:
        shutil.rmtree(claim, ignore_errors=True)
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            raise in_use(folder) from None
        raise
    return folder / DRIVERS / name


def _evict(holder: Path) -> None:
    """Remove a holder's subfolder. Renaming it would not do, since an NFS client's handle on it would stay valid."""
    if holder.is_dir():
        with suppress(FileNotFoundError):  # If it has woken and is still there, the claim fails.
            shutil.rmtree(holder)
    else:
        holder.unlink(missing_ok=True)


def _beat(holder: Path) -> None:
    with os.fdopen(os.open(holder / _BEAT, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:  # Truncated, it is no beat.
        file.write(b"%020d\n" % time.time_ns())


def _last_beat(holder: Path) -> bytes:
    try:
        return (holder / _BEAT).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""
