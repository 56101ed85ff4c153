"""A legend with room of its own, so that it hides no line."""

import math

from matplotlib.axes import Axes

from sciuq.plot.labels import width

_SIZE = 8  # points
_ROW = 1.35 * _SIZE / 72  # inches, with the space between rows
_HANDLE = 3.2 * _SIZE / 72  # inches beside a label, for its line and the gaps
_PADDING = 0.12  # inches
_MOST_SHARE = 0.5  # of the axes' height


def legend_above(ax: Axes) -> float:
    """Raises the top of a linear y axis, and puts the legend there. It gives the share beneath that."""
    labels = ax.get_legend_handles_labels()[1]
    across, down = ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi
    widths = [width(label, _SIZE) + _HANDLE for label in labels]

    def needed(rows: int) -> float:
        return sum(max(widths[first : first + rows]) for first in range(0, len(widths), rows))

    rows = next((n for n in range(1, len(labels)) if needed(n) <= across), len(labels))
    if not rows:
        return 1
    beneath = 1 - min(_MOST_SHARE, (rows * _ROW + _PADDING) / down)
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom, bottom + (top - bottom) / beneath)
    spacing = {"labelspacing": 0.3, "handlelength": 1.6, "handletextpad": 0.5, "columnspacing": 1}
    legend = ax.legend(
        loc="upper left",
        ncols=math.ceil(len(labels) / rows),
        fontsize=_SIZE,
        frameon=False,
        borderaxespad=0.1,
        **spacing,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return beneath
