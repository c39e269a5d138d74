"""Opening a stored run's environment and network without executing code that the user has not trusted.

A run may come from someone else, and can name any module or carry any file. So by default, only code that this process
has already loaded is used.
"""

import sys

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.envs.registry import open_envs
from oppo_actors.envs.wrappers import is_loaded_wrapper, name_and_arguments
from oppo_actors.sources import Source, Sources, names_file, split_reference
from oppo_dist.config.experiment import experiment_settings
from oppo_dist.config.references import BONUS_FILE, CELLS_FILE, stored_files
from oppo_dist.config.values import as_input_error
from oppo_dist.errors import InputError
from oppo_dist.store.reader import StoredRun


def open_environments(run: StoredRun, trust: bool, advice: str) -> tuple[EnvFactory, Sources]:
    """Return the run's environments, and the files that they and its network need.

    Without `trust`, a run that would execute new code is refused. `advice` tells the user how to allow that.
    """
    experiment = run.experiment
    sources: dict[str, Source] = {}
    for file in stored_files(experiment_settings(run.settings)):
        if file not in (BONUS_FILE, CELLS_FILE) and (source := run.source(file)):
            sources[file] = source
    if not trust:
        _refuse_new_code(run, sources, advice)
    with as_input_error():
        return open_envs(experiment.model_dump(), sources), sources


def _refuse_new_code(run: StoredRun, sources: Sources, advice: str) -> None:
    """Raise `InputError` if the run needs a module, a file or a wrapper that this process has not loaded."""
    experiment = run.experiment
    module = "" if names_file(experiment.env) else split_reference(experiment.env)[0]
    if module and module not in sys.modules:
        raise InputError(f"the run's environment comes from the module {module}; import {module} first, or {advice}")

    new_code = [path for file, source in sources.items() if not source.was_executed for path in source.files(file)]
    for wrapper in experiment.env_wrappers:
        name, _ = name_and_arguments(wrapper)
        if not names_file(name) and not is_loaded_wrapper(name):
            new_code.append(name)
    if new_code:
        raise InputError(
            f"the run needs code of its own to be executed: {', '.join(new_code)}. "
            f"Read it (the run keeps its copies in {run.folder}), and {advice}"
        )
