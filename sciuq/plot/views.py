"""Finds how a field can be drawn: on a map, a grid, a mesh or a line, and which slice of a solid."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from sciuq.data import CELL, CELL_POINTS, CELL_TYPE, POINT, POSITIONS, eastward, space_of
from sciuq.plot import meshes
from sciuq.plot.canvas import single
from sciuq.plot.domains import Earth, Plane
from sciuq.plot.marks import Dots, Marks, Quads, Triangles, edges

Section = Mapping[str, float] | None

_ROUND_THE_GLOBE = 300  # degrees of longitude, beyond which scattered points are taken to circle it
_WIDE_GAP = 1.5  # spacings. A grid with no wider gap in its longitudes circles the globe.
_MARGIN = 0.04  # round a mesh or dots, as a share of their extent
_FLAT = 1e-6  # A mesh with so small a share of its extent along an axis does not run along it.


@dataclass(frozen=True, eq=False)
class View:
    """Without a domain, the field is drawn as a curve."""

    dims: list[str]
    domain: Earth | Plane | None = None
    marks: Marks | None = None
    along: xr.DataArray | None = None
    """A curve's positions, if it has any."""
    indexer: Mapping[str, int] = field(default_factory=dict)
    note: str = ""

    def computed(self, wanted: dict[str, xr.DataArray], *kept: str) -> dict[str, np.ndarray]:
        """The slice's values, computed together, along any kept dimensions and then the view's."""
        arrays = {}
        for key, array in wanted.items():
            array = single(array.isel(self.indexer), *kept, *self.dims)
            arrays[key] = array.variable.transpose(..., *self.dims)
        shown = self.marks.shown if self.marks else np.asarray
        return {
            str(key): shown(array.values) for key, array in xr.Dataset(arrays).compute().items()
        }


def view_of(ens: xr.Dataset, mean: xr.DataArray, section: Section, is_contoured: bool) -> View:
    """For one case at one lead. The forecast holds a mesh's positions and cells."""
    mean = single(mean, *space_of(mean))
    dims = [dim for dim in space_of(mean) if mean.sizes[dim] > 1]
    mean = single(mean, *dims)
    if len(dims) > 2:
        indexer, note = _grid_section(mean, dims, section)
        dims = [dim for dim in dims if dim not in indexer]
        return replace(
            _flat_view(mean.isel(indexer), dims, is_contoured), indexer=indexer, note=note
        )
    positions = _positions(ens, mean) if len(dims) == 1 and not _is_on_earth(mean) else []
    if len(positions) > 1:
        return _mesh_view(ens, dims, positions, section)
    _refuse(section, mean.name)
    if len(dims) == 2 or _is_on_earth(mean):
        return _flat_view(mean, dims, is_contoured)
    if positions and dims == [CELL]:
        positions = [cell_centres(ens, positions[0])]
    return View(dims, along=positions[0] if positions else None)


def cell_centres(ens: xr.Dataset, position: xr.DataArray) -> xr.DataArray:
    """One coordinate's mean over the points of each cell."""
    points, _ = _cells(ens)
    corners = xr.DataArray(np.where(points < 0, np.nan, position.values[points]), dims=(CELL, "of"))
    return corners.mean("of").rename(position.name).assign_attrs(position.attrs)


def mesh_positions(ens: xr.Dataset) -> list[xr.DataArray]:
    """Of one case's points, if the forecast has their cells."""
    if CELL_POINTS not in ens.coords:
        return []
    return [single(ens[name], POINT) for name in POSITIONS if name in ens.coords]


def _refuse(section: Section, name: object) -> None:
    if section:
        raise ValueError(
            f"section chooses a slice of three space dimensions, and {name!r} has fewer. Leave it out."
        )


def _is_on_earth(mean: xr.DataArray) -> bool:
    return all(dim in mean.coords and mean[dim].size > 1 for dim in ("latitude", "longitude"))


def _axis(mean: xr.DataArray, dim: str) -> xr.DataArray:
    """A dimension's positions: its labels if they are numbers, and else their places."""
    if dim in mean.coords and mean[dim].dtype.kind in "fiu":
        return mean[dim]
    return xr.DataArray(np.arange(mean.sizes[dim]), dims=dim, name=f"{dim} index")


def _grid_section(mean: xr.DataArray, dims: list[str], section: Section) -> tuple[dict, str]:
    """The nearest plane to the one asked for. What is left open is cut in the middle."""
    spare = [dim for dim in _upright(dims)[::-1] if dim not in ("latitude", "longitude")]
    asked = _checked(section, {dim: _axis(mean, dim) for dim in spare}, len(dims) - 2)
    indexer = {dim: int(np.abs(_axis(mean, dim).values - at).argmin()) for dim, at in asked.items()}
    for dim in [dim for dim in spare if dim not in asked][: len(dims) - 2 - len(asked)]:
        indexer[dim] = mean.sizes[dim] // 2
    places = [_place(_axis(mean, dim), _axis(mean, dim).values[i]) for dim, i in indexer.items()]
    return indexer, f"slice at {', '.join(places)}"


def _checked(section: Section, axes: dict[str, xr.DataArray], most: int) -> dict[str, float]:
    if not section:
        return {}
    if not isinstance(section, Mapping) or len(section) > most or section.keys() - axes.keys():
        raise ValueError(
            f"section is {section!r}. Give the position along {most} of {sorted(axes)}, as in "
            f"section={{{next(iter(axes))!r}: 0.5}}."
        )
    for name, at in section.items():
        low, high = float(axes[name].min()), float(axes[name].max())
        if not low - _FLAT * (high - low) <= at <= high + _FLAT * (high - low):
            raise ValueError(
                f"The section at {name} = {at:g} is outside the domain, which has {name} from "
                f"{low:g} to {high:g}. Choose a position within that."
            )
    return {
        name: float(np.clip(at, axes[name].min(), axes[name].max())) for name, at in section.items()
    }


def _place(axis: xr.DataArray, at: float) -> str:
    return f"{axis.name} = {at:.4g} {axis.attrs.get('units', '')}".strip()


def _upright(dims: list[str]) -> list[str]:
    """The horizontal one first: in the order x, y, z if they have such names, and else as they are."""
    return sorted(dims) if set(dims) <= set(POSITIONS) else dims


def _flat_view(mean: xr.DataArray, dims: list[str], is_contoured: bool) -> View:
    """A map, or a grid in two dimensions."""
    if set(dims) == {"latitude", "longitude"} and _is_on_earth(mean):
        return _regular_map(mean)
    if _is_on_earth(mean):
        return _irregular_map(mean, dims)
    curved = [mean[name] for name in POSITIONS if name in mean.coords and mean[name].ndim == 2]
    if len(curved) > 1 and all(np.isfinite(position).all() for position in curved):
        x, y = (position.transpose(*dims).values for position in curved[:2])
        return View(dims, Plane.around(x, y, *curved[:2]), Quads.curvilinear(x, y))
    dims = _upright(dims)
    axes = [_axis(mean, dim) for dim in dims]
    (x, columns), (y, rows) = (np.unique(axis.values, return_index=True) for axis in axes)
    marks = Quads.rectilinear(x, y, lambda values: values[np.ix_(rows, columns)])
    extent = (x, y) if is_contoured else (edges(x), edges(y))
    return View(dims[::-1], Plane.around(*extent, *axes), marks)


def _regular_map(mean: xr.DataArray) -> View:
    y, rows = np.unique(mean["latitude"].values.astype(float), return_index=True)
    x, columns = np.unique(eastward(mean["longitude"].values), return_index=True)
    is_round = bool(360 - np.ptp(x) < _WIDE_GAP * np.diff(x).max())
    if is_round:  # A column from the far side closes the seam at either edge.
        x, order = np.unique((x + 180) % 360 - 180, return_index=True)
        x = np.array([x[-1] - 360, *x, x[0] + 360])
        columns = np.pad(columns[order], 1, mode="wrap")
    # A grid that stops within a row of a pole has its nearest row's mean there, and so no hole.
    gaps = (y[0] + 90, 90 - y[-1])
    south, north = (int(is_round and 0 < gap <= np.diff(y).max()) for gap in gaps)
    y = np.pad(y, (south, north), constant_values=(-90, 90))

    def arranged(values: np.ndarray) -> np.ndarray:
        values = values[np.ix_(rows, columns)]
        first, last = (np.full_like(row, row.mean()) for row in values[[0, -1]])
        return np.vstack([*[first] * south, values, *[last] * north])

    earth = Earth.around(x, y, is_round)
    marks = Quads.rectilinear(x, y, arranged, earth.project, 180 if is_round else np.inf)
    return View(["latitude", "longitude"], earth, marks)


def _irregular_map(mean: xr.DataArray, dims: list[str]) -> View:
    """Stations, a mesh or a curvilinear grid. Cells that may fold over a pole are drawn as dots."""
    x, y = (
        mean[name].variable.set_dims(mean.sizes).transpose(*dims).values.ravel().astype(float)
        for name in ("longitude", "latitude")
    )
    kept = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    shape = [mean.sizes[dim] for dim in dims]
    x, y = eastward(x[kept]), y[kept]
    is_round = bool(np.ptp(x) > _ROUND_THE_GLOBE)
    if len(dims) == 2 and len(kept) == mean.size and not is_round:
        earth = Earth.around(x, y, is_round)
        return View(
            dims, earth, Quads.curvilinear(*earth.project(x.reshape(shape), y.reshape(shape)))
        )
    if is_round:
        x = (x + 180) % 360 - 180
    earth = Earth.around(x, y, is_round, 0 if is_round else _MARGIN)
    return View(dims, earth, Dots(*earth.project(x, y), np.unravel_index(kept, shape)))


def _positions(ens: xr.Dataset, mean: xr.DataArray) -> list[xr.DataArray]:
    """The coordinates, three at most, along which the points of a field on one dimension lie."""
    found = mesh_positions(ens) if mean.dims in ((POINT,), (CELL,)) else []
    if not found:
        held = [c for c in mean.coords.values() if c.dims == mean.dims and c.dtype.kind == "f"]
        named = sorted((c for c in held if c.name in POSITIONS), key=lambda c: str(c.name))
        found = named or held[:2]
    extents = [float(position.max() - position.min()) for position in found]
    longest = max(extents, default=0)
    return [one for one, extent in zip(found, extents, strict=True) if extent > _FLAT * longest]


def _cells(ens: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """One case's points of each cell, and their kinds."""
    points = ens[CELL_POINTS]
    points = single(points, *points.dims[-2:]).fillna(-1)
    return points.values.astype(int), single(ens[CELL_TYPE], CELL).fillna(0).values.astype(int)


def _mesh_view(
    ens: xr.Dataset, dims: list[str], positions: list[xr.DataArray], section: Section
) -> View:
    has_cells = CELL_POINTS in ens.coords and dims[0] in (POINT, CELL)
    cells = _cells(ens) if has_cells else (np.empty((0, 1), int), np.empty(0, int))
    triangles, solids = meshes.triangles_of(*cells), meshes.tetrahedra_of(*cells)
    if dims == [CELL] and has_cells and not (len(triangles.cells) or len(solids.cells)):
        positions = [cell_centres(ens, position) for position in positions]
    if len(positions) == 2:
        _refuse(section, "the mesh")
        places = np.column_stack(positions).astype(float)
        if len(triangles.cells):
            return _surface_view(dims, meshes.flat(places, triangles), positions, "")
        return _dots_view(dims, places, np.isfinite(places).all(1), positions, "")

    axes = {str(position.name): position for position in positions[::-1]}
    asked = _checked(section, axes, 1)
    is_shell = len(triangles.cells) and not len(solids.cells)
    thinnest = min(axes, key=lambda name: float(axes[name].max() - axes[name].min()))
    normal = axes[next(iter(asked), thinnest if is_shell else next(iter(axes)))]
    positions = [position for position in positions if position.name != normal.name]
    places, heights = np.column_stack(positions).astype(float), normal.values.astype(float)
    at = asked.get(str(normal.name), (np.nanmin(heights) + np.nanmax(heights)) / 2)
    if is_shell:
        surface = meshes.seen(places, heights, triangles, at if asked else np.inf)
        note = f"surface seen from +{normal.name}" + (
            f", below {_place(normal, at)}" if asked else ""
        )
        return _surface_view(dims, surface, positions, note)
    if len(solids.cells):
        surface = meshes.cut(places, heights, solids, at)
        return _surface_view(dims, surface, positions, f"slice at {_place(normal, at)}")
    # A slab holds as many points as one layer of a cubic lattice would.
    distances = np.abs(heights - at)
    reach = np.nanquantile(distances, np.isfinite(distances).sum() ** (-1 / 3), method="higher")
    note = f"points within {reach:.2g} of {_place(normal, at)}"
    return _dots_view(dims, places, distances <= reach, positions, note)


def _surface_view(
    dims: list[str], surface: meshes.Surface, positions: list[xr.DataArray], note: str
) -> View:
    if not len(surface.triangles):
        raise ValueError(f"The mesh has no cells in its {note}. Choose another section.")
    plane = Plane.around(*surface.positions.T, *positions, margin=_MARGIN / 2)
    return View(dims, plane, Triangles(surface, dims == [CELL]), note=note)


def _dots_view(
    dims: list[str], places: np.ndarray, shown: np.ndarray, like: list[xr.DataArray], note: str
) -> View:
    x, y = places[shown].T
    plane = Plane.around(x, y, *like, margin=_MARGIN)
    return View(dims, plane, Dots(x, y, np.nonzero(shown)), note=note)
