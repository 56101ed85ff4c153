"""`update`: a refit on a few solved cases, and online steps from issued forecasts."""

import numpy as np
import pytest
import xarray as xr
from pdes import NOISE, STEADY, Doubler, covered, lines, meshes, width
from toys import Function, globe, weather

import sciuq

OPTIONS = {"steps": 2, "members": 2, "coverage": 0.9}


@pytest.fixture(scope="module")
def steady():
    return sciuq.wrap(Doubler(), STEADY, noise=NOISE).calibrate(lines(100), members=3)


@pytest.fixture(scope="module")
def daily():
    adapter = sciuq.Channels(["a", "b"], step="1D")
    uq = sciuq.wrap(Function(lambda x: 0.8 * x), adapter, noise=sciuq.noise.Initial(1))
    return uq.calibrate(weather(60), steps=2, members=3)


@pytest.fixture(scope="module")
def stormy():
    """Only ``a`` has become wilder."""
    later = weather(150, seed=1, start="2002-01-01")
    return later.assign(a=(3 * later.a).assign_attrs(later.a.attrs))


def half_width(uq, data, name="a"):
    ens = uq.forecast(data, **OPTIONS)
    return (ens[f"{name}_upper"] - ens[f"{name}_lower"]).mean(
        ["time", "latitude", "longitude"]
    ).values / 2


@pytest.mark.parametrize("error", [0.01, 0.3])
def test_twenty_cases_mend_a_shift_that_the_inputs_do_not_show(steady, error):
    test, before = lines(100, seed=1, error=error), repr(steady)
    assert not 0.6 < covered(steady.predict(test, coverage=0.9).compute(), test) < 0.99
    ens = steady.update(lines(20, seed=2, error=error)).predict(test, coverage=0.9).compute()
    # It aims at 0.9 × 21 / 20. With 640 independent points, that has a standard error of 0.01.
    assert covered(ens, test) == pytest.approx(0.945, abs=0.03)
    # The largest few of the 20 cases set the spread, to within about 10%.
    assert sciuq.verify(ens, test).u_spread_skill == pytest.approx(1, abs=0.25)
    assert repr(steady) == before


def test_a_refit_is_on_its_truth_alone_and_is_saved(steady, tmp_path):
    test, solved = lines(4, seed=1), lines(20, seed=2, error=0.2)
    steady.update(lines(20, seed=3, error=1)).update(solved).save(tmp_path)
    twice, once = (
        uq.predict(test, coverage=0.9)
        for uq in (sciuq.load(tmp_path, Doubler()), steady.update(solved))
    )
    xr.testing.assert_allclose(twice.compute(), once.compute())


def test_a_refit_counts_its_own_cases_for_the_coverage(steady):
    few = steady.update(lines(4, seed=2))
    assert np.isfinite(few.predict(lines(2), coverage=0.8).u_upper).all()
    with pytest.raises(ValueError, match="Too few cases for a coverage"):
        few.predict(lines(2), coverage=0.9)


def test_a_refit_has_a_scale_for_each_variable_and_lead(daily, stormy):
    updated = daily.update(stormy)
    # The model's error has a deviation of 1, then of √1.64. The bounds aim at about 90.6%.
    np.testing.assert_allclose(
        half_width(updated, stormy), 3 * 1.68 * np.sqrt([1, 1.64]), rtol=0.15
    )
    np.testing.assert_allclose(
        half_width(updated, stormy, "b"), 1.68 * np.sqrt([1, 1.64]), rtol=0.15
    )


@pytest.mark.slow
def test_the_daily_cycle_covers_in_the_long_run(daily, stormy):
    uq, issued = daily, []
    for today in range(60):
        if issued:
            uq = uq.update(
                stormy.isel(time=slice(today + 1)), issued=xr.concat(issued[-2:], "time")
            )
        issued.append(uq.forecast(stormy, times=stormy.time[[today]], **OPTIONS).compute())
    assert sciuq.verify(xr.concat(issued[:3], "time"), stormy).a_coverage.max() < 0.7
    # The share missed is 10%, plus the factor's change in logarithm over 0.2 × 35 steps.
    scores = sciuq.verify(xr.concat(issued[25:], "time"), stormy)
    np.testing.assert_allclose([scores.a_coverage, scores.b_coverage], 0.9, atol=0.03)
    last = issued[-1]
    assert last.a_online_factor.dims == ("time", "prediction_timedelta")
    plain = daily.forecast(stormy, times=last.time, **OPTIONS)
    np.testing.assert_allclose(
        (last.a_spread / plain.a_spread / last.a_online_factor), 1, rtol=1e-3
    )


def test_each_case_steps_once_however_it_is_given(daily, stormy, tmp_path):
    issued = daily.forecast(stormy, times=stormy.time[:100], **OPTIONS).compute()
    once = daily.update(stormy, issued=issued)
    once.save(tmp_path / "saved")
    loaded = sciuq.load(tmp_path / "saved", daily._wrapped.model)
    sciuq.write(issued, tmp_path / "store")
    in_parts = daily.update(stormy.isel(time=slice(30)), issued=issued)
    in_parts = in_parts.update(stormy, issued=issued.isel(time=slice(None, None, -1)))
    for uq in (loaded.update(stormy, issued=sciuq.open_forecast(tmp_path / "store")), in_parts):
        np.testing.assert_allclose(half_width(uq, stormy), half_width(once, stormy), rtol=1e-6)
    # A hundred misses at one width do not carry it past the right one.
    np.testing.assert_allclose(half_width(once, stormy), 3 * 1.645 * np.sqrt([1, 1.64]), rtol=0.2)


def test_online_steps_are_bounded(daily, stormy):
    issued = daily.forecast(stormy, times=stormy.time[:100], **OPTIONS)
    wild = daily.update(stormy + 1e9, issued=issued)
    np.testing.assert_allclose(half_width(wild, stormy), 100 * half_width(daily, stormy), rtol=1e-4)


def test_a_level_of_the_forecast_steps_that_level_alone():
    data = globe(30, [], ["t"], latitudes=3, longitudes=4)
    uq = sciuq.wrap(Function(lambda x: x / 2), sciuq.Channels(["t"], step="6h"), noise=NOISE)
    uq = uq.calibrate(data, members=2)
    issued = uq.forecast(data, steps=1, times=data.time[:10], coverage=0.9).sel(level=850)
    ens = uq.update(10 * data, issued=issued).forecast(data, steps=1, coverage=0.9)
    at_500, at_850 = ens.t_online_factor.values.ravel()
    assert at_500 == 1
    assert at_850 > 2


def test_samples_numbered_afresh_are_new_cases_and_meshes_step_too():
    uq, widths = sciuq.wrap(Doubler(), STEADY, noise=NOISE).calibrate(meshes(12), members=2), []
    for seed in (1, 2, 2):
        batch = [mesh.assign(u=mesh.u + 5) for mesh in meshes(3, seed)]
        uq = uq.update(batch, issued=uq.predict(batch, coverage=0.9))
        widths.append(width(uq.predict(meshes(1), coverage=0.9).compute()))
    assert 1.5 * widths[0] < widths[1] == widths[2]


def test_mistakes_are_explained(daily, stormy, steady):
    issued = daily.forecast(stormy, times=stormy.time[:5], **OPTIONS).compute()
    later = daily.update(stormy, issued=issued).forecast(stormy, times=stormy.time[5:6], **OPTIONS)
    for message, attempt in {
        "needs a calibration": lambda: sciuq.wrap(Doubler(), STEADY).update(lines(20)),
        "give update a Dataset": lambda: steady.update([(1, 2)]),
        "'u' is missing": lambda: steady.update(lines(20).drop_vars("u")),
        "no bounds": lambda: daily.update(stormy, issued=issued[["a"]]),
        "another model's": lambda: steady.update(stormy, issued=issued),
        "lost a_online_factor": lambda: daily.update(stormy, issued=later[["a_lower", "a_upper"]]),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            attempt()
    with pytest.warns(UserWarning, match="nothing was updated"):
        daily.update(stormy.isel(time=slice(50, None)), issued=issued)
