"""A mesh's cells as triangles in a plane: as they lie, cut through, or seen from one side."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

# By VTK's number for a kind of cell: its simplices, by the cell's own order of points.
_TRIANGLE_6 = ((0, 3, 5), (3, 1, 4), (5, 4, 2), (3, 4, 5))
_QUAD_8 = ((0, 4, 7), (4, 1, 5), (5, 2, 6), (6, 3, 7), (4, 5, 6), (4, 6, 7))
_QUAD_9 = tuple((a, b, 8) for a, b in itertools.pairwise((0, 4, 1, 5, 2, 6, 3, 7, 0)))
_TRIANGLES = {
    **dict.fromkeys((5, 69), ((0, 1, 2),)),
    **dict.fromkeys((9, 70), ((0, 1, 2), (0, 2, 3))),
    8: ((0, 1, 3), (0, 3, 2)),
    **dict.fromkeys((22, 34), _TRIANGLE_6),
    23: _QUAD_8,
    28: _QUAD_9,
}
_POLYGON = 7
# Solids of higher order are cut by their corners, which come first.
_TETRAHEDRA = {
    **dict.fromkeys((10, 24, 71), ((0, 1, 2, 3),)),
    11: tuple((0, a, b, 7) for a, b in itertools.pairwise((1, 3, 2, 6, 4, 5, 1))),
    **dict.fromkeys(
        (12, 25, 29, 72), tuple((0, a, b, 6) for a, b in itertools.pairwise((1, 2, 3, 7, 4, 5, 1)))
    ),
    **dict.fromkeys((13, 26, 32, 73), ((0, 1, 2, 3), (1, 2, 3, 4), (2, 3, 4, 5))),
    **dict.fromkeys((14, 27), ((0, 1, 2, 4), (0, 2, 3, 4))),
}
# By how many of a tetrahedron's corners lie below a plane, and come first: the cut's triangles,
# each corner of which lies on an edge from a corner below to one above.
_CUTS = {
    1: (((0, 1), (0, 2), (0, 3)),),
    2: (((0, 2), (0, 3), (1, 3)), ((0, 2), (1, 3), (1, 2))),
    3: (((0, 3), (1, 3), (2, 3)),),
}


class Simplices(NamedTuple):
    points: np.ndarray
    """``(simplex, corner)``"""
    cells: np.ndarray
    """The cell of which each is a part."""


@dataclass(frozen=True, eq=False)
class Surface:
    positions: np.ndarray
    """``(corner, 2)``"""
    between: np.ndarray
    """``(corner, 2)``: the two points of the mesh between which each corner lies."""
    weights: np.ndarray
    """Of the second of them."""
    triangles: np.ndarray
    cells: np.ndarray
    is_overlapping: bool = False
    is_cut: bool = False

    def interpolated(self, values: np.ndarray) -> np.ndarray:
        first, second = (values[..., points] for points in self.between.T)
        return np.asarray(first + self.weights * (second - first))

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of corners: the sides of the cells, and those of them that bound the domain."""
        pairs = np.sort(self.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
        count = len(self.positions)
        keys = pairs[:, 0] * count + pairs[:, 1]
        edges, which, uses = np.unique(keys, return_inverse=True, return_counts=True)
        within, times = np.unique_counts(np.repeat(self.cells, 3) * len(edges) + which)
        sides = edges[np.unique(within[times == 1] % len(edges))]
        # Neighbouring solids need not split their common face alike, so a cut has false boundaries.
        boundary = edges[:0] if self.is_cut else edges[uses == 1]
        return np.column_stack(divmod(sides, count)), np.column_stack(divmod(boundary, count))


def triangles_of(cell_points: np.ndarray, cell_types: np.ndarray) -> Simplices:
    """Those of the flat cells. A polygon is taken to be convex."""
    sizes = (cell_points >= 0).sum(1)
    kinds = np.where(cell_types == _POLYGON, -sizes, cell_types)
    fans = {-n: tuple((0, i, i + 1) for i in range(1, n - 1)) for n in set(sizes.tolist()) if n > 2}
    return _split(cell_points, kinds, _TRIANGLES | fans, 3)


def tetrahedra_of(cell_points: np.ndarray, cell_types: np.ndarray) -> Simplices:
    """Those of the solid cells."""
    return _split(cell_points, cell_types, _TETRAHEDRA, 4)


def _split(cell_points: np.ndarray, kinds: np.ndarray, table: dict, corners: int) -> Simplices:
    points, cells = [np.empty((0, corners), int)], [np.empty(0, int)]
    for kind in sorted(table.keys() & set(kinds.tolist())):
        alike = np.flatnonzero(kinds == kind)
        points.append(cell_points[alike][:, table[kind]].reshape(-1, corners))
        cells.append(np.repeat(alike, len(table[kind])))
    return Simplices(np.concatenate(points), np.concatenate(cells))


def flat(positions: np.ndarray, triangles: Simplices) -> Surface:
    """Triangles that lie in the plane of the ``(point, 2)`` positions."""
    used, corners = np.unique_inverse(triangles.points)
    between = np.column_stack([used, used])
    return Surface(positions[used], between, np.zeros(len(used)), corners, triangles.cells)


def seen(positions: np.ndarray, heights: np.ndarray, triangles: Simplices, top: float) -> Surface:
    """A curved surface from above, without the triangles whose middles lie higher than ``top``."""
    middles = heights[triangles.points].mean(1)
    order = np.argsort(middles)
    order = order[middles[order] <= top]
    surface = flat(positions, Simplices(triangles.points[order], triangles.cells[order]))
    return replace(surface, is_overlapping=True)


def cut(positions: np.ndarray, heights: np.ndarray, tetrahedra: Simplices, at: float) -> Surface:
    """Where solids meet the plane at one height, by marching tetrahedra (Doi and Koide, 1991)."""
    is_below = heights < at if at > np.nanmin(heights) else heights <= at
    below = is_below[tetrahedra.points]
    counts = below.sum(1)
    pairs, cells = [], []
    for count, corners in _CUTS.items():
        alike = np.flatnonzero(counts == count)
        order = np.argsort(~below[alike], axis=1)
        points = np.take_along_axis(tetrahedra.points[alike], order, axis=1)
        pairs.append(points[:, corners].reshape(-1, 2))
        cells.append(np.repeat(tetrahedra.cells[alike], len(corners)))
    between, triangles = np.unique(np.concatenate(pairs), axis=0, return_inverse=True)
    low, high = heights[between].T
    weights = (at - low) / (high - low)
    first, second = positions[between[:, 0]], positions[between[:, 1]]
    places = first + weights[:, None] * (second - first)
    parents = np.concatenate(cells)
    return Surface(places, between, weights, triangles.reshape(-1, 3), parents, is_cut=True)
