"""Reads from a figure what its reader would."""

import itertools

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text


def panels(figure):
    """The axes that have titles, by title."""
    return {axes.get_title(): axes for axes in figure.axes if axes.get_title()}


def bars(figure):
    return [axes for axes in figure.axes if not axes.get_title()]


def heading(figure):
    return " ".join(text.get_text().replace("\n", " ") for text in figure.texts)


def shades(axes):
    return axes.collections[0]


def isolines(axes, label="isolines"):
    return [lines for lines in axes.collections if lines.get_label() == label]


def colours_at(figure, axes, points):
    """The pixels at these places in the data, as RGB from 0 to 1."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255
    columns, rows = axes.transData.transform(points).astype(int).T
    return pixels[rows, columns]


def collisions(figure, monkeypatch):
    """The texts, as they are drawn, that come within a point of one another or leave the figure."""
    boxes, draw = {}, Text.draw

    def recorded(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            boxes[text] = text.get_window_extent(renderer).padded(figure.dpi / 144)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", recorded)
        FigureCanvasAgg(figure).draw()
    assert len(boxes) > 3
    found = [
        (one.get_text(), other.get_text())
        for one, other in itertools.combinations(boxes, 2)
        if boxes[one].overlaps(boxes[other])
    ]
    outside = [text for text, box in boxes.items() if figure.bbox.count_contains(box.corners()) < 4]
    return found + [(text.get_text(), "the edge") for text in outside]
