"""Reading a run's folder, and deciding from it whether a config begins a run or resumes one. Nothing here writes."""

from dataclasses import replace

from oppo_dist.config.experiment import differences
from oppo_dist.config.references import BONUS_FILE, stored_files
from oppo_dist.config.resolve import Resolved
from oppo_dist.engine.plan import Plan
from oppo_dist.engine.start.branching import Branching, with_parent_hash
from oppo_dist.engine.start.restarting import Restarting, with_search_hash
from oppo_dist.engine.start.resuming import check_replaceable, check_unused, checked_checkpoint
from oppo_dist.resources.compute_setup import ComputeSetup
from oppo_dist.store.checkpoints import KEPT, PACKS, ROOT
from oppo_dist.store.config_file import read_settings
from oppo_dist.store.folder import Folder
from oppo_dist.store.names import CONFIG, INHERITED, RESTART_POINTS
from oppo_dist.store.reader import StoredRun, holds_run, read_run
from oppo_dist.store.tables import SCHEMAS

_SUBFOLDERS = (ROOT, PACKS, KEPT, *SCHEMAS, "tensorboard")
_LEARNER_SETUP_KEYS = ("precision", "learner_threads", "learners", "cpu_kernels")


def read_stored(folder: Folder) -> StoredRun | None:
    """Open the run in a folder that this process has locked. Return None if it holds no run."""
    if not holds_run(folder):
        return None
    _check_writable(folder)
    return StoredRun(folder)


def make_plan(asked: Resolved, folder: Folder, stored: StoredRun | None) -> Plan:
    """Decide where the run begins, or refuse a config that does not belong in the folder."""
    branching = Branching(asked)
    restarting = Restarting(asked)
    if stored is None:
        plan = _with_new_restarts(_plan_new_run(asked, folder, branching), restarting)
        check_unused(folder, plan.config.settings)
        return replace(plan, file_settings=read_settings(folder))

    config = restarting.identify(branching.identify(stored), stored)
    if differences(stored.settings, config.settings):
        check_replaceable(config, stored)
        plan = _with_new_restarts(_plan_new_run(asked, folder, branching), restarting)
        return replace(plan, summary=stored.last_summary, outdated_files=_experiment_files(stored))
    return _with_stored_restarts(_plan_resume(config, stored, branching), stored, restarting)


def plan_without_lock(asked: Resolved, folder: Folder) -> Plan:
    """Return the plan that a start would make, for a dry run. A driver may be training in the folder meanwhile."""
    if not holds_run(folder):
        return make_plan(asked, folder, None)
    _check_writable(folder)
    return read_run(folder, lambda stored: make_plan(asked, folder, stored))


def _plan_new_run(config: Resolved, folder: Folder, branching: Branching) -> Plan:
    if config.placement.start_from is None:
        return Plan(config, folder)
    inheritance = branching.inherit()
    return Plan(
        with_parent_hash(config, inheritance.parent.weights_sha256),
        folder,
        parent=inheritance.parent,
        inheritance=inheritance,
        warnings=inheritance.warnings,
    )


def _plan_resume(config: Resolved, stored: StoredRun, branching: Branching) -> Plan:
    checkpoint = checked_checkpoint(config, stored)
    parent = stored.record.parent if stored.record else None
    inheritance = None
    if parent is not None and checkpoint is None:  # The run begins again, from what it took from its parent.
        inheritance = branching.stored_inheritance(stored.folder, parent)
    has_env_names = stored.record is not None and stored.record.env_names is not None
    return Plan(
        config,
        stored.folder,
        checkpoint=checkpoint,
        highest_saved_frames=stored.saved_frames,
        summary=stored.last_summary,
        last_setup=_last_setup(stored),
        file_settings=stored.file_settings,
        lacks_env_names=not has_env_names and _plays_users_code(config),
        parent=inheritance.parent if inheritance else parent,
        inheritance=inheritance,
    )


def _with_new_restarts(plan: Plan, restarting: Restarting) -> Plan:
    if plan.config.placement.restart_from is None:
        return plan
    states = restarting.take()
    config = with_search_hash(plan.config, states.search.archive_sha256)
    return replace(
        plan, config=config, search=states.search, restart_states=states, warnings=plan.warnings + states.warnings
    )


def _with_stored_restarts(plan: Plan, stored: StoredRun, restarting: Restarting) -> Plan:
    recorded = stored.record.search if stored.record else None
    if recorded is None:
        return _with_new_restarts(plan, restarting)
    if not plan.needs_workers:
        return replace(plan, search=recorded)
    states = restarting.stored_states(stored.folder, recorded)
    return replace(plan, search=states.search, restart_states=states)


def _check_writable(folder: Folder) -> None:
    for name in _SUBFOLDERS:
        folder.check_writable(name)


def _experiment_files(stored: StoredRun) -> tuple[str, ...]:
    """Return the names of the files that define the stored experiment."""
    copies = {"start_from": INHERITED, "restart_from": RESTART_POINTS}
    taken = [name for key, name in copies.items() if stored.settings.get(key)]
    code = [path for file in stored_files(stored.settings) for path in stored.code_texts(file)]
    return CONFIG, *code, *taken


def _last_setup(stored: StoredRun) -> ComputeSetup:
    summary = stored.last_summary
    settings = stored.settings
    learner_setup = {key: settings[key] for key in _LEARNER_SETUP_KEYS if settings.get(key) not in (None, "auto")}
    return ComputeSetup(
        versions=summary.get("versions", {}),
        processor=summary.get("processor"),
        device=summary.get("device"),
        gpu=summary.get("gpu"),
        **learner_setup,
    )


def _plays_users_code(config: Resolved) -> bool:
    """Return whether opening the run's environment and network may execute code that a reader must first trust."""
    has_own_files = bool(config.sources.keys() - {BONUS_FILE})
    names_module = ":" in config.experiment.env
    return has_own_files or names_module or bool(config.experiment.env_wrappers)
