"""The ordinary run, in a temporary folder, that an RLlib algorithm trains."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import ray

from oppo_actors.arrays import Arrays, prefixed, under
from oppo_actors.determinism import to_arrays
from oppo_dist.api.config import Config
from oppo_dist.api.run import load_run
from oppo_dist.config.resolve import Resolved
from oppo_dist.engine.launch import Launch
from oppo_dist.engine.locking import lock_folder
from oppo_dist.engine.round_result import RoundResult
from oppo_dist.engine.start.code_checks import check_new_run, try_users_code
from oppo_dist.engine.start.placing import choose_placement
from oppo_dist.engine.start.planning import make_plan, read_stored
from oppo_dist.engine.start.starting import start_training
from oppo_dist.engine.trackers import RunTrackers
from oppo_dist.engine.training import Training
from oppo_dist.errors import InputError, RunFailed
from oppo_dist.store.checkpoints import Checkpoints
from oppo_dist.store.folder import Folder
from oppo_dist.store.tables import EPISODES, from_true_resets
from oppo_learners.building import build_policy


class WorkingRun:
    """The run behind an algorithm.

    It takes the steps of `start_run`, but puts off the last one, starting the workers, until the first round. RLlib
    builds an algorithm before it restores a checkpoint into it, and the first one's workers would be wasted.
    """

    def __init__(
        self, configure: Callable[..., Config], seed: int, parent: str, files: Mapping[str, bytes] | None = None
    ) -> None:
        """Begin the run of `configure(seed=seed)`, or continue the saved run in `files`, with that run's own seed."""
        self._training: Training | None = None
        self._why_ended: str | None = None
        with ExitStack() as cleanup:
            temporary = tempfile.TemporaryDirectory(prefix="run-", dir=parent, ignore_cleanup_errors=True)
            self._root = Path(cleanup.enter_context(temporary))
            folder = Folder(self._root)
            try:
                self._write_files(files or {})
                saved = load_run(self._root) if files else None
                self.restored_episodes = from_true_resets(saved.episodes) if saved else EPISODES.empty_table()
                self.config = configure(seed=saved.settings["seed"] if saved else seed)
                config = self.config.resolved
                self._trackers = RunTrackers(config.placement.loggers, folder)
                self._lock = cleanup.enter_context(lock_folder(folder, config.placement.redis))
                plan = make_plan(config, folder, read_stored(folder))
                placement = choose_placement(plan.config, plan.last_setup)
                # A checkpoint may yet be restored, so the checks of a new run wait for `step`.
                self._launch = Launch(plan, placement, try_users_code(plan.config, is_new=False))
            except InputError as error:
                error.args = (str(error).replace(str(self._root), "the checkpoint's run/"),)
                raise
            self._cleanup = cleanup.pop_all()
        self.updates = plan.checkpoint.totals.updates if plan.checkpoint else 0

    @property
    def resolved(self) -> Resolved:
        """The config as the run has it, with the hash of any parent."""
        return self._launch.plan.config

    @property
    def frames(self) -> int:
        plan = self._launch.plan
        return plan.frames_done if self._training is None else self._training.rounds * plan.frames_per_round

    @property
    def finished(self) -> bool:
        return self.frames >= self._launch.plan.budget_frames

    def step(self, *, may_save_next: bool) -> RoundResult:
        self._check_usable()
        if self.finished:
            raise RuntimeError(f"the run is done: its budget or its lr schedule ends at {self.frames:,} frames")
        if self._training is None and self._launch.plan.checkpoint is None:
            check_new_run(self.resolved)
        try:
            if self._training is None:
                self._training = start_training(
                    self._launch, self._lock, self._trackers, self._cleanup, may_stop_in_warm_up=False
                )
            result = self._training.step(may_save_next=may_save_next)
        except BaseException as error:  # The workers may now be in different rounds, so the run cannot go on.
            self._why_ended = f"a round broke off ({error!r}); restore a checkpoint to go on"
            with self._cleanup:  # Closing it with the error records the run as failed.
                raise
        self.updates = result.updates
        return result

    def weights(self) -> Arrays:
        self._check_usable()
        plan = self._launch.plan
        if self._training is not None:
            return self._training.weights()
        if plan.checkpoint:
            return Checkpoints(plan.folder).weights(plan.checkpoint)
        if plan.inheritance:
            return under("weights", plan.inheritance.arrays)
        first = build_policy(plan.config.experiment, plan.config.envs.info, sources=plan.config.sources).network
        return prefixed("network", to_arrays(first.state_dict()))

    def files(self) -> dict[str, bytes]:
        """Checkpoint this round and return the run's files, less the TensorBoard logs, as Tune writes its own."""
        self._check_usable()
        if self._training is not None:
            self._training.save()
        paths = [path for path in sorted(self._root.rglob("[!.]*")) if path.is_file()]
        names = [path.relative_to(self._root).as_posix() for path in paths]
        return {name: (self._root / name).read_bytes() for name in names if not name.startswith("tensorboard/")}

    def close(self) -> None:
        self._why_ended = "the algorithm was stopped"
        self._cleanup.close()

    def _write_files(self, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            path = self._root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)

    def _check_usable(self) -> None:
        if self._why_ended:
            raise RunFailed(self._why_ended)
        if self._training is not None and self.config["runtime"] == "ray" and not ray.is_initialized():
            # The next call to a worker would start Ray again, with its defaults.
            raise RunFailed("Ray was shut down, and the algorithm's workers with it; build it again from a checkpoint")
