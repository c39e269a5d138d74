"""Writing pictures of an environment as a GIF or an MP4, with lines of text under each."""

import itertools
import logging
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from oppo_actors.envs.factory import EnvFactory
from oppo_dist.errors import InputError
from oppo_dist.store.folder import Folder

MIN_GIF_MILLISECONDS = 20
"""A GIF counts time in hundredths of a second, and viewers slow down one whose pictures last less than this."""
# Sizes, in pixels.
WIDTH = 320
LINE_HEIGHT = 18
MARGIN = 4
PANEL_COLOUR = (24, 24, 24)
TEXT_COLOUR = (235, 235, 235)

log = logging.getLogger(__name__)


class Film:
    """A file that is to be written. The constructor checks all input, so that it is refused before any play."""

    def __init__(self, path: Path, envs: EnvFactory) -> None:
        self.path = path.expanduser().absolute()
        self._suffix = path.suffix.lower()
        if self._suffix not in (".gif", ".mp4"):
            raise InputError(f"--video takes a name that ends in .gif or .mp4, and got {path}")
        if self.path.is_dir() or not os.access(self.path.parent, os.W_OK):
            raise InputError(f"cannot write {path}: it should be a file in a folder that exists and can be written to")
        Folder(self.path.parent).check_writable("")
        self.envs = _filmed(envs)
        """The environments to play for the pictures."""
        self._size: tuple[int, int] | None = None

    @property
    def is_gif(self) -> bool:
        return self._suffix == ".gif"

    def picture(self, screen: np.ndarray, step: int, score: float) -> np.ndarray:
        """Return a screen with the step and the score under it. All screens are shown at the size of the first."""
        self._size = self._size or _size_in_video(screen)
        return np.concatenate([_resized(screen, self._size), text_line(f"step {step}   score {round(score, 2):z.10g}")])

    def write(self, pictures: Generator[np.ndarray, None, None]) -> None:
        """Write RGB pictures at the environment's own pace. No file is left behind if that fails."""
        unfinished = self.path.with_name(f".{self.path.stem}.unfinished{self._suffix}")
        try:
            write = _write_gif if self.is_gif else _write_mp4
            with closing(pictures):
                write(unfinished, pictures, self.envs.steps_per_second)
            unfinished.replace(self.path)
        finally:
            unfinished.unlink(missing_ok=True)


def text_line(text: str) -> np.ndarray:
    strip = np.full((LINE_HEIGHT, WIDTH, 3), PANEL_COLOUR, np.uint8)
    cv2.putText(strip, text, (MARGIN, LINE_HEIGHT - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.4, TEXT_COLOUR)
    return strip


def _filmed(envs: EnvFactory) -> EnvFactory:
    """Return the environments to film. If they cannot draw themselves, a picture that the agent sees will do."""
    try:
        return envs.for_video()
    except ValueError as error:
        if not envs.has_pictures:
            raise InputError(f"--video cannot film {envs.label}: {error}") from error
        log.warning("the video shows what the agent sees of %s, since %s", envs.label, error)
        return envs


def _size_in_video(screen: np.ndarray) -> tuple[int, int]:
    """Return the width and the height at which to show a screen."""
    height = min(WIDTH * screen.shape[0] // screen.shape[1], 2 * WIDTH)
    return WIDTH, max(height + height % 2, 2)  # An MP4 needs an even height.


def _resized(screen: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Keep the pixels of a small screen sharp, and the thin lines of a large one visible."""
    return cv2.resize(screen, size, interpolation=cv2.INTER_AREA if screen.shape[1] > WIDTH else cv2.INTER_NEAREST)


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
