"""Replaying a stored search's best path from a true reset, and filming it."""

import logging
import math
import pathlib
from collections.abc import Generator
from typing import Any

import numpy as np

from oppo_actors.envs.measures import episode_places_among
from oppo_actors.errors import Irreproducible
from oppo_actors.search.paths import Diverged, Path, replayed
from oppo_dist.config.task import task_of
from oppo_dist.evaluation.agent import StoredAgent
from oppo_dist.evaluation.film import Film, text_line
from oppo_dist.evaluation.scores import record_head
from oppo_dist.store.checkpoints import weights_sha256
from oppo_dist.store.search import best_path

MAX_GIF_PICTURES = 1_200
"""The GIF of a longer path skips steps evenly, since a path is most telling at its end."""

log = logging.getLogger(__name__)


def replay_best_path(search: StoredAgent) -> dict[str, Any]:
    """Replay the path, and return its record as `eval --json` has it. Its figures are None if there is no path yet.

    Raise `Irreproducible` if the path does not lead where it led the search.
    """
    task = task_of(search.run.settings)
    record = {
        **record_head(search, task),
        "frames": search.frames,
        "weights_sha256": weights_sha256(search.weights),
        **dict.fromkeys(("best_score", "best_length", "ends_episode", "rooms")),
    }
    path = best_path(search.weights, search.envs.info)
    if path is None:
        return record
    places: dict[str, set[int]] = {name: set() for name in episode_places_among(search.envs.measures)}
    try:
        for moment in replayed(search.envs, path):
            for name, ids in moment.envs.places().items():
                if name in places:
                    places[name].add(int(ids[0]))
    except Diverged as error:
        raise Irreproducible(
            f"{search.run.folder}: {error}, so its score is not confirmed. {search.envs.label} may not repeat itself "
            "from a seed, or its libraries may differ from those under versions in summary.json"
        ) from None
    played = {"best_score": moment.score, "best_length": moment.steps, "ends_episode": path.has_ended}
    return record | played | {name: len(ids) for name, ids in places.items()}


class PathVideo:
    """A video of a search's best path. The constructor checks all input, so that it is refused before any play."""

    def __init__(self, file: pathlib.Path, search: StoredAgent) -> None:
        self._film = Film(file, search.envs)
        self.path = self._film.path
        self._search = search

    def write(self) -> None:
        path = best_path(self._search.weights, self._search.envs.info)
        assert path is not None
        speed = max(math.ceil(len(path) / MAX_GIF_PICTURES), 1) if self._film.is_gif else 1
        self._film.write(self._pictures(path, speed))

    def _pictures(self, path: Path, speed: int) -> Generator[np.ndarray, None, None]:
        """Yield the reset, every `speed`-th step and the last."""
        label = text_line("a search's best path" + (f"   {speed}x speed" if speed > 1 else ""))
        try:
            for moment in replayed(self._film.envs, path):
                if moment.steps % speed == 0 or moment.steps == len(path):
                    screen = moment.envs.picture(0, moment.frame)
                    yield np.concatenate([self._film.picture(screen, moment.steps, moment.score), label])
        except Diverged as error:
            if not error.step:
                raise
            log.warning("the video ends early: %s. The render of %s may change its state", error, self._film.envs.label)
