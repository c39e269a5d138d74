"""An RLlib algorithm trains an ordinary run in a temporary folder. The workers start with the first round."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import ray

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.determinism import to_arrays
from oppo_dist.api.config import Config
from oppo_dist.api.run import load_run
from oppo_dist.config.resolve import Resolved
from oppo_dist.engine.plan import check_new_run
from oppo_dist.engine.training import RoundResult, Training
from oppo_dist.errors import InputError, RunFailed
from oppo_dist.store.checkpoints import Checkpoints
from oppo_dist.store.tables import EPISODES
from oppo_learners.building import build_policy


class WorkingRun:
    def __init__(
        self, configure: Callable[..., Config], seed: int, parent: str, files: Mapping[str, bytes] | None = None
    ) -> None:
        """Begin the run of `configure(seed=seed)`, or continue the saved run in `files`, with that run's own seed."""
        self._folder = tempfile.TemporaryDirectory(prefix="run-", dir=parent, ignore_cleanup_errors=True)
        self._started = False
        self._ended: str | None = None
        try:
            for name, data in (files or {}).items():
                path = Path(self._folder.name, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            stored = load_run(self._folder.name) if files else None
            self.restored_episodes = stored.episodes if stored else EPISODES.empty_table()
            self.config = configure(seed=stored.settings["seed"] if stored else seed)
            # RLlib begins a run before it restores a checkpoint, so what only a new run is refused waits for `step`.
            self.training = Training(self.config.resolved, self._folder.name, checks_new_run=False)
        except BaseException as error:
            self._folder.cleanup()
            if isinstance(error, InputError):
                error.args = (str(error).replace(self._folder.name, "the checkpoint's run/"),)
            raise
        checkpoint = self.training.plan.checkpoint
        self.updates = checkpoint.totals.updates if checkpoint else 0

    @property
    def resolved(self) -> Resolved:
        """The config as the run has it, with the hash of any parent."""
        return self.training.plan.config

    @property
    def frames(self) -> int:
        return self.training.rounds * self.training.plan.frames_per_round

    def step(self, *, may_save_next: bool) -> RoundResult:
        self._check_usable()
        if self.training.finished:
            raise RuntimeError(f"the run is done: its budget or its lr schedule ends at {self.frames:,} frames")
        if not self._started and self.training.plan.checkpoint is None:
            check_new_run(self.resolved)
        try:
            if not self._started:
                self._started = True
                self.training.start_quietly()
            result = self.training.step(may_save_next=may_save_next)
        except BaseException as error:  # The workers may now be in different rounds, so the run cannot go on.
            self._ended = f"a round broke off ({error!r}); restore a checkpoint to go on"
            self.training.close(error)
            raise
        self.updates = result.updates
        return result

    def weights(self) -> Arrays:
        self._check_usable()
        plan = self.training.plan
        if self._started:
            return self.training.weights()
        if plan.checkpoint:
            return Checkpoints(plan.folder).weights(plan.checkpoint)
        if plan.inheritance:
            return under("weights", plan.inheritance.arrays)
        first = build_policy(plan.config.experiment, plan.config.envs.info, sources=plan.config.sources).network
        return prefixed("network", to_arrays(first.state_dict()))

    def files(self) -> dict[str, bytes]:
        """Checkpoint this round and return the run's files, less the TensorBoard logs, as Tune writes its own."""
        self._check_usable()
        self.training.save()
        root = Path(self._folder.name)
        names = (path.relative_to(root).as_posix() for path in sorted(root.rglob("[!.]*")) if path.is_file())
        return {name: (root / name).read_bytes() for name in names if not name.startswith("tensorboard/")}

    def close(self) -> None:
        is_open, self._ended = self._ended is None, "the algorithm was stopped"
        try:
            if is_open:
                self.training.close()
        finally:
            self._folder.cleanup()

    def _check_usable(self) -> None:
        if self._ended:
            raise RunFailed(self._ended)
        if self._started and self.config["runtime"] == "ray" and not ray.is_initialized():
            # The next call to a worker would start Ray again, with its defaults.
            raise RunFailed("Ray was shut down, and the algorithm's workers with it; build it again from a checkpoint")
