"""An episode's pictures: the game, and under it the score and the novelty."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from oppo_dist.evaluation.agent import StoredAgent
from oppo_dist.evaluation.play import env_stream

WIDTH, LINE, PLOT, MARGIN = 320, 18, 56, 4
WINDOW_STEPS = 300
"""A longer episode's trace scrolls."""
_PANEL, _TEXT, _TRACE = (24, 24, 24), (235, 235, 235), (255, 176, 46)


def episode_pictures(
    agent: StoredAgent, actions: Sequence[int], novelty: np.ndarray | None, seed: int
) -> Iterator[np.ndarray]:
    """RGB, one after each step of the evaluation's first episode."""
    env, rng, score = agent.envs.make(), env_stream(seed, 0), 0.0
    env.reset(rng)
    for step, action in enumerate(actions):
        frame, reward, _, _ = env.step(action, rng)
        score += reward
        parts = [_game(env.picture(frame)), _line(f"step {step + 1}   score {round(score, 2):.10g}")]
        if novelty is not None:
            parts += [_line(f"novelty {novelty[step]:.3g}   peak {novelty.max():.3g}"), _plot(novelty, step)]
        yield np.concatenate(parts)


def _game(screen: np.ndarray) -> np.ndarray:
    height = min(WIDTH * screen.shape[0] // screen.shape[1], 2 * WIDTH)
    return cv2.resize(screen, (WIDTH, max(height + height % 2, 2)), interpolation=cv2.INTER_NEAREST)  # MP4 needs even.


def _line(text: str) -> np.ndarray:
    strip = np.full((LINE, WIDTH, 3), _PANEL, np.uint8)
    cv2.putText(strip, text, (MARGIN, LINE - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _TEXT)
    return strip


def _plot(novelty: np.ndarray, step: int) -> np.ndarray:
    """From zero at the bottom to the episode's peak at the top."""
    strip = np.full((PLOT, WIDTH, 3), _PANEL, np.uint8)
    shown = novelty[max(step + 1 - WINDOW_STEPS, 0) : step + 1] / (novelty.max() or 1)
    x = MARGIN + np.arange(len(shown)) * (WIDTH - 2 * MARGIN) / max(min(len(novelty), WINDOW_STEPS) - 1, 1)
    points = np.stack([x, PLOT - MARGIN - shown * (PLOT - 2 * MARGIN)], axis=1).round().astype(np.int32)
    cv2.polylines(strip, [points], isClosed=False, color=_TRACE)
    cv2.circle(strip, points[-1].tolist(), 2, _TEXT, cv2.FILLED)
    return strip
