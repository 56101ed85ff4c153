import numpy as np
import pytest
import xarray as xr
import zarr

import sciuq


@pytest.fixture
def ens(calibrated, data):
    return calibrated.forecast(data, steps=2, times=data.time[80:], members=12, coverage=0.9)


@pytest.fixture
def store(ens, tmp_path):
    sciuq.write(ens, tmp_path / "forecast.zarr")
    return tmp_path / "forecast.zarr"


def failing(ens):
    def fail(block):
        raise RuntimeError("interrupted")

    return ens.assign(a=ens.a.copy(data=ens.a.data.map_blocks(fail, meta=ens.a.data._meta)))


def test_the_layout_is_weatherbench_2s(store):
    ens = sciuq.open_forecast(store).compute()
    assert ens.a.dims == ("time", "number", "prediction_timedelta", "latitude", "longitude")
    fields = {v + s for v in "ab" for s in ("", "_mean", "_spread", "_lower", "_upper")}
    assert set(ens) == fields | {"novelty", "out_of_distribution", "out_of_distribution_reason"}
    assert (ens.prediction_timedelta / np.timedelta64(1, "D")).values.tolist() == [1, 2]
    assert ens.a.units == ens.a_spread.units == "K"
    assert set(ens.attrs) == {
        "Conventions",
        "sciuq_format_version",
        "seed",
        "generator",
        "noise",
        "model_fingerprint",
        "calibration_fingerprint",
        "calibrated",
    }
    np.testing.assert_allclose(ens.a_mean, ens.a.mean("number"), atol=1e-5)
    np.testing.assert_allclose(ens.a_spread, ens.a.std("number", ddof=1), rtol=1e-5)


def test_a_store_reads_back_as_written_also_in_plain_xarray(ens, store):
    xr.testing.assert_identical(sciuq.open_forecast(store).compute(), ens.compute())
    xr.testing.assert_equal(xr.open_zarr(store).compute(), ens.compute())


def test_edits_and_ragged_subsets_are_written_as_given(ens, tmp_path):
    edited = (ens[["a", "b_mean"]] * 2).isel(time=slice(5, None), number=[0, 3])
    sciuq.write(edited, tmp_path / "edited")
    xr.testing.assert_equal(sciuq.open_forecast(tmp_path / "edited").compute(), edited.compute())


def test_a_store_is_replaced_only_on_request_even_by_its_own_values(store):
    old = sciuq.open_forecast(store)
    expected = (2 * old).compute()
    with pytest.raises(FileExistsError, match="overwrite"):
        sciuq.write(2 * old, store)
    sciuq.write(2 * old, store, overwrite=True)
    xr.testing.assert_equal(sciuq.open_forecast(store).compute(), expected)
    assert list(store.parent.iterdir()) == [store]


def test_a_failed_overwrite_loses_nothing(ens, store):
    with pytest.raises(RuntimeError, match="interrupted"):
        sciuq.write(failing(ens), store, overwrite=True)
    xr.testing.assert_equal(sciuq.open_forecast(store).compute(), ens.compute())


def test_other_folders_are_never_overwritten(ens, data, tmp_path):
    data.to_zarr(tmp_path / "era5.zarr", consolidated=False)
    for path in (tmp_path, tmp_path / "era5.zarr"):
        with pytest.raises(FileExistsError, match="not a sciuq forecast store"):
            sciuq.write(ens, path, overwrite=True)
        with pytest.raises(ValueError, match="not a sciuq forecast store"):
            sciuq.open_forecast(path)


def test_an_unfinished_store_is_refused_and_holds_nan(ens, tmp_path):
    with pytest.raises(RuntimeError, match="interrupted"):
        sciuq.write(failing(ens), tmp_path / "cut")
    with pytest.raises(ValueError, match="unfinished"):
        sciuq.open_forecast(tmp_path / "cut")
    assert np.isnan(zarr.open(tmp_path / "cut")["a"][...]).all()


def test_a_later_format_is_refused(store):
    zarr.open_group(store, mode="r+").attrs["sciuq_format_version"] = 99
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        sciuq.open_forecast(store)
