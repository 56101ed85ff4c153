"""Pictures of a forecast's values: a plume, its novelty, and its error beside its spread."""

import math
from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from sciuq.data import Data, as_dataset, space_of, standard_name
from sciuq.plot.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PLAIN,
    canvas,
    last_case,
    lead_axis,
    legend,
    single,
)
from sciuq.store import FLAG, LEAD, MEMBER, NOVELTY, coverage_of
from sciuq.verification import case_dims, mean_of, spread_of, truth_for, with_all_axes

_MOST_VALUES = 2**22  # unless one case has more
_MOST_MEMBERS = 100


def plume(
    ens: xr.Dataset,
    name: str,
    truth: Data | None = None,
    *,
    point: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The last case's members, mean and bounds by lead, at one point.

    Args:
        point: As in ``{"latitude": 51.5, "longitude": 0}``; the nearest is taken. Left out, that with
            the most spread at the last lead.
    """
    if LEAD not in (ens := last_case(with_all_axes(ens))).dims:
        raise ValueError("A plume runs along the leads, and a steady problem has none. Use maps.")
    mean = mean_of(ens, name)
    spread = single(spread_of(ens, name).isel({LEAD: -1}), *space_of(mean)).compute()
    closeness = -_distance(spread, point) if point else spread
    place = np.unravel_index(
        np.argmax(closeness.where(spread.notnull()).fillna(-np.inf).values), spread.shape
    )
    where = dict(zip(spread.dims, place, strict=True))

    def line(array: xr.DataArray) -> np.ndarray:
        return single(array.isel(where), LEAD, MEMBER).transpose(LEAD, ...).values

    figure, ax = canvas(ax, 7)
    x = lead_axis(ax, ens[LEAD])
    if coverage := coverage_of(ens, name):
        lower, upper = (line(ens[f"{name}_{side}"]) for side in ("lower", "upper"))
        ax.fill_between(
            x, lower, upper, color=BLUE, alpha=0.15, label=f"{100 * coverage:g}% bounds"
        )
    if name in ens:
        members = line(ens[name].isel({MEMBER: slice(_MOST_MEMBERS)}))
        ax.plot(x, members, "-" if len(x) > 1 else "_", color=BLUE, lw=0.6, alpha=0.45)[
            0
        ].set_label("members")
    ax.plot(x, line(mean), ".-", color=BLUE, lw=2, label="mean")
    if truth is not None:
        ax.plot(
            x, line(truth_for(mean, as_dataset(truth))), ".-", color=ORANGE, lw=2, label="truth"
        )
    at = [
        f"{key} {coord.isel(where, missing_dims='ignore').item():.4g}"
        for key, coord in spread.coords.items()
        if coord.ndim and coord.dtype.kind in "fiu"
    ]
    ax.set_title(f"At {', '.join(at)}" if at else "At one point", **PLAIN)
    ax.set_ylabel(mean.attrs.get("units", ""), **PLAIN)
    legend(ax)
    return figure


def _distance(field: xr.DataArray, point: Mapping[str, float]) -> xr.DataArray:
    squares = xr.zeros_like(field, dtype=float)
    for given, value in point.items():
        if (key := given if given in field.coords else standard_name(given)) not in field.coords:
            held = [str(name) for name, coord in field.coords.items() if coord.ndim]
            raise ValueError(f"point names {given!r}, but the coordinates of space are {held}.")
        apart = field[key] - value
        squares = squares + ((apart + 180) % 360 - 180 if key == "longitude" else apart) ** 2
    return squares


def error_by_spread(ens: xr.Dataset, name: str, truth: Data, *, ax: Axes | None = None) -> Figure:
    """The RMSE and the spread in each tenth of the predictions, ranked by spread, at the first lead."""
    ens = with_all_axes(ens).isel({LEAD: [0]}, missing_dims="ignore")
    every = math.ceil(mean_of(ens, name).size / _MOST_VALUES)
    ens = ens.isel({max(case_dims(ens), key=ens.sizes.__getitem__): slice(None, None, every)})
    mean = mean_of(ens, name)
    both = xr.Dataset(
        {
            "spread": spread_of(ens, name),
            "error": mean - truth_for(mean, as_dataset(truth)).variable,
        }
    )
    pairs = both.to_dataarray().values.reshape(2, -1).astype(float)
    pairs = pairs[:, np.isfinite(pairs).all(0)]
    tenths = [
        part for part in np.array_split(pairs[:, np.argsort(pairs[0])], 10, axis=1) if part.size
    ]
    sizes = np.reshape([np.sqrt(np.square(part).mean(1)) for part in tenths], (-1, 2))
    figure, ax = canvas(ax)
    for values, label, colour in zip(sizes.T, ("spread", "RMSE"), (BLUE, ORANGE), strict=True):
        ax.plot(np.arange(1, 1 + len(values)), values, ".-", color=colour, label=label)
    ax.set(title="Error, ranked by spread", xlabel="tenth of the predictions", ylim=(0, None))
    ax.set_xticks([1, 10], ["most trusted", "least"])
    legend(ax)
    return figure


def novelty(ens: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    """A histogram of the cases' novelty, with those that are flagged apart."""
    if NOVELTY not in ens or FLAG not in ens:
        raise ValueError("This forecast has no novelty. Calibrate, and forecast again.")
    values, threshold = ens[NOVELTY].values.ravel(), ens[FLAG].attrs.get("threshold")
    values, flags = values.clip(1e-3, 1e30), ens[FLAG].values.ravel().astype(bool)
    figure, ax = canvas(ax, 9)
    edges = np.geomspace(
        min(0.5, np.nanmin(values)), 1.2 * max(threshold or 1, np.nanmax(values)), 50
    )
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
