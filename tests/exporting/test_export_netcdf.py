"""CDO reads every variable of an export, and computes from it what xarray does from the ensemble."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from exported import DAYS, GLOBE, LEAD, STARTS, cdo, drawn, plate, stations, weather

import sciuq


def computed(operator, *files):
    out = files[0].parent / "result.nc"
    cdo("-O", operator, *files, out)
    return xr.load_dataset(out, decode_timedelta=False, decode_times=False)


def in_steps(array):
    """With one axis for its cases and leads."""
    steps = [dim for dim in ("sample", "time", LEAD) if dim in array.dims]
    array = array.transpose(*steps, ...)
    return array.values.reshape(-1, *array.shape[len(steps) :])


def area_mean(array):
    return array.weighted(np.cos(np.deg2rad(array.latitude))).mean(list(GLOBE))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    (path,) = sciuq.export(weather(), tmp_path_factory.mktemp("whole") / "forecast.nc")
    return path


def test_cdo_lists_every_variable_with_its_members_levels_and_valid_times(whole):
    assert set(cdo("-s", "showname", whole).split()) == {
        *("t_500hPa", "t_850hPa", "t_mean", "t_spread", "t_quantile_500hPa", "t_quantile_850hPa"),
        *("tp", "tp_mean", "tp_spread", "tp_probability"),
        *("novelty", "out_of_distribution", "beyond_calibration"),
    }
    summary = " ".join(cdo("sinfon", whole).split())
    assert "number : 0 to 2" in summary
    assert "pressure : levels=2 level : 500 to 850 hPa" in summary
    days = [stamp[5:10] for stamp in cdo("-s", "showtimestamp", whole).split()]
    assert days == ["02-28", "03-01", "03-01", "03-02"]


def test_the_file_holds_the_ensembles_values_in_the_types_of_classic_netcdf(whole):
    ens = weather()
    file = xr.load_dataset(whole, decode_timedelta=True)
    np.testing.assert_array_equal(file.t_850hPa, in_steps(ens.t.sel(level=850)))
    np.testing.assert_array_equal(file.t_mean, in_steps(ens.t_mean))
    assert file.t_850hPa.level == 850
    assert file.t_850hPa.dims == ("time", "number", "latitude", "longitude")
    assert list(file.out_of_distribution) == [0, 0, 1, 1]
    assert list(file.beyond_calibration) == [0, 1, 0, 1]
    np.testing.assert_array_equal(file.time - file.forecast_period, STARTS.repeat(2))
    np.testing.assert_array_equal(file.forecast_reference_time, STARTS)
    assert file.seed == 2**40
    assert "sciuq_format_version" not in file.attrs
    with netCDF4.Dataset(whole) as raw:
        assert {x.dtype.str[1:] for x in raw.variables.values()} <= {"i1", "i2", "i4", "f4", "f8"}
        assert raw["out_of_distribution"].flag_meanings.split()[1] == "out_of_distribution"


def test_a_total_has_its_period_as_the_bounds_of_time(whole, tmp_path):
    file = xr.load_dataset(whole, decode_timedelta=True)
    np.testing.assert_array_equal(file.time_bnds[:, 1], file.time)
    np.testing.assert_array_equal(file.time_bnds[:, 0], file.time - pd.Timedelta("1D"))
    assert file.tp.cell_methods == file.tp_probability.cell_methods == "time: sum"
    assert file.t_500hPa.cell_methods == "time: point"

    ens = weather()
    ens["snow"] = ens.tp.assign_attrs(accumulation_period="6h")
    (path,) = sciuq.export(ens, tmp_path / "two_periods.nc")
    assert "time_bnds" not in xr.load_dataset(path, decode_timedelta=True)


def test_fldmean_gives_the_area_mean_of_every_field_where_it_has_values(tmp_path):
    ens = weather()
    for name in ("t", "t_mean"):
        ens[name] += np.float32(5) * np.cos(np.deg2rad(ens.latitude)).astype(np.float32)
    ens = ens.drop_vars("t_quantile")
    for name in ("t", "t_mean", "t_spread"):
        ens[name] = ens[name].where(ens.longitude > 50)
    means = computed("fldmean", *sciuq.export(ens, tmp_path / "a.nc")).squeeze()
    fields = {name: x for name, x in ens.items() if name != "t" and "latitude" in x.dims}
    for name, field in (fields | {"t_500hPa": ens.t.sel(level=500)}).items():
        # CDO's cells have great circles for edges, and so differ by 0.3% at 10°.
        np.testing.assert_allclose(means[name], in_steps(area_mean(field)), atol=5e-3)
    assert list(means.novelty) == [0.5, 0.5, 7, 7]


def test_ensmean_of_the_members_files_is_the_mean_and_keeps_all_else(tmp_path):
    ens = weather()
    files = sciuq.export(ens, tmp_path / "forecast_{number}.nc")
    assert [file.name for file in files] == [f"forecast_{number}.nc" for number in range(3)]
    mean = computed("ensmean", *files)
    for name in ("t", "tp"):
        np.testing.assert_allclose(mean[name], in_steps(ens[f"{name}_mean"]), atol=1e-6)
    for name in ("t_spread", "tp_spread", "tp_probability"):
        np.testing.assert_allclose(mean[name], in_steps(ens[name]), atol=1e-6)
    assert list(mean.time) == [24, 48, 48, 72]


@pytest.mark.parametrize(
    ("calendar", "days"), [("noleap", ["02-28", "03-01"]), ("360_day", ["02-28", "02-29"])]
)
def test_each_start_has_a_file_in_its_own_calendar(tmp_path, calendar, days):
    starts = xr.date_range("2004-02-27", periods=2, calendar=calendar, use_cftime=True)
    first, _ = sciuq.export(weather(starts), tmp_path / "{time:%m%d}.nc")
    assert first.name == "0227.nc"
    assert [stamp[5:10] for stamp in cdo("-s", "showtimestamp", first).split()] == days
    assert xr.load_dataset(first, decode_timedelta=True).forecast_reference_time == starts[0]


MEMBERS = {"number": [0, 1, 2]}
DATED = {"time": STARTS, **MEMBERS, LEAD: DAYS}
TRAJECTORIES = {"sample": ["a", "b c"], "time": [0.0, 0.5], **MEMBERS, LEAD: [0.1, 0.2]}
LINE = np.linspace(0, 1, 4)
LAYOUTS = {
    "stations": stations,
    "one place": lambda: drawn(**DATED).assign_coords(latitude=47.0, longitude=8.0),
    "one case": lambda: drawn(**MEMBERS, x=LINE, y=LINE[:3]),
    "one level": lambda: drawn(**DATED, **GLOBE).assign_coords(level=((), 500, {"units": "hPa"})),
    "one latitude": lambda: drawn(**DATED, latitude=[10.0], longitude=[0.0, 1, 2]),
    "steady, with no labels": lambda: drawn(sample=2, number=3, a=4, b=3),
    "trajectories on a line": lambda: drawn(**TRAJECTORIES, x=LINE),
    "seconds": lambda: drawn(**TRAJECTORIES, x=LINE).assign_coords(
        time=("time", [0, 0.5], {"units": "s"}), **{LEAD: (LEAD, [0.1, 0.2], {"units": "s"})}
    ),
    "points": lambda: drawn(sample=2, **MEMBERS, point=4).assign_coords(
        x=(("sample", "point"), [LINE, 2 * LINE]), y=("point", LINE)
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fldmean_averages_over_space_and_never_over_members(tmp_path, layout):
    ens = LAYOUTS[layout]()
    (path,) = sciuq.export(ens, tmp_path / "a.nc")
    means = computed("fldmean", path)
    for name, array in ens.items():
        space = [dim for dim in array.dims if dim not in (*TRAJECTORIES,)]
        expected = area_mean(array) if layout == "one level" else array.mean(space)
        np.testing.assert_allclose(
            means[name].values.ravel(), in_steps(expected).ravel(), atol=1e-3
        )


def test_times_without_a_calendar_and_labels_of_text_are_kept(tmp_path):
    (path,) = sciuq.export(drawn(**TRAJECTORIES, x=LINE), tmp_path / "a.nc")
    file = xr.load_dataset(path)
    np.testing.assert_allclose(file.time, [0.1, 0.2, 0.6, 0.7] * 2)
    assert list(file["sample"]) == [0] * 4 + [1] * 4
    assert file["sample"].flag_meanings == "a b_c"
    np.testing.assert_array_equal(computed("fldmean", path).valid_time.squeeze(), file.time)


def test_a_stretched_grid_is_weighted_by_its_cells(tmp_path):
    ens = drawn(**MEMBERS, x=[0.0, 1, 2.2, 3.6], y=[0.0, 1])
    expected = ens.u_mean.weighted(xr.DataArray([1, 1.1, 1.3, 1.4], dims="x")).mean()
    means = computed("fldmean", *sciuq.export(ens, tmp_path / "a.nc"))
    assert means.u_mean.item() == pytest.approx(expected.item(), abs=1e-6)


def test_a_curvilinear_grid_across_the_date_line_is_weighted_by_its_area(tmp_path):
    north, east = np.meshgrid(np.arange(70.0, 0, -2), np.arange(170.0, 190, 2), indexing="ij")
    ens = drawn(**DATED, j=len(north), i=10).assign_coords(
        latitude=(("j", "i"), north), longitude=(("j", "i"), (east + north / 4 + 180) % 360 - 180)
    )
    ens = ens[["u_mean"]] + ens.latitude / 70
    (path,) = sciuq.export(ens, tmp_path / "a.nc")
    assert "curvilinear" in cdo("sinfon", path)
    expected = ens.u_mean.weighted(np.cos(np.deg2rad(ens.latitude))).mean(["j", "i"])
    np.testing.assert_allclose(
        computed("fldmean", path).u_mean.squeeze(), in_steps(expected), atol=1e-3
    )


def test_components_and_the_members_of_a_volume_have_variables_of_their_own(tmp_path):
    ens = drawn(sample=2, **MEMBERS, component=["x", "y"], x=LINE, y=LINE[:3], z=LINE[:2])
    (path,) = sciuq.export(ens, tmp_path / "a.nc")
    assert len(cdo("-s", "showname", path).split()) == 2 * 5
    expected = ens.u.sel(number=2, component="y").transpose("sample", "z", "y", "x")
    np.testing.assert_array_equal(xr.load_dataset(path).u_member2_y, expected)


def test_a_mesh_keeps_its_cells(tmp_path):
    (path,) = sciuq.export(plate(), tmp_path / "a.nc")
    assert {"u_x", "stress_mean_y_1", "cell_points", "x"} <= {*cdo("-s", "showname", path).split()}
    file = xr.load_dataset(path)
    np.testing.assert_array_equal(file.coords["cell_points"], plate().cell_points)
    np.testing.assert_array_equal(file.stress_y_0, plate().stress.sel(component="y", component_2=0))


def test_the_valid_range_of_a_variable_does_not_hide_its_spread(tmp_path):
    ens = drawn("t", {"valid_range": [150, 350], "coordinates": "lost"}, **DATED, **GLOBE)
    (path,) = sciuq.export(ens, tmp_path / "a.nc")
    assert computed("fldmean", path).t_spread.notnull().all()


def test_other_dates_and_an_online_factor_leave_the_time_axis_alone(tmp_path):
    ens = weather()[["tp"]].rename(tp="rain").assign_coords(issued=("time", STARTS))
    ens["rain_online_factor"] = ("time", LEAD), np.ones((2, 2))
    (path,) = sciuq.export(ens, tmp_path / "a.nc")
    assert "issued" in cdo("-s", "showname", path)
    file = xr.load_dataset(path, decode_timedelta=True)
    np.testing.assert_array_equal(file.issued.squeeze(), STARTS.repeat(2))
    assert "time_bnds" in file.variables

    (path,) = sciuq.export(ens.assign_coords({LEAD: [1, 2]}), tmp_path / "counted_leads.nc")
    assert cdo("-s", "showtimestamp", path).split()[-1] == "2001-02-28T00:00:00"
