"""A score is of the same area, period, level and values in the forecast and in the truth."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from toys import Function, raw

import sciuq
from sciuq.data import Grid
from sciuq.exceptions import DataWarning
from sciuq.verification import plain_baselines, scorable

LEAD = "prediction_timedelta"
HOURS = pd.date_range("2020-01-01", periods=49, freq="1h")


def fields(value, name="a", times=HOURS, dtype=float, attrs=None, **axes):
    axes = axes or {"latitude": [10.0, 20.0], "longitude": [0.0, 10.0]}
    shape = len(times), *map(len, axes.values())
    values = np.full(shape, value, dtype)
    return xr.Dataset({name: (("time", *axes), values, attrs)}, {"time": times, **axes})


def members(data):
    """Two equal ones, from the second day's start, at 6 and 12 hours."""
    leads = pd.to_timedelta([6, 12], "h")
    return data.sel(time=["2020-01-02"]).expand_dims({"number": [0, 1], LEAD: leads})


def shares(**axes):
    return Grid.parse(axes).area().values


GLOBAL = np.arange(-90, 91, 2.5)
GAUSSIAN = np.rad2deg(np.arcsin(np.polynomial.legendre.leggauss(32)[0]))


@pytest.mark.parametrize(
    ("whole", "kept"),
    [
        (GLOBAL, np.abs(GLOBAL) >= 20),
        (GLOBAL, GLOBAL != 30),
        (GLOBAL, (np.abs(GLOBAL) >= 60) | (GLOBAL == 0)),
        (GLOBAL, (GLOBAL < 0) | (GLOBAL == 80)),
        (GLOBAL, np.isin(GLOBAL, [-80, -77.5, -20, 10, 50, 85])),
        (GLOBAL, np.isin(GLOBAL, [0, 80])),
        (GAUSSIAN, np.abs(GAUSSIAN) >= 20),
    ],
    ids=["extratropics", "one row", "lone row", "last row", "scattered", "two rows", "Gaussian"],
)
def test_rows_beside_a_gap_keep_their_area(whole, kept):
    expected = shares(latitude=whole)[kept]
    # A Gaussian grid's spacing varies by under 1%.
    np.testing.assert_allclose(shares(latitude=whole[kept]), expected / expected.sum(), rtol=1e-3)


def test_uneven_axes_have_cells_that_reach_halfway():
    weights = np.polynomial.legendre.leggauss(32)[1] / 2
    np.testing.assert_allclose(shares(latitude=GAUSSIAN)[1:-1], weights[1:-1], rtol=0.01)
    stretched = 2.0 ** np.arange(7)
    refined = np.r_[0:4, 4:24:4].astype(float)
    for x in (stretched, refined, np.cos(np.linspace(np.pi, 0, 17))):
        np.testing.assert_allclose(shares(x=x), np.gradient(x) / np.gradient(x).sum())
    circle = np.r_[0:180:10, 180:360:20].astype(float)
    np.testing.assert_allclose(360 * shares(longitude=circle)[[0, 1, 18, -1]], [15, 10, 15, 20])


def test_even_axes_with_gaps_and_named_points_have_equal_shares():
    for axes in ({"longitude": [350.0, 355, 0, 5, 90, 95]}, {"station": [3, 4, 70, 900]}):
        assert np.ptp(shares(**axes)) == 0


def test_the_truths_grid_tells_the_size_of_scattered_rows():
    truth = fields(0, latitude=GLOBAL, longitude=[0.0])
    rows = [0.0, 20.0, 50.0, 90.0]
    ens = members(truth + (truth.latitude == 50)).sel(latitude=rows)
    area = shares(latitude=GLOBAL)[np.isin(GLOBAL, rows)]
    np.testing.assert_allclose(sciuq.verify(ens, truth).a_bias, area[2] / area.sum())


def rain(value, hours=1, name="tp", **attrs):
    return fields(value, name, HOURS[::hours], attrs={"units": "mm"} | attrs)


def bounded(data, before, after):
    edges = np.stack(
        [data.time - np.timedelta64(before, "h"), data.time + np.timedelta64(after, "h")]
    )
    return data.assign(time_bnds=(("bnds", "time"), edges))


SIX = members(rain(6, accumulation_period="6h"))


@pytest.mark.parametrize(
    "truth",
    [
        rain(1, accumulation_period="1h"),
        rain(0.003, 3, accumulation_period="3h", units="m"),
        rain(6, accumulation_period="6h"),
        rain(6, 6),
        rain(2, 2, long_name="2-hourly precipitation"),
        bounded(rain(1, cell_methods="time: sum"), 1, 0),
    ],
)
def test_the_truth_is_summed_over_the_forecasts_period(truth):
    np.testing.assert_allclose(sciuq.verify(SIX, truth).tp_rmse, 0, atol=1e-12)


def test_the_hours_that_are_summed_end_at_the_valid_time():
    hourly = rain(0, accumulation_period="1h") + xr.DataArray(np.arange(49), dims="time")
    hourly.tp.attrs = {"accumulation_period": "1h"}
    np.testing.assert_allclose(sciuq.verify(SIX, hourly).tp_bias, [6 - 165, 6 - 201])
    hourly.tp.attrs = {}
    by_start = bounded(hourly, 0, 1)
    np.testing.assert_allclose(sciuq.verify(SIX, by_start).tp_bias, [6 - 159, 6 - 195])


def test_rates_are_averaged_and_baselines_are_summed():
    rate = members(rain(2, units="mm/h", accumulation_period="6h"))
    assert sciuq.verify(rate, rain(2, units="mm/h", accumulation_period="1h")).tp_rmse.max() == 0
    truth = rain(1, accumulation_period="1h")
    found = plain_baselines(scorable(SIX), truth, truth.isel(time=slice(24)))
    assert [float(baseline.tp_mean.mean()) for baseline in found.values()] == [6, 6]


@pytest.mark.parametrize(
    ("ens", "truth", "message"),
    [
        (members(rain(6)), rain(1), "seems to be over 6h"),
        (members(rain(6, name="sf", GRIB_stepType="accum")), rain(1, name="sf"), "over 6h"),
        (SIX, rain(1), "does not state its period"),
        (SIX, rain(1, 6, accumulation_period="1h"), "takes 6 of its times"),
        (SIX, rain(24, 6, accumulation_period="1D"), "cannot be made of"),
        (SIX, rain(1, units="mm/h", accumulation_period="1h"), "truth is a mean"),
        (SIX, rain(1, 6, units="mm/h"), "cannot be converted"),
    ],
)
def test_periods_that_cannot_be_matched_are_refused(ens, truth, message):
    with pytest.raises(ValueError, match=message):
        sciuq.verify(ens, truth)


def test_an_opened_era5_total_is_of_one_hour(tmp_path):
    rain(1, GRIB_stepType="accum").to_netcdf(tmp_path / "rain.nc")
    assert sciuq.verify(SIX, sciuq.open_dataset(tmp_path / "rain.nc")).tp_rmse.max() == 0


LABELS = {
    "scalar": lambda data, level: data.assign_coords(level=level),
    "axis": lambda data, level: data.expand_dims(level=[level]),
    "attribute": lambda data, level: data.assign(a=data.a.assign_attrs(level=level)),
    "pascals": lambda data, level: data.assign_coords(level=((), 100 * level, {"units": "Pa"})),
}


@pytest.mark.parametrize("ours", LABELS.values(), ids=LABELS)
def test_another_level_is_refused_and_the_same_is_found(ours):
    ens = members(ours(fields(1), 850))
    for theirs in LABELS.values():
        assert sciuq.verify(ens, theirs(fields(1), 850)).a_bias.max() == 0
        with pytest.raises(ValueError, match="level"):
            sciuq.verify(ens, theirs(fields(1), 500))
    both = xr.concat([fields(0), fields(3)], pd.Index([500, 850], name="level"))
    np.testing.assert_allclose(sciuq.verify(ens, both).a_bias, -2)
    np.testing.assert_allclose(sciuq.compare(ens, members(both + 4), both).a_crps_ratio, 0.5)
    with pytest.raises(ValueError, match="level"):
        sciuq.compare(ens, members(fields(1).assign_coords(level=500)), both)


def test_another_place_is_refused():
    truth = fields(1)
    ens = members(truth)
    for ours, theirs, message in (
        (ens.sel(latitude=10), truth.sel(latitude=20), "at latitude 10.0, but the truth is at 20"),
        (ens, truth.sel(latitude=20), "at latitude"),
        (ens, truth.mean("latitude"), r"runs along \['latitude'\]"),
        (ens.assign_coords(station="A"), truth.assign_coords(station="B"), "at station A"),
        (ens.assign_coords(height=2), truth.assign_coords(height=10), "at height 2"),
    ):
        with pytest.raises(ValueError, match=message):
            sciuq.verify(ours, theirs)
    west = truth.isel(longitude=0).assign_coords(longitude=-10.0)
    assert sciuq.verify(members(west), west.assign_coords(longitude=350.0)).a_bias.max() == 0


def test_a_forecast_carries_the_level_and_the_period_of_its_data():
    data = bounded(rain(1, 6, name="a", cell_methods="time: sum"), 6, 0).assign_coords(level=850)
    uq = sciuq.wrap(Function(lambda x: x), sciuq.Channels(["a"], step="6h"), noise=[])
    ens = raw(uq.forecast, data, steps=1, members=2, times=data.time[1])
    assert ens.a.accumulation_period == "6h"
    with pytest.raises(ValueError, match="at level 850"):
        sciuq.verify(ens, data.assign_coords(level=500))


def test_totals_that_may_be_longer_are_warned_of():
    with pytest.warns(DataWarning, match="every 12h"):
        sciuq.verify(SIX.isel({LEAD: [1]}), rain(6, 12))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("value", [273.15, 273.35])  # One rounds down to float32, and one up.
def test_a_value_equal_to_the_threshold_reaches_it(dtype, value):
    kelvin = {"dtype": dtype, "attrs": {"units": "K"}}
    equal = fields(value, **kelvin)
    celsius = fields(round(value - 273.15, 2), dtype=dtype, attrs={"units": "degC"})
    below = fields(np.nextafter(np.array(value, dtype), 0), **kelvin)
    for ens, truth, brier in ((below, equal, 1), (equal, below, 1), (below, celsius, 1)):
        np.testing.assert_allclose(
            sciuq.verify(members(ens), truth, thresholds=value).a_brier, brier
        )


@pytest.mark.parametrize("ours", ["f4", "f8"])
@pytest.mark.parametrize("theirs", ["f4", "f8"])
def test_equal_values_tie_in_any_types_and_units(ours, theirs):
    ens = members(fields(273.35, dtype=ours, attrs={"units": "K"}))
    bound = ens.a.isel(number=0, drop=True).assign_attrs(coverage=0.9)
    ens = ens.assign(a_lower=bound, a_upper=bound)
    for value, units in ((273.35, "K"), (0.2, "degC")):
        scores = sciuq.verify(ens, fields(value, dtype=theirs, attrs={"units": units}))
        np.testing.assert_allclose(scores.a_rank_histogram, 1 / 3)
        np.testing.assert_allclose(scores.a_coverage, 1)
