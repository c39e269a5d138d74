"""`oppo-dist eval`."""

from pathlib import Path
from typing import Annotated

import typer

from oppo_dist.cli.exits import exit_statuses


def evaluate(
    run: Annotated[str, typer.Argument(metavar="RUN", help="Its folder or URI.")],
    episodes: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="How many to play.")] = 32,
    at: Annotated[
        str | None, typer.Option(metavar="BUDGET", help="Weights that keep_at kept, such as 10M. Default: the last.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Whatever it is, no training run shares it.")] = 0,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Film the first episode as .gif or .mp4.")] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Run code that the run names: its bonus file, its environment's module.")
    ] = False,
    json_: Annotated[bool, typer.Option("--json", help="Print JSON, with every episode.")] = False,
) -> None:
    """Score a run's agent on whole episodes, with raw rewards. It needs no Ray, and changes nothing in the run."""
    with exit_statuses():
        from oppo_dist.cli.eval_output import print_evaluation

        print_evaluation(run, episodes, at, seed, video, trust, json_)
