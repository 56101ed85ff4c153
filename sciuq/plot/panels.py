"""Puts the fields of one case into a figure, as panels on its domain or as curves."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from sciuq.plot.canvas import GREY, ORANGE, PLAIN
from sciuq.plot.captions import constants, occasion
from sciuq.plot.colours import Scale, isolines
from sciuq.plot.curves import Curves
from sciuq.plot.isolines import draw_isolines
from sciuq.plot.legends import legend_above
from sciuq.plot.marks import Quads
from sciuq.plot.selection import Selection
from sciuq.plot.sheet import Heading, sheet
from sciuq.plot.views import View

TRUTH = "Truth"
CHANCE = "chance"  # the units of one from 0 to 1


class Panel(NamedTuple):
    title: str
    values: np.ndarray
    scale: Scale
    isolines: np.ndarray | None = None
    """The field whose isolines are drawn, if the quantity has any."""
    outline: np.ndarray | None = None
    """A field that is positive within a region to outline, and negative outside it."""


def _heading(case: Selection, view: View, note: str = "") -> Heading:
    mean = case.stored_mean
    scale = view.domain.note if view.domain else ""
    return Heading(case.title, [*occasion(mean), *constants(mean), view.note, scale], note)


def drawn(case: Selection, view: View, panels: list[Panel], note: str = "") -> Figure:
    """The note is a sentence for the heading."""
    heading = _heading(case, view, note)
    titles = [panel.title for panel in panels]
    scales = [panel.scale for panel in panels]
    if view.domain is None or view.marks is None:
        curves = Curves(view, heading, titles, is_shared=len(set(scales)) == 1)
        for axes, panel in zip(curves.panels, panels, strict=True):
            curves.line(axes, panel.values, **{"color": ORANGE} if panel.title == TRUTH else {})
            if panel.scale.units == CHANCE:
                axes.set_ylim(-0.05, 1.05)
            if axes.yaxis.get_tick_params()["labelleft"]:
                axes.set_ylabel(panel.scale.units, **PLAIN)
        return curves.figure

    figure, all_axes = sheet(view.domain, heading, titles, scales)
    contoured = [panel.isolines for panel in panels if panel.isolines is not None]
    interval = case.quantity.interval
    levels = isolines(contoured, interval) if interval and contoured else None
    for axes, panel in zip(all_axes, panels, strict=True):
        view.marks.shade(axes, panel.values, panel.scale)
        if not isinstance(view.marks, Quads):
            continue
        if levels is not None and panel.isolines is not None:
            within = view.domain.outline if panel.isolines is panel.values else None
            draw_isolines(axes, view.marks, panel.isolines, levels, within)
        if panel.outline is not None:
            view.marks.stipple(axes, panel.outline)
    return figure


def curve_with_bounds(case: Selection, view: View, wanted: dict[str, xr.DataArray]) -> Figure:
    """The mean and any truth within the bounds; then the same less the mean, where they show better."""
    mean, spread = wanted["Mean"], wanted["Spread"]
    label, lower, upper = case.bounds() or ("mean ± spread", mean - spread, mean + spread)
    fields = view.computed(wanted | {"lower": lower, "upper": upper})
    curves = Curves(view, _heading(case, view), ["Forecast", "Difference from the mean"])
    whole, close = curves.panels
    for axes, origin in ((whole, 0), (close, fields["Mean"])):
        curves.band(axes, fields["lower"] - origin, fields["upper"] - origin, label)
        if axes is whole:
            curves.line(axes, fields["Mean"], label="mean")
        else:
            axes.axhline(0, color=GREY, lw=0.8)
        if TRUTH in fields:
            curves.line(axes, fields[TRUTH] - origin, ORANGE, label="truth", lw=1.2)
        axes.set_ylabel(case.quantity.units, **PLAIN)
    legend_above(whole)
    return curves.figure
