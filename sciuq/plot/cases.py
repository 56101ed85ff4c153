"""Pictures of a forecast's values: a plume, its novelty, and its error beside its spread."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from sciuq.data import CELL, CELL_TYPE, STATION, Data, space_of
from sciuq.plot.canvas import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PLAIN,
    canvas,
    entitle,
    lead_axis,
    legend,
    single,
)
from sciuq.plot.captions import constants, occasion
from sciuq.plot.legends import legend_above
from sciuq.plot.selection import Component, scalar_of, select
from sciuq.plot.views import cell_centres, mesh_positions
from sciuq.store import FLAG, LEAD, MEMBER, NOVELTY, QUANTILE, with_true_summaries
from sciuq.verification import (
    Place,
    as_it_stands,
    case_dims,
    mean_of,
    nearest_point,
    quantiles_of,
    spread_of,
)

_MOST_VALUES = 2**22  # that are ranked by spread, unless one case has more
_MOST_MEMBERS = 100  # in a plume
_MOST_LISTED = 5  # quantiles, in its legend
_NOVELTY_RANGE = (1e-3, 1e30)  # that a logarithmic axis can show
_NOVELTY_EDGES = 50  # of the histogram's bins


def plume(
    ens: xr.Dataset,
    name: str,
    truth: Data | None = None,
    *,
    point: Place | None = None,
    component: Component = None,
    units: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws the last case's members, mean, bounds and quantiles by lead, at one point.

    Args:
        ens: A forecast with leads.
        name: The variable.
        truth: What came about.
        point: As in ``{"latitude": 51.5, "longitude": 0}``; the nearest is taken, and one outside
            the domain is refused. A station may be named, as in ``{"station": "KSEA"}``. Left out,
            it is the point with the most spread at the last lead.
        component: As in `maps`.
        units: As in `maps`.
        ax: The axes to draw on. Left out, a new figure is made.

    Returns:
        The figure. Beneath its title it names the variable and the start.
    """
    case = select(ens, name, truth, component, units, every_lead=True)
    ens = case.ens
    if LEAD not in ens.dims:
        raise ValueError("A plume runs along the leads, and a steady problem has none. Use maps.")
    mean = case.stored_mean
    spread = single(spread_of(ens, name).isel({LEAD: -1}), *space_of(mean)).compute()
    if CELL in spread.dims:
        centres = {axis.name: cell_centres(ens, axis) for axis in mesh_positions(ens)}
        spread = spread.drop_vars(CELL_TYPE, errors="ignore").assign_coords(centres)
    where = _chosen_point(spread, point)

    def line(array: xr.DataArray) -> np.ndarray:
        return single(array.isel(where), LEAD, MEMBER, QUANTILE).transpose(LEAD, ...).values

    figure, ax = canvas(ax, 7)
    x = lead_axis(ax, ens[LEAD])
    shown = case.quantity.value
    if bounds := case.bounds():
        label, lower, upper = bounds
        band: dict[str, Any] = {"color": BLUE, "alpha": 0.15, "label": label}
        if len(x) > 1:
            ax.fill_between(x, line(lower), line(upper), **band)
        else:  # A band through one lead would have no width.
            ax.vlines(x, line(lower), line(upper), lw=12, **band)
    if name in ens:
        members = shown(line(ens[name].isel({MEMBER: slice(_MOST_MEMBERS)})))
        style = "-" if len(x) > 1 else "_"
        lines = ax.plot(x, members, style, color=BLUE, lw=0.6, alpha=0.45)
        lines[0].set_label("members")
    quantiles = quantiles_of(ens, name)
    if quantiles is not None:
        style = "--" if len(x) > 1 else "_"
        lines = ax.plot(x, shown(line(quantiles)), style, color=GREEN, lw=1.2)
        lines[0].set_label(_quantiles_label(quantiles[QUANTILE].values))
    ax.plot(x, shown(line(mean)), ".-", color=BLUE, lw=2, label="mean")
    if truth is not None:
        ax.plot(x, shown(line(case.stored_truth)), ".-", color=ORANGE, lw=2, label="truth")
    fixed = constants(mean.drop_vars([x for x in spread.coords if spread[x].ndim], errors="ignore"))
    entitle(ax, _point_title(spread, where), [case.title, *occasion(mean), *fixed])
    ax.set_ylabel(case.quantity.units, **PLAIN)
    ax.ticklabel_format(axis="y", useOffset=False)
    legend_above(ax)
    return figure


def _quantiles_label(levels: np.ndarray) -> str:
    if len(levels) > _MOST_LISTED:
        return f"{len(levels)} quantiles, {levels[0]:g} to {levels[-1]:g}"
    noun = "quantiles" if len(levels) > 1 else "quantile"
    return f"{noun} {', '.join(f'{level:g}' for level in levels)}"


def _chosen_point(spread: xr.DataArray, point: Place | None) -> Mapping[Hashable, np.intp]:
    """The indices of the nearest point, or else of that with the most spread."""
    if point:
        return nearest_point(spread, point)
    indices = np.unravel_index(np.argmax(spread.fillna(-np.inf).values), spread.shape)
    return dict(zip(spread.dims, indices, strict=True))


def _point_title(field: xr.DataArray, where: Mapping[Hashable, np.intp]) -> str:
    labels = []
    for key, coord in field.coords.items():
        if coord.ndim and coord.dtype.kind in "fiu":
            value = coord.isel(where, missing_dims="ignore").item()
            labels.append(f"{key} {value:.4g}")
        elif coord.dtype.kind in "OUT" and (key in field.dims or key == STATION):
            labels.append(f"{key} {coord.isel(where, missing_dims='ignore').item()}")
    return f"At {', '.join(labels)}" if labels else "At one point"


def error_by_spread(
    ens: xr.Dataset,
    name: str,
    truth: Data,
    *,
    component: Component = None,
    units: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws the RMSE and the spread in each tenth of the predictions, ranked by spread.

    It pools the points of all the cases, and of any levels, at the first lead.

    Args:
        ens: A forecast.
        name: The variable.
        truth: What came about.
        component: As in `maps`.
        units: As in `maps`.
        ax: The axes to draw on. Left out, a new figure is made.

    Returns:
        The figure. Beneath its title it names the variable, the cases and the lead.
    """
    ens = as_it_stands(ens).isel({LEAD: [0]}, missing_dims="ignore")
    every = math.ceil(mean_of(ens, name).size / _MOST_VALUES)
    longest = max(case_dims(ens), key=lambda dim: ens.sizes[dim])
    cases = scalar_of(ens.isel({longest: slice(None, None, every)}), name, truth, component, units)
    spreads, errors = _root_mean_squares_by_tenth(cases.spread(), cases.error())

    figure, ax = canvas(ax)
    tenths = np.arange(1, 1 + len(spreads))
    ax.plot(tenths, spreads, ".-", color=BLUE, label="spread")
    ax.plot(tenths, errors, ".-", color=ORANGE, label="RMSE")
    entitle(ax, "Error, ranked by spread", [cases.title, *occasion(cases.stored_mean)])
    ax.set(xlabel="tenth of the predictions", ylim=(0, None))
    ax.set_ylabel(cases.quantity.units, **PLAIN)
    ax.set_xticks([1, 10], ["most trusted", "least"])
    ax.tick_params(axis="x", pad=6)  # The first label reaches beneath the other axis's 0.
    legend(ax)
    return figure


def _root_mean_squares_by_tenth(spread: xr.DataArray, error: xr.DataArray) -> np.ndarray:
    """``(2, tenth)``: of the spread and of the error. Empty tenths are left out."""
    both = xr.Dataset({"spread": spread, "error": error}).to_dataarray()
    pairs = both.values.reshape(2, -1).astype(float)
    pairs = pairs[:, np.isfinite(pairs).all(0)]
    ranked = pairs[:, np.argsort(pairs[0])]
    tenths = np.array_split(ranked, 10, axis=1)
    sizes = [np.sqrt(np.square(tenth).mean(1)) for tenth in tenths if tenth.size]
    return np.reshape(sizes, (-1, 2)).T


def novelty(ens: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    """Draws a histogram of the cases' novelty, with those that are flagged apart.

    Args:
        ens: A forecast of a calibrated model.
        ax: The axes to draw on. Left out, a new figure is made.

    Returns:
        The figure.
    """
    if NOVELTY not in ens or FLAG not in ens:
        raise ValueError("This forecast has no novelty. Calibrate, and forecast again.")
    ens = with_true_summaries(ens)
    values = ens[NOVELTY].values.ravel().clip(*_NOVELTY_RANGE)
    flags = ens[FLAG].values.ravel().astype(bool)
    threshold = ens[FLAG].attrs.get("threshold")
    figure, ax = canvas(ax, 9)
    # The axis always shows the median calibration case and the threshold, with some room.
    left = min(0.5, np.nanmin(values))
    right = 1.2 * max(threshold or 1, np.nanmax(values))
    edges = np.geomspace(left, right, _NOVELTY_EDGES)
    labels = ["like the calibration's", "out of distribution"]
    ax.hist(
        [values[~flags], values[flags]],
        list(edges),
        stacked=True,
        color=[BLUE, ORANGE],
        label=labels,
    )
    if threshold:
        ax.axvline(threshold, color=GREY, lw=0.8)
    ax.set(xscale="log", xlabel="novelty (the median calibration case has 1)", ylabel="cases")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    ax.locator_params(axis="y", integer=True, nbins=4)
    legend(ax)
    return figure
