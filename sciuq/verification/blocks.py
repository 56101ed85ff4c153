"""Reduces one block of a forecast to area-weighted sums. Sums add, so chunking changes no score."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from sciuq.stats import masked_like
from sciuq.store import QUANTILE
from sciuq.verification.batch import Batch, Scoring
from sciuq.verification.calibration import POINTS, SIDES, calibration_sums
from sciuq.verification.events import BIN_SUMS, PROBABILITIES, event_sums
from sciuq.verification.formulas import (
    fair_crps,
    fair_energy_score,
    gaussian_crps,
    interval_score,
    quantile_score,
    sample_crps,
)
from sciuq.verification.quantiles import SAMPLE_SIZE
from sciuq.verification.regions import REGION
from sciuq.verification.scales import SCALE, scale_sums, scales_of
from sciuq.verification.spectra import FIELDS
from sciuq.verification.variogram import variogram_sums

_BLOCK_BYTES = 2**22  # of members, that are scored at once
_SLABS = 3  # in a block. Arrays that fit in the cache take half the time.
_VALUE_BYTES = 4  # of a float32
_OPTIONAL = ("bounds", "quantiles", "chances", "climatology", "normal")  # arrays of a batch
_ANOMALY_SUMS = ("anomaly_product", "forecast_anomaly", "truth_anomaly", "known")


def _axes(scoring: Scoring) -> dict[str, dict[str, Any]]:
    """The sums of one case, in the order that they are packed, each with its labels."""
    scalars = ["area", "crps", "error", "square", "variance"]
    scalars += ["uncertain", "on_a_mass", "certain_and_wrong"]
    axes: dict[str, dict[str, Any]] = {name: {} for name in scalars}
    by_points: dict[str, Any] = {"points": list(POINTS)}
    by_side = by_points | {"side": list(SIDES)}
    axes["counted"] = by_points
    if scoring.members:
        axes |= {"area_square": {}, "area_variance": {}, "energy": {}}
        axes["ranks"] = by_points | {"rank": np.arange(1, scoring.members + 2)}
    if scoring.coverage:
        axes["interval"] = {}
        axes["bounds"] = by_side | {"bound": ["lower", "upper"]}
    if scoring.levels:
        axes["pinball"] = {QUANTILE: np.array(scoring.levels)}
        axes["quantiles"] = by_side | axes["pinball"]
    if scoring.thresholds:
        by_threshold = {"threshold": np.array(scoring.thresholds)}
        axes |= {"brier": by_threshold, "tw_crps": by_threshold}
        if "climatology" in scoring.roundings:
            axes["usual_brier"] = by_threshold
        for name in BIN_SUMS:
            axes[name] = by_threshold | by_points | {"probability": PROBABILITIES}
    if scoring.lines:
        axes["lines"] = {}
        axes["power"] = {"field": list(FIELDS), "wavenumber": scoring.lines.wavenumbers}
    if scoring.lattice:
        axes["scale_square"] = {SCALE: scales_of(scoring.lattice)}
        if scoring.members:
            axes["scale_variance"] = axes["scale_square"]
    if scoring.pairs:
        axes |= {"variogram": {}, "pairs": {}}
    if "normal" in scoring.roundings:
        axes |= {name: {} for name in _ANOMALY_SUMS}
    by_region = {REGION: scoring.regions.labels} if scoring.regions else {}
    return {name: by_region | labels for name, labels in axes.items()}


def packed_sizes(scoring: Scoring) -> list[int]:
    """How many numbers each of the sums has."""
    return [math.prod(map(len, labels.values())) for labels in _axes(scoring).values()]


def unpacked(scoring: Scoring, sums: xr.DataArray) -> xr.Dataset:
    """The sums by name, from an array that has them packed along its last axis."""
    ends = np.cumsum(packed_sizes(scoring))
    parts = np.split(sums.values, ends[:-1], axis=-1)
    variables = {}
    coords = dict(sums.coords)
    for (name, labels), part in zip(_axes(scoring).items(), parts, strict=True):
        values = part.reshape(*part.shape[:-1], *map(len, labels.values()))
        variables[name] = (*sums.dims[:-1], *labels), values
        coords.update(labels)
    return xr.Dataset(variables, coords)


def fitting_in_block(values: int) -> int:
    """How many things of so many values each are scored at once. It may be 0."""
    return _BLOCK_BYTES // (_VALUE_BYTES * values)


def block_sums(
    scoring: Scoring, axes: int, names: Sequence[str], *arrays: list[np.ndarray]
) -> np.ndarray:
    """The packed sums of each field in a block.

    It takes a slab of fields and points at a time, since scoring needs many times the members' memory.

    Args:
        axes: How many axes come before the members and space: of cases, leads and levels.
        names: Of the arrays, as in a `Batch`.
        arrays: Each in parts, which are joined along the axis before space: the members chunk by
            chunk, the mean and the spread, or the two bounds.
    """
    shape = arrays[0][0].shape[:axes]
    rows = math.prod(shape)
    points = len(scoring.area)
    block = {}
    for name, parts in zip(names, arrays, strict=True):
        block[name] = [part.reshape(rows, -1, points) for part in parts]

    sample_size = SAMPLE_SIZE if scoring.basis == "quantiles" else scoring.members
    depth = max(2, sample_size, len(scoring.levels), len(scoring.thresholds))
    largest = int(np.bincount(scoring.regions.part_of).max()) if scoring.regions else points
    width = max(1, min(largest, fitting_in_block(_SLABS * depth)))
    # The products of pairs of members take room too, and so do the whole fields of the spectra.
    room = max(_SLABS * width, _SLABS * scoring.members * scoring.region_count, points)
    height = max(1, fitting_in_block(depth * room))
    packed = []
    for first in range(0, rows, height):
        cases = slice(first, first + height)
        # Each `take` would copy a part that is not contiguous.
        slab = {
            name: [np.ascontiguousarray(part[cases]) for part in parts]
            for name, parts in block.items()
        }
        packed.append(_field_sums(scoring, slab, width))
    return np.concatenate(packed).reshape(*shape, -1)


def _field_sums(scoring: Scoring, slab: Mapping[str, list[np.ndarray]], width: int) -> np.ndarray:
    """``(field, sum)``, of whole fields, which it reads ``width`` points at a time."""
    truth = slab["truth"][0][:, 0]
    count = scoring.region_count
    sums: dict[str, np.ndarray] = {}  # Each is (field, region, ...).
    for points, regions in _pieces(scoring, width):
        for name, values in _point_sums(_batch(scoring, slab, points)).items():
            if name not in sums:
                sums[name] = np.zeros((len(truth), count, *values.shape[1:]))
            sums[name][:, regions] += values[:, None]
    if scoring.members:
        needed = (sums[name] for name in ("area", "errors", "products"))
        sums |= _whole_field_sums(*(x.reshape(-1, *x.shape[2:]) for x in needed))
    if scoring.pairs:
        sums |= variogram_sums(
            scoring.pairs, slab["forecast"], truth, scoring.area, scoring.regions
        )
    for region in range(scoring.by_scale_in):
        within = np.where(scoring.regions.mask(region), truth, np.nan) if scoring.regions else truth
        for name, values in _sums_by_scale(scoring, slab["forecast"], within).items():
            if name not in sums:
                sums[name] = np.full((len(truth), count, *values.shape[1:]), np.nan)
            sums[name][:, region] = values
    return np.column_stack([sums[name].reshape(len(truth), -1) for name in _axes(scoring)])


def _pieces(scoring: Scoring, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """At most so many points at a time, with the regions that hold them all."""
    whole = np.arange(len(scoring.area)), np.zeros(1, int)
    for points, regions in scoring.regions.parts() if scoring.regions else [whole]:
        for first in range(0, len(points), width):
            yield points[first : first + width], regions


def _sums_by_scale(
    scoring: Scoring, parts: list[np.ndarray], truth: np.ndarray
) -> dict[str, np.ndarray]:
    """Of the spectra and the scales. They need whole fields, and so take a few members at a time."""
    if not scoring.lattice:
        return {}
    if scoring.members:
        totals = (part.sum(1, dtype=float) for part in parts)
        mean = sum(totals, np.zeros(truth.shape)) / scoring.members
    else:
        mean = parts[0][:, 0].astype(float)
    step = max(1, fitting_in_block(truth.size))

    def members() -> Iterator[np.ndarray]:
        for part in parts if scoring.members else ():
            yield from (part[:, first : first + step] for first in range(0, part.shape[1], step))

    sums = scale_sums(scoring.lattice, members(), mean, truth, scoring.area)
    if scoring.lines:
        sums |= scoring.lines.sums(members(), mean, truth, scoring.area)
    return sums


def _batch(scoring: Scoring, slab: Mapping[str, list[np.ndarray]], points: np.ndarray) -> Batch:
    """Some of a slab's points."""
    arrays = {}
    for name, parts in slab.items():
        arrays[name] = np.concatenate(
            [part.take(points, -1) for part in parts], axis=1, dtype=float
        )
    absent = arrays["truth"][:, :0]
    truth = arrays.pop("truth")[:, 0]
    known = np.isfinite(truth)
    return Batch(
        scoring._replace(area=scoring.area[points]),
        truth=np.where(known, truth, 0),
        known=known,
        **(dict.fromkeys(_OPTIONAL, absent) | arrays),
    )


def _point_sums(batch: Batch) -> dict[str, np.ndarray]:
    """The sums that add over points. A forecast of NaN where there is truth makes them NaN."""
    scoring = batch.scoring
    sums = _error_sums(batch)
    sums["uncertain"] = batch.total(~batch.certain)
    sums["on_a_mass"] = batch.total(batch.on_a_mass)
    sums["certain_and_wrong"] = batch.total(batch.certain & ~batch.fixed)
    if scoring.coverage:
        lower, upper = batch.bounds[:, 0], batch.bounds[:, 1]
        sums["interval"] = batch.total(interval_score(lower, upper, batch.truth, scoring.coverage))
    if scoring.levels:
        losses = []
        for index, level in enumerate(scoring.levels):
            losses.append(quantile_score(batch.quantiles[:, index], batch.truth, level))
        sums["pinball"] = batch.total(np.stack(losses, 1))

    not_fixed = batch.weights * ~batch.fixed
    of_all = calibration_sums(batch, batch.weights)
    of_not_fixed = calibration_sums(batch, not_fixed) if batch.fixed.any() else of_all
    counts = {name: np.stack([of_all[name], of_not_fixed[name]], 1) for name in of_all}
    if scoring.thresholds:
        counts |= event_sums(batch, [batch.weights, not_fixed])
    for name, values in counts.items():
        # A count cannot be NaN by itself. The transposes broadcast along the cases.
        sums[name] = masked_like(values.T, sums["crps"]).T
    return sums


def _error_sums(batch: Batch) -> dict[str, np.ndarray]:
    """Of the CRPS, and of the errors and the variance of the mean and the members."""
    forecast = batch.forecast
    sums = {"area": batch.weights.sum(-1)}
    if batch.scoring.members:
        errors = batch.errors
        error = errors.mean(1)
        deviations = errors - error[:, None]
        variance = np.einsum("cmp,cmp->cp", deviations, deviations) / (batch.scoring.members - 1)
        weighted = errors * batch.weights[:, None]
        sums["errors"] = weighted.sum(-1)
        sums["products"] = weighted @ errors.mT
    else:
        if (forecast[:, 1] < 0).any():
            raise ValueError(
                "The forecast's spread is negative, as after an offset to the whole Dataset. Change "
                "the mean and the bounds by an offset, and leave the spread as it is."
            )
        error = forecast[:, 0] - batch.truth
        variance = forecast[:, 1] ** 2
    if batch.normal.size:
        observed = batch.truth - batch.normal[:, 0]
        predicted = observed + error
        terms = predicted * observed, predicted**2, observed**2
        totals = *map(batch.total, terms), batch.known.sum(-1)
        sums |= dict(zip(_ANOMALY_SUMS, totals, strict=True))
    return sums | {
        "crps": batch.total(masked_like(_crps(batch), error)),
        "error": batch.total(error),
        "square": batch.total(error**2),
        "variance": batch.total(variance),
    }


def _crps(batch: Batch) -> np.ndarray:
    basis = batch.scoring.basis
    if basis == "a Gaussian":
        return gaussian_crps(batch.forecast[:, 0] - batch.truth, batch.forecast[:, 1])
    score = fair_crps if basis == "members" else sample_crps
    return score(batch.sample, batch.truth)


def _whole_field_sums(
    area: np.ndarray, errors: np.ndarray, products: np.ndarray
) -> dict[str, np.ndarray]:
    """The scores that need a whole field, each times the area, as the other sums are.

    Args:
        errors: ``(case, member)``: the weighted sum of each member's errors.
        products: ``(case, member, member)``: that of each pair's products.
    """
    divisor = np.where(area, area, 1)  # A field with no truth has no area.
    area_means = errors / divisor[:, None]
    return {
        "area_square": area * area_means.mean(1) ** 2,
        "area_variance": area * area_means.var(1, ddof=1),
        # Norms from sums, and not from means, hold √area already.
        "energy": np.sqrt(area) * fair_energy_score(products),
    }
