"""What the doctor is asked to check: everything, or only what matters to the runs that follow."""

from collections.abc import Collection
from dataclasses import dataclass, field

from oppo_dist.api.config import Config
from oppo_dist.config.placement import Placement
from oppo_dist.doctor.agents import TrialAgent, agent_like, all_agents
from oppo_dist.doctor.own_learner import own_learners
from oppo_dist.resources import machine
from oppo_dist.store.folder import Folder


@dataclass(frozen=True)
class Request:
    """The hardware, the places and the agents that the doctor is to try."""

    device: str = "auto"
    learners: int = 1
    out: Folder | None = None
    redis: str | None = field(default=None, repr=False)
    address: str | None = None
    on_ray: bool = False
    agents: tuple[TrialAgent, ...] = field(default_factory=all_agents)
    own_learners: tuple[Config, ...] = field(default=(), repr=False)  # A run for each learner in a user's file.
    may_use_bf16: bool = True
    nodes_write: bool = True  # Whether other nodes than the driver's write to `out`, as those of a study do.
    needs_cpus: bool = True  # Whether some of the work goes to nodes that declare CPUs.
    before_work: bool = False
    """If work follows, the doctor waits for nodes as the work would, and fails only what would stop the work."""


def request_before(configs: Collection[Config], out: Folder, address: str | None, *, is_study: bool) -> Request:
    """Return a request for only those checks that matter to the runs of `configs`."""
    placements = [config.resolved.placement for config in configs]
    of_networks = [config.resolved.placement for config in configs if not config.resolved.algorithm.is_search]
    device = _most_demanding_device(of_networks)
    has_actors = [each.runtime == "ray" for each in placements]
    has_cluster = address is not None or machine.in_ray_job()
    # If the checks run on GPUs, the learners of a run on the CPU must not add to the number of cards.
    learners = [each.learners for each in of_networks if device == "cpu" or each.device != "cpu"]
    return Request(
        device=device,
        learners=max(learners, default=1),
        out=out,
        redis=next((each.redis for each in placements if each.redis), None),
        address=address,
        on_ray=has_cluster and (is_study or any(has_actors)),
        agents=tuple(sorted({agent_like(config.resolved) for config in configs})),
        own_learners=own_learners(configs),
        may_use_bf16=any(each.precision != "fp32" for each in of_networks),
        nodes_write=is_study and not all(has_actors),
        needs_cpus=any(has_actors) or any(each.device != "cuda" for each in placements),
        before_work=True,
    )


def _most_demanding_device(placements: list[Placement]) -> str:
    """Return `cuda` if a learner or a bonus needs a GPU, `auto` if a learner would take one, and otherwise `cpu`."""
    if any("cuda" in (each.device, each.bonus_device) for each in placements):
        return "cuda"
    return "auto" if any(each.device == "auto" for each in placements) else "cpu"
