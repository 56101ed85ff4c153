"""Figures. They are made without pyplot, so they need no display and leave no global state."""

from functools import partial
from importlib import resources

import cartopy.crs as ccrs
import numpy as np
import pandas as pd
import xarray as xr
from cartopy.io.shapereader import Reader
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from sciuq.data._grid import space_of
from sciuq.store._names import LEAD

_COASTLINE = "coastline/ne_110m_coastline.shp"  # cartopy's own would be downloaded


def lead_labels(leads: xr.DataArray) -> list[str]:
    values = pd.Index(np.atleast_1d(leads.values))
    if not isinstance(values, pd.TimedeltaIndex):
        return [f"{lead:g}" for lead in values]
    return [f"{hours:g} h" for hours in values / pd.Timedelta("1h")]


def spread_maps(mean: xr.DataArray, spread: xr.DataArray) -> Figure:
    """A grid's spread at the first and last lead of one start, under contours of the ensemble mean."""
    leads = sorted({0, spread.sizes[LEAD] - 1})
    on_earth = set(space_of(spread)) == {"latitude", "longitude"}
    figure = Figure(figsize=(5.5 * len(leads), 3.9), layout="constrained")
    top = float(spread.isel({LEAD: leads}).quantile(0.995)) or None
    for column, lead in enumerate(leads, 1):
        shade, lines = (array.isel({LEAD: lead}).compute() for array in (spread, mean))
        if on_earth:
            shade, lines = (_eastward(array) for array in (shade, lines))
            axes = _map(figure, len(leads), column, shade)
            where = {"transform": ccrs.PlateCarree()}
        else:
            axes, where = figure.add_subplot(1, len(leads), column), {}
        y, x = (shade[dim].values for dim in shade.dims)
        mesh = axes.pcolormesh(x, y, shade, cmap="YlOrRd", vmin=0, vmax=top, **where)
        if min(shade.shape) > 1:
            axes.contour(x, y, lines, 8, colors="#1f4e79", linewidths=0.5, alpha=0.7, **where)
        axes.set_title(f"+{lead_labels(shade[LEAD])[0]}")
    bar = figure.colorbar(mesh, ax=figure.axes, location="bottom", shrink=0.5, aspect=40)
    bar.set_label(f"spread ({spread.attrs.get('units', 'no units')})", parse_math=False)
    return figure


def _eastward(field: xr.DataArray) -> xr.DataArray:
    """Longitudes made to rise without a jump, from the eastern side of the widest gap."""
    east = field.longitude.values.astype(float) % 360
    rising = np.sort(east)
    gaps = np.diff(rising, prepend=rising[-1] - 360)
    west = rising[np.argmax(gaps.round(3))]
    unwrapped = field.assign_coords(longitude=(east - west) % 360 + west)
    return unwrapped.sortby("longitude").transpose("latitude", "longitude")


def _map(figure: Figure, columns: int, column: int, field: xr.DataArray) -> GeoAxes:
    west, east = field.longitude.values[[0, -1]]
    middle, latitude = (west + east) / 2, field.latitude.values
    whole = east - west > 300
    projection = (
        ccrs.Robinson() if whole else ccrs.PlateCarree(central_longitude=(middle + 180) % 360 - 180)
    )
    axes = figure.add_subplot(1, columns, column, projection=projection)
    if whole:
        axes.set_global()
    else:
        axes.set_extent((west - middle, east - middle, latitude.min(), latitude.max()), projection)
    coastline = Reader(str(resources.files("sciuq.verification") / _COASTLINE))
    axes.add_geometries(
        list(coastline.geometries()), ccrs.PlateCarree(), facecolor="none", edgecolor="0.15", lw=0.6
    )
    return axes


def calibration_plots(
    scores: xr.Dataset, name: str, spread: np.ndarray, error: np.ndarray
) -> Figure:
    """Whichever apply of spread over skill by lead, error by spread, and the rank histogram."""
    figure = Figure(figsize=(11, 3), layout="constrained")
    panels = [partial(_spread_skill, scores, name)] if LEAD in scores.dims else []
    panels.append(partial(_error_by_spread, spread, error))
    if (ranks := scores.get(f"{name}_rank_histogram")) is not None:
        panels.append(partial(_rank_histogram, ranks))
    for column, draw in enumerate(panels, 1):
        draw(figure.add_subplot(1, len(panels), column))
    return figure


def novelty_plot(novelty: np.ndarray, threshold: float) -> Figure:
    figure = Figure(figsize=(11, 2.2), layout="constrained")
    axes, values = figure.subplots(), novelty.ravel()
    edges = np.geomspace(min(0.5, values.min()), 1.2 * max(threshold, values.max()), 50)
    parts = [values[values <= threshold], values[values > threshold]]
    labels = ["like the calibration's", "out of distribution"]
    axes.hist(parts, list(edges), stacked=True, color=["#1f4e79", "#d9541e"], label=labels)
    axes.axvline(threshold, color="0.5", lw=0.8)
    axes.set(xscale="log", xlabel="novelty (the median calibration case has 1)", ylabel="cases")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    axes.locator_params(axis="y", integer=True, nbins=4)
    axes.legend(frameon=False)
    return figure


def _error_by_spread(spread: np.ndarray, error: np.ndarray, axes: Axes) -> None:
    known = np.isfinite(spread + error)
    pairs = np.stack([spread[known], error[known]], dtype=float)[:, np.argsort(spread[known])]
    tenths = [part for part in np.array_split(pairs, 10, axis=1) if part.size]
    sizes = np.reshape([np.sqrt(np.square(part).mean(1)) for part in tenths], (-1, 2))
    for values, label in zip(sizes.T, ("spread", "RMSE"), strict=True):
        axes.plot(np.arange(1, 1 + len(values)), values, marker="o", label=label)
    axes.set(title="Error, ranked by spread", xlabel="tenth of the predictions", ylim=(0, None))
    axes.set_xticks([1, 10], ["most trusted", "least"])
    axes.legend(frameon=False)


def _rank_histogram(ranks: xr.DataArray, axes: Axes) -> None:
    ranks = ranks.mean([dim for dim in ranks.dims if dim != "rank"])
    axes.bar(ranks["rank"], ranks, color="#1f4e79")
    axes.axhline(1 / ranks.size, color="0.5", lw=0.8)
    axes.set(title="Rank of the truth (flat is right)", xticks=[1, ranks.size])


def _spread_skill(scores: xr.Dataset, name: str, axes: Axes) -> None:
    labels = lead_labels(scores[LEAD])
    for score, label in (("spread_skill", "points"), ("area_spread_skill", "area mean")):
        if f"{name}_{score}" in scores:
            axes.plot(labels, scores[f"{name}_{score}"], marker="o", label=label)
    axes.axhline(1, color="0.5", lw=0.8)
    axes.set(title="Spread over skill (1 is right)", ylim=(0, max(1.5, axes.get_ylim()[1])))
    axes.locator_params(axis="y", nbins=4)
    axes.set_xticks(range(0, len(labels), -(-len(labels) // 6)))
    axes.legend(frameon=False, loc="lower right")
