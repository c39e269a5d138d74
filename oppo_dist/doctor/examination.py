"""Makes the doctor's checks in order, and gives advice for each that fails."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from oppo_dist.api.config import Config
from oppo_dist.doctor import node_checks, own_learner, training_checks
from oppo_dist.doctor.agents import TrialAgent
from oppo_dist.doctor.request import Request
from oppo_dist.engine import rendezvous
from oppo_dist.errors import many
from oppo_dist.resources import gpus, machine
from oppo_dist.runtimes.check_process import CheckFailed, CheckProcess, CheckSkipped, LocalCheckProcess, failure_cause
from oppo_dist.service.redis_link import RedisLink
from oppo_dist.store.folder import Folder

if TYPE_CHECKING:
    from oppo_dist.runtimes.on_ray.check_process import CheckedCluster

T = TypeVar("T")

_RAY_ADVICE = "Check the address and RAY_AUTH_TOKEN, and that `ray status` answers from this machine"
_GPU_ADVICE = f"Use --device cpu, or run where `nvidia-smi` lists enough cards. {gpus.ADVICE}"
_BF16_ADVICE = "Train with --set precision=fp32"
_GRAPH_ADVICE = "Those agents will train, but slowly. Try the torch that constraints.txt names"
_TRAINING_ADVICE = "Do not train here. Try the versions that constraints.txt names, another card, or --device cpu"
_SEARCH_ADVICE = "Do not search here. Try the versions that constraints.txt names"
_OWN_LEARNER_ADVICE = "Mend the learner. If it works on a CPU, move each tensor that it makes to self.device"
_FOLDER_ADVICE = "Choose another --out, or give each node named the right to list, read, write and delete there"
_REDIS_ADVICE = "Start it with deploy/start-redis.sh, at an address that every node can reach, or do without --redis"
_VERSIONS_ADVICE = "Install the same versions and code on every node; with the files in cluster/, run `ray up` again"
_LEARNERS_ADVICE = "Use fewer learners, or mend the network between them"


@dataclass(frozen=True)
class Finding:
    """The outcome of one check. Only a failure has `advice`, which says what to do about it."""

    check: str
    status: Literal["pass", "fail", "not tried"]
    detail: str
    advice: str | None = None


def examine(request: Request) -> Generator[Finding, None, None]:
    """Yield each finding as it is made. Close the iterator to end the checks' processes early."""
    with ExitStack() as cleanup:
        yield from _Examination(request, cleanup).findings()


def _run_check(name: str, advice: str, check: Callable[..., str], *args: Any) -> Finding:
    """Run a check, which returns what it saw or raises `CheckSkipped`. Any other exception means that it failed."""
    try:
        return Finding(name, "pass", check(*args))
    except CheckSkipped as reason:
        return Finding(name, "not tried", str(reason))
    except Exception as error:
        return Finding(name, "fail", failure_cause(error), advice)


class _Examination:
    """One pass through the checks. It keeps the cluster, the device and the processes that later checks need."""

    def __init__(self, request: Request, cleanup: ExitStack) -> None:
        self._request = request
        self._cleanup = cleanup
        self._cluster: CheckedCluster | None = None
        self._new_node: CheckProcess | None = None  # On a node that the cluster started for the doctor.
        self._device: str | None = None  # It stays None if the device that was asked for cannot be had.
        self._learners: list[CheckProcess] = []
        self._nodes: list[CheckProcess] = []
        self._graph_problems: dict[TrialAgent, tuple[str, ...]] = {}

    def findings(self) -> Iterator[Finding]:
        agents = [agent for agent in self._request.agents if not agent.is_search]
        searches = [agent for agent in self._request.agents if agent.is_search]
        yield _run_check("ray", _RAY_ADVICE, self._join)
        yield _run_check("gpu", _GPU_ADVICE, self._try_gpus)
        if self._cluster is not None:
            yield _run_check("nodes", _RAY_ADVICE, self._visit_nodes)
        yield _run_check("versions", _VERSIONS_ADVICE, self._compare_versions)
        yield _run_check("folder", _FOLDER_ADVICE, self._use_folder)
        yield _run_check("redis", _REDIS_ADVICE, self._use_redis)
        if self._request.may_use_bf16:
            yield _run_check("bf16", _BF16_ADVICE, self._on_device, training_checks.check_bf16)
        for agent in agents:
            yield _run_check(str(agent), _TRAINING_ADVICE, self._train, agent)
        for search in searches:
            yield _run_check(str(search), _SEARCH_ADVICE, self._search, search)
        for config in self._request.own_learners:
            yield _run_check(config.resolved.label("algo"), _OWN_LEARNER_ADVICE, self._train_own_learner, config)
        if not self._request.before_work:  # A run warns of this itself, and goes on.
            yield _run_check("graph", _GRAPH_ADVICE, self._judge_graphs)
        if agents:
            yield _run_check("resume", _TRAINING_ADVICE, self._on_device, training_checks.check_resume, agents[-1])
        yield _run_check("learners", _LEARNERS_ADVICE, self._all_reduce)

    def _join(self) -> str:
        if not self._request.on_ray:
            raise CheckSkipped("no --address was given")
        from oppo_dist.runtimes.on_ray.check_process import CheckedCluster
        from oppo_dist.runtimes.on_ray.connection import connected

        self._cleanup.enter_context(connected(self._request.address))
        self._cluster = CheckedCluster(self._request.address, patient=self._request.before_work)
        if self._request.needs_cpus and (new_node := self._cluster.on_new_cpu_node()):
            (self._new_node,) = self._close_at_end([new_node])
        return f"joined {self._cluster}"

    def _try_gpus(self) -> str:
        """Run a kernel on each card, and choose the device of the later checks."""
        request = self._request
        count = self._count_gpus()
        if not count and request.device != "cuda":
            self._device = "cpu"
            raise CheckSkipped("the device is cpu" if request.device == "cpu" else "there is none, so runs use the CPU")
        processes = self._close_at_end(self._gpu_processes(count))
        cards = _ask_all(processes, gpus.try_gpu)
        complaints = "; ".join(dict.fromkeys(card.complaint for card in cards if card.problem))
        if complaints:
            if request.device == "auto":
                self._device = "cpu"
                if request.before_work:  # The work would fall back to the CPU too.
                    raise CheckSkipped(complaints)
            raise CheckFailed(complaints)
        self._device = "cuda"
        self._learners = processes[: request.learners]
        kinds = Counter(f"{card.name} ({card.memory_bytes / 1e9:.0f} GB)" for card in cards)
        return "kernels ran on " + ", ".join(f"{number} {kind}" for kind, number in kinds.items())

    def _count_gpus(self) -> int:
        if self._request.on_ray and self._cluster is None:
            raise CheckSkipped("the cluster was not joined")
        if self._request.device == "cpu":
            return 0
        return self._cluster.holds("GPU") if self._cluster else gpus.count()

    def _gpu_processes(self, count: int) -> Sequence[CheckProcess]:
        """Start a process for each learner on a cluster's GPUs, or else for each of this machine's `count` cards."""
        learners = self._request.learners
        if self._cluster:
            return self._cluster.on_gpus(learners)
        if count < learners:
            raise CheckFailed(f"the work needs {many(learners, 'GPU')}, and this machine has {count or 'none'}")
        return [LocalCheckProcess(index) for index in range(count)]

    def _visit_nodes(self) -> str:
        assert self._cluster is not None
        self._nodes = self._close_at_end(self._cluster.on_each_node(self._new_node))
        kinds = Counter(_ask_all(self._nodes, machine.processor))
        found = "; ".join(f"{number} with {kind}" for kind, number in kinds.items())
        return found + (". They round differently, so a run will not repeat bit for bit" if len(kinds) > 1 else "")

    def _compare_versions(self) -> str:
        if not self._nodes:
            raise CheckSkipped("there is no other node to compare with")
        here = node_checks.installed()
        count = len(_ask_all(self._nodes, node_checks.check_installed, here))
        return f"the driver and {many(count, 'node')} have the same code and libraries, with torch {here['torch']}"

    def _use_folder(self) -> str:
        out = self._request.out
        if out is None:
            raise CheckSkipped("no --out was given")
        with node_checks.scratch_in(out) as scratch:
            node_checks.check_folder(str(scratch))
            nodes = self._nodes if self._request.nodes_write else []
            sees_folder = _ask_all(nodes, node_checks.check_folder, str(scratch))
        others = f" and {many(sum(sees_folder), 'node')}" if nodes else ""
        detail = f"the driver{others} wrote, listed, read and deleted in {out}"
        if not all(sees_folder):
            detail += f"; {sees_folder.count(False)} have another disk there, and get no runs of a study"
        return detail

    def _use_redis(self) -> str:
        if self._request.redis is None:
            raise CheckSkipped("no --redis was given")
        link = RedisLink.to(self._request.redis, self._request.out or Folder("."))
        version = node_checks.check_redis(link)
        count = len(_ask_all(self._nodes, node_checks.check_redis, link))
        others = f" and {many(count, 'node')}" if count else ""
        return f"the driver{others} passed a message through {link}, version {version}"

    def _train(self, agent: TrialAgent) -> str:
        result = self._on_device(training_checks.check_agent, agent)
        self._graph_problems[agent] = result.graph_problems
        return result.seen

    def _search(self, search: TrialAgent) -> str:
        (first,) = self._ready_learners(1)
        return first.ask(training_checks.check_search, search)

    def _train_own_learner(self, config: Config) -> str:
        """Only a failure with the run's own sizes counts."""
        (first,) = self._ready_learners(1)
        *smaller, whole = own_learner.trial_configs(config, str(self._device))
        for trial in smaller:
            with suppress(CheckFailed):
                return first.ask(own_learner.check_first_update, trial.resolved)
        return first.ask(own_learner.check_first_update, whole.resolved)

    def _judge_graphs(self) -> str:
        """Report on the CUDA graphs that the agents tried to capture as they trained."""
        if self._device != "cuda":
            raise CheckSkipped("no learner is on a GPU")
        failed = [f"{agent}: {problems[0]}" for agent, problems in self._graph_problems.items() if problems]
        if failed:
            raise CheckFailed("; ".join(failed))
        if not self._graph_problems:
            raise CheckSkipped("no agent passed")
        return f"every graph of the {many(len(self._graph_problems), 'agent')} that passed gives the eager results"

    def _on_device(self, check: Callable[..., T], *args: Any) -> T:
        """Run a check on the first learner's device, which stands for all: kernels have already run on every card."""
        (first,) = self._ready_learners(1)
        return first.ask(check, *args, self._device)

    def _all_reduce(self) -> str:
        size = self._request.learners
        if size == 1:
            raise CheckSkipped("there is one learner")
        if self._device == "cpu" and size > machine.cores():
            raise CheckFailed(f"{size} learners need {size} cores, and there are {machine.cores()}")
        learners = self._ready_learners(size)
        address = learners[0].ask(rendezvous.open_rendezvous, learners[0].host)
        for rank, learner in enumerate(learners):
            learner.send(training_checks.check_sum, address, learner.host, rank, size, self._device)
        _receive_all(learners)
        return f"{size} learners added up a gradient over {'NCCL' if self._device == 'cuda' else 'gloo'}"

    def _ready_learners(self, count: int) -> list[CheckProcess]:
        """Return a process for each of `count` learners. Those on CPUs run on the driver's node, even on a cluster."""
        if self._device is None:
            raise CheckSkipped("there is no device to try it on")
        if self._device == "cpu":
            missing = count - len(self._learners)
            self._learners += self._close_at_end([LocalCheckProcess() for _ in range(missing)])
        return self._learners[:count]

    def _close_at_end(self, processes: Sequence[CheckProcess]) -> list[CheckProcess]:
        for process in processes:
            self._cleanup.callback(process.close)
        return list(processes)


def _ask_all(processes: Sequence[CheckProcess], function: Callable[..., Any], *args: Any) -> list[Any]:
    """Call `function` in all the processes at once, and return their answers."""
    for process in processes:
        process.send(function, *args)
    return _receive_all(processes)


def _receive_all(processes: Sequence[CheckProcess]) -> list[Any]:
    """Return the answers from the nodes that are still there. If some failed, raise with each cause and its nodes."""
    answers = []
    hosts_by_cause: dict[str, list[str]] = {}
    for process in processes:
        try:
            answers.append(process.receive())
        except CheckSkipped:
            continue
        except CheckFailed as error:
            hosts_by_cause.setdefault(str(error), []).append(process.host)
    if hosts_by_cause:
        raise CheckFailed("; ".join(f"on {', '.join(hosts)}: {cause}" for cause, hosts in hosts_by_cause.items()))
    if processes and not answers:
        raise CheckSkipped("the nodes left the cluster")
    return answers
