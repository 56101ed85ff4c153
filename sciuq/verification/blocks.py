"""Reduces one block of a forecast to area-weighted sums. Sums add, so chunking changes no score."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from sciuq.stats import masked_like
from sciuq.verification.events import EVENT_SUMS, PROBABILITIES, Event, event_sums
from sciuq.verification.formulas import (
    fair_crps,
    fair_energy_score,
    gaussian_crps,
    interval_score,
    rank_counts,
)
from sciuq.verification.rounding import Rounding, tie_width
from sciuq.verification.spectra import FIELDS, Lines

_BLOCK_BYTES = 2**22  # of members, that are scored at once
_VALUE_BYTES = 4  # of a float32


class Scoring(NamedTuple):
    """What is scored of one variable, and how a case's sums are packed along one axis."""

    area: np.ndarray
    coverage: float | None
    members: int
    """0 if the forecast is a mean and a spread."""
    thresholds: tuple[float, ...]
    lines: Lines | None
    forecast_rounding: Rounding
    bound_rounding: Rounding
    truth_rounding: Rounding

    def axes(self) -> dict[str, dict[str, Any]]:
        """The sums of one case, in the order that they are packed, each with its labels."""
        scalars = ["area", "crps", "error", "square", "variance"]
        if self.coverage:
            scalars += ["covered", "interval"]
        if self.members:
            scalars += ["area_square", "area_variance", "energy"]
        axes: dict[str, dict[str, Any]] = {name: {} for name in scalars}
        if self.members:
            axes["ranks"] = {"rank": np.arange(1, self.members + 2)}
        if self.thresholds:
            by_threshold = {"threshold": np.array(self.thresholds)}
            by_bin = by_threshold | {"probability": PROBABILITIES}
            for name in EVENT_SUMS:
                axes[name] = by_threshold if name == "brier" else by_bin
        if self.lines:
            axes["lines"] = {}
            axes["power"] = {"field": list(FIELDS), "wavenumber": self.lines.wavenumbers}
        return axes

    def sizes(self) -> list[int]:
        """How many numbers each of the sums has."""
        return [math.prod(map(len, labels.values())) for labels in self.axes().values()]

    def unpacked(self, sums: xr.DataArray) -> xr.Dataset:
        """The sums by name, from an array that has them packed along its last axis."""
        ends = np.cumsum(self.sizes())
        parts = np.split(sums.values, ends[:-1], axis=-1)
        result = xr.Dataset()
        for (name, labels), part in zip(self.axes().items(), parts, strict=True):
            values = part.reshape(*part.shape[:-1], *map(len, labels.values()))
            dims = (*sums.dims[:-1], *labels)
            result[name] = xr.DataArray(values, {**sums.coords, **labels}, dims)
        return result


def fitting_in_block(values: int) -> int:
    """How many things of so many values each are scored at once. It may be 0."""
    return _BLOCK_BYTES // (_VALUE_BYTES * values)


def block_sums(
    scoring: Scoring, axes: int, groups: list[np.ndarray], truth: np.ndarray, *bounds: np.ndarray
) -> np.ndarray:
    """The packed sums of each field in a block.

    It takes a slab of fields and points at a time, since scoring needs many times the members' memory.

    Args:
        axes: How many axes come before the members and space: of cases, leads and levels.
        groups: The members, chunk by chunk; or else the mean and the spread.
    """
    shape = truth.shape[:axes]
    rows = math.prod(shape)
    points = len(scoring.area)
    groups = [group.reshape(rows, -1, points) for group in groups]
    truth = truth.reshape(rows, points)
    sides = [side.reshape(rows, points) for side in bounds]

    depth = max(2, scoring.members)
    width = max(1, min(points, fitting_in_block(depth)))
    # The products of pairs of members take room too.
    height = max(1, fitting_in_block(depth * max(width, scoring.members)))
    packed = []
    for first in range(0, rows, height):
        slab = slice(first, first + height)
        slab_groups = [group[slab] for group in groups]
        slab_sides = [side[slab] for side in sides]
        packed.append(_field_sums(scoring, slab_groups, truth[slab], slab_sides, width))
    return np.concatenate(packed).reshape(*shape, -1)


def _field_sums(
    scoring: Scoring,
    groups: Sequence[np.ndarray],
    truth: np.ndarray,
    bounds: Sequence[np.ndarray],
    width: int,
) -> np.ndarray:
    """``(field, sum)``, of whole fields, which it reads ``width`` points at a time."""
    sums: dict[str, Any] = defaultdict(float)
    for first in range(0, len(scoring.area), width):
        points = slice(first, first + width)
        of_points = _point_sums(
            scoring._replace(area=scoring.area[points]),
            np.concatenate([group[..., points] for group in groups], axis=1, dtype=float),
            truth[:, points].astype(float),
            [side[:, points].astype(float) for side in bounds],
        )
        for name, values in of_points.items():
            sums[name] = sums[name] + values
    if scoring.members:
        sums |= _whole_field_sums(sums["area"], sums["errors"], sums["products"])
    if scoring.lines:
        spectra = []
        for row, field in enumerate(truth):
            forecast = [group[row] for group in groups]
            spectra.append(scoring.lines.sums(forecast, field, scoring.area, bool(scoring.members)))
        for name in ("power", "lines"):
            sums[name] = np.array([spectrum[name] for spectrum in spectra])
    return np.column_stack([sums[name].reshape(len(truth), -1) for name in scoring.axes()])


def _point_sums(
    scoring: Scoring, forecast: np.ndarray, truth: np.ndarray, bounds: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """The sums that add over points. A forecast of NaN where there is truth makes them NaN."""
    known = np.isfinite(truth)
    weights = known * scoring.area

    def total(values: np.ndarray) -> np.ndarray:
        return np.asarray((np.where(known, values, 0) * weights).sum(-1))

    # `scores` is given no NaN, which it would skip or warn of. The results are masked afterwards.
    filled_truth = np.where(known, truth, 0)
    filled_forecast = np.where(np.isnan(forecast), 0, forecast)
    if scoring.members:
        error = forecast.mean(1) - truth
        variance = forecast.var(1, ddof=1)
        crps = fair_crps(filled_forecast, filled_truth)
    else:
        error = forecast[:, 0] - truth
        spread = forecast[:, 1]
        if (spread < 0).any():
            raise ValueError(
                "The forecast's spread is negative, as after an offset to the whole Dataset. Change "
                "the mean and the bounds by an offset, and leave the spread as it is."
            )
        variance = spread**2
        crps = gaussian_crps(error, spread)
    sums = {
        "area": weights.sum(-1),
        "crps": total(masked_like(crps, error)),
        "error": total(error),
        "square": total(error**2),
        "variance": total(variance),
    }
    if scoring.coverage is not None:
        lower, upper = bounds
        tie = tie_width(scoring.bound_rounding, scoring.truth_rounding, filled_truth)
        inside = (lower <= truth + tie) & (truth - tie <= upper)
        sums["covered"] = total(masked_like(inside, upper - lower))
        sums["interval"] = total(interval_score(lower, upper, filled_truth, scoring.coverage))

    counts = {}
    if scoring.members:
        errors = np.where(known[:, None], forecast - truth[:, None], 0)
        weighted = errors * weights[:, None]
        sums["errors"] = weighted.sum(-1)
        sums["products"] = weighted @ errors.mT
        tie = tie_width(scoring.forecast_rounding, scoring.truth_rounding, filled_truth)
        counts["ranks"] = rank_counts(forecast, truth, weights, tie)
    if scoring.thresholds:
        events = [
            Event(
                value,
                scoring.forecast_rounding.reached(value),
                scoring.truth_rounding.reached(value),
            )
            for value in scoring.thresholds
        ]
        counts |= event_sums(filled_forecast, filled_truth, weights, events, bool(scoring.members))
    for name, values in counts.items():
        # A count cannot be NaN by itself. The transposes broadcast along the cases.
        sums[name] = masked_like(values.T, sums["crps"]).T
    return sums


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
