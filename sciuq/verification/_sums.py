"""Reduces each case of a forecast to area-weighted sums. Sums add, so chunking changes no score."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
import xarray as xr
from dask.task_spec import List
from dask.tokenize import tokenize
from scipy.special import ndtr
from scores.continuous import interval_score
from scores.probability import crps_for_ensemble

from sciuq.data._grid import Grid, space_of
from sciuq.store._names import LEAD, MEMBER
from sciuq.streaming._tasks import constant, is_dear, lazy, ref
from sciuq.verification._align import case_dims, truth_for

SUMS = (
    "area",
    "crps",
    "error",
    "square",
    "variance",
    "covered",
    "interval",
    "area_square",
    "area_variance",
)
_BLOCK_BYTES = 2**22  # of members, that are scored at once


class _Scoring(NamedTuple):
    area: np.ndarray
    coverage: float | None
    members: int
    """0 if the forecast is a mean and a spread."""


def case_sums(
    ens: xr.Dataset, name: str, truth: xr.Dataset, coverage: float | None
) -> xr.DataArray:
    """Lazy: `SUMS` and then any rank counts, along ``sum``, for each case, lead and level."""
    count = ens.sizes[MEMBER] if name in ens else 0
    pair = (ens[f"{name}_{part}"].variable for part in ("mean", "spread"))
    forecast = ens[name] if count else ens[f"{name}_mean"].rename(name)
    space = space_of(forecast)
    kept = [str(dim) for dim in forecast.dims if dim not in (MEMBER, *space)]
    drawn = [forecast.variable] if count else [*pair]
    others = [truth_for(forecast, truth).variable]
    others += [ens[f"{name}_{side}"].variable for side in ("lower", "upper") if coverage]
    chunks = _chunks(forecast, kept) | dict.fromkeys(space, -1)
    with dask.config.set({"array.rechunk.method": "tasks"}):
        arrays = [
            x.chunk(chunks).transpose(*kept, MEMBER, *space, missing_dims="ignore").data
            for x in (*drawn, *others)
        ]
    area = Grid.of(forecast.to_dataset()).area().transpose(*space).values.ravel()
    token = tokenize([array.name for array in arrays], area, coverage)
    scoring = constant(f"scoring-{token}", _Scoring(area, coverage, count))

    def task(*index: int) -> tuple[Any, ...]:
        refs = [ref(array, *index[:-1]) for array in arrays]
        if count:
            groups = range(arrays[0].numblocks[len(kept)])
            refs[:1] = [ref(arrays[0], *index[:-1], group) for group in groups]
        split = len(refs) - len(others)
        return _block_sums, ref(scoring), len(kept), List(*refs[:split]), *refs[split:]

    sizes = (*arrays[0].chunks[: len(kept)], (len(SUMS) + count + bool(count),))
    sums = lazy(f"sums-{token}", sizes, task, [scoring, *arrays], float)
    coords = {dim: forecast[dim].variable for dim in kept if dim in forecast.indexes}
    return xr.DataArray(sums, coords, (*kept, "sum"))


def _chunks(forecast: xr.DataArray, kept: Sequence[str]) -> dict[Any, Any]:
    """The forecast's own. Stored cases are scored several at a time, if they are small."""
    own = forecast.chunksizes if forecast.chunks else {}
    chunks: dict[Any, Any] = {dim: own.get(dim, 1 if dim == LEAD else -1) for dim in kept}
    if own and is_dear(forecast.data):
        return chunks
    sizes = {dim: np.max(chunks[dim]) if dim == LEAD else n for dim, n in forecast.sizes.items()}
    along = case_dims(forecast)
    room = _BLOCK_BYTES // (4 * math.prod(n for dim, n in sizes.items() if dim not in along))
    for dim in reversed(along):
        size = max(own.get(dim, [1]))
        chunks[dim], room = size * max(1, room // size), room // forecast.sizes[dim]
    return chunks


def _block_sums(
    scoring: _Scoring, axes: int, drawn: list[np.ndarray], truth: np.ndarray, *bounds: np.ndarray
) -> np.ndarray:
    """A slab of cases and places at a time, since scoring takes many times the members' memory."""
    shape, places, count = truth.shape[:axes], len(scoring.area), scoring.members
    rows = math.prod(shape)
    drawn = [values.reshape(rows, -1, places) for values in drawn]
    fields = [values.reshape(rows, places) for values in (truth, *bounds)]
    width = max(1, min(places, _BLOCK_BYTES // (4 * max(2, count))))
    height = max(1, _BLOCK_BYTES // (4 * max(2, count) * width))
    totals = np.zeros((rows, len(SUMS) - 2 + (2 * count + 1 if count else 0)))
    for row, place in np.ndindex(math.ceil(rows / height), math.ceil(places / width)):
        down, across = (
            slice(row * height, (row + 1) * height),
            slice(place * width, (place + 1) * width),
        )
        x = np.concatenate([values[down, :, across] for values in drawn], axis=1, dtype=float)
        y, *edges = (values[down, across].astype(float) for values in fields)
        totals[down] += _slab_sums(scoring._replace(area=scoring.area[across]), x, y, edges)
    plain, errors, ranks = np.split(totals, [len(SUMS) - 2, len(SUMS) - 2 + count], axis=1)
    of_area = np.zeros((rows, 2))
    if count:
        errors = errors / np.where(size := plain[:, :1], size, 1)
        of_area = size * np.column_stack([errors.mean(1) ** 2, errors.var(1, ddof=1)])
    return np.column_stack([plain, of_area, ranks]).reshape(*shape, -1)


def _slab_sums(
    scoring: _Scoring, x: np.ndarray, y: np.ndarray, edges: Sequence[np.ndarray]
) -> np.ndarray:
    """The sums that add over places: the first of `SUMS`, each member's error, and the rank counts."""
    known = np.isfinite(y)
    weights = known * scoring.area

    def total(values: xr.DataArray | np.ndarray) -> np.ndarray:
        return np.asarray((np.where(known, values, 0) * weights).sum(-1))

    # `scores` is given no NaN, which it would skip or warn of. Adding 0 × error passes it on.
    filled = [np.where(known, y, 0), *edges]
    truth, *bounds = (xr.DataArray(values, dims=("case", "place")) for values in filled)
    if scoring.members:
        error, variance = x.mean(1) - y, x.var(1, ddof=1)
        members = xr.DataArray(np.where(np.isnan(x), 0, x), dims=("case", MEMBER, "place"))
        crps = crps_for_ensemble(members, truth, MEMBER, method="fair", preserve_dims="all").values
    else:
        error, variance = x[:, 0] - y, x[:, 1] ** 2
        crps = _normal_crps(error, x[:, 1])
    sums = [weights.sum(-1), *map(total, (crps + 0 * error, error, error**2, variance))]
    if scoring.coverage is None:
        sums += [0 * sums[0]] * 2
    else:
        lower, upper = edges
        interval = interval_score(*bounds, truth, scoring.coverage, preserve_dims="all").total
        sums += [total(((lower <= y) & (y <= upper)) + 0 * (upper - lower)), total(interval)]
    if scoring.members:
        sums += [total(member - y) for member in x.swapaxes(0, 1)]
        sums.append(_rank_counts(x, y, weights) + 0 * total(error)[:, None])
    return np.column_stack(sums)


def _normal_crps(error: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Of a Gaussian: ``σ (z (2Φ(z) − 1) + 2φ(z) − 1/√π)``."""
    z = (error / np.maximum(spread, 1e-150)).clip(-40, 40)
    density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return np.asarray(error * (2 * ndtr(z) - 1) + spread * (2 * density - 1 / math.sqrt(math.pi)))


def _rank_counts(members: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted counts ``(case, rank)``. `scores` gives only normalised ones, which do not add."""
    below, level = (members < truth[:, None]).sum(1), (members == truth[:, None]).sum(1)
    shares = weights / (level + 1)
    ranks = range(members.shape[1] + 1)
    return np.stack(
        [(shares * ((below <= rank) & (rank <= below + level))).sum(-1) for rank in ranks], -1
    )
