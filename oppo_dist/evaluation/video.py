"""A GIF or an MP4 of an evaluation's first episode, with the score and the novelty under the picture."""

import logging
import math
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from oppo_actors.rollout.evaluation import PlayedEpisode
from oppo_actors.rollout.evaluation_envs import env_stream
from oppo_dist.evaluation.agent import StoredAgent
from oppo_dist.evaluation.film import MARGIN, PANEL_COLOUR, TEXT_COLOUR, WIDTH, Film, text_line
from oppo_dist.evaluation.novelty import novelty_trace, open_scorer

MAX_GIF_STEPS = 2_700
"""A GIF ends after this many steps, because Pillow holds all of it in memory."""
PLOT_HEIGHT = 56  # In pixels.
WINDOW_STEPS = 300
"""The plot of the novelty shows this many steps, and scrolls in a longer episode."""
_TRACE_COLOUR = (255, 176, 46)

log = logging.getLogger(__name__)


class Video:
    """A video that is to be written. The constructor checks all input, so that it is refused before any play."""

    def __init__(self, path: Path, agent: StoredAgent, trust: bool) -> None:
        self._film = Film(path, agent.envs)
        self.path = self._film.path
        self._agent = agent
        self._scorer = open_scorer(agent, trust)

    def write(self, episode: PlayedEpisode, seed: int) -> None:
        """Film the first episode of the evaluation with this seed, by replaying its actions."""
        steps = episode.length
        if self._film.is_gif and steps > MAX_GIF_STEPS:
            log.warning("the GIF ends after %d of the episode's %d steps; an MP4 holds all", MAX_GIF_STEPS, steps)
            steps = MAX_GIF_STEPS
        novelty = None
        if self._scorer:
            novelty = novelty_trace(self._agent, self._scorer, episode.actions[:steps], seed, episode.log_probs)
        self._film.write(_pictures(self._film, episode, steps, novelty, seed))


def _pictures(
    film: Film, episode: PlayedEpisode, steps: int, novelty: np.ndarray | None, seed: int
) -> Generator[np.ndarray, None, None]:
    """Replay the first `steps` of the evaluation's first episode, and yield an RGB picture after each."""
    rng = env_stream(seed, 0)
    score = 0.0
    with closing(film.envs.make_batch([0])) as env:
        env.begin([0], rng)
        for step, action in enumerate(episode.actions[:steps]):
            outcome = env.advance(np.array([action]), rng)
            score += float(outcome.score_gains[0])
            parts = [film.picture(env.picture(0, outcome.frames[0]), step + 1, score)]
            if novelty is not None:
                parts.append(text_line(f"novelty {novelty[step]:.3g}   peak {novelty.max():.3g}"))
                parts.append(_novelty_plot(novelty, step))
            yield np.concatenate(parts)
            if outcome.terminated[0] or outcome.truncated[0]:
                break
    has_other_score = steps == episode.length and not math.isclose(score, episode.score)
    if step + 1 < steps or has_other_score:
        log.warning(
            "the video departs from the episode that was scored: %s did not repeat it from its seed and its actions. "
            "Its render may change its state",
            film.envs.label,
        )


def _novelty_plot(novelty: np.ndarray, step: int) -> np.ndarray:
    """Draw the novelty up to this step, from zero at the bottom to the episode's peak at the top."""
    strip = np.full((PLOT_HEIGHT, WIDTH, 3), PANEL_COLOUR, np.uint8)
    shown = novelty[max(step + 1 - WINDOW_STEPS, 0) : step + 1] / (novelty.max() or 1)
    intervals = max(min(len(novelty), WINDOW_STEPS) - 1, 1)
    x = MARGIN + np.arange(len(shown)) * (WIDTH - 2 * MARGIN) / intervals
    y = PLOT_HEIGHT - MARGIN - shown * (PLOT_HEIGHT - 2 * MARGIN)
    points = np.stack([x, y], axis=1).round().astype(np.int32)
    cv2.polylines(strip, [points], isClosed=False, color=_TRACE_COLOUR)
    cv2.circle(strip, points[-1].tolist(), 2, TEXT_COLOUR, cv2.FILLED)
    return strip
