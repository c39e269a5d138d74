"""`oppo-dist bench`."""

import json
from dataclasses import asdict
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from oppo_dist.cli.exits import exit_statuses

_STAGES = ("emulation", "inference", "scoring", "transport", "sampling", "update")


def bench(
    parts: Annotated[
        list[str] | None, typer.Argument(metavar="[ppo|oppo|rnd|rainbow|bonuses]...", show_default=False)
    ] = None,
    rounds: Annotated[int, typer.Option(metavar="N", min=1, help="Rounds that are timed.")] = 2,
    runtime: Annotated[str | None, typer.Option(metavar="ray|inline", help="Default: ray, if it is installed.")] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda")] = "auto",
    precision: Annotated[str, typer.Option(metavar="auto|fp32|bf16")] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object at the end.")] = False,
) -> None:
    """Measure each stage alone, and whole runs, on this machine. It takes minutes; run nothing beside it."""
    with exit_statuses():
        from oppo_dist.bench.stage_costs import bonus_costs
        from oppo_dist.bench.workloads import WORKLOADS, workload

        names = [name.lower() for name in parts or (*WORKLOADS, "bonuses")]
        placement = {"runtime": runtime or ("ray" if find_spec("ray") else "inline"), "device": device}
        configs = {name: workload(name, precision=precision, **placement) for name in names if name != "bonuses"}
        results = {}
        for name in names:
            results[name] = bonus_costs(device) if name == "bonuses" else _measure(configs[name], rounds)
            if not as_json:
                print(_bonus_lines(results[name]) if name == "bonuses" else _lines(name, results[name]), flush=True)
        if as_json:
            print(json.dumps(results, indent=2))


def _measure(config: Any, rounds: int) -> dict[str, Any]:
    from oppo_dist.bench.stage_costs import stage_costs
    from oppo_dist.bench.workloads import end_to_end
    from oppo_dist.engine.placing import resolve_placement_here

    placement, costs = resolve_placement_here(config.resolved), stage_costs(config)
    limit, stage = costs.limit(placement, config.resolved.envs.info.frames_per_step)
    where = {key: getattr(placement, key) for key in ("runtime", "actors", "device", "precision", "learner_threads")}
    return where | asdict(costs) | asdict(end_to_end(config, rounds)) | {"limit": limit, "limiting_stage": stage}


def _lines(name: str, result: dict[str, Any]) -> str:
    rate = result["frames_per_second"]
    return "\n".join(
        [
            "{0}: {runtime}, env actors {actors}; learner on {device}, {precision}, threads {learner_threads}".format(
                name, **result
            ),
            *(f"  {stage:<10} {result[stage]:8.3f} ms a step" for stage in _STAGES if result[stage]),
            f"  the learner alone makes {result['updates_per_second']:,.1f} updates/s",
            f"  end to end {rate:,.0f} frames/s, {rate / result['limit']:.0%} of the limit of {result['limit']:,.0f}; "
            f"{result['limiting_stage']} takes longest",
            f"  the first round began after {result['start_seconds']:.1f} s",
        ]
    )


def _bonus_lines(costs: dict[str, float]) -> str:
    rows = (f"  {name:<10} {cost:8.3f} ms a step, {1000 / cost:9,.0f} steps/s" for name, cost in costs.items())
    return "\n".join(["bonuses: scoring Montezuma's Revenge, one core each", *rows])
