"""The commands' options."""

from typing import Any

import typer


def option(metavar: str, help_: str, **checks: Any) -> Any:
    """One whose help gives its default in words."""
    return typer.Option(metavar=metavar, help=help_, show_default=False, **checks)


def doctor_flag() -> Any:
    help_ = "First make those of the doctor's checks that matter here. oppo-dist-job turns it on."
    return typer.Option(
        "--doctor/--no-doctor", envvar="OPPO_DIST_DOCTOR", help=help_, show_default=False, show_envvar=False
    )
