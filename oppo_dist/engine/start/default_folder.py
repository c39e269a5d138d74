"""The folder of a run, and its name when the user gives no `--out`."""

import hashlib
import os
import re

from oppo_actors.sources import split_reference
from oppo_dist.config.experiment import experiment_json
from oppo_dist.config.references import ENV_FILE
from oppo_dist.config.resolve import Resolved
from oppo_dist.engine.start.branching import PARENT_KEYS
from oppo_dist.store.folder import Folder


def run_folder(config: Resolved, out: str | os.PathLike[str] | Folder | None) -> Folder:
    """Return `out`, or else a folder named for the experiment, so that the same command resumes the same run."""
    if out is None:
        return Folder(f"runs/{_readable_name(config)}-{_experiment_hash(config)[:6]}")
    return out if isinstance(out, Folder) else Folder(out)


def _readable_name(config: Resolved) -> str:
    experiment = config.experiment
    env = split_reference(experiment.env)[1] if ENV_FILE in config.sources else experiment.env
    bonus = split_reference(experiment.bonus.name)[1]
    algo = split_reference(experiment.algo)[1]
    return re.sub(r"[^\w-]+", "_", f"{algo}-{bonus}-{env}-seed{experiment.seed}")


def _experiment_hash(config: Resolved) -> str:
    """Hash the settings that are not at their field's default.

    A parent or a search counts by its name and not by its content, so that the folder is found again when it is gone.
    """
    hashes = {"parent_sha256", "search_sha256"}
    changed = config.experiment.model_dump(mode="json", exclude_defaults=True, exclude=hashes)
    names = {key: config.settings[key] for key in (*PARENT_KEYS, "restart_from") if config.settings.get(key)}
    return hashlib.sha256(experiment_json(changed | names).encode()).hexdigest()
