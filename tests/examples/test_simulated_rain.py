"""The simulated rain has the features that make real rain hard."""

import numpy as np
import pytest
import xarray as xr

from sciuq.examples import simulate_rain


def test_rain_is_mostly_dry_heavy_tailed_and_follows_the_humidity_upwind():
    data = simulate_rain(1000)
    rain = data.rain.values
    assert rain.min() == 0
    # The daily dry share has the deviation 0.14 and is new every 5 days: 0.01 over 1,000 days.
    assert (rain == 0).mean() == pytest.approx(0.75, abs=0.03)
    wet = rain[rain > 0]
    assert wet.std() > 1.3 * wet.mean()  # An exponential distribution has 1.
    upwind = data.humidity.shift(time=1, longitude=2)
    assert xr.corr(data.humidity, upwind) == pytest.approx(0.9, abs=0.01)
    assert 0.4 < xr.corr(data.rain, upwind) < 0.7


def test_a_longer_run_begins_with_the_shorter_one_of_its_seed():
    short = simulate_rain(5, shape=(3, 4), seed=1)
    assert short.identical(simulate_rain(9, shape=(3, 4), seed=1).isel(time=slice(5)))
    assert not np.array_equal(short.humidity, simulate_rain(5, shape=(3, 4), seed=2).humidity)


def test_a_region_past_the_pole_is_refused():
    with pytest.raises(ValueError, match="to fit the globe"):
        simulate_rain(5, shape=(30, 4))
