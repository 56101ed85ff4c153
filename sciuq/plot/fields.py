"""Pictures of one case: maps on the Earth, and fields on a grid, a line or a mesh."""

from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import cartopy.crs as ccrs
import numpy as np
import xarray as xr
from cartopy.io.shapereader import Reader
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sciuq.data import Data, as_dataset, eastward, space_of
from sciuq.plot.canvas import BLUE, PLAIN, last_case, single
from sciuq.store import LEAD, MEMBER, QUANTILE, threshold_dim
from sciuq.verification import (
    Rounding,
    as_it_stands,
    chances_of,
    labels_along,
    marked_lead_labels,
    mean_of,
    position_among,
    quantiles_of,
    spread_of,
    truth_for,
)

_COASTLINE = "coastline/ne_110m_coastline.shp"  # cartopy's own would be downloaded
_PANEL_WIDTH = 4.0  # inches
_PANEL_HEIGHT = 3.4  # inches
_TOP_QUANTILE = 0.995  # where a colour scale ends, so that a few points do not set it
_ROUND_THE_GLOBE = 300  # degrees of longitude, beyond which a map shows them all
_POLE_TO_POLE = 100  # degrees of latitude, beyond which such a map shows the whole Earth
_DOTS_AREA = 22_000  # square points, that a panel's dots share
_DOT_AREAS = (1.5, 120)  # the least and the most of one dot


class _Panel(NamedTuple):
    title: str
    field: xr.DataArray
    units: str
    colours: dict[str, Any]


def maps(
    ens: xr.Dataset,
    name: str,
    truth: Data | None = None,
    *,
    quantile: float | None = None,
    threshold: float | None = None,
) -> Figure:
    """The mean, the spread and, with the truth, the mean's error, in the last case at its last lead.

    Select another case, lead, level or region from ``ens`` first. Data with a latitude and a longitude
    is drawn on a map. Of three space dimensions it shows the middle slice.

    Args:
        quantile: Shows that quantile instead, as in 0.9, beside any truth.
        threshold: Shows the chance of a value at or above it instead, beside any truth. What the
            forecast does not state, of either, is taken from its members.
    """
    ens = last_case(as_it_stands(ens)).isel({LEAD: [-1]}, missing_dims="ignore")
    if quantile is None and threshold is None:
        panels = _moment_panels(ens, name, truth)
    else:
        panels = _stated_panels(ens, name, truth, quantile, threshold)
    ahead = f", +{marked_lead_labels(ens[LEAD])[0]}" if LEAD in ens.dims else ""
    ahead = ahead.replace(" (", "\n(")  # A narrow map has no room for the mark beside the lead.
    figure = Figure(figsize=(_PANEL_WIDTH * len(panels), _PANEL_HEIGHT), layout="compressed")
    for column, panel in enumerate(panels, 1):
        draw = _on_earth if _is_on_earth(panel.field) else _on_plane
        axes, shades = draw(figure, (1, len(panels), column), panel)
        axes.set_title(panel.title + ahead, **PLAIN)
        if shades is None:
            axes.set_ylabel(panel.units, **PLAIN)
        else:
            bar = figure.colorbar(shades, ax=axes, location="bottom", shrink=0.85, aspect=25)
            bar.ax.locator_params(nbins=5)
            bar.set_label(panel.units, **PLAIN)
    return figure


def _moment_panels(ens: xr.Dataset, name: str, truth: Data | None) -> list[_Panel]:
    """The mean, the spread and any error."""
    mean = mean_of(ens, name)
    units = mean.attrs.get("units", "")
    wanted = {"mean": mean, "spread": spread_of(ens, name)}
    if truth is not None:
        wanted["error"] = mean - truth_for(mean, as_dataset(truth)).variable
    fields = _computed(wanted)
    spread = fields["spread"]
    panels = [
        _Panel("Mean", fields["mean"], units, {"cmap": "viridis"}),
        _Panel("Spread", spread, units, {"cmap": "YlOrRd", "vmin": 0, "vmax": _top(spread)}),
    ]
    if "error" in fields:
        error = fields["error"]
        top = _top(error)
        panels.append(_Panel("Error", error, units, {"cmap": "RdBu_r", "vmin": -top, "vmax": top}))
    return panels


def _stated_panels(
    ens: xr.Dataset, name: str, truth: Data | None, level: float | None, threshold: float | None
) -> list[_Panel]:
    """A chance, a quantile or both, and any truth. The last two share a colour scale."""
    mean = mean_of(ens, name)
    units = mean.attrs.get("units", "")
    wanted = {}
    chance_title = ""
    if threshold is not None:
        chance_title = f"Chance of ≥ {threshold:g} {units}".strip()
        wanted[chance_title] = _chance(ens, name, threshold)
    if level is not None:
        wanted[f"Quantile {level:g}"] = _quantile(ens, name, level)
    if truth is not None:
        wanted["Truth"] = truth_for(mean, as_dataset(truth))
    fields = _computed(wanted)

    shared = {"cmap": "viridis"} | _limits(fields.drop_vars(chance_title, errors="ignore"))
    panels = []
    for title, field in fields.items():
        if title == chance_title:
            panels.append(_Panel(title, field, "chance", {"cmap": "YlGnBu", "vmin": 0, "vmax": 1}))
        else:
            panels.append(_Panel(str(title), field, units, shared))
    return panels


def _quantile(ens: xr.Dataset, name: str, level: float) -> xr.DataArray:
    """The stated one, or else the members'."""
    if not 0 < level < 1:
        raise ValueError(f"quantile is a share between 0 and 1, as in 0.9, not {level!r}.")
    stated = _stated(ens, name, quantiles_of(ens, name), QUANTILE, level)
    if stated is not None:
        return stated
    return ens[name].compute().quantile(level, MEMBER, skipna=False).drop_vars(QUANTILE)


def _chance(ens: xr.Dataset, name: str, threshold: float) -> xr.DataArray:
    """The stated one, or else the share of the members."""
    stated = _stated(ens, name, chances_of(ens, name), threshold_dim(name), threshold)
    if stated is not None:
        return stated
    members = ens[name]
    reached = members >= Rounding.of(members.dtype).reached(threshold)
    return reached.where(members.notnull()).mean(MEMBER, skipna=False)


def _stated(
    ens: xr.Dataset, name: str, array: xr.DataArray | None, dim: str, label: float
) -> xr.DataArray | None:
    """The array at one label. If it lacks that, there must be members to take its place."""
    labels = labels_along(array, dim)
    position = position_among(labels, label)
    if array is not None and position is not None:
        return array.isel({dim: position}, drop=True)
    if name not in ens:
        argument = "quantiles" if dim == QUANTILE else "thresholds"
        raise ValueError(
            f"The forecast of {name!r} has no members, and its {argument} are {list(labels)}, "
            f"without {label:g}. Choose one of those, or forecast with it among the {argument}."
        )
    return None


def _computed(wanted: dict[str, xr.DataArray]) -> xr.Dataset:
    """Fields of one case, computed together, in at most two dimensions."""
    fields = xr.Dataset(wanted)
    first = next(iter(wanted.values()))
    middle_slice = {dim: fields.sizes[dim] // 2 for dim in space_of(first)[2:]}
    fields = fields.isel(middle_slice).map(lambda field: single(field, *space_of(field)))
    return fields.compute().squeeze()


def _limits(fields: xr.Dataset) -> dict[str, Any]:
    """The ends of one colour scale for all these fields, if they have any values."""
    values = np.ravel([field.values.ravel() for field in fields.values()])
    values = values[np.isfinite(values)]
    if not values.size:
        return {}
    least, greatest = values.min(), values.max()
    return {"vmin": least, "vmax": greatest if greatest > least else least + 1}


def _top(field: xr.DataArray) -> float:
    """The end of a colour scale. It is never 0."""
    sizes = np.abs(field.values[np.isfinite(field.values)])
    if not sizes.size:
        return 1.0
    return float(np.quantile(sizes, _TOP_QUANTILE) or 1)


def _is_on_earth(field: xr.DataArray) -> bool:
    return all(dim in field.coords and field[dim].size > 1 for dim in ("latitude", "longitude"))


def _on_earth(figure: Figure, position: tuple[int, ...], panel: _Panel) -> tuple[Axes, Any]:
    """Draws a map. It gives its axes, and what a colour bar describes."""
    regular = set(panel.field.dims) == {"latitude", "longitude"}
    x, y, values = _sorted_grid(panel.field) if regular else _scattered_points(panel.field)
    round_the_globe = np.ptp(x) > _ROUND_THE_GLOBE
    whole_earth = round_the_globe and np.ptp(y) > _POLE_TO_POLE
    middle = (x.min() + x.max()) / 2
    centre = 0 if round_the_globe else (middle + 180) % 360 - 180
    projection = ccrs.Robinson() if whole_earth else ccrs.PlateCarree(centre)
    axes: Any = figure.add_subplot(*position, projection=projection)

    degrees = ccrs.PlateCarree()
    if regular:
        shades = axes.pcolormesh(x, y, values, transform=degrees, **panel.colours)
    else:  # Cells that fold over a pole cannot be drawn as cells.
        area = _dot_area(len(x))
        shades = axes.scatter(x, y, area, values, linewidths=0, transform=degrees, **panel.colours)

    if whole_earth:
        axes.set_global()
    else:
        half_span = np.ptp(x) / 2
        margin = 0 if regular else 0.1 * half_span + 0.1  # Room for the outermost dots.
        half_width = 180 if round_the_globe else half_span + margin
        south = max(-90, y.min() - margin)
        north = min(90, y.max() + margin)
        axes.set(xlim=(-half_width, half_width), ylim=(south, north))
        lines = axes.gridlines(draw_labels=["left", "bottom"], lw=0.3, color="0.6")
        lines.xlabel_style = lines.ylabel_style = {"size": 7}
    axes.add_geometries(_coasts(), degrees, facecolor="none", edgecolor="0.15", lw=0.5)
    return axes, shades


def _sorted_grid(field: xr.DataArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rising longitudes, rising latitudes, and the values by latitude and longitude."""
    field = field.transpose("latitude", "longitude").sortby("latitude")
    field = field.assign_coords(longitude=eastward(field.longitude.values)).sortby("longitude")
    return field.longitude.values, field.latitude.values, field.values


def _scattered_points(field: xr.DataArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The longitude, the latitude and the value of each point whose position is known."""
    x = field["longitude"].broadcast_like(field).values.ravel()
    y = field["latitude"].broadcast_like(field).values.ravel()
    known = np.isfinite(x) & np.isfinite(y)
    return eastward(x[known]), y[known], field.values.ravel()[known]


def _on_plane(figure: Figure, position: tuple[int, ...], panel: _Panel) -> tuple[Axes, Any]:
    """As `_on_earth`, for a grid, a mesh or a line. A line needs no colour bar."""
    field = panel.field
    axes = figure.add_subplot(*position)
    coords = [c for c in field.coords.values() if c.dims == field.dims and c.dtype.kind == "f"]
    if field.ndim == 2:
        x, y = (field[dim] for dim in field.dims)
        shades: Any = axes.pcolormesh(x, y, field.T, **panel.colours)
    elif field.ndim and len(coords) > 1:
        x, y = coords[:2]
        area = _dot_area(int(field.count()))
        shades = axes.scatter(x, y, area, field, linewidths=0, **panel.colours)
        axes.set_aspect("equal")
    else:
        x = coords[0] if coords else xr.DataArray(np.arange(field.size), name="point")
        order = np.argsort(x.values.ravel())
        axes.plot(x.values.ravel()[order], field.values.ravel()[order], ".-", color=BLUE, ms=4)
        axes.set_xlabel(str(x.name), **PLAIN)
        return axes, None
    axes.set_xlabel(str(x.name), **PLAIN)
    axes.set_ylabel(str(y.name), **PLAIN)
    return axes, shades


def _dot_area(count: int) -> float:
    return float(np.clip(_DOTS_AREA / max(1, count), *_DOT_AREAS))


@cache
def _coasts() -> list[Any]:
    return list(Reader(str(resources.files("sciuq.plot") / _COASTLINE)).geometries())
