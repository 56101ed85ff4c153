"""Reduces each case of a forecast to area-weighted sums. Sums add, so chunking changes no score."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
import xarray as xr
from dask.task_spec import List
from dask.tokenize import tokenize
from scipy.special import ndtr
from scores.continuous import interval_score
from scores.probability import crps_for_ensemble

from sciuq.data import Grid, space_of
from sciuq.store import LEAD, MEMBER, as_output, coverage_of
from sciuq.streaming import constant, gather, is_expensive, lazy, ref
from sciuq.verification.align import case_dims, truth_for
from sciuq.verification.events import EVENT_SUMS, PROBABILITIES, event_sums
from sciuq.verification.spectra import FIELDS, Lines

_BLOCK_BYTES = 2**22  # of members, that are scored at once


class _Scoring(NamedTuple):
    area: np.ndarray
    coverage: float | None
    members: int
    """0 if the forecast is a mean and a spread."""
    thresholds: tuple[float, ...]
    lines: Lines | None

    def axes(self) -> dict[str, dict[str, Any]]:
        """The sums of one case, in the order that they are packed, each with its labels."""
        plain = ["area", "crps", "error", "square", "variance"]
        plain += ["covered", "interval"] if self.coverage else []
        plain += ["area_square", "area_variance", "energy"] if self.members else []
        axes: dict[str, dict[str, Any]] = {name: {} for name in plain}
        if self.members:
            axes["ranks"] = {"rank": np.arange(1, self.members + 2)}
        if self.thresholds:
            by_bin = {"threshold": np.array(self.thresholds), "probability": PROBABILITIES}
            axes |= dict.fromkeys(EVENT_SUMS, by_bin) | {
                "brier": {"threshold": by_bin["threshold"]}
            }
        if self.lines:
            axes |= {
                "lines": {},
                "power": {"field": [*FIELDS], "wavenumber": self.lines.wavenumbers},
            }
        return axes

    def sizes(self) -> list[int]:
        return [math.prod(map(len, labels.values())) for labels in self.axes().values()]

    def unpacked(self, sums: xr.DataArray) -> xr.Dataset:
        parts, result = np.split(sums.values, np.cumsum(self.sizes())[:-1], axis=-1), xr.Dataset()
        for (name, labels), part in zip(self.axes().items(), parts, strict=True):
            values = part.reshape(*part.shape[:-1], *map(len, labels.values()))
            result[name] = xr.DataArray(
                values, {**sums.coords, **labels}, (*sums.dims[:-1], *labels)
            )
        return result


def case_sums(
    ens: xr.Dataset,
    names: Sequence[str],
    truth: xr.Dataset,
    thresholds: Mapping[str, tuple[float, ...]],
    spectra: bool,
) -> dict[str, xr.Dataset]:
    """For each variable, its sums by case, lead and level. A lazy forecast is computed once."""
    planned = [_planned(ens, name, truth, thresholds.get(name, ()), spectra) for name in names]
    values = gather([as_output(sums.variable) for _, sums in planned], "Verifying")
    return {
        name: scoring.unpacked(sums.copy(data=value))
        for name, (scoring, sums), value in zip(names, planned, values, strict=True)
    }


def _planned(
    ens: xr.Dataset, name: str, truth: xr.Dataset, thresholds: tuple[float, ...], spectra: bool
) -> tuple[_Scoring, xr.DataArray]:
    count, coverage = ens.sizes[MEMBER] if name in ens else 0, coverage_of(ens, name)
    pair = (ens[f"{name}_{part}"].variable for part in ("mean", "spread"))
    forecast = ens[name] if count else ens[f"{name}_mean"].rename(name)
    lines = Lines.of(forecast) if spectra else None
    space = sorted(space_of(forecast), key=lambda dim: lines is not None and dim == lines.dim)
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
    scoring = _Scoring(area, coverage, count, thresholds, lines)
    token = tokenize([array.name for array in arrays], tuple(scoring))
    shared = constant(f"scoring-{token}", scoring)

    def task(*index: int) -> tuple[Any, ...]:
        refs = [ref(array, *index[:-1]) for array in arrays]
        if count:
            groups = range(arrays[0].numblocks[len(kept)])
            refs[:1] = [ref(arrays[0], *index[:-1], group) for group in groups]
        split = len(refs) - len(others)
        return _block_sums, ref(shared), len(kept), List(*refs[:split]), *refs[split:]

    sizes = (*arrays[0].chunks[: len(kept)], (sum(scoring.sizes()),))
    sums = lazy(f"sums-{token}", sizes, task, [shared, *arrays], float)
    coords = {dim: forecast[dim].variable for dim in kept if dim in forecast.indexes}
    return scoring, xr.DataArray(sums, coords, (*kept, "sum"))


def _chunks(forecast: xr.DataArray, kept: Sequence[str]) -> dict[Any, Any]:
    """The forecast's own. Stored cases are scored several at a time, if they are small."""
    own = forecast.chunksizes if forecast.chunks else {}
    chunks: dict[Any, Any] = {dim: own.get(dim, 1 if dim == LEAD else -1) for dim in kept}
    if own and is_expensive(forecast.data):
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
    height = max(1, _BLOCK_BYTES // (4 * max(2, count) * max(width, count)))
    packed = []
    for down in (slice(row, row + height) for row in range(0, rows, height)):
        sums: dict[str, Any] = defaultdict(float)
        for across in (slice(place, place + width) for place in range(0, places, width)):
            x = np.concatenate([values[down, :, across] for values in drawn], axis=1, dtype=float)
            y, *edges = (values[down, across].astype(float) for values in fields)
            slab = _slab_sums(scoring._replace(area=scoring.area[across]), x, y, edges)
            sums |= {name: sums[name] + values for name, values in slab.items()}
        if count:
            sums |= _of_whole_fields(sums["area"], sums["errors"], sums["products"])
        if lines := scoring.lines:
            by_row = [
                lines.sums([x[row] for x in drawn], fields[0][row], scoring.area, bool(count))
                for row in range(rows)[down]
            ]
            sums |= {name: np.array([row[name] for row in by_row]) for name in by_row[0]}
        packed.append(np.column_stack([sums[name].reshape(len(y), -1) for name in scoring.axes()]))
    return np.concatenate(packed).reshape(*shape, -1)


def _slab_sums(
    scoring: _Scoring, x: np.ndarray, y: np.ndarray, edges: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """The sums that add over places."""
    known = np.isfinite(y)
    weights = known * scoring.area

    def total(values: xr.DataArray | np.ndarray) -> np.ndarray:
        return np.asarray((np.where(known, values, 0) * weights).sum(-1))

    # `scores` is given no NaN, which it would skip or warn of. Adding 0 × error passes it on.
    filled, clean = np.where(known, y, 0), np.where(np.isnan(x), 0, x)
    truth, *bounds = (xr.DataArray(values, dims=("case", "place")) for values in (filled, *edges))
    if scoring.members:
        error, variance = x.mean(1) - y, x.var(1, ddof=1)
        members = xr.DataArray(clean, dims=("case", MEMBER, "place"))
        crps = crps_for_ensemble(members, truth, MEMBER, method="fair", preserve_dims="all").values
    else:
        error, variance = x[:, 0] - y, x[:, 1] ** 2
        crps = _normal_crps(error, x[:, 1])
    sums = {"area": weights.sum(-1), "crps": total(crps + 0 * error), "error": total(error)}
    sums |= {"square": total(error**2), "variance": total(variance)}
    if scoring.coverage is not None:
        lower, upper = edges
        interval = interval_score(*bounds, truth, scoring.coverage, preserve_dims="all").total
        sums["covered"] = total(((lower <= y) & (y <= upper)) + 0 * (upper - lower))
        sums["interval"] = total(interval)
    counts = {}
    if scoring.members:
        errors = np.where(known[:, None], x - y[:, None], 0)
        weighted = errors * weights[:, None]
        sums |= {"errors": weighted.sum(-1), "products": weighted @ errors.mT}
        counts["ranks"] = _rank_counts(x, y, weights)
    if scoring.thresholds:
        counts |= event_sums(clean, filled, weights, scoring.thresholds, bool(scoring.members))
    return sums | {name: (values.T + 0 * sums["crps"]).T for name, values in counts.items()}


def _of_whole_fields(
    area: np.ndarray, errors: np.ndarray, products: np.ndarray
) -> dict[str, np.ndarray]:
    """From the sums of each member's errors, ``(case, member)``, and of each pair's products."""
    count, size = errors.shape[1], np.where(area, area, 1)
    means, squares = errors / size[:, None], np.diagonal(products, axis1=1, axis2=2)
    apart = np.sqrt(np.maximum(squares[:, None] + squares[..., None] - 2 * products, 0))
    energy = np.sqrt(squares).mean(1) - apart.sum((1, 2)) / (2 * count * (count - 1))
    return {
        "area_square": area * means.mean(1) ** 2,
        "area_variance": area * means.var(1, ddof=1),
        "energy": np.sqrt(area) * energy,
    }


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
