"""The round loop: who does what, and when. It knows no transport, and writes no file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from oppo_actors.arrays import Arrays
from oppo_actors.group import Episode
from oppo_dist.actor_pool import ActorPool, Assignment
from oppo_dist.errors import RunFailed
from oppo_dist.runtimes.base import Future, Runtime
from oppo_dist.service.base import RolloutService, RoundKey
from oppo_dist.snapshot import ReplayNews, Snapshot
from oppo_dist.stages import Stages
from oppo_dist.workers import BonusWorker, Job, LearnerWorker, Timing


@dataclass(frozen=True)
class FinishedRound:
    episodes: list[Episode]  # By step and then by environment.
    room_ids: set[int]
    position_ids: set[int]
    first_rewarded_step: int | None
    updates: int
    metrics: dict[str, float]
    processors: set[str]
    """The types on which the env actors played it."""


@dataclass
class _InFlight:
    plays: Assignment
    scoring: Future[Timing] | None = None


class RoundLoop:
    """One attempt. Call `warm_up` and `begin`, or else `restore`; then `step` for each round.

    It survives the loss of env actors. After any call has raised `Lost`, the loop is of no further use.
    """

    def __init__(
        self, job: Job, runtime: Runtime, service: RolloutService, attempt: int, on_actor_loss: Callable[[str], None]
    ) -> None:
        self._experiment, self._overlap, self._attempt = job.experiment, job.setup.overlap, attempt
        self._runtime, self._service = runtime, service
        self._stages = Stages(job, runtime, service)
        self._actors = ActorPool(job, runtime, service, on_actor_loss)
        self._stages.assemble()

        self.rounds = 0
        self._weights: dict[int, Future[Arrays]] = {}
        self._end_states: dict[int, Arrays] = {}
        self._ahead: _InFlight | None = None

    def warm_up(self) -> Iterator[int]:
        """Show the bonus some random play. Yields the steps that each environment has taken so far."""
        total, length, stages = self._experiment.bonus.warmup_steps, self._experiment.rollout_steps, self._stages
        starts = range(0, total, length)
        self._actors.start_from({})
        for part, start in enumerate(starts):
            key, steps = RoundKey(self._attempt, part - len(starts)), min(length, total - start)
            self._actors.launch(Assignment(key, steps, version=part))
            self._actors.finish()
            if stages.bonus is None:
                stages.results(stages.to_learners(LearnerWorker.warm_up, key))
            else:
                stages.result(stages.to_bonus(BonusWorker.warm_up, key))
            self._service.release(key)
            yield start + steps

    def begin(self) -> None:
        self._actors.start_from({})
        self._take_weights(aside=False)

    def restore(self, snapshot: Snapshot, replay: Iterable[dict[int, bytes]]) -> None:
        stages = self._stages
        self.rounds, self._end_states = snapshot.rounds, dict(snapshot.groups)
        self._weights = {version: self._runtime.share(weights) for version, weights in snapshot.weights.items()}
        for rounds in replay:
            stages.results(stages.to_learners(LearnerWorker.refill, self._runtime.share(rounds)))
        state = self._runtime.share(snapshot.learner)
        restores = stages.to_learners(LearnerWorker.restore, self._weights[self.rounds], state)
        stages.results([*restores, *([stages.to_bonus(BonusWorker.restore, snapshot.bonus)] if stages.bonus else [])])
        self._actors.start_from(snapshot.groups)

    def step(self, *, play_ahead: bool, score_ahead: bool) -> FinishedRound:
        """Finish one round. Where stages overlap, the next round may be played and scored meanwhile."""
        stages = self._stages
        current, self._ahead = self._ahead or self._launch(self.rounds), None
        self._actors.finish()
        self._score(current)
        if self._overlap and play_ahead:
            self._ahead = self._launch(self.rounds + 1)
        timings = {} if current.scoring is None else {"bonus": stages.result(current.scoring)}

        learning = stages.to_learners(LearnerWorker.learn, current.plays.key)
        if self._overlap:
            self._await_weights()
        if self._ahead and stages.bonus and score_ahead and self._actors.finish(unless=learning[0]):
            self._score(self._ahead)
        learned, timings["learn"] = stages.results(learning)[0]
        self.rounds += 1
        self._take_weights(aside=self._overlap)
        self._service.release(current.plays.key)

        receipts = current.plays.receipts
        self._end_states = {group: receipt.end_state for group, receipt in receipts.items()}
        actors = Counter(current.plays.played_by.values())
        timings["act"] = Timing(
            sum(receipt.timing.busy for receipt in receipts.values()) / len(actors),
            sum(receipt.timing.waiting for receipt in receipts.values()) / len(actors),
        )
        metrics = learned.metrics | {"weights_version": current.plays.version, "actors": len(actors)}
        for stage, timing in timings.items():
            metrics |= {f"{stage}_busy_seconds": timing.busy, f"{stage}_waiting_seconds": timing.waiting}
        episodes = sorted((each for receipt in receipts.values() for each in receipt.episodes), key=lambda e: e[:2])
        rooms = {room for receipt in receipts.values() for room in receipt.room_ids}
        positions = {position for receipt in receipts.values() for position in receipt.position_ids}
        rewarded = min((step for receipt in receipts.values() for step in receipt.rewarded_steps), default=None)
        processors = {receipt.processor for receipt in receipts.values()}
        return FinishedRound(episodes, rooms, positions, rewarded, learned.updates, metrics, processors)

    @property
    def can_snapshot(self) -> bool:
        """False while the online bonus has learned from a round that the learner has not."""
        return self._ahead is None or self._ahead.scoring is None

    def weights(self) -> Arrays:
        return self._stages.result(self._weights[self.rounds])

    def snapshot(self) -> tuple[Snapshot, ReplayNews]:
        assert self.can_snapshot
        stages = self._stages
        if len(stages.learners) > 1 and len(set(stages.results(stages.to_learners(LearnerWorker.checksum)))) > 1:
            raise RunFailed(f"the learners' weights differ after round {self.rounds - 1}, and must be identical")
        learner = stages.to_first_learner(LearnerWorker.state)
        replay = stages.to_first_learner(LearnerWorker.take_replay)
        bonus = stages.result(stages.to_bonus(BonusWorker.state)) if stages.bonus else {}
        weights = {version: stages.result(future) for version, future in self._weights.items()}
        snapshot = Snapshot(self.rounds, dict(self._end_states), weights, stages.result(learner), bonus)
        return snapshot, ReplayNews(*stages.result(replay))

    def _take_weights(self, *, aside: bool) -> None:
        """They go from the learner to the actors; if `aside`, while it learns the next round."""
        self._weights.pop(self.rounds - self._experiment.policy_lag - 1, None)
        if aside:
            learner, method = self._stages.learners[0], LearnerWorker.departing_weights
            self._weights[self.rounds] = self._runtime.submit_aside(learner, method, self.rounds)
        else:
            self._weights[self.rounds] = self._stages.to_first_learner(LearnerWorker.weights)
            self._await_weights()

    def _await_weights(self) -> None:
        """Before any wait for the actors that need them, so that a silent learner does not seem a silent actor."""
        self._stages.wait([self._weights[self.rounds]])

    def _launch(self, round_: int) -> _InFlight:
        key, version = RoundKey(self._attempt, round_), max(round_ - self._experiment.policy_lag, 0)
        plays = Assignment(key, self._experiment.rollout_steps, version, self._weights[version])
        self._actors.launch(plays)
        return _InFlight(plays)

    def _score(self, round_: _InFlight) -> None:
        """Set the online bonus to work on a round whose segments are all there."""
        if self._stages.bonus is not None and round_.scoring is None:
            round_.scoring = self._stages.to_bonus(BonusWorker.score, round_.plays.key)
