"""The cycles of the year and of the day in a climatology's mean and variance."""

import math
from typing import NamedTuple, Self

import dask
import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import FEWEST_CASES, Timeline
from sciuq.store import LEAD

_MONTHS = 12
_SEASON = 1 / 4  # of the year
_HARMONICS = 2  # of each cycle in the mean. The variance has one.
_LEAST_VARIANCE = 0.1
"""Of a point's mean variance. One harmonic could else take it below 0 in a quiet season."""
_RANK_TOLERANCE = 1e-6
_CHUNK_VALUES = 2**20
_TERM = "term"


class Dates(NamedTuple):
    """Where some times lie in the year and in the day, in any calendar."""

    month: np.ndarray
    hour: np.ndarray
    phase: np.ndarray
    """The share of the year that has passed."""

    @classmethod
    def of(cls, times: pd.Index) -> Self:
        among, distinct = times.factorize()  # Many starts and leads share a valid time.
        dates = xr.DataArray(distinct.values, dims="time").dt
        parts = dates.month, dates.hour, dates.decimal_year % 1
        return cls(*(part.values[among] for part in parts))

    @property
    def has_hours(self) -> bool:
        """Whether they are at several hours of the day."""
        return bool(np.ptp(self.hour) > 0)

    def labels(self, keys: tuple[str, ...]) -> np.ndarray:
        """``(time, key)``"""
        return np.column_stack([getattr(self, key) for key in keys])

    def terms(self, harmonics: int, daily: bool) -> np.ndarray:
        """``(time, term)``: 1, and the harmonics. The day's first changes with the year's."""
        of_year = _waves(self.phase, harmonics)
        terms = [np.ones(len(self.phase)), *of_year]
        if daily:
            of_day = _waves(self.hour / 24, harmonics)
            terms += [*of_day, *(day * year for day in of_day[:2] for year in of_year[:2])]
        return np.column_stack(terms)


def _waves(phase: np.ndarray, harmonics: int) -> list[np.ndarray]:
    angles = [2 * np.pi * number * phase for number in range(1, harmonics + 1)]
    return [wave(angle) for angle in angles for wave in (np.cos, np.sin)]


def has_dates(forecast: xr.DataArray | xr.Dataset) -> bool:
    return "time" in forecast.dims and forecast.time.dtype.kind in "MO"


def valid_times(forecast: xr.DataArray) -> pd.Index:
    """Each start plus the first lead, then each plus the second, and so on."""
    timeline = Timeline(forecast.indexes["time"])
    first, *later = (timeline.shift(timeline.index, x) for x in pd.Index(forecast[LEAD].values))
    return first.append(later)


def is_one_season(forecast: xr.DataArray, fields: xr.DataArray) -> bool:
    """Whether a forecast and the past fields lie in three months of the year, or have no dates."""
    if not has_dates(forecast):
        return True
    phases = np.unique(Dates.of(valid_times(forecast).append(fields.indexes["time"])).phase)
    return bool(np.diff(phases, append=phases[0] + 1).max() >= 1 - _SEASON)


class Harmonics(NamedTuple):
    """Each point's mean and variance, by least squares on harmonics of the year and of the day.

    They have a third of the numbers of monthly means and variances, and so less sampling error,
    which a forecast would get credit for.
    """

    of_mean: xr.DataArray
    of_variance: xr.DataArray
    daily: bool

    @classmethod
    def fit(cls, forecast: xr.DataArray, fields: xr.DataArray) -> Self | None:
        """``None`` unless the past fields are enough, cover every month, and have no gaps."""
        if not has_dates(forecast) or "sample" in fields.dims:
            return None
        dates = Dates.of(fields.indexes["time"])
        needed = Dates.of(valid_times(forecast))
        daily = dates.has_hours and bool(np.isin(needed.hour, dates.hour).all())
        terms = dates.terms(_HARMONICS, daily)
        rank = np.linalg.matrix_rank(terms, rtol=_RANK_TOLERANCE)
        if len(np.unique(dates.month)) < _MONTHS or len(terms) < FEWEST_CASES * rank:
            return None
        fields = xr.DataArray(fields.variable)
        of_mean, has_values = dask.compute(_regressed(fields, terms), fields.notnull().any("time"))
        if (of_mean.isnull() & has_values).any():
            return None
        by_time = xr.DataArray(terms.astype(np.float32), dims=("time", _TERM))
        residuals = fields - _combined(by_time.chunk(time=fields.chunksizes["time"]), of_mean)
        squares = residuals**2 * np.float32(len(terms) / (len(terms) - rank))
        return cls(of_mean, _regressed(squares, dates.terms(1, daily)).compute(), daily)

    @property
    def description(self) -> str:
        return "by harmonics of the year" + (" and the day" if self.daily else "")

    def laid_out(self, forecast: xr.DataArray) -> tuple[xr.Variable, xr.Variable]:
        """The mean and the standard deviation, lazily, with a forecast's dimensions."""
        dates = Dates.of(valid_times(forecast))
        starts = max(1, _CHUNK_VALUES // math.prod(self.of_mean.shape[1:]))

        def evaluated(coefficients: xr.DataArray, harmonics: int) -> xr.DataArray:
            terms = dates.terms(harmonics, self.daily).astype(np.float32)
            by_lead = terms.reshape(forecast.sizes[LEAD], forecast.sizes["time"], -1)
            lazy = xr.DataArray(by_lead, dims=(LEAD, "time", _TERM))
            return _combined(lazy.chunk({LEAD: 1, "time": starts}), coefficients)

        least = _LEAST_VARIANCE * self.of_variance[0].clip(min=0)
        deviation = evaluated(self.of_variance, 1).clip(min=least) ** 0.5
        mean = evaluated(self.of_mean, _HARMONICS)
        return mean.variable.transpose(*forecast.dims), deviation.variable.transpose(*forecast.dims)


def _regressed(fields: xr.DataArray, terms: np.ndarray) -> xr.DataArray:
    """``(term, ...)``: the coefficients, lazily."""
    inverse = np.linalg.pinv(terms, _RANK_TOLERANCE).astype(np.float32)
    weights = xr.DataArray(inverse, dims=(_TERM, "time")).chunk(time=fields.chunksizes["time"])
    return xr.dot(weights, fields, dim="time").transpose(_TERM, ...)


def _combined(terms: xr.DataArray, coefficients: xr.DataArray) -> xr.DataArray:
    return xr.dot(terms, coefficients.chunk(), dim=_TERM)
