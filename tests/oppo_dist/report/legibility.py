"""A check that no label of a figure is clipped or covers another, from what is really drawn."""

import itertools

import matplotlib.text
import numpy as np
from matplotlib.backends.backend_agg import RendererAgg

from oppo_dist.report.rendering import lay_out, report_style


def squeezed(text):
    """Without spaces, since a label may be wrapped."""
    return "".join(text.split())


def drawn_texts(figure, monkeypatch):
    """Each text that drawing the figure really draws, with its box."""
    texts = {}

    def record(self, gc, x, y, s, prop, angle, ismath=False, mtext=None):
        assert not ismath

    def draw(text, renderer, original=matplotlib.text.Text.draw):
        if text.get_visible() and text.get_text():
            texts[id(text)] = text.get_text(), text.get_window_extent(renderer)
        original(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(RendererAgg, "draw_text", record)
        patch.setattr(matplotlib.text.Text, "draw", draw)
        figure.canvas.draw()
    return list(texts.values())


def check_plot(plot, monkeypatch, size=None):
    """Returns its texts."""
    with report_style():
        figure, _ = lay_out(plot, size)
        texts = drawn_texts(figure, monkeypatch)
    edge = figure.bbox.padded(0.5)
    assert not [text for text, box in texts if edge.count_contains(box.corners()) < 4], f"clipped in {plot.name}"
    covered = [(a[0], b[0]) for a, b in itertools.combinations(texts, 2) if a[1].padded(-1).overlaps(b[1])]
    assert not covered, f"overlapping in {plot.name}"
    return {squeezed(text) for text, _ in texts}


def noisy_scores(methods, envs, seeds=2):
    rng = np.random.default_rng(0)
    sizes = {env: 10 ** rng.uniform(0, 6) * rng.choice([1, 1, -1]) for env in envs}
    return {
        method: {
            env: [size * rng.lognormal() * np.linspace(0, 1, 20) for _ in range(seeds)] for env, size in sizes.items()
        }
        for method in methods
    }
