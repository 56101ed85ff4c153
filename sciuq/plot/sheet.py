"""Lays out panels of one shape, with their titles, ticks and colour bars.

Everything is placed in inches from measured text. A layout engine would draw the figure twice more.
"""

import itertools
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from sciuq.plot.canvas import PLAIN
from sciuq.plot.colours import Scale
from sciuq.plot.domains import Box, Earth, Plane
from sciuq.plot.labels import (
    OVERHANG,
    TICK_SIZE,
    Ticks,
    boundary_ticks,
    numbers,
    round_ticks,
    titled,
    width,
    wrapped,
)

# Lengths are in inches, and sizes of text in points.
_WIDTH = 11.0  # of a row's panels and the gaps between them, at most
_LEAST_WIDTH = 5.6  # of a figure, for its heading
_TALLEST = 4.0  # panel
_MOST_COLUMNS = 7
_FLAT = 0.2  # Only panels with a smaller aspect are stacked in one column.
_NARROWEST = 1.8  # room for a tall panel, with its title and its colour bar
_EDGE = 0.15
_GAP = 2 * OVERHANG + 0.06  # between columns
_BAR = 0.12  # its thickness
_LONGEST_BAR = 4.5
_END_LABELS = 0.4  # the room that a colour bar leaves for labels at its very ends
_ARROW = 0.04  # at a colour bar's open end, as a share of the rest
_HEADING_SIZE = 13
_TITLE_SIZE = 11
_CAPTION_SIZE = 10
_LINE = 1.3 / 72  # a line's height, for each point of its size
_TICKS = 0.09 + _LINE * TICK_SIZE  # the room that an axis's ticks take with their labels
_LABEL = 0.06 + _LINE * TICK_SIZE  # and its label


@dataclass(frozen=True)
class Heading:
    title: str
    phrases: Sequence[str]
    remark: str = ""
    """A sentence on how to read the picture, for a line of its own."""

    def _lines(self, inches: float) -> tuple[str, str]:
        caption = wrapped(self.phrases, inches - 2 * _EDGE, _CAPTION_SIZE)
        title = wrapped([self.title], inches - 2 * _EDGE, _HEADING_SIZE, "bold")
        remark = wrapped([self.remark], inches - 2 * _EDGE, _CAPTION_SIZE)
        return title, f"{caption[:1].upper()}{caption[1:]}\n{remark}".strip()

    def height(self, inches: float) -> float:
        title, caption = self._lines(inches)
        return _EDGE + _height(title, _HEADING_SIZE) + _height(caption, _CAPTION_SIZE) + 0.1

    def write(self, figure: Figure) -> None:
        across, down = figure.get_size_inches()
        title, caption = self._lines(across)
        style = {"x": _EDGE / across, "ha": "left", "va": "top", **PLAIN}
        figure.suptitle(title, y=1 - _EDGE / down, size=_HEADING_SIZE, weight="bold", **style)
        y = 1 - (_EDGE + _height(title, _HEADING_SIZE) + 0.02) / down
        figure.text(y=y, s=caption, size=_CAPTION_SIZE, color="0.25", **style)


def _height(text: str, size: float) -> float:
    return _LINE * size * (1 + text.count("\n"))


def columns_for(count: int, aspect: float) -> int:
    """So that the figure is about as wide as a page, and a few panels fill their rows."""
    if count > 4:
        ideal = min(math.sqrt(1.7 * count * aspect), _MOST_COLUMNS - 0.5)
        fewest = 1 if aspect < _FLAT else 2
        near = range(max(fewest, round(ideal) - 1), min(round(ideal) + 1, count, _MOST_COLUMNS) + 1)
        return min(near or [fewest], key=lambda columns: -count % columns + abs(columns - ideal))
    if aspect < _FLAT:
        return 1
    return 2 if count == 4 and aspect < 0.65 else count


def sheet(
    domain: Earth | Plane, heading: Heading, titles: Sequence[str], scales: Sequence[Scale]
) -> tuple[Figure, list[Axes]]:
    """A figure with an empty panel for each title. Neighbours with one scale share its colour bar."""
    count = len(titles)
    columns = 2 if domain.is_polar and count == 4 else columns_for(count, domain.aspect)
    room = (_WIDTH - _GAP * (columns - 1)) / columns
    across = min(room, _TALLEST / domain.aspect)
    down = across * domain.aspect
    slot = max(across, min(room, _NARROWEST))
    (x_ticks, x_label), (y_ticks, y_label) = domain.ticks(0, across), domain.ticks(1, down)
    titles = [wrapped([title], slot + OVERHANG, _TITLE_SIZE) for title in titles]

    left = _EDGE + max(OVERHANG, _LABEL * bool(y_label) + _tick_room(y_ticks))
    used = left + columns * (slot + _GAP) - _GAP + OVERHANG + _EDGE
    total_across = max(used, _LEAST_WIDTH)
    left += (total_across - used) / 2
    below = _TICKS * bool(x_ticks.values) + _LABEL * bool(x_label)

    # From the top down: the upper edge of each row's panels, and of its colour bars.
    depth = heading.height(total_across)
    tops, bars = [], []
    for first in range(0, count, columns):
        row = range(first, min(first + columns, count))
        depth += max(_height(titles[index], _TITLE_SIZE) for index in row) + 0.08
        tops.append(depth)
        runs = [list(run) for _, run in itertools.groupby(row, lambda index: scales[index])]
        runs = [run for run in runs if scales[run[0]] not in scales[row.stop :]]
        is_labelled = bool(runs) or row.stop + columns > count
        depth += down + below * is_labelled + 0.08
        if runs:
            if len(set(scales)) == 1:
                runs = [list(range(columns))]
            bars += [(depth + 0.04, run) for run in runs]
            depth += 0.04 + _BAR + _TICKS + _LABEL + 0.04
    total_down = depth + _EDGE / 2
    figure = Figure(figsize=(total_across, total_down))
    figure.set_layout_engine("none")
    heading.write(figure)

    def box(first: int, last: int, top: float, wide: float, high: float) -> Box:
        middle = left + (first % columns + last % columns) / 2 * (slot + _GAP) + slot / 2
        bottom = 1 - (top + high) / total_down
        return (middle - wide / 2) / total_across, bottom, wide / total_across, high / total_down

    panels = []
    barred_rows = {run[0] // columns for _, run in bars} if len(set(scales)) > 1 else set()
    for index, title in enumerate(titles):
        axes = domain.add_axes(figure, box(index, index, tops[index // columns], across, down))
        axes.set_title(title, size=_TITLE_SIZE, y=1, pad=5, **PLAIN)
        is_lowest = index + columns >= count or index // columns in barred_rows
        _set_ticks(axes.xaxis, x_ticks, x_label, is_lowest)
        _set_ticks(axes.yaxis, y_ticks, y_label, index % columns == 0)
        panels.append(axes)
    for top, run in bars:
        room = len(run) * (slot + _GAP) - _GAP
        has_arrows = scales[run[0]].extend != "neither"
        length = min(room - (_GAP / 2 if has_arrows else _END_LABELS), _LONGEST_BAR)
        _colour_bar(
            figure.add_axes(box(run[0], run[-1], top, length, _BAR)), scales[run[0]], length, room
        )
    return figure, panels


def _tick_room(ticks: Ticks) -> float:
    return max((0.1 + width(label) for label in ticks.labels), default=0)


def _set_ticks(axis: Axis, ticks: Ticks, label: str, is_shown: bool = True) -> None:
    axis.set_visible(is_shown)
    if is_shown:
        axis.set_tick_params(labelsize=TICK_SIZE, length=3, pad=2.5)
        axis.set_ticks(ticks.values, ticks.labels)
        axis.set_label_text(label, size=TICK_SIZE, **PLAIN)
        axis.labelpad = 3


def _colour_bar(axes: Axes, scale: Scale, length: float, room: float) -> None:
    # Drawing with the same norm would make the bar choose its ticks again.
    colours = ScalarMappable(deepcopy(scale.norm), scale.cmap)
    style = {"orientation": "horizontal", "extend": scale.extend, "extendfrac": _ARROW}
    bar = axes.figure.colorbar(colours, cax=axes, **style)
    bar.minorticks_off()
    axes.spines["outline"].set_linewidth(0.5)
    arrows = {"neither": 0, "max": 1, "both": 2}[scale.extend]
    overhang = OVERHANG + (room - length) / 2 + _ARROW * length * (arrows == 2) / 2
    length /= 1 + _ARROW * arrows
    labelled = partial(numbers, exponent=scale.exponent)
    if scale.boundaries is None:
        low, high = np.array([scale.norm.vmin, scale.norm.vmax], float)
        ticks = round_ticks((low, high), length, overhang=overhang, labelled=labelled)
    else:
        ticks = boundary_ticks(scale.boundaries, length, overhang, labelled)
    _set_ticks(axes.xaxis, ticks, titled("", ticks, scale.units))
    axes.yaxis.set_visible(False)
