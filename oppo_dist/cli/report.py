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
) -> None:
    """Write one HTML page, with its figures as PDF and PNG and its tables as CSV and LaTeX."""
    with exit_statuses():
        from oppo_dist.config.keys import read_value

        try:
            frames = None if window is None else read_value("frames", window)
        except InputError as error:
            raise InputError(str(error).replace("frames", "--window", 1)) from None
        from oppo_dist.report.build import write_report
        from oppo_dist.report.output import PAGE
        from oppo_dist.store.folder import Folder

        folder = Folder(out)
        written = write_report(sources, folder, baseline, frames)
        for warning in written.warnings:
            logger.warning("%s", warning)
        print(f"{written.contents}. Wrote {len(written.files)} files; open {folder}/{PAGE}")
