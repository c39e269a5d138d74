"""A `Request` says what the doctor is to check: everything, or only what matters to the runs that follow."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from oppo_actors.bonuses.base import LearnedBonus
from oppo_actors.bonuses.building import bonus_class
from oppo_actors.bonuses.registry import BUILT_IN_BONUSES
from oppo_dist.api.config import Config
from oppo_dist.resources import machine
from oppo_dist.store.folder import Folder
from oppo_learners.registry import ALGORITHMS

GAME = "MsPacman"


class Agent(NamedTuple):
    """An agent is a learner with a bonus, which the doctor trains for a moment."""

    algo: str
    bonus: str = "none"
    as_online: bool = False  # Whether a learned bonus is run as an online one.

    def __str__(self) -> str:
        return self.algo if self.bonus == "none" else f"{self.algo}+{'online-' * self.as_online}{self.bonus}"


AGENTS: tuple[Agent, ...] = (
    Agent("ppo"),
    Agent("ppo", "icm"),
    Agent("ppo", "cts"),
    Agent("oppo", "rnd"),
    Agent("oppo", "count"),
    Agent("rainbow"),
    Agent("rainbow", "rnd", as_online=True),
    Agent("rainbow", "icm", as_online=True),
    Agent("rainbow", "pixelcnn"),
)
AGENTS += tuple(
    Agent(name, Config(algo=name, env=GAME)["bonus.name"])
    for name in ALGORITHMS
    if name not in {a.algo for a in AGENTS}
)
AGENTS += tuple(Agent("ppo", name) for name in BUILT_IN_BONUSES if name not in {each.bonus for each in AGENTS})
"""These cover every learner, and every bonus in each way that it can learn."""


@dataclass(frozen=True)
class Request:
    device: str = "auto"
    learners: int = 1
    out: Folder | None = None
    redis: str | None = field(default=None, repr=False)
    address: str | None = None
    on_ray: bool = False
    agents: tuple[Agent, ...] = AGENTS
    may_use_bf16: bool = True
    nodes_write: bool = True  # Whether other nodes than the driver's write to `out`, as those of a study do.
    needs_cpus: bool = True  # Whether some of the work goes to nodes that declare CPUs.
    before_work: bool = False
    """If work follows, the doctor waits for nodes as the work would, and fails only what would stop the work."""


def request_before(configs: Collection[Config], out: Folder, address: str | None, *, is_study: bool) -> Request:
    """Return a request for only those checks that matter to the runs of `configs`."""
    placements = [config.resolved.placement for config in configs]
    devices = {each.device for each in placements} | {each.bonus_device for each in placements} - {"auto"}
    agents = set(map(_agent_like, configs))
    device = next(device for device in ("cuda", "auto", "cpu") if device in devices)
    has_actors = [each.runtime == "ray" for each in placements]
    return Request(
        device=device,
        learners=max(1 if each.device == "cpu" != device else each.learners for each in placements),
        out=out,
        redis=next((each.redis for each in placements if each.redis), None),
        address=address,
        on_ray=(address is not None or machine.in_ray_job()) and (is_study or any(has_actors)),
        agents=tuple(sorted(agents)),
        may_use_bf16=any(each.precision != "fp32" for each in placements),
        nodes_write=is_study and not all(has_actors),
        needs_cpus=any(has_actors) or any(each.device != "cuda" for each in placements),
        before_work=True,
    )


def _agent_like(config: Config) -> Agent:
    """Return the agent to try for a run. Counts stand in for a user's bonus, which may not suit the checks' Atari."""
    algo, bonus = config.resolved.experiment.algo, config.resolved.experiment.bonus
    if config.resolved.bonus_source is not None:
        return Agent(algo, "count")
    as_online = bonus.is_on and bonus.online and issubclass(bonus_class(bonus.name, None), LearnedBonus)
    return Agent(algo, bonus.name, as_online)
