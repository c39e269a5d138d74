"""A run's `config.yaml` and `summary.json`."""

import json
import platform
from contextlib import suppress
from importlib import metadata
from typing import Any

import yaml

from oppo_dist.config.keys import Flat, flatten, nest
from oppo_dist.errors import InputError
from oppo_dist.store.folder import Folder

FORMAT = 1
CONFIG, SUMMARY = "config.yaml", "summary.json"
_LIBRARIES = ("oppo-dist", "torch", "numpy", "ale-py", "gymnasium", "opencv-python-headless", "numba", "ray")
_FIRST_KEYS = ("algo", "env", "frames", "seed")


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # Ray, on a machine that only runs inline.
            versions[library] = metadata.version(library)
    return versions


def read_settings(folder: Folder) -> Flat:
    if not folder.exists(CONFIG):
        raise InputError(f"{folder} is not a run: it has no {CONFIG}")
    try:
        return flatten(yaml.load(folder.read(CONFIG), yaml.CSafeLoader))
    except (yaml.YAMLError, AttributeError) as error:
        raise InputError(f"{CONFIG} in {folder} is damaged: {error}") from error


def write_settings(folder: Folder, settings: Flat) -> None:
    folder.write(CONFIG, settings_yaml(settings).encode())


def settings_yaml(settings: Flat) -> str:
    order = sorted(settings, key=lambda key: _FIRST_KEYS.index(key) if key in _FIRST_KEYS else 4 + ("." in key))
    shown = {
        key: "auto" if key in ("actors", "learner_threads") and not settings[key] else settings[key] for key in order
    }
    return yaml.dump(nest(shown), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_summary(folder: Folder) -> dict[str, Any]:
    """Empty if the run ended before it wrote one."""
    try:
        summary = json.loads(folder.read(SUMMARY)) if folder.exists(SUMMARY) else {}
    except ValueError as error:
        raise InputError(
            f"{SUMMARY} in {folder} is damaged: {error}. Delete it, and resuming writes it anew"
        ) from error
    if summary.get("format", FORMAT) > FORMAT:
        raise InputError(f"{folder} has format {summary['format']}, and this release reads up to {FORMAT}; upgrade it")
    return summary


def write_summary(folder: Folder, summary: dict[str, Any]) -> None:
    folder.write(SUMMARY, json.dumps({"format": FORMAT} | summary, indent=2).encode() + b"\n")


class _Dumper(yaml.SafeDumper):
    """Writes a map as its rows."""


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)
