"""The cells that a search's config names, and the arguments that a user's function of cells takes."""

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.fields import Flat
from oppo_actors.search.cells.function import stored_arguments
from oppo_actors.search.cells.registry import BUILT_IN_CELLS, build_cells, usual_cells
from oppo_actors.search.settings import SearchSettings
from oppo_actors.sources import Source, Sources
from oppo_dist.config.keys import nest
from oppo_dist.config.quoting import quoted
from oppo_dist.config.values import as_input_error
from oppo_dist.errors import InputError, suggestion
from oppo_learners.settings import Experiment


def cells_settings(given: Flat, envs: EnvFactory, source: Source | None) -> Flat:
    """Check `cells`, and return it and the `cells_kwargs.*` as a run stores them. A user's file is executed."""
    name = given.get("cells", "auto")
    if source is not None:
        with as_input_error():
            arguments = stored_arguments(name, source, nest(given).get("cells_kwargs", {}))
        return {f"cells_kwargs.{key}": value for key, value in arguments.items()}
    if name == "auto":
        return {"cells": usual_cells(envs)}
    if name.endswith(".py"):
        raise InputError(f"unknown cells {quoted(name)}; name the function too, as FILE.py:Name")
    if name not in BUILT_IN_CELLS:
        hint = suggestion(name, BUILT_IN_CELLS, f"choose auto, {', '.join(BUILT_IN_CELLS)} or FILE.py:Name")
        raise InputError(f"unknown cells {quoted(name)}{hint}")
    return {}


def check_cells(experiment: Experiment, envs: EnvFactory, sources: Sources) -> None:
    """Refuse a search whose cells cannot be computed on its environment."""
    assert isinstance(experiment, SearchSettings)
    with as_input_error():
        build_cells(experiment, envs, sources)
