"""`oppo-dist doctor`."""

from typing import Annotated

import typer

from oppo_dist.cli.exits import exit_statuses
from oppo_dist.cli.options import option


def doctor(
    device: Annotated[str, option("auto|cpu|cuda", "Where the learners will run. Default: auto.")] = "auto",
    learners: Annotated[str, option("N", "How many must reach each other. Default: 1.")] = "1",
    out: Annotated[str | None, option("DIR_OR_URI", "The folder or bucket that will be written.")] = None,
    redis: Annotated[str | None, option("URL", "The Redis that will carry the segments.")] = None,
    address: Annotated[str | None, option("RAY", "A Ray cluster whose nodes to check.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object at the end.")] = False,
) -> None:
    """Try, in about a minute, what a long run will need: the GPUs, the learners, the folder, Redis and the nodes."""
    with exit_statuses():
        from oppo_dist.cli.doctor_output import report_on
        from oppo_dist.config.keys import refusals
        from oppo_dist.config.placement import Placement
        from oppo_dist.config.redis_url import check_url
        from oppo_dist.doctor.request import Request
        from oppo_dist.resources import machine
        from oppo_dist.store.folder import Folder

        with refusals():
            asked = Placement.model_validate({"device": device, "learners": learners})
        if redis is not None:
            check_url(redis)
        folder, on_ray = None if out is None else Folder(out), address is not None or machine.in_ray_job()
        report_on(Request(asked.device, asked.learners, folder, redis, address, on_ray), as_json)
