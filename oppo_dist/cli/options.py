"""The commands' options."""

from typing import Any

import typer


def option(metavar: str, help_: str, **checks: Any) -> Any:
    """One whose help gives its default in words."""
    return typer.Option(metavar=metavar, help=help_, show_default=False, **checks)
