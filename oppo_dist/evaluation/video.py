"""A GIF or an MP4 of an evaluation's first episode, with the score and the novelty under the picture."""

import itertools
import logging
import math
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from oppo_actors.envs.factory import EnvFactory
from oppo_actors.rollout.evaluation import PlayedEpisode
from oppo_actors.rollout.evaluation_envs import env_stream
from oppo_dist.errors import InputError
from oppo_dist.evaluation.agent import StoredAgent
from oppo_dist.evaluation.novelty import novelty_trace, open_scorer
from oppo_dist.store.folder import Folder

MIN_GIF_MILLISECONDS = 20
"""A GIF counts time in hundredths of a second, and viewers slow down one whose pictures last less than this."""
MAX_GIF_STEPS = 2_700
"""A GIF ends after this many steps, because Pillow holds all of it in memory."""
# Sizes, in pixels.
WIDTH = 320
LINE_HEIGHT = 18
PLOT_HEIGHT = 56
MARGIN = 4
WINDOW_STEPS = 300
"""The plot of the novelty shows this many steps, and scrolls in a longer episode."""
_PANEL_COLOUR = (24, 24, 24)
_TEXT_COLOUR = (235, 235, 235)
_TRACE_COLOUR = (255, 176, 46)

log = logging.getLogger(__name__)


class Video:
    """A video that is to be written. The constructor checks all input, so that it is refused before any play."""

    def __init__(self, path: Path, agent: StoredAgent, trust: bool) -> None:
        self.path = path.expanduser().absolute()
        self._agent = agent
        self._suffix = path.suffix.lower()
        if self._suffix not in (".gif", ".mp4"):
            raise InputError(f"--video takes a name that ends in .gif or .mp4, and got {path}")
        if self.path.is_dir() or not os.access(self.path.parent, os.W_OK):
            raise InputError(f"cannot write {path}: it should be a file in a folder that exists and can be written to")
        Folder(self.path.parent).check_writable("")
        self._envs = _filmed(agent.envs)
        self._scorer = open_scorer(agent, trust)

    def write(self, episode: PlayedEpisode, seed: int) -> None:
        """Film the first episode of the evaluation with this seed, by replaying its actions."""
        steps = episode.length
        if self._suffix == ".gif" and steps > MAX_GIF_STEPS:
            log.warning("the GIF ends after %d of the episode's %d steps; an MP4 holds all", MAX_GIF_STEPS, steps)
            steps = MAX_GIF_STEPS
        novelty = None
        if self._scorer:
            novelty = novelty_trace(self._agent, self._scorer, episode.actions[:steps], seed, episode.log_probs)
        unfinished = self.path.with_name(f".{self.path.stem}.unfinished{self._suffix}")
        try:
            write = _write_gif if self._suffix == ".gif" else _write_mp4
            with closing(_pictures(self._envs, episode, steps, novelty, seed)) as pictures:
                write(unfinished, pictures, self._envs.steps_per_second)
            unfinished.replace(self.path)
        finally:
            unfinished.unlink(missing_ok=True)


def _filmed(envs: EnvFactory) -> EnvFactory:
    """Return the environments to film. If they cannot draw themselves, a picture that the agent sees will do."""
    try:
        return envs.for_video()
    except ValueError as error:
        if not envs.has_pictures:
            raise InputError(f"--video cannot film {envs.label}: {error}") from error
        log.warning("the video shows what the agent sees of %s, since %s", envs.label, error)
        return envs


def _pictures(
    envs: EnvFactory, episode: PlayedEpisode, steps: int, novelty: np.ndarray | None, seed: int
) -> Generator[np.ndarray, None, None]:
    """Replay the first `steps` of the evaluation's first episode, and yield an RGB picture after each."""
    rng = env_stream(seed, 0)
    score = 0.0
    size = None  # That of the first screen. A video's pictures must all have one size.
    with closing(envs.make_batch([0])) as env:
        env.begin([0], rng)
        for step, action in enumerate(episode.actions[:steps]):
            outcome = env.advance(np.array([action]), rng)
            score += float(outcome.score_gains[0])
            screen = env.picture(0, outcome.frames[0])
            size = size or _size_in_video(screen)
            parts = [_resized(screen, size), _text_line(f"step {step + 1}   score {round(score, 2):z.10g}")]
            if novelty is not None:
                parts.append(_text_line(f"novelty {novelty[step]:.3g}   peak {novelty.max():.3g}"))
                parts.append(_novelty_plot(novelty, step))
            yield np.concatenate(parts)
            if outcome.terminated[0] or outcome.truncated[0]:
                break
    has_other_score = steps == episode.length and not math.isclose(score, episode.score)
    if step + 1 < steps or has_other_score:
        log.warning(
            "the video departs from the episode that was scored: %s did not repeat it from its seed and its actions. "
            "Its render may change its state",
            envs.label,
        )


def _size_in_video(screen: np.ndarray) -> tuple[int, int]:
    """Return the width and the height at which to show a screen."""
    height = min(WIDTH * screen.shape[0] // screen.shape[1], 2 * WIDTH)
    return WIDTH, max(height + height % 2, 2)  # An MP4 needs an even height.


def _resized(screen: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Keep the pixels of a small screen sharp, and the thin lines of a large one visible."""
    return cv2.resize(screen, size, interpolation=cv2.INTER_AREA if screen.shape[1] > WIDTH else cv2.INTER_NEAREST)


def _text_line(text: str) -> np.ndarray:
    strip = np.full((LINE_HEIGHT, WIDTH, 3), _PANEL_COLOUR, np.uint8)
    cv2.putText(strip, text, (MARGIN, LINE_HEIGHT - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _TEXT_COLOUR)
    return strip


def _novelty_plot(novelty: np.ndarray, step: int) -> np.ndarray:
    """Draw the novelty up to this step, from zero at the bottom to the episode's peak at the top."""
    strip = np.full((PLOT_HEIGHT, WIDTH, 3), _PANEL_COLOUR, np.uint8)
    shown = novelty[max(step + 1 - WINDOW_STEPS, 0) : step + 1] / (novelty.max() or 1)
    intervals = max(min(len(novelty), WINDOW_STEPS) - 1, 1)
    x = MARGIN + np.arange(len(shown)) * (WIDTH - 2 * MARGIN) / intervals
    y = PLOT_HEIGHT - MARGIN - shown * (PLOT_HEIGHT - 2 * MARGIN)
    points = np.stack([x, y], axis=1).round().astype(np.int32)
    cv2.polylines(strip, [points], isClosed=False, color=_TRACE_COLOUR)
    cv2.circle(strip, points[-1].tolist(), 2, _TEXT_COLOUR, cv2.FILLED)
    return strip


def _write_gif(path: Path, pictures: Iterator[np.ndarray], steps_per_second: float) -> None:
    images = (Image.fromarray(picture).quantize(method=Image.Quantize.FASTOCTREE) for picture in pictures)
    milliseconds_per_step = max(round(1000 / steps_per_second, -1), MIN_GIF_MILLISECONDS)
    next(images).save(path, save_all=True, append_images=images, duration=milliseconds_per_step, loop=0)


def _write_mp4(path: Path, pictures: Iterator[np.ndarray], steps_per_second: float) -> None:
    first = next(pictures)
    size = first.shape[1], first.shape[0]
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), steps_per_second, size)
    if not writer.isOpened():
        raise OSError(f"OpenCV cannot write an MP4 in {path.parent}; a GIF needs no codec")
    try:
        for picture in itertools.chain([first], pictures):
            writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    finally:
        writer.release()
