"""Go-Explore as the settings and the reports know it."""

from typing import ClassVar, NoReturn

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.errors import BrokenRule
from oppo_actors.fields import Flat
from oppo_actors.search.cells.registry import has_bins, usual_cells
from oppo_actors.search.settings import SearchSettings
from oppo_actors.sources import NO_SOURCES, Sources
from oppo_learners.algorithm import Algorithm
from oppo_learners.settings import Experiment

_OF_A_NETWORK = (
    *("network", "network_kwargs.", "normalize_observations", "mlp_width", "gamma", "lr", "anneal_frames"),
    *("adam_epsilon", "max_grad_norm", "clip_rewards", "bootstrap_truncated"),
    *("learners", "device", "precision", "learner_threads", "cpu_kernels", "start_from"),
)


class SearchExperiment(SearchSettings, Experiment):
    """An experiment with a search's settings."""


class GoExploreAlgorithm(Algorithm[SearchExperiment]):
    """The exploration phase of Go-Explore (Ecoffet et al. 2021): a search with an archive of cells, and no network."""

    name = "go_explore"
    title = "Go-Explore"
    summary = "A search with no policy: it returns to archived states, and explores from them (Ecoffet et al. 2021)."
    class_path = "oppo_learners.go_explore.host:ArchiveHost"
    experiment_type = SearchExperiment
    uses = ("go_explore.", "cells", "cells_kwargs.")
    is_search = True
    task_defaults: ClassVar[Flat] = {"atari.sticky": 0.0}

    def learner_class(self, sources: Sources = NO_SOURCES) -> NoReturn:
        raise BrokenRule(f"{self.title} is a search, and has no policy. To train one from it, use restart_from")

    def defaults(self, envs: EnvFactory, given: Flat) -> Flat:
        """Held actions suit a game or a body, which needs time to move, but not a board, where each move counts."""
        is_board = bool(envs.info.actions.choices) and not has_bins(envs)
        cells = given.get("cells", usual_cells(envs))
        return {
            "num_envs": 128,
            "group_size": 8,
            "rollout_steps": 100,
            "cells": cells,
            "go_explore.repeat": 0.0 if is_board else 0.95,
            "go_explore.dynamic": cells == "state" and has_bins(envs),
        }

    def unused_settings(self, values: Flat) -> dict[str, str]:
        return dict.fromkeys(_OF_A_NETWORK, "a search has no network") | {
            "eval_every": "a search replays its best path by itself",
            "log_info": "a search has no episodes",
        }

    def check(self, experiment: SearchExperiment) -> None:
        if experiment.bonus.is_on:
            raise ValueError(f"{self.name} takes no bonus: its archive decides where to explore")
        if experiment.go_explore.survival_steps >= experiment.rollout_steps:
            raise ValueError("go_explore.survival_steps must be below rollout_steps, or no visit would count")

    def batch_size(self, experiment: SearchExperiment) -> int:
        return experiment.steps_per_round


DESCRIPTIONS = (GoExploreAlgorithm(),)
