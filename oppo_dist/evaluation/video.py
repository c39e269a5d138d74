"""Writing the evaluation's first episode as a GIF or an MP4."""

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from oppo_dist.errors import InputError
from oppo_dist.evaluation.agent import StoredAgent
from oppo_dist.evaluation.novelty import novelty_trace, open_scorer
from oppo_dist.evaluation.pictures import episode_pictures

STEPS_PER_SECOND = 15
"""An Atari's own pace. A GIF counts in hundredths of a second, and so runs at 14.3."""
MAX_GIF_STEPS = 2_700
"""Pillow holds a whole GIF in memory."""

log = logging.getLogger(__name__)


class Video:
    """Constructing it makes every refusal, so that none comes after the episodes were played."""

    def __init__(self, path: Path, agent: StoredAgent, trust: bool) -> None:
        self.path, self._agent, self._kind = path.expanduser().absolute(), agent, path.suffix.lower()
        if self._kind not in (".gif", ".mp4"):
            raise InputError(f"--video takes a name that ends in .gif or .mp4, and got {path}")
        if self.path.is_dir() or not os.access(self.path.parent, os.W_OK):
            raise InputError(f"cannot write {path}: it should be a file in a folder that exists and can be written to")
        if not agent.envs.has_pictures:
            raise InputError(f"{agent.experiment.env} gives vectors, and a video needs pictures; leave out --video")
        self._scorer = open_scorer(agent, trust)

    def write(self, actions: Sequence[int], seed: int) -> None:
        if self._kind == ".gif" and len(actions) > MAX_GIF_STEPS:
            log.warning(
                "the GIF ends after %d of the episode's %d steps; an MP4 holds all", MAX_GIF_STEPS, len(actions)
            )
            actions = actions[:MAX_GIF_STEPS]
        novelty = novelty_trace(self._agent, self._scorer, actions, seed) if self._scorer else None
        unfinished = self.path.with_name(f".{self.path.stem}.unfinished{self._kind}")
        try:
            write = _write_gif if self._kind == ".gif" else _write_mp4
            write(unfinished, episode_pictures(self._agent, actions, novelty, seed))
            unfinished.replace(self.path)
        finally:
            unfinished.unlink(missing_ok=True)


def _write_gif(path: Path, pictures: Iterator[np.ndarray]) -> None:
    images = (Image.fromarray(picture).quantize(method=Image.Quantize.FASTOCTREE) for picture in pictures)
    next(images).save(path, save_all=True, append_images=images, duration=round(1000 / STEPS_PER_SECOND, -1), loop=0)


def _write_mp4(path: Path, pictures: Iterator[np.ndarray]) -> None:
    first = next(pictures)
    size = first.shape[1], first.shape[0]
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), STEPS_PER_SECOND, size)
    if not writer.isOpened():
        raise OSError(f"OpenCV cannot write an MP4 in {path.parent}; a GIF needs no codec")
    try:
        for picture in itertools.chain([first], pictures):
            writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    finally:
        writer.release()
