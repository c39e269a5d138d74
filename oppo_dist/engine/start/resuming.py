"""The checks of whether a config may begin in a folder, or continue the run there. Nothing here writes."""

import shlex
from contextlib import suppress
from pathlib import Path

from oppo_actors.fields import Flat
from oppo_actors.sources import modules_folder
from oppo_dist.config.derived import is_spelled_out
from oppo_dist.config.experiment import difference_lines, differences
from oppo_dist.config.references import checksum_key, stored_files
from oppo_dist.config.resolve import Resolved
from oppo_dist.errors import Damaged, InputError
from oppo_dist.store.checkpoints import KEPT, Checkpoint, kept_name
from oppo_dist.store.config_file import read_settings
from oppo_dist.store.folder import Folder
from oppo_dist.store.names import CONFIG
from oppo_dist.store.reader import StoredRun

_CHOOSE_ANOTHER_FOLDER = "choose an empty or a new folder for --out"


def check_unused(folder: Folder, settings: Flat) -> None:
    """Refuse a new run's folder unless it is empty, or holds only the `config.yaml` that the run would write."""
    if folder.is_local and Path(str(folder)).is_file():
        raise InputError(f"{folder} is a file; {_CHOOSE_ANOTHER_FOLDER}")
    names = folder.names()
    holds_only_own_config = names == [CONFIG] and _config_file_matches(folder, settings)
    if names and not holds_only_own_config:
        raise InputError(f"{folder} holds other files, such as {names[0]}, and no run; {_CHOOSE_ANOTHER_FOLDER}")


def check_replaceable(config: Resolved, stored: StoredRun) -> None:
    """Refuse another experiment in a run's folder, unless that run never finished a round and no edit would be lost."""
    if stored.has_work:
        raise InputError(
            f"{stored.folder} holds a different experiment:{_describe_differences(config, stored)}\n"
            f"Choose another --out, or continue that run with: {_command_that_continues(stored)}"
        )
    _check_files_unedited(config, stored)


def checked_checkpoint(config: Resolved, stored: StoredRun) -> Checkpoint | None:
    """Return the checkpoint to resume from, or None, after checking every file that the resumed run relies on."""
    _check_files_unedited(config, stored)
    checkpoint = stored.resume_point()
    if checkpoint is None:
        return None
    assert checkpoint.record is not None
    for budget in checkpoint.kept_budgets:
        if budget in config.placement.keep_at or stored.folder.exists(f"{KEPT}/{kept_name(budget)}"):
            try:
                stored.checkpoints.kept_weights(checkpoint.record.kept, budget)
            except Damaged as error:
                raise Damaged(f"{error}. Restore it, or delete it and take {budget} out of keep_at") from None
    return checkpoint


def _describe_differences(config: Resolved, stored: StoredRun) -> str:
    """Return an indented line for each way in which the config is not the stored experiment."""
    differing = differences(stored.settings, config.settings)
    lines = ""
    for file in stored_files(stored.settings):
        if file in config.sources and checksum_key(file) in differing:
            del differing[checksum_key(file)]  # Two checksums would tell the user nothing.
            lines += f"\n  the {file.removesuffix('.py')} file was edited; the run's own copy is {file}"
            if stored.folder.names(modules_folder(file)):
                lines += f". That includes the modules that it imports, whose copies are in {modules_folder(file)}/"
            elif config.sources[file].modules:
                lines += f". That run has no copy of {', '.join(config.sources[file].modules)}, which it now imports"
    has_two_parents = "parent_sha256" in differing and all(differing["parent_sha256"])
    if has_two_parents:
        lines += f"\n  start_from has other weights than this run began with; train from its {CONFIG} to go on with it"
    if "search_sha256" in differing and all(differing["search_sha256"]):
        lines += "\n  restart_from has another archive than this run began with"
    return lines + difference_lines(differing, "there", "now")


def _command_that_continues(stored: StoredRun) -> str:
    out = shlex.quote(str(stored.folder))
    if stored.folder.is_local:
        config_file = shlex.quote(str(Path(str(stored.folder), CONFIG)))
        return f"oppo-dist train {config_file} --out {out}"
    code = [path for file in stored_files(stored.settings) for path in stored.code_texts(file)]
    files = " and ".join([CONFIG, *code])
    return f"oppo-dist train {CONFIG} --out {out}, once you have downloaded its {files}"


def _check_files_unedited(config: Resolved, stored: StoredRun) -> None:
    """Refuse if the user edited `config.yaml` or a copy of their code, and this start would overwrite the edit."""
    folder = stored.folder
    in_file = stored.file_settings
    if in_file is not None and differences(in_file, stored.settings) and differences(in_file, config.settings):
        raise Damaged(f"{CONFIG} in {folder} was edited, and would be overwritten; train from it, or delete it")

    for file in sorted({*stored_files(stored.settings), *config.sources}):
        new_texts = config.sources[file].files(file) if file in config.sources else {}
        own_texts = {}
        with suppress(Damaged):
            if own := stored.source(file):
                own_texts = own.files(file)
        for path, text in stored.code_texts(file).items():
            if text not in (own_texts.get(path), new_texts.get(path)):
                raise Damaged(f"{path} in {folder} is not the run's own copy, and would be overwritten; move it away")


def _config_file_matches(folder: Folder, settings: Flat) -> bool:
    """Return whether the folder's `config.yaml` was written by a run of the experiment in `settings`."""
    try:
        in_file = read_settings(folder) or {}
    except Damaged:
        return False
    return is_spelled_out(in_file) and not differences(in_file, settings)
