"""`oppo-dist`: the commands."""

import io
import sys

import typer

from oppo_dist.cli.bench import bench
from oppo_dist.cli.doctor import doctor
from oppo_dist.cli.eval import evaluate
from oppo_dist.cli.report import report
from oppo_dist.cli.status import status
from oppo_dist.cli.study import study
from oppo_dist.cli.train import train

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(train)
app.command("eval")(evaluate)
app.command()(study)
app.command()(report)
app.command()(status)
app.command()(doctor)
app.command()(bench)


@app.callback()
def main() -> None:
    """Exploration research on sticky-action Atari: OPPO, PPO and Rainbow, with bonuses.

    Exit status: 0 done, 1 failed, 2 refused input, 130 interrupted.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label such as β must not end a study in an ASCII locale.
        sys.stdout.reconfigure(errors="backslashreplace")
