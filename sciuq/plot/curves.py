"""Pictures of a field in one dimension, or at points that have no positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sciuq.plot.canvas import BLUE, PLAIN
from sciuq.plot.labels import Ticks, titled
from sciuq.plot.quantities import typeset
from sciuq.plot.sheet import Heading, columns_for
from sciuq.plot.views import View

_WIDTH = 11.5  # inches, of a figure with several panels
_SHAPE = 0.6  # a panel's height over its width, with its labels


class Curves:
    """A figure with a panel for each title. Points without positions are not joined."""

    def __init__(
        self, view: View, heading: Heading, titles: Sequence[str], is_shared: bool = False
    ) -> None:
        self.along = view.along
        columns = columns_for(len(titles), 1)
        rows = -(-len(titles) // columns)
        across = _WIDTH if columns > 1 else _WIDTH * 0.6
        top = heading.height(across)
        down = top + rows * min(3.2, 0.5 + _SHAPE * across / columns)
        self.figure = Figure(figsize=(across, down), layout="constrained")
        engine: Any = self.figure.get_layout_engine()
        engine.set(rect=(0.005, 0, 0.99, 1 - top / down))
        heading.write(self.figure)
        for text in self.figure.texts:  # The room for the heading is set aside already.
            text.set_in_layout(False)

        name = str(next(iter(view.dims), "")) if self.along is None else str(self.along.name)
        units = "" if self.along is None else typeset(str(self.along.attrs.get("units", "")))
        self.panels: list[Axes] = []
        for index, title in enumerate(titles):
            first = self.panels[0] if is_shared and index else None
            axes = self.figure.add_subplot(rows, columns, index + 1, sharey=first)
            axes.spines[["top", "right"]].set_visible(False)
            axes.ticklabel_format(axis="y", useOffset=False)
            axes.set_title(title, size=11, **PLAIN)
            axes.locator_params(axis="x", nbins=5 if columns < 3 else 3, integer=self.along is None)
            if index + columns >= len(titles):
                axes.set_xlabel(titled(name, Ticks([], []), units), **PLAIN)
            if not view.dims:
                axes.set_xticks([])
            axes.tick_params(labelleft=not (is_shared and index % columns))
            self.panels.append(axes)

    def _sorted(self, *fields: np.ndarray) -> list[np.ndarray]:
        """The positions, and each field in their order."""
        x = np.arange(fields[0].size) if self.along is None else self.along.values
        order = np.argsort(x)
        return [x[order], *(values.ravel()[order] for values in fields)]

    def line(self, axes: Axes, values: np.ndarray, color: str = BLUE, **style: Any) -> None:
        marks = {"ls": "none", "marker": "o", "ms": 3.5} if self.along is None else {"lw": 1.5}
        axes.plot(*self._sorted(values), color=color, **marks | style)

    def band(self, axes: Axes, lower: np.ndarray, upper: np.ndarray, label: str) -> None:
        style: dict[str, Any] = {"color": BLUE, "alpha": 0.2, "label": label}
        x, lower, upper = self._sorted(lower, upper)
        if self.along is None:
            axes.vlines(x, lower, upper, lw=4, **style)
        else:
            axes.fill_between(x, lower, upper, lw=0, **style)
