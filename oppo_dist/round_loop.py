"""The round loop: who does what, and when. It knows no transport, and writes no file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean

from oppo_actors.arrays import Arrays
from oppo_actors.group import Episode
from oppo_dist.runtimes.base import Future, Needs, Runtime, Worker
from oppo_dist.service.base import RoundKey
from oppo_dist.snapshot import ReplayNews, Snapshot
from oppo_dist.workers import ActorWorker, BonusWorker, Job, LearnerWorker, Receipt, Timing

BONUS_GPU_SHARE = 0.25


@dataclass(frozen=True)
class FinishedRound:
    episodes: list[Episode]  # By step and then by environment.
    room_ids: set[int]
    updates: int
    metrics: dict[str, float]


@dataclass
class _InFlight:
    key: RoundKey
    version: int
    plays: list[Future[Receipt]]
    scoring: Future[Timing] | None = None


class RoundLoop:
    """Call `warm_up` and `begin`, or else `restore`; then `step` for each round."""

    def __init__(self, job: Job, runtime: Runtime, attempt: int = 0) -> None:
        experiment, setup = job.experiment, job.setup
        self._experiment, self._overlap, self._runtime, self._attempt = experiment, setup.overlap, runtime, attempt
        service = runtime.service(experiment.num_groups, experiment.policy_lag + 1)

        # Only actors reserve cores: the others run while the actors wait, or on cores that were left to them.
        bonus_gpus = BONUS_GPU_SHARE if experiment.bonus.online and setup.bonus_device == "cuda" else 0
        learner_needs = Needs(gpus=1 - bonus_gpus if setup.device == "cuda" else 0)
        self._learner = runtime.spawn("learner", learner_needs, LearnerWorker, job, service)
        self._actors = [
            runtime.spawn(f"env actor {index}", Needs(cpus=1), ActorWorker, job, service)
            for index in range(setup.actors)
        ]
        self._bonus: Worker[BonusWorker] | None = None
        if experiment.bonus.online:
            self._bonus = runtime.spawn("bonus actor", Needs(gpus=bonus_gpus), BonusWorker, job, service)
        self._groups_of = [list(range(index, experiment.num_groups, setup.actors)) for index in range(setup.actors)]

        self.rounds = 0
        self._weights: dict[int, Future[Arrays]] = {}
        self._end_states: dict[int, Arrays] = {}
        self._ahead: _InFlight | None = None

    def warm_up(self) -> Iterator[int]:
        """Show the bonus some random play. Yields the steps that each environment has taken so far."""
        total, length, runtime = self._experiment.bonus.warmup_steps, self._experiment.rollout_steps, self._runtime
        starts = range(0, total, length)
        for part, start in enumerate(starts):
            key, steps = RoundKey(self._attempt, part - len(starts)), min(length, total - start)
            self._wait(
                runtime.submit(actor, ActorWorker.warm_up, key, groups, part, steps) for actor, groups in self._hosts()
            )
            if self._bonus is None:
                runtime.result(runtime.submit(self._learner, LearnerWorker.warm_up, key))
            else:
                runtime.result(runtime.submit(self._bonus, BonusWorker.warm_up, key))
            yield start + steps

    def begin(self) -> None:
        self._weights = {0: self._runtime.submit(self._learner, LearnerWorker.weights)}
        self._hand_out_groups()

    def restore(self, snapshot: Snapshot, replay: Iterable[dict[int, bytes]]) -> None:
        runtime = self._runtime
        self.rounds, self._end_states = snapshot.rounds, dict(snapshot.groups)
        self._weights = {version: runtime.share(weights) for version, weights in snapshot.weights.items()}
        for rounds in replay:
            runtime.result(runtime.submit(self._learner, LearnerWorker.refill, rounds))
        restores = [runtime.submit(self._learner, LearnerWorker.restore, self._weights[self.rounds], snapshot.learner)]
        if self._bonus is not None:
            restores.append(runtime.submit(self._bonus, BonusWorker.restore, snapshot.bonus))
        self._hand_out_groups()
        self._wait(restores)

    def step(self, *, play_ahead: bool, score_ahead: bool) -> FinishedRound:
        """Finish one round. Where stages overlap, the next round may be played and scored meanwhile."""
        runtime = self._runtime
        current, self._ahead = self._ahead or self._launch(self.rounds), None
        receipts = self._collect(current)
        if self._overlap and play_ahead:
            self._ahead = self._launch(self.rounds + 1)
        timings = {"act": [receipt.timing for receipt in receipts]}
        if current.scoring is not None:
            timings["bonus"] = [runtime.result(current.scoring)]

        learning = runtime.submit(self._learner, LearnerWorker.learn, current.key)
        self._weights[self.rounds + 1] = runtime.submit(self._learner, LearnerWorker.weights)
        if self._ahead and self._bonus and score_ahead and runtime.finish_before(self._ahead.plays, learning):
            self._collect(self._ahead)
        learned, learner_timing = runtime.result(learning)
        timings["learn"] = [learner_timing]

        self.rounds += 1
        self._weights.pop(self.rounds - self._experiment.policy_lag - 1, None)
        for receipt in receipts:
            self._end_states |= receipt.end_states
        metrics = learned.metrics | {"weights_version": current.version, "actors": len(receipts)}
        for stage, each in timings.items():
            metrics[f"{stage}_busy_seconds"] = fmean(timing.busy for timing in each)
            metrics[f"{stage}_waiting_seconds"] = fmean(timing.waiting for timing in each)
        episodes = sorted((episode for receipt in receipts for episode in receipt.episodes), key=lambda e: e[:2])
        return FinishedRound(
            episodes, set().union(*(receipt.room_ids for receipt in receipts)), learned.updates, metrics
        )

    @property
    def can_snapshot(self) -> bool:
        """False while the online bonus has learned from a round that the learner has not."""
        return self._ahead is None or self._ahead.scoring is None

    def weights(self) -> Arrays:
        return self._runtime.result(self._weights[self.rounds])

    def snapshot(self) -> tuple[Snapshot, ReplayNews]:
        assert self.can_snapshot
        runtime = self._runtime
        learner = runtime.submit(self._learner, LearnerWorker.state)
        replay = runtime.submit(self._learner, LearnerWorker.take_replay)
        bonus = runtime.result(runtime.submit(self._bonus, BonusWorker.state)) if self._bonus else {}
        weights = {version: runtime.result(future) for version, future in self._weights.items()}
        snapshot = Snapshot(self.rounds, dict(self._end_states), weights, runtime.result(learner), bonus)
        return snapshot, ReplayNews(*runtime.result(replay))

    def _hosts(self) -> Iterator[tuple[Worker[ActorWorker], list[int]]]:
        return zip(self._actors, self._groups_of, strict=True)

    def _hand_out_groups(self) -> None:
        submit = self._runtime.submit
        self._wait(
            [
                *(
                    submit(actor, ActorWorker.adopt, {group: self._end_states.get(group) for group in groups})
                    for actor, groups in self._hosts()
                ),
                *(submit(worker, LearnerWorker.ready) for worker in (self._learner, self._bonus) if worker),
            ]
        )

    def _launch(self, round_: int) -> _InFlight:
        key, version = RoundKey(self._attempt, round_), max(round_ - self._experiment.policy_lag, 0)
        weights = self._weights[version]
        plays = [self._runtime.submit(actor, ActorWorker.play, key, groups, weights) for actor, groups in self._hosts()]
        return _InFlight(key, version, plays)

    def _collect(self, round_: _InFlight) -> list[Receipt]:
        """Wait for the round's segments, and set the online bonus to work on them."""
        receipts = [self._runtime.result(play) for play in round_.plays]
        if self._bonus is not None and round_.scoring is None:
            round_.scoring = self._runtime.submit(self._bonus, BonusWorker.score, round_.key)
        return receipts

    def _wait(self, futures: Iterable[Future[None]]) -> None:
        for future in list(futures):
            self._runtime.result(future)
