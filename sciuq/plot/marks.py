"""How a field's values are put on a panel: as a grid's cells or contours, as triangles, or as dots.

Each kind's ``shown`` takes from a field the values that its ``shade`` draws.
Positions are in the axes' own coordinates. The methods of `Axes` are called directly, since those
of cartopy's subclass would search them for a seam again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.contour import ContourSet
from matplotlib.tri import Triangulation
from scipy.interpolate import PchipInterpolator, make_interp_spline
from scipy.spatial import KDTree

from sciuq.plot.colours import Scale
from sciuq.plot.meshes import Surface

Positions = tuple[np.ndarray, np.ndarray]

_SMOOTH_POINTS = 150  # A grid with fewer along each axis is interpolated for its contours.
_DOT_WIDTHS = (2.5, 9)  # points, the least and the most
_MOST_OUTLINED = 2500  # cells, or dots


@dataclass(frozen=True, eq=False)
class Quads:
    """A grid. Each function takes the field's values, and gives them by row and column."""

    cells: Positions
    """The corners of the cells or, on a curvilinear grid, the points themselves."""
    in_cells: Callable[[np.ndarray], np.ndarray]
    nodes: Callable[[], Positions]
    """The points between which contours are drawn."""
    at_nodes: Callable[[np.ndarray, bool], np.ndarray]
    """It is also told whether the field is abrupt."""

    @classmethod
    def rectilinear(
        cls,
        x: np.ndarray,
        y: np.ndarray,
        arranged: Callable[[np.ndarray], np.ndarray],
        project: Callable[..., Any] = np.broadcast_arrays,
        reach: float = np.inf,
    ) -> Self:
        """With rising axes, along which ``arranged`` puts the values. Contours end at x = ±reach."""
        fine_x, fine_y = (_refined(axis, max(len(x), len(y))) for axis in (x, y))
        fine_x = np.unique(fine_x.clip(-reach, reach))

        def at_nodes(values: np.ndarray, is_abrupt: bool) -> np.ndarray:
            return _interpolated(arranged(values), (y, x), (fine_y, fine_x), is_abrupt)

        corners = project(edges(x), edges(y)[:, None])
        return cls(corners, arranged, lambda: project(fine_x, fine_y[:, None]), at_nodes)

    @classmethod
    def curvilinear(cls, x: np.ndarray, y: np.ndarray) -> Self:
        return cls((x, y), np.asarray, lambda: (x, y), lambda values, _: values)

    def shown(self, values: np.ndarray) -> np.ndarray:
        return values

    @cached_property
    def _nodes(self) -> Positions:
        return self.nodes()

    def shade(self, axes: Axes, values: np.ndarray, scale: Scale) -> None:
        # Filled contours would leave out the cells beside each masked one.
        if scale.is_smooth and np.isfinite(values).all():
            levels = {"levels": scale.boundaries, "extend": scale.extend}
            nodes = self.at_nodes(values, scale.is_abrupt)
            Axes.contourf(axes, *self._nodes, nodes, **levels, **scale.style)
            return
        values = self.in_cells(values)
        shading: Any = "gouraud" if values.shape == self.cells[0].shape else "flat"
        Axes.pcolormesh(axes, *self.cells, values, shading=shading, rasterized=True, **scale.style)

    def contour(self, axes: Axes, values: np.ndarray, levels: Any, **style: Any) -> ContourSet:
        nodes = np.ma.masked_invalid(self.at_nodes(values, False))
        return Axes.contour(axes, *self._nodes, nodes, levels=levels, linestyles="-", **style)

    def stipple(self, axes: Axes, values: np.ndarray) -> None:
        """Dots and outlines the area where the values are positive."""
        if not (values > 0).any():
            return
        nodes = np.ma.masked_invalid(self.at_nodes(values, False))
        style: Any = {"levels": [0, np.inf], "colors": "none", "hatches": ["."]}
        Axes.contourf(axes, *self._nodes, nodes, **style).set_hatch_linewidth(0.1)
        if (values < 0).any():
            self.contour(axes, values, [0], colors="k", linewidths=1.2).set_label("truth")


def edges(axis: np.ndarray) -> np.ndarray:
    """Halfway between rising positions, and as far beyond the ends."""
    padded = np.pad(axis.astype(float), 1, mode="reflect", reflect_type="odd")
    return np.asarray((padded[:-1] + padded[1:]) / 2)


def _refined(axis: np.ndarray, longest: int) -> np.ndarray:
    parts = math.ceil(_SMOOTH_POINTS / longest)
    return np.interp(np.arange(parts * (len(axis) - 1) + 1) / parts, np.arange(len(axis)), axis)


def _interpolated(
    values: np.ndarray, given: Positions, wanted: Positions, is_abrupt: bool
) -> np.ndarray:
    """By cubic splines within the values' range, or monotone ones; linearly, if some are missing."""
    is_whole = np.isfinite(values).all()
    fine = values.astype(float)
    for axis, (old, new) in enumerate(zip(given, wanted, strict=True)):
        if np.array_equal(old, new):
            continue
        if is_whole and is_abrupt:
            fine = PchipInterpolator(old, fine, axis)(new)
        else:
            degree = min(3, len(old) - 1) if is_whole else 1
            fine = make_interp_spline(old, fine, degree, axis=axis, check_finite=False)(new)
    return np.asarray(fine.clip(values.min(), values.max()) if is_whole else fine)


@dataclass(frozen=True, eq=False)
class Triangles:
    """A mesh's own cells. A field on its points is interpolated, and one on its cells is not."""

    surface: Surface
    is_on_cells: bool

    @cached_property
    def _lines(self) -> list[tuple[np.ndarray, dict[str, Any]]]:
        if self.surface.is_overlapping:  # Hidden edges would show through.
            return []
        sides, boundary = self.surface.edges()
        lines = [(boundary, {"colors": "0.15", "linewidths": 0.7, "label": "boundary"})]
        if len(np.unique(self.surface.cells)) <= _MOST_OUTLINED:
            lines.insert(0, (sides, {"colors": "k", "linewidths": 0.25, "alpha": 0.25}))
        return [(self.surface.positions[pairs], style) for pairs, style in lines]

    def shown(self, values: np.ndarray) -> np.ndarray:
        """Of each triangle, or at each corner."""
        if self.is_on_cells:
            return np.asarray(values[..., self.surface.cells])
        return self.surface.interpolated(values)

    def shade(self, axes: Axes, values: np.ndarray, scale: Scale) -> None:
        surface = self.surface
        x, y = surface.positions.T
        style: Any = scale.style | {"rasterized": True}
        if self.is_on_cells:
            mesh = Triangulation(x, y, surface.triangles)
            axes.tripcolor(mesh, facecolors=values, **style)
        else:
            is_whole = np.isfinite(values[surface.triangles]).all(1)
            if is_whole.any():
                mesh = Triangulation(x, y, surface.triangles[is_whole])
                axes.tripcolor(mesh, values, shading="gouraud", **style)
        for segments, line_style in self._lines:
            axes.add_collection(LineCollection(list(segments), **line_style), autolim=False)


@dataclass(frozen=True, eq=False)
class Dots:
    """Points without cells. Nothing is drawn between them, since a hole might lie there."""

    x: np.ndarray
    y: np.ndarray
    kept: tuple[np.ndarray, ...]
    """The indices of each in the field."""

    def shown(self, values: np.ndarray) -> np.ndarray:
        index: Any = (..., *self.kept)
        return np.asarray(values[index])

    @cached_property
    def _spacing(self) -> float:
        points = np.column_stack([self.x, self.y])
        distances, _ = KDTree(points).query(points, k=2)
        return float(np.median(distances[:, 1]))

    def shade(self, axes: Axes, values: np.ndarray, scale: Scale) -> None:
        points = 72 * axes.bbox.width / axes.figure.dpi
        area = np.clip(1.2 * self._spacing * points / np.ptp(axes.get_xlim()), *_DOT_WIDTHS) ** 2
        rim: Any = {"edgecolors": "0.4", "linewidths": 0.2 if len(self.x) <= _MOST_OUTLINED else 0}
        Axes.scatter(axes, self.x, self.y, area, values, zorder=3, **rim, **scale.style)


Marks = Quads | Triangles | Dots
