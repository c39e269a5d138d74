"""Reading and writing a run's `summary.json`."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from oppo_dist.store.documents import checksummed_json, reading
from oppo_dist.store.folder import Folder
from oppo_dist.store.names import SUMMARY, SUMMARY_ADVICE
from oppo_dist.store.record import FORMAT

_LIBRARIES = ("oppo-dist", "torch", "numpy", "ale-py", "gymnasium", "opencv-python-headless", "numba", "ray")


def library_versions(of_environment: Sequence[str] = ()) -> dict[str, str]:
    """Return the versions of Python and of the libraries that can affect a run, for the summary's `versions`.

    `of_environment` are those that only this run's environment uses.
    """
    versions = {"python": platform.python_version()}
    for library in (*_LIBRARIES, *of_environment):
        with suppress(metadata.PackageNotFoundError):  # Ray, on a machine that only runs inline.
            versions[library] = metadata.version(library)
    return versions


def read_summary(folder: Folder) -> dict[str, Any]:
    """Return the checked content of `summary.json`, or an empty dict if there is no such file."""
    data = folder.read_if_there(SUMMARY)
    if data is None:
        return {}
    with reading(data, f"{SUMMARY} in {folder}", SUMMARY_ADVICE, "is damaged, or is not a run's") as summary:
        _Summary.model_validate(summary)
    return summary


def write_summary(folder: Folder, summary: dict[str, Any]) -> None:
    folder.write(SUMMARY, checksummed_json({"format": FORMAT} | summary))


class _Summary(BaseModel):
    """The types of the summary's fields that readers rely on."""

    model_config = ConfigDict(strict=True)

    format: int
    status: Literal["running", "done", "interrupted", "failed"]
    frames: NonNegativeInt
    episodes: NonNegativeInt = 0
    rounds: NonNegativeInt = 0
    budget_frames: NonNegativeInt = 0
    checkpoint_frames: NonNegativeInt | None = None
    first_reward_frames: NonNegativeInt | None = None
    score: float | None = None
    frames_per_second: float | None = None
    restarts: NonNegativeInt = 0
    recoveries: NonNegativeInt = 0
    versions: dict[str, str] = {}
    actor_processors: list[str] = []
    changes: list[dict[str, Any]] = []
    failures: list[dict[str, Any]] = []
    warnings: list[str] = []
