"""`oppo-dist study`: listing the presets, or planning a study and then describing or training it.

The dry run and training load torch, so they are imported only once the study has been accepted.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from oppo_actors.fields import Flat
from oppo_dist.api.config import Config
from oppo_dist.cli.listing.parts import study_presets
from oppo_dist.cli.listing.sections import print_sections
from oppo_dist.config.placement import URI
from oppo_dist.errors import InputError, RunFailed, many
from oppo_dist.status.display import failure_lines, study_progress_line, study_size_line
from oppo_dist.status.live_display import LiveStudyDisplay
from oppo_dist.store.folder import Folder
from oppo_dist.store.study_index import is_study
from oppo_dist.study.planning.continuing import continued_study
from oppo_dist.study.planning.expansion import plan_study
from oppo_dist.study.planning.planned import Study
from oppo_dist.study.reading.definition import preset_names, read_definition
from oppo_dist.study.reading.values import normalized_name


@dataclass(frozen=True)
class StudyRequest:
    """The arguments of `oppo-dist study`."""

    source: str | None
    """A study file, a preset or a study's folder."""
    out: str | None
    flags: Flat
    """The values of `--envs`, `--seeds` and `--frames`, where they are given."""
    settings: Flat
    """The settings of `--set`."""
    address: str | None
    parallel: int | None
    runs_per_gpu: int | None
    dry_run: bool
    doctor: bool


def study_command(request: StudyRequest) -> None:
    if request.source is None and request.out is None:
        if request.flags or request.settings or request.dry_run or request.doctor:
            raise InputError("name a study's file, a preset or a study's folder; `oppo-dist study` lists the presets")
        print_sections(study_presets())
        return
    study, folder = _plan(request)
    if request.dry_run:
        from oppo_dist.cli.study_dry_run import print_dry_run

        print_dry_run(study, folder, request.runs_per_gpu)
    elif folder is None:
        raise InputError("a study needs a folder; add --out, such as --out studies/first")
    else:
        _train(study, folder, request)


def _plan(request: StudyRequest) -> tuple[Study, Folder | None]:
    """Return the study of a file or a preset, or the one that a folder holds, and the folder that it goes into."""
    source = request.source
    out = Folder(request.out) if request.out else None
    if source is not None and not _names_folder(source, has_out=out is not None):
        definition = read_definition(source, request.flags, request.settings)
        return plan_study(definition), out

    folder = Folder(source or request.out or "")
    if not is_study(folder):
        raise InputError(f"{folder} holds no study to continue; name a study's file or a preset too")
    if out is not None and os.path.normpath(str(out)) != os.path.normpath(str(folder)):
        raise InputError(f"a study is continued in its own folder; leave out --out, or copy {folder} there first")
    return continued_study(folder, request.flags, request.settings), folder


def _names_folder(source: str, has_out: bool) -> bool:
    """Return whether `source` is a study's folder, and not a file or a preset.

    A folder may have the name of its preset. With `--out` that name means the preset, so a command can be repeated.
    """
    if normalized_name(source) in preset_names():
        return not has_out and is_study(Folder(source))
    return bool(URI.match(source)) or Path(source).expanduser().is_dir()


def _train(study: Study, folder: Folder, request: StudyRequest) -> None:
    """Train the study while showing its progress. Raise if it was interrupted or some runs failed."""
    from oppo_dist.cli.doctor import print_findings
    from oppo_dist.doctor.request import request_before
    from oppo_dist.study.driver import run_study
    from oppo_dist.study.running.allocation import SchedulingOptions

    def run_doctor_if_asked(configs: Collection[Config]) -> None:
        if request.doctor:
            print_findings(request_before(configs, folder, request.address, is_study=True))

    print(f"{study_size_line(study.index)}, into {folder}", flush=True)
    options = SchedulingOptions(request.address, request.parallel, request.runs_per_gpu)
    display = LiveStudyDisplay()
    with display.live:
        state = run_study(study, folder, options, display.show, run_doctor_if_asked)

    index = state.study.index
    progress = state.progress
    failures = failure_lines(index, progress)
    print(study_progress_line(index, progress), *failures, sep="\n", flush=True)
    if any(run.state not in ("done", "failed") for run in progress.values()):
        print("interrupted; the same command resumes the study", flush=True)
        raise KeyboardInterrupt
    if failures:
        raise RunFailed(f"{len(failures):,} of {many(len(progress), 'run')} failed; the same command tries them again")
    print(f"results are in {folder}")
