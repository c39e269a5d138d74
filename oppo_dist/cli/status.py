"""`oppo-dist status`."""

from typing import Annotated

import typer

from oppo_dist.cli.exits import exit_statuses


def status(
    location: Annotated[str, typer.Argument(metavar="RUN_OR_STUDY", help="Its folder or URI.")],
    redis: Annotated[
        str | None, typer.Option(metavar="URL", help="Ask the run's Redis, which answers from any machine.")
    ] = None,
    all_: Annotated[bool, typer.Option("--all", help="List every run of a large study.")] = False,
    json_: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show progress, time left, score, restarts, and the stage that the others wait for."""
    with exit_statuses():
        from oppo_dist.cli.status_output import print_status

        print_status(location, redis, all_, json_)
