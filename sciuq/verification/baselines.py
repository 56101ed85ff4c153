"""Simple forecasts to beat, each with a mean and a spread in the layout of the one that is scored."""

import math
from collections.abc import Sequence

import dask
import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import FEWEST_CASES, STATION, Timeline, space_of
from sciuq.stats import masked_like
from sciuq.store import LEAD, MEMBER, QUANTILE, forecast_variables, threshold_dim
from sciuq.verification.align import case_dims, exact_truth_for, has_truth, mean_of, truth_for
from sciuq.verification.rounding import Rounding
from sciuq.verification.stated import DISTRIBUTION_KEY

_MOST_FIELDS = 1024  # of the past, that a climatology reads
_LEVELS = np.array([0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98])
"""Of the quantiles of a climatology that has a mass, and so is no Gaussian."""
_PROBED_FIELDS = 32  # of the past, in which a mass is looked for
_LEAST_MASS = 0.1  # The share of their values that must repeat a point's least or greatest one.


def plain_baselines(
    ens: xr.Dataset, truth: xr.Dataset, past: xr.Dataset | None
) -> dict[str, xr.Dataset]:
    """Persistence, if the truth holds the starts; climatology, if there is enough of a past."""
    means = [mean_of(ens, name) for name in forecast_variables(ens)]
    baselines = {}
    if LEAD in ens.dims:
        starts = ens.indexes["time"]
        if all(has_truth(_at_start(mean), truth, starts).all() for mean in means):
            baselines["persistence"] = _forecast(ens, [_persistence(mean, truth) for mean in means])
    if past is not None:
        past_cases = math.prod(past.sizes.get(dim, 0) for dim in case_dims(ens))
        if past_cases >= FEWEST_CASES and all(len(_past_labels(mean, past)) for mean in means):
            baselines["climatology"] = _climatology(ens, means, past)
    if STATION in ens.dims:
        return {label: x for label, x in baselines.items() if not _has_holes(x, truth)}
    return baselines


def _has_holes(baseline: xr.Dataset, truth: xr.Dataset) -> bool:
    """A station's gap at the start, or a new station, leaves it with no forecast where there is truth."""
    means = [mean_of(baseline, name) for name in forecast_variables(baseline)]
    return any((mean.isnull() & truth_for(mean, truth).notnull()).any() for mean in means)


def usual_chances(
    forecast: xr.DataArray, past: xr.Dataset, thresholds: Sequence[float]
) -> list[xr.Variable]:
    """How often the past reached each threshold, by point and month as a climatology is."""
    template = forecast.isel({MEMBER: 0}, drop=True, missing_dims="ignore")
    along = case_dims(template)
    if not set(along) <= set(past.dims) or not len(_past_labels(template, past)):
        raise ValueError(
            f"The climatology has no cases of {forecast.name!r} along {along}. Give observations "
            "that are laid out as the truth is, and not their mean."
        )
    fields, rounding = _past_fields(template, past)
    groups, group_of = _monthly_groups(template, fields)
    shares = []
    for threshold in thresholds:
        least = rounding.reached(threshold)
        reached = [(group >= least).where(group.notnull()) for group in groups]
        shares.append([group.mean(along).variable for group in reached])
    return [_laid_out(by_group, group_of, template) for by_group in dask.compute(*shares)]


def dressing(
    forecast: xr.Dataset, earlier: xr.Dataset, past: xr.Dataset, by_point: bool
) -> xr.Dataset:
    """A control run, with a Gaussian of the RMSE that an earlier one had at each lead.

    Args:
        past: The truth for the earlier run.
        by_point: Each grid point has its own RMSE. Otherwise they share one.
    """
    mean_squares = []
    for field in earlier.values():
        over = case_dims(field) if by_point else case_dims(field) + space_of(field)
        error = field - truth_for(field, past)
        mean_squares.append((error**2).mean(over))

    pairs = []
    for mean, mean_square in zip(forecast.values(), dask.compute(*mean_squares), strict=True):
        rmse = mean_square.variable**0.5
        spread = masked_like(rmse, mean.variable).transpose(*mean.dims, ...)
        pairs.append((mean, spread))
    return _forecast(forecast, pairs)


def _forecast(like: xr.Dataset, pairs: list[tuple[xr.DataArray, xr.Variable]]) -> xr.Dataset:
    """From each variable's mean and spread."""
    unused = [MEMBER, QUANTILE, *(threshold_dim(str(mean.name)) for mean, _ in pairs)]
    result = xr.Dataset(coords=like.coords).drop_dims(unused, errors="ignore")
    result = result.drop_vars(unused, errors="ignore")  # One label of each may have been selected.
    for mean, spread in pairs:
        attrs = {key: value for key, value in mean.attrs.items() if key != DISTRIBUTION_KEY}
        result[f"{mean.name}_mean"] = mean.dims, mean.data, attrs
        result[f"{mean.name}_spread"] = spread
    return result


def _at_start(mean: xr.DataArray) -> xr.DataArray:
    """The layout of one lead, which is zero."""
    zero_lead = np.zeros_like(mean[LEAD].values[:1])
    return mean.isel({LEAD: [0]}).assign_coords({LEAD: zero_lead})


def _persistence(mean: xr.DataArray, truth: xr.Dataset) -> tuple[xr.DataArray, xr.Variable]:
    """The state at the start, at every lead, with no spread."""
    start = truth_for(_at_start(mean), truth).variable
    repeated = xr.Variable.concat([start] * mean.sizes[LEAD], LEAD)
    persisted = mean.copy(data=repeated.data)
    return persisted, masked_like(0, persisted.variable)


def _climatology(ens: xr.Dataset, means: list[xr.DataArray], past: xr.Dataset) -> xr.Dataset:
    """At each point, and by month if the past holds every month that is needed.

    A variable with a mass, as rain has at zero, gets quantiles too, and is scored by those.
    """
    pairs = []
    quantiles = {}
    for mean in means:
        along = case_dims(mean)
        fields, _ = _past_fields(mean, past)
        fields = fields.astype(np.float32)
        groups, group_of = _monthly_groups(mean, fields)
        group_means, group_deviations = dask.compute(
            [group.mean(along).variable for group in groups],
            [_deviation(group.variable, along) for group in groups],
        )
        centre = _laid_out(group_means, group_of, mean)
        deviation = _laid_out(group_deviations, group_of, mean)
        pairs.append((mean.copy(data=centre.data), deviation))
        if _has_mass(fields):
            by_group = [_quantiles(group.variable.compute(), along) for group in groups]
            like = mean.expand_dims({QUANTILE: _LEVELS})
            quantiles[f"{mean.name}_{QUANTILE}"] = _laid_out(by_group, group_of, like)
    result = _forecast(ens, pairs)
    return result.assign(quantiles).assign_coords({QUANTILE: _LEVELS}) if quantiles else result


def _deviation(fields: xr.Variable, along: list[str]) -> xr.Variable:
    """``sqrt(E[x²] − E[x]²)``, in float64. Dask's own warns at each masked point."""
    fields = fields.astype(float)
    variance = (fields**2).mean(along) - fields.mean(along) ** 2
    return (variance.clip(min=0) ** 0.5).astype(np.float32)


def _has_mass(fields: xr.DataArray) -> bool:
    """Whether the points that vary often repeat their least or their greatest value."""
    along = case_dims(fields)
    cases = fields.variable.stack(case=along)
    every = math.ceil(cases.sizes["case"] / _PROBED_FIELDS)
    values = cases.isel(case=slice(None, None, every)).values
    least = np.fmin.reduce(values, axis=-1, keepdims=True)
    greatest = np.fmax.reduce(values, axis=-1, keepdims=True)
    varies = least < greatest
    at_an_end = varies & ((values == least) | (values == greatest))
    repeats = at_an_end.sum() - 2 * varies.sum()
    return bool(repeats > _LEAST_MASS * (varies & np.isfinite(values)).sum())


def _quantiles(fields: xr.Variable, along: list[str]) -> xr.Variable:
    """At `_LEVELS`, over the cases that each point has. A point with none has NaN."""
    is_masked = fields.isnull().all(along)
    quantiles = fields.where(~is_masked, 0).quantile(_LEVELS, along)
    return quantiles.where(~is_masked).astype(np.float32)


def _past_fields(mean: xr.DataArray, past: xr.Dataset) -> tuple[xr.DataArray, Rounding]:
    """Evenly spaced fields of the past, at the forecast's points; and how they were rounded."""
    along = case_dims(mean)
    template = _at_start(mean) if LEAD in mean.dims else mean
    template = template.isel(dict.fromkeys(along, 0), drop=True)
    room = _MOST_FIELDS
    for dim in reversed(along):
        labels = _past_labels(mean, past) if dim == along[-1] else past.get_index(dim)
        positions = np.linspace(0, len(labels) - 1, max(1, room)).astype(int)
        labels = labels[np.unique(positions)]
        template = template.expand_dims({dim: labels})
        room //= len(labels)
    fields, rounding = exact_truth_for(template, past)
    return fields.squeeze(LEAD, drop=True) if LEAD in mean.dims else fields, rounding


def _past_labels(mean: xr.DataArray, past: xr.Dataset) -> pd.Index:
    """The past's samples; or its times, but for those that lack part of the forecast's period."""
    labels = past.get_index(case_dims(mean)[-1])
    return labels[has_truth(_at_start(mean), past, labels)[:, 0]] if LEAD in mean.dims else labels


def _monthly_groups(
    mean: xr.DataArray, fields: xr.DataArray
) -> tuple[list[xr.DataArray], np.ndarray]:
    """The fields by month, or else all as one group; and the group of each ``(case, lead)``."""
    along = case_dims(mean)
    if "time" in along and mean.time.dtype.kind in "MO":
        timeline = Timeline(mean.indexes["time"])
        leads = pd.Index(mean[LEAD].values)
        valid_months = np.column_stack(
            [timeline.shift(timeline.index, lead).month for lead in leads]
        )
        months, group_of = np.unique_inverse(valid_months)
        past_months = fields.time.dt.month.values
        if all(np.sum(past_months == month) >= FEWEST_CASES for month in months):
            return [fields.isel(time=past_months == month) for month in months], group_of
    shape = mean.sizes[along[-1]], mean.sizes.get(LEAD, 1)
    return [fields], np.zeros(shape, int)


def _laid_out(by_group: list[xr.Variable], group_of: np.ndarray, mean: xr.DataArray) -> xr.Variable:
    """Each case and lead's group's field, lazily, with the forecast's dimensions."""
    dim = case_dims(mean)[-1]
    stacked = xr.Variable.concat(by_group, dim).chunk({dim: 1})
    by_lead = [stacked.isel({dim: rows}) for rows in group_of.T]
    values = xr.Variable.concat(by_lead, LEAD) if LEAD in mean.dims else by_lead[0]
    return values.set_dims(dict(mean.sizes)).transpose(*mean.dims)
