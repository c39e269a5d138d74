"""`oppo-dist study`."""

from typing import Annotated

import typer

from oppo_dist.cli.exits import exit_statuses
from oppo_dist.cli.options import doctor_flag, option
from oppo_dist.errors import InputError


def study(
    source: Annotated[
        str | None, typer.Argument(metavar="FILE.yaml|PRESET", help="With neither, the presets are listed.")
    ] = None,
    out: Annotated[str | None, option("DIR_OR_URI", "The study's folder. It holds a folder for each run.")] = None,
    envs: Annotated[str | None, option("NAME,...", "Games or named sets, in place of the file's.")] = None,
    seeds: Annotated[str | None, option("N", "A count, or seeds with commas between, in place of the file's.")] = None,
    frames: Annotated[str | None, option("N", "Every run's budget, such as 10M, in place of the file's.")] = None,
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting for every method; repeatable.")
    ] = None,
    address: Annotated[str | None, option("RAY", "A Ray cluster to join. Default: a private one.")] = None,
    parallel: Annotated[int | None, option("N", "At most so many runs at once.", min=1)] = None,
    runs_per_gpu: Annotated[int | None, option("N", "Default: up to 4, as memory allows.", min=1, max=100)] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the runs and their needs, and stop.")] = False,
    doctor: Annotated[bool, doctor_flag()] = False,
) -> None:
    """Train games × methods × seeds. The same command again skips finished runs and resumes the rest."""
    with exit_statuses():
        from oppo_dist.cli import study_output
        from oppo_dist.cli.assignments import parse_assignments
        from oppo_dist.store.folder import Folder
        from oppo_dist.study.definition import read_definition
        from oppo_dist.study.runs import plan_study

        if source is None:
            return study_output.print_presets()
        flags = {"envs": envs, "seeds": seeds, "frames": frames}
        top = {key: value for key, value in flags.items() if value is not None}
        definition = read_definition(source, top, parse_assignments(set_ or []))
        if dry_run:
            return study_output.print_dry_run(plan_study(definition), Folder(out) if out else None, runs_per_gpu)
        if not out:
            raise InputError("a study needs a folder; add --out, such as --out studies/first")
        return study_output.run_with_table(plan_study(definition), Folder(out), address, parallel, runs_per_gpu, doctor)
