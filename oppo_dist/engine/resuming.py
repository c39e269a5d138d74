"""Whether a config can start in a folder, or go on with the run there. Nothing here writes."""

import hashlib
from dataclasses import replace
from pathlib import Path

from oppo_actors.arrays import Arrays, under
from oppo_actors.devices import PLAIN_CPU
from oppo_actors.envs.base import EnvInfo
from oppo_actors.fields import Flat
from oppo_dist.config.experiment import difference_lines, differences
from oppo_dist.config.keys import SINCE_FORMAT_1
from oppo_dist.config.references import checksum_key, stored_files
from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import Damaged, InputError
from oppo_dist.store.checkpoints import KEPT, Checkpoint, kept_name
from oppo_dist.store.folder import Folder
from oppo_dist.store.reader import StoredRun
from oppo_dist.store.run_files import CONFIG, read_settings
from oppo_learners.building import build_policy

_ELSEWHERE = "choose an empty or a new folder for --out"


def check_unused(folder: Folder, settings: Flat) -> None:
    """Refuse a new run's folder unless it is empty, or holds only the `config.yaml` that the run would write."""
    if folder.is_local and Path(str(folder)).is_file():
        raise InputError(f"{folder} is a file; {_ELSEWHERE}")
    if (names := folder.names()) and not (names == [CONFIG] and _is_config_of(folder, settings)):
        raise InputError(f"{folder} holds other files, such as {names[0]}, and no run; {_ELSEWHERE}")


def as_stored(config: Resolved, stored: StoredRun) -> Resolved | None:
    """Return the config as the release that began the run read it, or None if the run is another experiment."""
    readings = [config]
    if stored.first_format == 1:  # The run may have been given today's default by name.
        readings = [replace(each, envs=each.envs.unnumbered()) for each in (config.former, config) if each]
    return next((each for each in readings if not differences(stored.settings, each.settings)), None)


def refusal_of_other_experiment(config: Resolved, stored: StoredRun) -> InputError | None:
    """Return why `config` may not replace the run, or None if it never finished a round and no edit would be lost."""
    folder, found = stored.folder, differences(stored.settings, config.settings)
    if not stored.has_work:
        _check_files_unedited(config, stored)
        return None
    edited = [file for file in stored_files(stored.settings) if file in config.sources and checksum_key(file) in found]
    lines = "".join(f"\n  the {file[:-3]} file was edited; the run's own copy is {file}" for file in edited)
    if all(found.get("parent_sha256", [None])):
        lines += f"\n  start_from has other weights than this run began with; train from its {CONFIG} to go on with it"
    lines += difference_lines({k: v for k, v in found.items() if k not in map(checksum_key, edited)}, "there", "now")
    return InputError(f"{folder} holds a different experiment; choose another --out, or match its {CONFIG}:{lines}")


def checked_checkpoint(config: Resolved, stored: StoredRun) -> Checkpoint | None:
    """Return the checkpoint from which the run goes on, once the files that it will need have been checked."""
    _check_files_unedited(config, stored)
    if (checkpoint := stored.resume_point()) is None:
        return None
    if stored.record is None:
        fitting(stored.checkpoints.weights(checkpoint), stored, config.envs.info)
    assert checkpoint.record is not None
    for budget in checkpoint.kept_budgets:
        if budget in config.placement.keep_at or stored.folder.exists(f"{KEPT}/{kept_name(budget)}"):
            try:
                stored.checkpoints.kept_weights(checkpoint.record.kept, budget)
            except Damaged as error:
                raise Damaged(f"{error}. Restore it, or delete it and take {budget} out of keep_at") from None
    return checkpoint


def fitting(weights: Arrays, stored: StoredRun, env: EnvInfo) -> Arrays:
    """Return `weights` if they fit the run's network. In format 1 only their shapes can reveal edited settings."""
    if stored.record is None:
        expected = build_policy(stored.experiment, env, PLAIN_CPU).network.state_dict()
        shapes = {name: tuple(array.shape) for name, array in under("network", weights).items()}
        if shapes != {name: tuple(tensor.shape) for name, tensor in expected.items()}:
            raise Damaged(f"{CONFIG} in {stored.folder} describes another network than the run's weights are of")
    return weights


def _check_files_unedited(config: Resolved, stored: StoredRun) -> None:
    """Refuse if the user edited `config.yaml` or a copy of their code, and this start would overwrite the edit."""
    folder, given = stored.folder, stored.file_settings
    if given is not None and differences(given, stored.settings) and differences(given, config.settings):
        raise Damaged(f"{CONFIG} in {folder} was edited, and would be overwritten; train from it, or delete it")
    own = stored_files(stored.settings)
    for file in sorted(own.keys() | config.sources.keys()):
        known = own.get(file), config.sources[file].checksum if file in config.sources else None
        if (data := folder.read_if_there(file)) is not None and hashlib.sha256(data).hexdigest() not in known:
            raise Damaged(f"{file} in {folder} is not the run's own copy, and would be overwritten; move it away")


def _is_config_of(folder: Folder, settings: Flat) -> bool:
    try:
        given = read_settings(folder) or {}
    except Damaged:
        return False
    return given.keys() | SINCE_FORMAT_1 == settings.keys() | SINCE_FORMAT_1 and not differences(given, settings)
