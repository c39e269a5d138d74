"""`oppo-dist train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from oppo_dist.cli.exits import exit_statuses
from oppo_dist.cli.options import doctor_flag, option
from oppo_dist.errors import InputError

if TYPE_CHECKING:
    from oppo_dist.api.config import Config


def train(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE.yaml]", help="Settings; flags override them.")] = None,
    preset: Annotated[str | None, option("NAME", "Start from a paper's settings, such as oppo-atari.")] = None,
    algo: Annotated[str | None, option("oppo|ppo|rainbow", "The learner. Default: oppo.")] = None,
    env: Annotated[str | None, option("NAME", "An Atari game, bandit_tile or a Gymnasium id.")] = None,
    bonus: Annotated[str | None, option("NAME", "none, count, rnd, icm, cts, pixelcnn or FILE.py:Class.")] = None,
    frames: Annotated[str | None, option("N", "The budget in emulator frames, such as 10M.")] = None,
    seed: Annotated[str | None, option("N", "Default: 0.")] = None,
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting; repeatable.")
    ] = None,
    out: Annotated[str | None, option("DIR_OR_URI", "A folder, s3://… or gs://…. Default: one under runs/.")] = None,
    runtime: Annotated[str | None, option("ray|inline", "inline is one process. Default: ray.")] = None,
    actors: Annotated[str | None, option("N", "Env actors. Default: as many as the cores can use.")] = None,
    learners: Annotated[str | None, option("N", "Data-parallel learners, one to a GPU. Default: 1.")] = None,
    device: Annotated[str | None, option("auto|cpu|cuda", "Where the learner runs. Default: auto.")] = None,
    address: Annotated[str | None, option("RAY", "A Ray cluster to join. Default: a private Ray.")] = None,
    redis: Annotated[str | None, option("URL", "Carry segments through this Redis.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the settings and the needs, and stop.")] = False,
    doctor: Annotated[bool, doctor_flag()] = False,
) -> None:
    """Train an agent. The same command again resumes it, and a larger --frames extends it."""
    flags = {"preset": preset, "algo": algo, "env": env, "bonus.name": bonus, "frames": frames, "seed": seed}
    flags |= {"runtime": runtime, "actors": actors, "learners": learners, "device": device}
    flags |= {"address": address, "redis": redis}
    with exit_statuses():
        config = _config(file, {key: value for key, value in flags.items() if value is not None}, set_ or [])
        from oppo_dist.cli.train_output import print_dry_run, train_with_progress

        if dry_run:
            return print_dry_run(config, out)
        return train_with_progress(config, out, doctor)


def _config(file: Path | None, settings: dict[str, Any], assignments: list[str]) -> "Config":
    from oppo_dist.api.config import Config
    from oppo_dist.cli.assignments import parse_assignments
    from oppo_dist.store.run_files import CONFIG

    settings = parse_assignments(assignments, settings)
    if file is None:
        return Config(**settings)
    try:
        return Config.from_file(file, **settings)
    except InputError as error:
        if file.name != CONFIG or file.name in str(error):
            raise
        raise InputError(f"{error}\nIf no flag is the cause, {file} is not as the run wrote it.") from None
