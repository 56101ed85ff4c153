"""Quantiles, chances and simultaneous bounds in a store: kept whole, and never mixed."""

import pytest
import xarray as xr
from writers import files, killed, rain

import sciuq


def lazy_rain(**options):
    return rain(**options)[["r_mean", "r_lower", "r_quantile", "r_probability"]].chunk(time=1)


def simultaneous(ens):
    return ens.assign(r_lower=ens.r_lower.assign_attrs(simultaneous=1))


def others():
    """Forecasts that must not join `lazy_rain`'s, by what a planned store says of each."""
    return {
        "the values of 'quantile'": lazy_rain(quantiles=(0.1, 0.5, 0.8)),
        "the values of 'r_threshold'": lazy_rain(thresholds=(0.1,)),
        "the simultaneous coverage of 'r_lower'": simultaneous(lazy_rain()),
        r"having or lacking \['quantile', 'r_quantile'\]": lazy_rain().drop_dims("quantile"),
    }


@pytest.mark.parametrize("name", ["forecast.zarr", "forecast.nc"])
def test_they_come_back_as_they_were_written(tmp_path, name):
    ens = simultaneous(rain())
    sciuq.write(ens, tmp_path / name)
    with sciuq.open_forecast(tmp_path / name) as stored:
        xr.testing.assert_identical(stored.compute(), ens.assign_attrs(sciuq_format_version=3))


@pytest.mark.slow
def test_a_killed_write_resumes_only_with_the_same_ones(tmp_path):
    assert killed(lazy_rain, tmp_path, 26)  # among the chunks
    assert list(tmp_path.glob("r_quantile/c/*"))
    for other in others().values():
        with pytest.raises(FileExistsError, match=r"part of another.*quantiles, thresholds"):
            sciuq.write(other, tmp_path)
    sciuq.write(lazy_rain(), tmp_path)
    xr.testing.assert_equal(sciuq.open_forecast(tmp_path), lazy_rain())


def test_every_start_of_a_planned_store_has_the_same_ones(tmp_path):
    ens = lazy_rain()
    sciuq.write(ens.isel(time=[0]), tmp_path, planned=ens.time)
    before = files(tmp_path)
    for difference, other in others().items():
        with pytest.raises(FileExistsError, match=f"differs in {difference}"):
            sciuq.write(other.isel(time=[1]), tmp_path)
    assert files(tmp_path) == before
    sciuq.write(ens.isel(time=[1]), tmp_path)
    stored = sciuq.open_forecast(tmp_path).reset_coords()
    xr.testing.assert_equal(stored[list(ens)], ens)
