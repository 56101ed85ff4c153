"""Forecasts and truth in the forms that users have give the same result, or a message with the cause."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sciuq
from sciuq.archive import opened_forecasts
from sciuq.data import Grid, Interpolation
from sciuq.examples import simulate_archive, simulate_observations
from sciuq.exceptions import DataWarning, ExtrapolationWarning

LEAD = "prediction_timedelta"
ARCHIVE = simulate_archive(30, members=3).isel({LEAD: [0, 1]})
ONE_LEAD = ARCHIVE.isel({LEAD: [0]})
STATIONS = simulate_observations(30, stations=6)
TABLE = STATIONS.to_dataframe().dropna().reset_index()


def as_cfgrib(data):
    data = data.rename({LEAD: "step"})
    return data.assign_coords(valid_time=data.time + data.step, surface=0.0)


FORMS = {
    "cfgrib": as_cfgrib,
    "earth2studio": lambda x: (
        x[["t2m"]]
        .rename({LEAD: "lead_time", "number": "ensemble", "latitude": "lat", "longitude": "lon"})
        .to_dataarray("variable")
        .assign_attrs(units="K")
    ),
    "WeatherBench 2": lambda x: x.rename(time="init_time", number="realization"),
    "hours": lambda x: x.assign_coords({LEAD: (LEAD, [24, 48], {"units": "hours"})}),
    "shuffled": lambda x: x.isel(time=slice(None, None, -1)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_makers_names_open_alike(form):
    xr.testing.assert_equal(
        opened_forecasts(FORMS[form](ARCHIVE)).t2m.reset_coords(drop=True), ARCHIVE.t2m
    )


def test_a_folder_with_a_file_for_each_start_opens_as_one(tmp_path):
    for day in range(3):
        as_cfgrib(ARCHIVE.isel(time=day)).to_netcdf(tmp_path / f"{2 - day}.nc")
    opened = opened_forecasts(tmp_path)
    xr.testing.assert_equal(opened.t2m.reset_coords(drop=True), ARCHIVE.t2m[:3])


def test_several_models_become_labelled_members():
    celsius = (ARCHIVE.t2m.isel(number=0, time=slice(1, None)) - 273.15).assign_attrs(units="degC")
    opened = opened_forecasts({"a": ARCHIVE, "b": celsius})
    assert opened.model.values.tolist() == ["a", "a", "a", "b"]
    members = opened.t2m.transpose("number", "time", ...)
    assert members[3, 0].isnull().all()
    np.testing.assert_allclose(members[3, 1:], members[0, 1:], rtol=1e-6)


def padded(table):
    table = table.assign(station=table.station + " ", time=table.time.dt.strftime("%Y%m%d%H"))
    return table.rename(columns={"time": " Date", "latitude": "LAT", "station": "Station_ID"})


WRITERS = {
    "plain.csv": lambda path: TABLE.to_csv(path, index=False),
    "excel.csv": lambda path: TABLE.to_csv(
        path, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "padded.csv.xz": lambda path: padded(TABLE).to_csv(path, index=False),
    "markers.tsv": lambda path: STATIONS.to_dataframe().to_csv(path, sep="\t", na_rep="M"),
    "sentinel.csv": lambda path: STATIONS.fillna(-9999).to_dataframe().to_csv(path),
    "repeated.csv": lambda path: pd.concat([TABLE, TABLE[:5]]).to_csv(path, index=False),
    "zoned.csv": lambda path: TABLE.assign(
        time=TABLE.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ).to_csv(path, index=False),
    "melted.csv": lambda path: (
        TABLE.rename(columns={"t2m": "value"}).assign(variable="t2m").to_csv(path, index=False)
    ),
    "indexed.parquet": lambda path: TABLE.set_index(["station", "time"]).to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_as_it_is_really_saved_gives_the_stations(name, tmp_path):
    WRITERS[name](tmp_path / name)
    xr.testing.assert_allclose(sciuq.open_dataset(tmp_path / name), STATIONS, rtol=1e-6)


def test_names_stay_text_and_a_column_states_its_units(tmp_path):
    (tmp_path / "t.csv").write_text("station,time,t (degC)\n007,2001-01-01,1.5\nNAN,2001-01-01,2\n")
    data = sciuq.open_dataset(tmp_path / "t.csv")
    assert data.station.values.tolist() == ["007", "NAN"]
    assert data.t.units == "degC"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "station,time,t\nA,2001-01-01,1\nA,2001-01-01,2\n",
            "two values of 't' for the time 2001.*A",
        ),
        ("station,time,t\nA,01/02/2001,1\n", "'01/02/2001', which is ambiguous"),
        ("station;time;t\nA;2001-01-01;1,5\nA;2001-01-02;2,5\n", "decimal points"),
        ("station,time,t\nA,2001,1\nB,2001,2\nC,2001,3°\n", "'3°', which is no number"),
        ("where,when,t\nA,2001-01-01,1\n", "'time' and 'station'"),
    ],
)
def test_a_table_that_is_ambiguous_is_refused(text, message, tmp_path):
    (tmp_path / "t.csv").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=message):
        sciuq.open_dataset(tmp_path / "t.csv")


@pytest.mark.parametrize("west", [0, -180])
def test_interpolation_is_bilinear_across_the_seam_in_either_order_of_axes(west):
    axes = {"longitude": west + np.arange(0, 360, 10.0), "latitude": np.arange(80, -81, -10.0)}
    field = xr.Dataset(coords=axes)
    field = abs((field.longitude + 90) % 360 - 180) + 2 * field.latitude
    wanted = {"latitude": ("station", [13.0, -47]), "longitude": ("station", [-3.0, 176])}
    between = Interpolation.between(
        Grid.parse(axes), Grid({"station": 2}, xr.Dataset(coords=wanted))
    )
    np.testing.assert_allclose(between(field.values.ravel()), [93 + 26, 86 - 94], atol=1e-4)


def totals(data, period):
    return data.assign(t2m=data.t2m.assign_attrs(accumulation_period=period))


@pytest.mark.parametrize(
    ("forecasts", "truth", "message"),
    [
        (
            ONE_LEAD,
            STATIONS.assign_coords(time=STATIONS.time + np.timedelta64(1, "h")),
            "no times in",
        ),
        (ONE_LEAD, STATIONS.assign_coords(latitude=STATIONS.latitude - 20), "outside.*S000 at lat"),
        (
            ONE_LEAD,
            STATIONS.assign(t2m=STATIONS.t2m.assign_attrs(units="mm")),
            "cannot be converted",
        ),
        (ONE_LEAD, STATIONS.drop_attrs() - 273.15, "seem to be in other units"),
        (totals(ONE_LEAD, "6h"), totals(STATIONS, "24h"), "over 6h, which cannot be made"),
        (ONE_LEAD, STATIONS.rename(t2m="rain"), r"have \['t2m'\], and the truth has \['rain'\]"),
        (ONE_LEAD, STATIONS.drop_vars("latitude"), "by which sciuq interpolates"),
        (ONE_LEAD.isel(time=slice(5)), STATIONS, "5 starts with truth, and it takes 10"),
        (ONE_LEAD.isel({LEAD: 0}, drop=True), STATIONS, "no lead"),
        (ONE_LEAD.assign_coords({LEAD: [24]}), STATIONS, "no known unit"),
        (ONE_LEAD.isel(time=[0, 0]), STATIONS, "more than once"),
    ],
)
def test_bad_input_is_named(forecasts, truth, message):
    with pytest.raises(ValueError, match=message):
        sciuq.calibrate(forecasts, truth)


def test_truth_in_other_units_is_converted_and_a_lead_without_truth_is_told():
    celsius = STATIONS.assign(t2m=(STATIONS.t2m - 273.15).assign_attrs(units="degC"))
    odd = ARCHIVE.assign_coords({LEAD: pd.to_timedelta(["24h", "30h"])})
    with pytest.warns(DataWarning, match="1 days 06:00:00 has 0 starts"):
        calibration = sciuq.calibrate(odd, celsius)
    with pytest.warns(ExtrapolationWarning, match="no fit for the leads"):
        ens = calibration.apply(odd)
    expected = sciuq.calibrate(ONE_LEAD, TABLE).apply(ONE_LEAD)
    np.testing.assert_allclose(ens.t2m_mean, expected.t2m_mean, atol=0.02)
    with pytest.raises(
        ValueError, match="calibrated as an ensemble, and these forecasts are one run"
    ):
        calibration.apply(ONE_LEAD.isel(number=0))
    with pytest.warns(ExtrapolationWarning, match="more than two months"):
        calibration.apply(ONE_LEAD.assign_coords(time=ONE_LEAD.time + np.timedelta64(180, "D")))
