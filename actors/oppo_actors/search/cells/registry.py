"""Chooses and builds the cells that a search's settings name."""

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.search.cells.base import Cells
from oppo_actors.search.cells.downscale import DownscaledCells, Downscaling, DynamicDownscaledCells, GreyPictures
from oppo_actors.search.cells.function import FunctionCells
from oppo_actors.search.cells.ram import MONTEZUMA, RAM_GAMES, MontezumaCells, PitfallCells
from oppo_actors.search.cells.state import DynamicObservationCells, GridCells, ObservationCells
from oppo_actors.search.settings import SearchSettings
from oppo_actors.sources import Sources, names_file, split_reference

BUILT_IN_CELLS = ("downscale", "ram", "state")


def usual_cells(envs: EnvFactory) -> str:
    """Return what `cells=auto` means on these environments."""
    if envs.name in RAM_GAMES:
        return "ram"
    shows_images = envs.screen_shape is not None or envs.info.modality == "images"
    return "downscale" if shows_images and not envs.is_grid_world else "state"


def has_bins(envs: EnvFactory) -> bool:
    """Return whether the `state` cells of these environments round real numbers."""
    return not (envs.is_grid_world or envs.has_discrete_states)


def unused_cell_settings(cells: str, is_dynamic: bool, envs: EnvFactory) -> dict[str, str]:
    """Return the keys that have no effect with these cells, each with the reason."""
    unused = {}
    uses_bins = cells == "state" and has_bins(envs)
    other_cells = "the cells are a function of your own" if names_file(cells) else f"cells is {cells}"
    if not names_file(cells):
        unused["cells_kwargs."] = f"cells is {cells}, which takes none"
    if cells != "downscale":
        unused |= {f"go_explore.{name}": other_cells for name in Downscaling._fields}
    if (cells, envs.name) != ("ram", MONTEZUMA):
        reason = "only the ram cells of Montezuma's Revenge have such weights"
        unused |= dict.fromkeys(("go_explore.neighbour_weight", "go_explore.key_weight", "go_explore.focus"), reason)
        if not names_file(cells):
            unused["go_explore.survival_steps"] = f"the {cells} cells of {envs.label} have no dead ends"
    if not uses_bins:
        unused["go_explore.bin_width"] = "the state has no real numbers" if cells == "state" else other_cells
    if not (uses_bins or cells == "downscale"):
        unused["go_explore.dynamic"] = "only downscaled cells and bins of real numbers can be fitted"
    if "go_explore.dynamic" in unused or not is_dynamic:
        unused |= dict.fromkeys(("go_explore.refit_steps", "go_explore.refit_cells"), "go_explore.dynamic is off")
    return unused


def build_cells(settings: SearchSettings, envs: EnvFactory, sources: Sources) -> Cells:
    """Return the search's cells, or raise `ValueError` if they do not suit the environment."""
    own = settings.go_explore
    if names_file(settings.cells):
        file, _ = split_reference(settings.cells)
        return FunctionCells(settings.cells, sources[file], settings.cells_kwargs)
    if settings.cells == "ram":
        if envs.name not in RAM_GAMES:
            raise ValueError(
                f"cells cannot be ram on {envs.label}: those know only Montezuma's Revenge and Pitfall. Use "
                f"{usual_cells(envs)}, or a function of your own as FILE.py:Name"
            )
        if envs.name == MONTEZUMA:
            return MontezumaCells(own.neighbour_weight, own.key_weight, own.focus)
        return PitfallCells()
    if settings.cells == "downscale":
        cls = DynamicDownscaledCells if own.dynamic else DownscaledCells
        return cls(GreyPictures(envs), Downscaling(own.width, own.height, own.depth))
    return _state_cells(settings, envs)


def _state_cells(settings: SearchSettings, envs: EnvFactory) -> Cells:
    if envs.is_grid_world:
        return GridCells()
    if envs.info.modality == "images":
        raise ValueError(
            f"cells cannot be state on {envs.label}, where nearly every picture would be a cell of its own. Use "
            "downscale, or a function of your own as FILE.py:Name"
        )
    if settings.go_explore.dynamic:
        return DynamicObservationCells(envs.info, settings.go_explore.bin_width)
    return ObservationCells(settings.go_explore.bin_width if has_bins(envs) else None)
