"""Pictures of a forecast's values: a plume, its novelty, and its error beside its spread."""

import math
from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from sciuq.data import Data, as_dataset, space_of
from sciuq.plot.canvas import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PLAIN,
    canvas,
    last_case,
    lead_axis,
    legend,
    single,
)
from sciuq.store import FLAG, LEAD, MEMBER, NOVELTY, QUANTILE, coverage_of, with_true_summaries
from sciuq.verification import (
    as_it_stands,
    case_dims,
    is_simultaneous,
    mean_of,
    nearest_point,
    quantiles_of,
    spread_of,
    truth_for,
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
    point: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The last case's members, mean, bounds and quantiles by lead, at one point.

    Args:
        point: As in ``{"latitude": 51.5, "longitude": 0}``; the nearest is taken, and one outside
            the domain is refused. Left out, that with the most spread at the last lead.
    """
    ens = last_case(as_it_stands(ens))
    if LEAD not in ens.dims:
        raise ValueError("A plume runs along the leads, and a steady problem has none. Use maps.")
    mean = mean_of(ens, name)
    spread = single(spread_of(ens, name).isel({LEAD: -1}), *space_of(mean)).compute()
    where = _chosen_point(spread, point)

    def line(array: xr.DataArray) -> np.ndarray:
        return single(array.isel(where), LEAD, MEMBER, QUANTILE).transpose(LEAD, ...).values

    figure, ax = canvas(ax, 7)
    x = lead_axis(ax, ens[LEAD])
    coverage = coverage_of(ens, name)
    if coverage:
        lower = line(ens[f"{name}_lower"])
        upper = line(ens[f"{name}_upper"])
        label = f"{100 * coverage:g}% bounds"
        if is_simultaneous(ens, name):
            label += " for the whole field"
        ax.fill_between(x, lower, upper, color=BLUE, alpha=0.15, label=label)
    if name in ens:
        members = line(ens[name].isel({MEMBER: slice(_MOST_MEMBERS)}))
        style = "-" if len(x) > 1 else "_"
        lines = ax.plot(x, members, style, color=BLUE, lw=0.6, alpha=0.45)
        lines[0].set_label("members")
    quantiles = quantiles_of(ens, name)
    if quantiles is not None:
        lines = ax.plot(x, line(quantiles), "--" if len(x) > 1 else "_", color=GREEN, lw=1.2)
        lines[0].set_label(_quantiles_label(quantiles[QUANTILE].values))
    ax.plot(x, line(mean), ".-", color=BLUE, lw=2, label="mean")
    if truth is not None:
        observed = line(truth_for(mean, as_dataset(truth)))
        ax.plot(x, observed, ".-", color=ORANGE, lw=2, label="truth")
    ax.set_title(_point_title(spread, where), **PLAIN)
    ax.set_ylabel(mean.attrs.get("units", ""), **PLAIN)
    legend(ax)
    return figure


def _quantiles_label(levels: np.ndarray) -> str:
    if len(levels) > _MOST_LISTED:
        return f"{len(levels)} quantiles, {levels[0]:g} to {levels[-1]:g}"
    noun = "quantiles" if len(levels) > 1 else "quantile"
    return f"{noun} {', '.join(f'{level:g}' for level in levels)}"


def _chosen_point(
    spread: xr.DataArray, point: Mapping[str, float] | None
) -> Mapping[Hashable, np.intp]:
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
    return f"At {', '.join(labels)}" if labels else "At one point"


def error_by_spread(ens: xr.Dataset, name: str, truth: Data, *, ax: Axes | None = None) -> Figure:
    """The RMSE and the spread in each tenth of the predictions, ranked by spread, at the first lead."""
    ens = as_it_stands(ens).isel({LEAD: [0]}, missing_dims="ignore")
    every = math.ceil(mean_of(ens, name).size / _MOST_VALUES)
    longest = max(case_dims(ens), key=lambda dim: ens.sizes[dim])
    ens = ens.isel({longest: slice(None, None, every)})
    mean = mean_of(ens, name)
    error = mean - truth_for(mean, as_dataset(truth)).variable
    spreads, errors = _root_mean_squares_by_tenth(spread_of(ens, name), error)

    figure, ax = canvas(ax)
    tenths = np.arange(1, 1 + len(spreads))
    ax.plot(tenths, spreads, ".-", color=BLUE, label="spread")
    ax.plot(tenths, errors, ".-", color=ORANGE, label="RMSE")
    ax.set(title="Error, ranked by spread", xlabel="tenth of the predictions", ylim=(0, None))
    ax.set_xticks([1, 10], ["most trusted", "least"])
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
    """A histogram of the cases' novelty, with those that are flagged apart."""
    ens = with_true_summaries(ens)
    if NOVELTY not in ens or FLAG not in ens:
        raise ValueError("This forecast has no novelty. Calibrate, and forecast again.")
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
