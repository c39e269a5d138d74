"""Runs that begin some of their episodes in a search's states, with `restart_from`.

The hash of the search's archive, `search_sha256`, is part of the experiment. A run keeps its own copy of the states,
so once it has begun it no longer needs the search.
"""

import hashlib
from dataclasses import replace
from functools import cached_property

from oppo_actors.envs.registry import open_envs
from oppo_actors.errors import Irreproducible
from oppo_actors.fields import Flat
from oppo_actors.restarts.points import RestartPoints
from oppo_dist.config.experiment import stored_algorithm
from oppo_dist.config.resolve import Resolved
from oppo_dist.config.task import task_of
from oppo_dist.engine.plan import RestartStates
from oppo_dist.engine.start.restart_points import NoMilestone, points_across, points_along
from oppo_dist.errors import Damaged, InputError
from oppo_dist.store.folder import Folder
from oppo_dist.store.names import RESTART_POINTS
from oppo_dist.store.parents import ParentRun, open_search
from oppo_dist.store.reader import StoredRun
from oppo_dist.store.record import SourceSearch
from oppo_dist.store.search import best_path, read_archive

_FREE_KEYS = ("atari.sticky",)
"""The keys of a task that no state depends on, so that a run and its search may differ in them."""
_READING_KEYS = ("pictures", "missions")
"""The keys that are no part of a task, but decide the form of the frame that is saved with each state."""


class Restarting:
    """Answers a start's questions about the search that `config` names. The search is read once, and only if needed."""

    def __init__(self, config: Resolved) -> None:
        self._config = config

    @cached_property
    def search(self) -> ParentRun:
        """The search at its newest checkpoint. It is checked to be one, and of the run's task."""
        search = open_search(self._config)
        folder = search.run.folder
        if not stored_algorithm(search.run.settings).is_search:
            raise InputError(
                f"restart_from must name a search, such as a run of --algo go_explore, and {folder} trained a policy. "
                "To begin with its weights, use --from"
            )
        _check_same_task(self._config.settings, search.run.settings, folder)
        if self._config.experiment.search_sha256 not in (None, search.weights_sha256):
            raise InputError(f"{folder} has another archive than search_sha256 names. Remove that key to use it")
        return search

    def identify(self, config: Resolved, stored: StoredRun) -> Resolved:
        """Return the config with any `search_sha256` filled in, so that it can be compared with the stored run's."""
        if config.placement.restart_from is None or config.experiment.search_sha256 is not None:
            return config
        return with_search_hash(config, self._archive_hash(stored))

    def take(self) -> RestartStates:
        """Return what a new run takes from the search."""
        search = self.search
        points = self._points()
        file = points.to_bytes()
        source = SourceSearch(
            archive_sha256=search.weights_sha256,
            frames=search.frames,
            experiment_sha256=search.experiment_sha256,
            method_sha256=search.method_sha256(self._config.experiment.env),
            file_sha256=hashlib.sha256(file).hexdigest(),
        )
        warnings = []
        if search.is_unfinished:
            budget = search.run.settings["frames"]
            warnings.append(f"the search is not finished: it has {search.frames:,} of {budget:,} frames")
        if len(points.milestone_rewards) and not points.milestone_rewards.any():
            warnings.append("the search's best path has no positive reward, so restarts work back from its end")
        return RestartStates(source, file, tuple(warnings))

    def stored_states(self, folder: Folder, recorded: SourceSearch) -> RestartStates:
        """Return what the run in `folder` once took: its own copy or, if that is damaged, the same from the search."""
        file = folder.read_if_there(RESTART_POINTS) or b""
        if hashlib.sha256(file).hexdigest() == recorded.file_sha256:
            return RestartStates(recorded, file)
        problem = f"{RESTART_POINTS} in {folder} is missing or damaged"
        try:
            taken = self.take()
        except InputError as error:
            raise Damaged(f"{problem}, and {error}") from None
        if taken.search.archive_sha256 != recorded.archive_sha256:
            raise Damaged(f"{problem}, and the search has changed since. Restore it from a copy")
        return taken

    def _archive_hash(self, stored: StoredRun) -> str:
        """Return the hash of the search's archive.

        If the stored run began from this very search, which has since been deleted or has gone further, that is the
        hash which the run recorded. The same command then still resumes it.
        """
        recorded = stored.record.search if stored.record else None
        if recorded is None or stored.settings.get("restart_from") != self._config.placement.restart_from:
            return self.search.weights_sha256
        try:
            search = self.search
        except InputError:
            return recorded.archive_sha256
        has_gone_further = search.experiment_sha256 == recorded.experiment_sha256 and search.frames > recorded.frames
        return recorded.archive_sha256 if has_gone_further and stored.has_work else search.weights_sha256

    def _points(self) -> RestartPoints:
        run = self.search.run
        env = self._config.envs.info
        if self._config.experiment.restart_order == "archive":
            assert self.search.checkpoint is not None
            archive = read_archive(run, self.search.checkpoint, env)
            return points_across(archive.open_entries, lambda entry: archive.state_of(entry).start)

        advice = "Let it search for longer, or set restart_order=archive"
        path = best_path(self.search.weights, env)
        if path is None:
            raise InputError(f"the search in {run.folder} has no best path yet. {advice}")
        # The task's files are the same as the run's own, so none of the search's is executed.
        envs = open_envs(run.experiment.model_dump(), self._config.sources)
        try:
            return points_along(envs, path)
        except NoMilestone:
            raise InputError(f"the best path in {run.folder} has no reward to work back from. {advice}") from None
        except Irreproducible as error:
            raise InputError(f"the best path in {run.folder} cannot be used here: {error}") from None


def with_search_hash(config: Resolved, sha256: str) -> Resolved:
    update = {"search_sha256": sha256}
    return replace(config, settings=config.settings | update, experiment=config.experiment.model_copy(update=update))


def _check_same_task(of_run: Flat, of_search: Flat, folder: Folder) -> None:
    """Refuse a search whose states would not be states of the run's environments."""
    of_search = of_search | {key: of_run[key] for key in _FREE_KEYS if key in of_run and key in of_search}
    run_task = task_of(of_run)
    search_task = task_of(of_search)
    advice = "Give both the same settings"
    if run_task != search_task:
        searched = search_task.description
        if searched == run_task.description:
            searched = f"another version of {searched}"
        raise InputError(
            f"the search in {folder} is of another task: it played {searched}, and this run plays "
            f"{run_task.description}. {advice}"
        )
    for key in _READING_KEYS:
        if of_run.get(key) != of_search.get(key):
            raise InputError(
                f"the search in {folder} saw other frames: it has {key}={of_search.get(key)}, and this run "
                f"{key}={of_run.get(key)}. {advice}"
            )
