"""The variogram score, over pairs of near points, so that its cost is linear in the points."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from sciuq.data import Grid, has_positions, positions_of, space_of
from sciuq.verification.formulas import fair_variogram_score
from sciuq.verification.lattice import Lattice, moves_by_sample, positions_along
from sciuq.verification.regions import Regions

LAGS = (1, 2, 4)
"""A point is paired with those so many steps on. A pair's weight goes as 1 over that."""
_VALUES_AT_ONCE = 2**17  # of members. Arrays that fit in the cache take a third of the time.


class GridPairs(NamedTuple):
    """Each point with those that lie `LAGS` steps on, along each axis."""

    shape: tuple[int, ...]
    jumps: tuple[tuple[int, int, np.ndarray], ...]
    """An axis, a lag, and how far on the partner of each place along the axis is stored; 0 for none."""

    @classmethod
    def on(cls, lattice: Lattice) -> "GridPairs":
        jumps = []
        for position, axis in enumerate(lattice.axes):
            stride = math.prod(lattice.shape[position + 1 :])
            for lag in (lag for lag in LAGS if lag < len(axis.order)):
                jump = np.empty_like(axis.order)
                jump[axis.order] = stride * (np.roll(axis.order, -lag) - axis.order)
                if not axis.periodic:
                    jump[axis.order[-lag:]] = 0
                jumps.append((position, lag, jump))
        return cls(lattice.shape, tuple(jumps))

    def partners(self, points: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """For each lag, the partner of each point. One that has none is its own."""
        places = np.unravel_index(points, self.shape)
        for position, lag, jump in self.jumps:
            yield lag, points + jump[places[position]]


class NearestPairs(NamedTuple):
    """Each point with its first, second and fourth nearest, as `LAGS` has it."""

    nearest: np.ndarray
    """``(lag, point)``"""

    @classmethod
    def among(cls, positions: np.ndarray) -> "NearestPairs | None":
        """From ``(point, coordinate)``. A point with no position has no partner."""
        placed = np.flatnonzero(np.isfinite(positions).all(1))
        ranks = [lag + 1 for lag in LAGS if lag < len(placed)]  # The nearest is the point itself.
        if not ranks:
            return None
        _, found = KDTree(positions[placed]).query(positions[placed], ranks)
        nearest = np.tile(np.arange(len(positions), dtype=np.int32), (len(ranks), 1))
        nearest[:, placed] = placed[found.T]
        return cls(nearest)

    def partners(self, points: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        yield from zip(LAGS, self.nearest[:, points], strict=False)


Pairs: TypeAlias = GridPairs | NearestPairs


def pairs_of(forecast: xr.DataArray) -> Pairs | None:
    """``None`` if nothing tells which points are near each other in every case."""
    lattice = Lattice.of(forecast)
    if lattice:
        return GridPairs.on(lattice)
    space = space_of(forecast)
    if len(space) != 1 or moves_by_sample(forecast):
        return None
    grid = Grid.of(forecast.to_dataset(name="values"))
    if has_positions(grid):
        north, east = np.radians(positions_of(grid))
        on_sphere = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
        return NearestPairs.among(np.column_stack(on_sphere))
    positions = list(positions_along(forecast, space[0]).values())
    return NearestPairs.among(np.column_stack(positions)) if positions else None


def variogram_sums(
    pairs: Pairs,
    groups: Sequence[np.ndarray],
    truth: np.ndarray,
    area: np.ndarray,
    regions: Regions | None,
) -> dict[str, np.ndarray]:
    """``(case, region)``: the weighted sum of the score over the pairs, and the sum of the weights.

    A pair weighs the mean of its two areas, over its lag. One with an end that is masked, or outside
    the region, is left out.

    Args:
        groups: Of members, each ``(case, member, point)``.
        truth: ``(case, point)``
    """
    dtype = np.result_type(groups[0], np.float32)
    groups = [np.ascontiguousarray(group) for group in groups]  # Or each `take` would copy them.
    size = sum(group.shape[1] for group in groups)
    width = max(1, min(len(area), _VALUES_AT_ONCE // size))
    height = max(1, _VALUES_AT_ONCE // (size * width))

    def members_at(cases: slice, points: np.ndarray) -> np.ndarray:
        parts = [group[cases].take(points, -1, mode="clip") for group in groups]
        joined = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        return joined.astype(dtype, copy=False)

    total = np.zeros((len(truth), len(regions.labels) if regions else 1))
    weight = np.zeros_like(total)
    for first in range(0, len(area), width):
        points = np.arange(first, min(first + width, len(area)))
        paired = []
        for lag, partners in pairs.partners(points):
            inside = regions.inside(points) & regions.inside(partners) if regions else True
            weights = inside * (partners != points) * (area[points] + area[partners]) / (2 * lag)
            paired.append((partners, np.atleast_2d(weights).T))
        for cases in (slice(row, row + height) for row in range(0, len(truth), height)):
            members = members_at(cases, points)
            for partners, weights in paired:
                observed = truth[cases, partners].astype(float) - truth[cases, points]
                counts = np.isfinite(observed)
                differences = members_at(cases, partners) - members
                score = fair_variogram_score(differences, np.where(counts, observed, 0))
                total[cases] += _weighted(np.where(counts, score, 0), weights)
                weight[cases] += counts @ weights
    return {"variogram": total, "pairs": weight}


def _weighted(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The product of matrices. A NaN spoils only the regions in which its pair has weight."""
    is_nan = np.isnan(scores)
    if not is_nan.any():
        return np.asarray(scores @ weights)
    return np.where(is_nan @ weights > 0, np.nan, np.where(is_nan, 0, scores) @ weights)
