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
from sciuq.store import LEAD
from sciuq.verification import lead_labels, mean_of, spread_of, truth_for, with_all_axes

_COASTLINE = "coastline/ne_110m_coastline.shp"  # cartopy's own would be downloaded
_PANEL = 4.0  # inches


class _Panel(NamedTuple):
    title: str
    field: xr.DataArray
    colours: dict[str, Any]


def maps(ens: xr.Dataset, name: str, truth: Data | None = None) -> Figure:
    """The mean, the spread and, with the truth, the mean's error, in the last case at its last lead.

    Select another case, lead, level or region from ``ens`` first. Data with a latitude and a longitude
    is drawn on a map. Of three space dimensions it shows the middle slice.
    """
    ens = last_case(with_all_axes(ens)).isel({LEAD: [-1]}, missing_dims="ignore")
    mean = mean_of(ens, name)
    fields = xr.Dataset({"mean": mean, "spread": spread_of(ens, name)})
    if truth is not None:
        fields["error"] = mean - truth_for(mean, as_dataset(truth)).variable
    fields = fields.isel({dim: fields.sizes[dim] // 2 for dim in space_of(mean)[2:]})
    fields = fields.map(lambda x: single(x, *space_of(x))).compute().squeeze()
    panels = [
        _Panel("Mean", fields["mean"], {"cmap": "viridis"}),
        _Panel(
            "Spread",
            fields["spread"],
            {"cmap": "YlOrRd", "vmin": 0, "vmax": _top(fields["spread"])},
        ),
    ]
    if "error" in fields:
        top = _top(fields["error"])
        panels.append(
            _Panel("Error", fields["error"], {"cmap": "RdBu_r", "vmin": -top, "vmax": top})
        )
    figure = Figure(figsize=(_PANEL * len(panels), 3.4), layout="compressed")
    ahead = f", +{lead_labels(ens[LEAD])[0]}" if LEAD in ens.dims else ""
    for column, panel in enumerate(panels, 1):
        draw = _on_earth if _is_on_earth(panel.field) else _on_plane
        axes, shades = draw(figure, (1, len(panels), column), panel)
        axes.set_title(panel.title + ahead)
        if shades is None:
            axes.set_ylabel(mean.attrs.get("units", ""), **PLAIN)
        else:
            bar = figure.colorbar(shades, ax=axes, location="bottom", shrink=0.85, aspect=25)
            bar.ax.locator_params(nbins=5)
            bar.set_label(mean.attrs.get("units", ""), **PLAIN)
    return figure


def _top(field: xr.DataArray) -> float:
    sizes = np.abs(field.values[np.isfinite(field.values)])
    return float(np.quantile(sizes, 0.995) or 1) if sizes.size else 1.0


def _is_on_earth(field: xr.DataArray) -> bool:
    return all(dim in field.coords and field[dim].size > 1 for dim in ("latitude", "longitude"))


def _on_earth(figure: Figure, place: tuple[int, ...], panel: _Panel) -> tuple[Axes, Any]:
    field, flat = panel.field, ccrs.PlateCarree()
    if regular := set(field.dims) == {"latitude", "longitude"}:
        field = field.transpose("latitude", "longitude").sortby("latitude")
        field = field.assign_coords(longitude=eastward(field.longitude.values)).sortby("longitude")
        x, y = field.longitude.values, field.latitude.values
    else:
        x, y = (
            field[dim].broadcast_like(field).values.ravel() for dim in ("longitude", "latitude")
        )
        known = np.isfinite(x + y)
        x, y, values = eastward(x[known]), y[known], field.values.ravel()[known]
    middle, half = (x.min() + x.max()) / 2, np.ptp(x) / 2
    whole = half > 150 and np.ptp(y) > 100
    centre = 0 if half > 150 else (middle + 180) % 360 - 180
    axes: Any = figure.add_subplot(
        *place, projection=ccrs.Robinson() if whole else ccrs.PlateCarree(centre)
    )
    if regular:
        shades = axes.pcolormesh(x, y, field, transform=flat, **panel.colours)
    else:  # Cells that fold over a pole cannot be drawn as cells.
        shades = axes.scatter(
            x, y, _dot(len(x)), values, linewidths=0, transform=flat, **panel.colours
        )
    if whole:
        axes.set_global()
    else:
        margin = 0 if regular else 0.1 * half + 0.1
        reach = 180 if half > 150 else half + margin
        axes.set(xlim=(-reach, reach), ylim=(max(-90, y.min() - margin), min(90, y.max() + margin)))
        lines = axes.gridlines(draw_labels=["left", "bottom"], lw=0.3, color="0.6")
        lines.xlabel_style = lines.ylabel_style = {"size": 7}
    axes.add_geometries(_coasts(), flat, facecolor="none", edgecolor="0.15", lw=0.5)
    return axes, shades


def _on_plane(figure: Figure, place: tuple[int, ...], panel: _Panel) -> tuple[Axes, Any]:
    field, axes = panel.field, figure.add_subplot(*place)
    positions = [c for c in field.coords.values() if c.dims == field.dims and c.dtype.kind == "f"]
    if field.ndim == 2:
        x, y = (field[dim] for dim in field.dims)
        shades: Any = axes.pcolormesh(x, y, field.T, **panel.colours)
    elif field.ndim and len(positions) > 1:
        x, y = positions[:2]
        shades = axes.scatter(x, y, _dot(int(field.count())), field, linewidths=0, **panel.colours)
        axes.set_aspect("equal")
    else:
        x = positions[0] if positions else xr.DataArray(np.arange(field.size), name="point")
        order = np.argsort(x.values.ravel())
        axes.plot(x.values.ravel()[order], field.values.ravel()[order], ".-", color=BLUE, ms=4)
        axes.set_xlabel(str(x.name), **PLAIN)
        return axes, None
    axes.set_xlabel(str(x.name), **PLAIN)
    axes.set_ylabel(str(y.name), **PLAIN)
    return axes, shades


def _dot(count: int) -> float:
    return float(np.clip(22_000 / max(1, count), 1.5, 120))


@cache
def _coasts() -> list[Any]:
    return list(Reader(str(resources.files("sciuq.plot") / _COASTLINE)).geometries())
