"""Simulated daily rain: mostly dry, heavy-tailed, and only partly predictable.

A west wind carries a humidity anomaly ``q`` across the region, while random weather renews it. Rain
is a power of what a Gaussian field has above a threshold, as in censored Gaussian rain generators:

    q(x, t + 1) = a q(x − u, t) + √(1 − a²) ε(x, t)
    rain = c max(0, b q + √(1 − b²) η − z₀)²

The weather ``ε`` and the showers ``η`` have unit variance. They are smooth in space, and new each day.
"""

import math

import numpy as np
import xarray as xr
from scipy.special import ndtri

from sciuq.examples.fields import smooth_noise

_SPACING = 2.5  # degrees
_SOUTH = 35.0  # the first latitude
_WEST = -10.0  # the first longitude
_MARGIN = 16  # cells simulated beyond the region, so that what leaves it does not come back in
_WIND = 2  # u, in cells a day
_MEMORY = 0.9  # a, the correlation of the air's humidity with its own a day before
_WEATHER_LENGTH = 2.0  # cells: the deviation of the filter that smooths ε
_SHOWER_LENGTH = 1.0  # cells: the same for η
_COUPLING = 0.9  # b, the correlation of the humidity with the field that makes rain
_DRY_SHARE = 0.75  # of all values; z₀ is this quantile of the standard normal distribution
_RAIN_SCALE = 13.0  # c, in mm, which makes the mean about 2 mm a day
_MEAN_HUMIDITY = 25.0  # kg m-2
_HUMIDITY_DEVIATION = 4.0  # kg m-2


def simulate_rain(days: int, *, shape: tuple[int, int] = (12, 16), seed: int = 0) -> xr.Dataset:
    """Simulates the daily rain and humidity of a region.

    Three quarters of the rain's values are exactly 0. The humidity is Gaussian.

    Args:
        days: How many, from 1 January 2001.
        shape: The number of latitudes and of longitudes, which lie 2.5° apart.
        seed: Fixes the weather.

    Returns:
        ``rain`` in mm and ``humidity``, each as ``(time, latitude, longitude)``.
    """
    if days < 1:
        raise ValueError(f"days must be 1 or more, not {days}.")
    rows, columns = shape
    latitudes = _SOUTH + _SPACING * np.arange(rows)
    longitudes = _WEST + _SPACING * np.arange(columns)
    if rows < 1 or columns < 1 or latitudes[-1] > 90 or longitudes[-1] >= _WEST + 360:
        raise ValueError(f"shape must be from (1, 1) to (23, 144), to fit the globe, not {shape}.")

    weather_rng, shower_rng = np.random.default_rng(seed).spawn(2)
    simulated = (days, rows + _MARGIN, columns + _MARGIN)
    weather = smooth_noise(weather_rng, simulated, _WEATHER_LENGTH)
    showers = smooth_noise(shower_rng, simulated, _SHOWER_LENGTH)

    anomaly = weather.copy()  # The first day is already a draw from the stationary distribution.
    for day in range(1, days):
        carried = np.roll(anomaly[day - 1], _WIND, axis=-1)
        anomaly[day] = _MEMORY * carried + math.sqrt(1 - _MEMORY**2) * weather[day]

    latent = _COUPLING * anomaly + math.sqrt(1 - _COUPLING**2) * showers
    rain = _RAIN_SCALE * np.maximum(latent - ndtri(_DRY_SHARE), 0) ** 2
    humidity = _MEAN_HUMIDITY + _HUMIDITY_DEVIATION * anomaly

    coords = {
        "time": xr.date_range("2001-01-01", periods=days),
        "latitude": ("latitude", latitudes, {"units": "degrees_north"}),
        "longitude": ("longitude", longitudes, {"units": "degrees_east"}),
    }

    def in_region(field: np.ndarray, long_name: str, units: str) -> xr.Variable:
        values = field[:, :rows, :columns].astype(np.float32)
        return xr.Variable(tuple(coords), values, {"long_name": long_name, "units": units})

    variables = {
        "rain": in_region(rain, "simulated daily rain", "mm"),
        "humidity": in_region(humidity, "simulated column water vapour", "kg m-2"),
    }
    return xr.Dataset(variables, coords, {"title": "Simulated daily rain"})
