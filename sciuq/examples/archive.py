"""A simulated archive of temperature forecasts on a grid, and the stations that observed that weather.

The weather is a smooth anomaly about a seasonal cycle. A forecast knows less of it at each lead, and is
too cold and too sure. A station has a height and a bias of its own, noise of its own, and gaps.
"""

import math

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

from sciuq.examples.fields import smooth_noise

_LATITUDE, _LONGITUDE = np.linspace(55, 44, 12), np.linspace(-3, 12, 16)
_FIRST_DAY = "2001-01-01"
_LEADS = 3  # days
_ANOMALY = 3.0  # K, the deviation of the weather
_MEMORY = 0.7  # its correlation with the day before
_SKILL = 0.9  # the forecast's correlation with it, for each day of lead
_MODEL_BIAS = -1.0  # K
_DISPERSION = 0.5  # the members' spread, over the right one
_LAPSE_RATE = 0.0065  # K m-1
_STATION_BIAS = 1.5  # K, a deviation
_GAP_SHARE = 0.2


def simulate_archive(days: int, *, members: int = 1, seed: int = 0) -> xr.Dataset:
    """Simulates an archive of daily temperature forecasts, one to three days ahead.

    Args:
        days: How many starts, from 1 January 2001.
        members: The size of the ensemble. With 1 there is no ``number``.
        seed: Fixes the weather. `simulate_observations` has the truth, for the same days and seed.

    Returns:
        ``t2m`` as ``(time, number, prediction_timedelta, latitude, longitude)``, and the model's
        ``orography``.
    """
    anomaly, rng = _anomaly(days, seed), np.random.default_rng([seed, 1])
    starts = pd.date_range(_FIRST_DAY, periods=days)
    by_lead = []
    for lead in range(1, _LEADS + 1):
        skill = _SKILL**lead
        unknown = math.sqrt(1 - skill**2)
        shared, *own = (_smooth_noise(rng, days) for _ in range(1 + members))
        centre = skill * anomaly[lead : lead + days] + unknown * shared
        drawn = centre[:, None] + (members > 1) * _DISPERSION * unknown * np.stack(own, axis=1)
        climate = _climate(starts + pd.Timedelta(days=lead))
        by_lead.append(climate[:, None] + _MODEL_BIAS + _ANOMALY * drawn)
    leads = pd.to_timedelta(np.arange(1, _LEADS + 1), "D")
    coords = {"time": starts, "number": np.arange(members), "prediction_timedelta": leads} | _grid()
    attrs = {"long_name": "simulated 2 m temperature", "units": "K"}
    variables = {
        "t2m": (tuple(coords), np.stack(by_lead, axis=2).astype(np.float32), attrs),
        "orography": (tuple(_grid()), _orography(), {"units": "m"}),
    }
    data = xr.Dataset(variables, coords, {"title": "A simulated archive"})
    return data if members > 1 else data.squeeze("number", drop=True)


def simulate_observations(days: int, *, stations: int | None = 40, seed: int = 0) -> xr.Dataset:
    """Simulates the truth of `simulate_archive`.

    Args:
        days: As given to that. The record goes on to the last valid time.
        stations: How many, each with its own height, bias, noise and gaps. ``None`` gives the grid.
        seed: As given to that.

    Returns:
        ``t2m`` by valid time, along ``station`` or on the forecasts' grid.
    """
    times = pd.date_range(_FIRST_DAY, periods=days + _LEADS)
    coords = {"time": times} | _grid()
    values = (_climate(times) + _ANOMALY * _anomaly(days, seed)).astype(np.float32)
    truth = xr.Dataset({"t2m": (tuple(coords), values, {"units": "K"})}, coords)
    if stations is None:
        return truth

    rng = np.random.default_rng([seed, 2])
    positions = {
        name: xr.Variable("station", rng.uniform(axis.min(), axis.max(), stations))
        for name, axis in _grid().items()
    }
    truth = truth.assign(ground=(tuple(_grid()), _orography())).interp(positions)
    height, bias = rng.uniform(-100, 400, stations), rng.normal(0, _STATION_BIAS, stations)
    noise = rng.uniform(0.3, 2.0, stations) * rng.normal(size=truth.t2m.shape)
    observed = truth.t2m + (bias - _LAPSE_RATE * height + noise)
    observed = observed.where(rng.random(observed.shape) > _GAP_SHARE).astype(np.float32)
    return xr.Dataset({"t2m": observed.assign_attrs(units="K")}).assign_coords(
        station=[f"S{number:03}" for number in range(stations)],
        elevation=("station", truth.ground.values + height, {"units": "m"}),
    )


def _grid() -> dict[str, np.ndarray]:
    return {"latitude": _LATITUDE, "longitude": _LONGITUDE}


def _orography() -> np.ndarray:
    """One range of mountains, in metres."""
    return np.asarray(
        200 + 900 * np.exp(-np.add.outer((_LATITUDE - 46) ** 2, (_LONGITUDE - 8) ** 2 / 4) / 4)
    )


def _climate(times: pd.DatetimeIndex) -> np.ndarray:
    season = -8 * np.cos(2 * np.pi * (times.day_of_year.to_numpy() - 15) / 365.25)
    by_place = 285 - 0.5 * (_LATITUDE[:, None] - 50) - _LAPSE_RATE * _orography()
    return np.asarray(season[:, None, None] + by_place)


def _anomaly(days: int, seed: int) -> np.ndarray:
    """With unit variance, to the last valid time."""
    if days < 1:
        raise ValueError(f"days must be 1 or more, not {days}.")
    noise = _smooth_noise(np.random.default_rng([seed, 0]), days + _LEADS)
    noise[1:] *= math.sqrt(1 - _MEMORY**2)
    return np.asarray(lfilter([1], [1, -_MEMORY], noise, axis=0))


def _smooth_noise(rng: np.random.Generator, count: int) -> np.ndarray:
    return smooth_noise(rng, (count, len(_LATITUDE), len(_LONGITUDE)), 2.0)
