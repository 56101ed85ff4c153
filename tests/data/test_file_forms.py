"""The same weather gives the same forecast in any form, or else a message."""

import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from forms import (
    CHANNELS,
    EDITS,
    FORMS,
    STD,
    UNITS,
    clean,
    known_by_cf,
    save_files,
    save_grib,
    save_zip,
)
from toys import Function, Mixer, command, raw, seeded

import sciuq
from sciuq.data.variables import lookup
from sciuq.examples import GridTransformer

RAIN = sciuq.wrap(Function(lambda x: x), sciuq.Channels(["tp"], step="6h"), noise=[])


@pytest.fixture(scope="module")
def uq():
    """Its position embeddings make it tell every point from every other."""
    model = seeded(GridTransformer(10, 5, (3, 4), width=8, depth=1, heads=1))
    return sciuq.wrap(model, CHANNELS(), noise=sciuq.noise.Initial(0.3)).calibrate(
        clean(), members=2
    )


def forecast(uq, data):
    ens = uq.forecast(data, steps=1, members=2, coverage=0.8).compute()
    assert ens.time.dt.strftime("%F %H").item() == "2001-03-06 18"
    return ens.drop_vars(["time", "valid_time"])


@pytest.mark.parametrize("save", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_same_forecast(uq, save, tmp_path):
    expected, ens = forecast(uq, clean()), forecast(uq, sciuq.open_dataset(save(clean(), tmp_path)))
    for name, units in UNITS.items():
        assert ens[name].attrs["units"] == units
        for key in (name, f"{name}_upper"):  # Packing rounds by a ten-thousandth of a deviation.
            xr.testing.assert_allclose(ens[key], expected[key], rtol=0, atol=2e-3 * STD[name])


def test_an_axis_that_a_program_knows_by_its_files_name_keeps_it():
    data, grid = known_by_cf(clean()), {"y": [40.0, 50.0, 60.0], "x": [-20.0, -10.0, 0.0, 10.0]}
    uq = sciuq.wrap(Function(lambda x: x), sciuq.Channels(["msl"], step="6h", grid=grid), noise=[])
    ens = raw(uq.forecast, data, steps=1, members=1)
    np.testing.assert_array_equal(ens.msl.transpose(..., "y", "x").squeeze(), data.msl[-1, ::-1])


def test_other_units_than_the_models_are_converted_if_known_and_else_pointed_out():
    model, celsius = Mixer(10, 5), EDITS["degC"](clean())
    with pytest.warns(UserWarning, match="'t' is in 'degC', and lies far from the adapter's mean"):
        raw(sciuq.wrap(model, CHANNELS()).forecast, celsius, steps=1)
    told = partial(raw, sciuq.wrap(model, CHANNELS(units=UNITS), noise=[]).forecast, steps=1)
    xr.testing.assert_allclose(told(celsius), told(clean()))


def hourly_rain():
    data = clean(30).assign_coords(time=pd.date_range("2001", periods=30, freq="h"))
    return xr.Dataset({"tp": abs(data.msl / 1e5 - 1).assign_attrs(units="m")})


@pytest.mark.parametrize("save", [save_grib, lambda x, folder: save_files(folder, [x])])
def test_hourly_totals_are_summed_or_refused(save, tmp_path):
    path = save(rain := hourly_rain(), tmp_path)
    with pytest.raises(ValueError, match=r"'tp' is an accumulation.*accumulate='6h'"):
        raw(RAIN.forecast, sciuq.open_dataset(path), steps=1)
    for period, hours in (("6h", 6), ("1h", 1)):
        ens = raw(RAIN.forecast, sciuq.open_dataset(path, accumulate=period), steps=1, members=1)
        np.testing.assert_allclose(ens.tp.squeeze(), rain.tp[-hours:].sum("time"), atol=1e-6)


def test_totals_that_were_downloaded_every_six_hours_are_refused_but_a_users_own_sums_are_not(
    tmp_path,
):
    rain = hourly_rain().assign_attrs(history="2019-01-01 GMT by grib_to_netcdf-2.10.0")
    rain.to_netcdf(tmp_path / "hourly.nc")
    rain.isel(time=slice(None, None, 6)).to_netcdf(tmp_path / "sampled.nc")
    with pytest.raises(ValueError, match="is an accumulation"):
        raw(RAIN.forecast, sciuq.open_dataset(tmp_path / "sampled.nc"), steps=1)
    with pytest.raises(ValueError, match="must hold every hour"):
        sciuq.open_dataset(tmp_path / "sampled.nc", accumulate="6h")
    own = sciuq.open_dataset(tmp_path / "hourly.nc").resample(time="6h").sum()
    np.testing.assert_allclose(raw(RAIN.forecast, own, steps=1, members=1).tp.squeeze(), own.tp[-1])


def test_grib_variables_that_conflict_are_all_read(tmp_path):
    data = clean(3)
    save_grib(data[["z"]], tmp_path)
    opened = sciuq.open_dataset(save_grib(data[["t"]].sel(level=[850]).isel(time=[0, 1]), tmp_path))
    np.testing.assert_allclose(opened.z.sortby("level"), data.z, rtol=1e-6)
    np.testing.assert_allclose(lookup(opened, "t850")[:2], data.t.sel(level=850)[:2], rtol=1e-6)
    assert lookup(opened, "t500") is None
    assert [path.name for path in tmp_path.iterdir()] == ["download.grib"]


@pytest.mark.parametrize(
    "save",
    [
        save_grib,
        save_zip,
        lambda x, folder: save_files(folder, [x], format="NETCDF3_64BIT") / "part0.nc",
    ],
)
def test_a_download_that_was_cut_short_is_refused(save, tmp_path):
    path = save(clean(), tmp_path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 7])
    with pytest.raises(ValueError, match="Download it again"):
        sciuq.open_dataset(path)


def test_a_zip_stays_within_its_limit_and_its_folder(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        archive.writestr("../../../../outside.txt", "")
    with pytest.raises(ValueError, match="no netCDF, GRIB or Zarr data"):
        sciuq.open_dataset(tmp_path / "odd.zip")
    assert [path.parent.parent.name for path in tmp_path.parent.rglob("outside.txt")] == [
        "unzipped"
    ]
    monkeypatch.setattr("sciuq.data.readers.UNZIPPED_BYTES", 1000)
    with pytest.raises(ValueError, match=r"would unzip to .* the limit is"):
        sciuq.open_dataset(save_zip(clean(), tmp_path))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda x: [x[["z"]], EDITS["noleap"](x[["t"]])], "calendars differ"),
        (lambda x: [x.msl[0].drop_vars("time"), x.msl[1].drop_vars("time")], "with other values"),
        (lambda x: [x.assign(ta=x.t, temperature=x.t).drop_vars("t")], "could be any of"),
        (lambda x: [x.assign(t=x.t.assign_attrs(units="furlongs"))], "cannot be converted"),
        (lambda x: [x.expand_dims(number=2)], r"dimensions \['number'\]"),
        (lambda x: [x.drop_isel(time=-2)], "gap in time"),
        (lambda x: [x.where(x.time < x.time[-1])], "is all NaN"),
        (
            lambda x: [
                x.assign_coords(
                    valid_time=x.time + xr.DataArray(np.arange(2).astype("m8[h]"), dims="step")
                )
            ],
            "holds forecasts",
        ),
    ],
)
def test_what_is_ambiguous_is_named(uq, parts, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        forecast(uq, sciuq.open_dataset(save_files(tmp_path, parts(clean()))))


REAL = {
    "ERA-5_2018*.nc": ("t850", "1, 2018-03-27 13:00:00", (285, 300)),
    "data_stream*.nc": ("10m_u_component_of_wind", "every 1 h", (0, 6)),
    "euroc*.nc": ("gh500", "every 1 h, but for 4 of the steps", (5600, 5950)),
    "era5-2mt*.grib": ("2t", "744, from 2019-03-01", (278, 284)),
    "era5-levels*.grib": ("z500", "10, from 0 to 9", (52e3, 57e3)),
    "zg_day*.nc": ("z500", "360_day calendar", (50e3, 57e3)),
    "tos*.nc": ("sst", "along y, x", (280, 292)),
}


@pytest.mark.parametrize("pattern", REAL)
def test_each_real_file_opens_with_sane_values(pattern, real_data, capsys):
    (name, shown, (least, greatest)), path = REAL[pattern], real_data / "formats" / pattern
    data = sciuq.open_dataset(path).isel(number=0, missing_dims="ignore")
    uq = sciuq.wrap(Function(lambda x: x), sciuq.Channels([name], step="1h"), noise=[])
    assert least < raw(uq.forecast, data, steps=1, members=1)[name].mean() < greatest
    assert not command("inspect", path)
    assert shown in capsys.readouterr().out
