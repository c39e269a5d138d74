"""`oppo-dist report`."""

import logging
from typing import Annotated

import typer

from oppo_dist.cli.exits import exit_statuses
from oppo_dist.errors import InputError

logger = logging.getLogger(__name__)


def report(
    sources: Annotated[
        list[str], typer.Argument(metavar="RUN_OR_STUDY...", help="Run folders, study folders, or folders of them.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="Where to write. An earlier report there is replaced.")],
    baseline: Annotated[
        str | None,
        typer.Option(metavar="LABEL", help="The method to improve on. Default: the study's, or one without a bonus."),
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="FRAMES", help="Of the moving average. Default: 1M, or a twentieth of a run under 10M."),
    ] = None,
    estimator: Annotated[
        str,
        typer.Option(metavar="per-env|papers", help="How episodes are averaged. The papers' way favours short ones."),
    ] = "per-env",
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Leave damaged runs out, with a warning, and not refuse them.")
    ] = False,
) -> None:
    """Write one HTML page, with its figures as PDF and PNG and its tables as CSV and LaTeX."""
    with exit_statuses():
        from oppo_dist.config.keys import read_value

        try:
            frames = None if window is None else read_value("frames", window)
        except InputError as error:
            raise InputError(str(error).replace("frames", "--window", 1)) from None
        from oppo_dist.report.build import write_report
        from oppo_dist.report.estimators import ESTIMATORS
        from oppo_dist.report.output import PAGE
        from oppo_dist.store.folder import Folder

        if (name := estimator.strip().lower().replace("_", "-")) not in ESTIMATORS:
            raise InputError(f"--estimator cannot be {estimator!r}; choose {' or '.join(ESTIMATORS)}")
        folder = Folder(out)
        written = write_report(sources, folder, baseline, frames, name, skip_damaged)
        for warning in written.warnings:
            logger.warning("%s", warning)
        print(f"{written.contents}. Wrote {len(written.files)} files; open {folder}/{PAGE}")
