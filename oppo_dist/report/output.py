"""A report's folder lists the files that were written to it, so that the next report replaces those and no others."""

import json
import re

from oppo_dist.errors import InputError
from oppo_dist.report.parts import Files
from oppo_dist.store.folder import Folder

FORMAT = 1
MANIFEST, PAGE = "report.json", "index.html"
_OWN_NAME = re.compile(r"(figures/|tables/)?[\w-]+\.\w+")


def earlier_files(folder: Folder) -> list[str]:
    """Return the files that the last report wrote here. Refuse a folder that is neither empty nor a report."""
    if not folder.exists(MANIFEST):
        if folder.names():
            raise InputError(f"{folder} holds other files, and no report; choose an empty or a new folder for --out")
        return []
    try:
        manifest = json.loads(folder.read(MANIFEST))
        version, names = int(manifest["format"]), [name for name in manifest["files"] if _OWN_NAME.fullmatch(name)]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{MANIFEST} in {folder} is not a report's; choose another folder for --out") from error
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, and this release reads up to {FORMAT}; upgrade it")
    return names


def write_files(folder: Folder, files: Files) -> None:
    """Write the files and delete the rest of the earlier report, so that no old figure passes for a current one."""
    earlier = earlier_files(folder)
    for name in sorted(files.keys() - earlier):
        if folder.exists(name):
            raise InputError(f"{name} in {folder} is not of the last report, and would be overwritten; move it away")
    for name in earlier:
        if name not in files:
            folder.delete(name)
    folder.write(MANIFEST, json.dumps({"format": FORMAT, "files": sorted(files)}, indent=1).encode() + b"\n")
    for name, data in files.items():
        folder.write(name, data)
