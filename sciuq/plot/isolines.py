"""Labelled isolines, such as isobars."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.path import Path

from sciuq.plot.labels import numbers, width
from sciuq.plot.marks import Quads

_LABEL_SIZE = 7.5  # points
_LABEL_STYLE: dict[str, Any] = {
    "size": _LABEL_SIZE,
    "ha": "center",
    "va": "center",
    "zorder": 3,
    "bbox": {"boxstyle": "round,pad=0.1", "fc": "white", "lw": 0, "alpha": 0.85},
}
_MOST_LABELS = 14  # in a panel
_SPACINGS = 1.6  # widths of a label, at least, between the middles of two
_CROWDED = 18  # isolines. More are drawn thinner, and every second is labelled.
_WINDOW = 0.5  # of a label's width, on either side of which its line should be straight


def draw_isolines(
    axes: Axes, grid: Quads, values: np.ndarray, levels: np.ndarray, within: Path | None
) -> None:
    """They are labelled within that outline. Without one they are faint, and have no labels."""
    known = values[np.isfinite(values)]
    is_crowded = len(levels) > _CROWDED
    interval = levels[1] - levels[0]
    levels = levels[(levels > known.min(initial=np.inf)) & (levels < known.max(initial=-np.inf))]
    if not levels.size:
        return
    weight = (0.45 if is_crowded else 0.8) * (1 if within else 0.6)
    lines = grid.contour(axes, values, levels, colors="k", linewidths=weight, zorder=2.5)
    lines.set_label("isolines")
    if within:
        wanted = levels[np.round(levels / interval) % 2 == 0] if is_crowded else levels
        _label(axes, lines, wanted, within.transformed(axes.transData))


def _label(axes: Axes, lines: ContourSet, levels: np.ndarray, outline: Path) -> None:
    """Where the lines are straightest, clear of the panel's edge and of one another.

    matplotlib's own choice of places lets labels overlap.
    """
    ticks = numbers(levels)
    texts = [f"{level:g}" for level in levels] if ticks.power else ticks.labels
    length = max((width(text, _LABEL_SIZE) for text in texts), default=0) * axes.figure.dpi
    around = 0.6 * length * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
    names = dict(zip(levels, texts, strict=True))
    # Each level's longest piece comes before any level's second.
    ranked = [
        (rank, names[level], piece)
        for level, pieces in zip(lines.levels, lines.allsegs, strict=True)
        if level in names
        for rank, piece in enumerate(sorted(pieces, key=len, reverse=True))
        if len(piece) > 1
    ]
    places = np.empty((0, 2))
    for _, text, piece in sorted(ranked, key=lambda entry: entry[0]):
        if len(places) == _MOST_LABELS:
            break
        found, angles = _straightest(axes.transData.transform(piece), length)
        inside = outline.contains_points((found[:, None] + around).reshape(-1, 2)).reshape(-1, 4)
        apart = np.linalg.norm(found[:, None] - places, axis=2) > _SPACINGS * length
        for best in np.flatnonzero(inside.all(1) & apart.all(1))[:1]:
            places = np.vstack([places, found[best]])
            x, y = axes.transData.inverted().transform(found[best])
            axes.text(x, y, text, rotation=angles[best], **_LABEL_STYLE)


def _straightest(piece: np.ndarray, length: float) -> tuple[np.ndarray, np.ndarray]:
    """Places along a line that could hold a label of this length, the best first, and its angles."""
    walked = np.cumsum(np.linalg.norm(np.diff(piece, axis=0, prepend=piece[:1]), axis=1))
    stops = np.arange(1.5 * length, walked[-1] - 1.5 * length, length / 2)
    before, middle, after = (
        np.column_stack([np.interp(stops + shift, walked, axis) for axis in piece.T])
        for shift in (-_WINDOW * length, 0, _WINDOW * length)
    )
    chords = np.linalg.norm(after - before, axis=1) / (2 * _WINDOW * length)
    off_centre = np.abs(stops / max(walked[-1], 1) - 0.5)
    order = np.argsort(0.05 * off_centre - chords)
    across, up = (after - before)[order].T
    return middle[order], (np.degrees(np.arctan2(up, across)) + 90) % 180 - 90
