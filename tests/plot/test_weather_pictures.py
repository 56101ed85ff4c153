"""Maps, stamps, chances and plumes of weather."""

import numpy as np
import pytest
import xarray as xr
from looking import bars, colours_at, heading, isolines, panels, shades
from shapes import chart, dated, ramp, steady

from sciuq import plot

ERROR = "Error (mean − truth)"
GLOBE = {"latitude": np.arange(90.0, -91, -10), "longitude": np.arange(0.0, 360, 10)}


def test_the_truth_and_the_mean_share_a_scale_beside_the_spread_and_the_error():
    ens, truth = dated(field := chart("a", "kg", 5, 1))
    figure = plot.maps(ens, "a", truth)
    shown = {title: shades(axes) for title, axes in panels(figure).items()}
    rising = field.values[::-1]
    wanted = {"Truth": rising, "Mean": rising + 2, "Spread": 2**0.5, ERROR: 2}
    assert list(shown) == list(wanted)
    for title, values in wanted.items():
        np.testing.assert_allclose(shown[title].get_array(), values, rtol=1e-5)
    ends = pytest.approx((rising.min(), rising.max() + 2))
    assert shown["Truth"].get_clim() == ends
    assert shown["Mean"].get_clim() == ends
    assert len(bars(figure)) == 3


@pytest.mark.parametrize(
    ("name", "units", "standard_name", "stored", "shown", "label", "factor"),
    [
        ("msl", "Pa", None, 101300, 1013, "hPa", 0.01),
        ("p", "mb", "air_pressure_at_mean_sea_level", 1013, 1013, "hPa", 1),
        ("2m_temperature", "K", None, 283.15, 10, "°C", 1),
        ("t850", "K", None, 283.15, 10, "°C", 1),
        ("z", "m**2 s**-2", None, 5500 * 9.80665, 5500, "m", 1 / 9.80665),
        ("tp", "m", None, 0.012, 12, "mm", 1000),
        ("pr", "kg m-2 s-1", None, 1 / 86400, 1, "mm/day", 86400),
        ("theta", "K", "air_potential_temperature", 300, 300, "K", 1),
        ("u10", "m s**-1", None, 3, 3, "m s⁻¹", 1),
    ],
)
def test_weather_is_in_a_charts_units_and_differences_have_no_offset(
    name, units, standard_name, stored, shown, label, factor
):
    ens, truth = dated(chart(name, units, stored, 0, standard_name=standard_name), (-1, 1))
    (axes,) = plot.plume(ens, name, truth).axes
    lines = {line.get_label(): line.get_ydata() for line in axes.lines}
    np.testing.assert_allclose([lines["mean"], lines["truth"]], shown, rtol=1e-5)
    (ranked,) = plot.error_by_spread(ens, name, truth).axes
    np.testing.assert_allclose(ranked.lines[0].get_ydata(), 2**0.5 * factor, rtol=1e-5)
    assert axes.get_ylabel() == ranked.get_ylabel() == label


def test_a_map_in_celsius_offsets_neither_the_spread_nor_the_error():
    ens, truth = dated(chart("t2m", "K", 283.15, 0))
    for units, wanted in ((None, [10, 12, 2**0.5, 2]), ("K", [283.15, 285.15, 2**0.5, 2])):
        figure = plot.maps(ens, "t2m", truth, units=units)
        means = [shades(axes).get_array().mean() for axes in panels(figure).values()]
        np.testing.assert_allclose(means, wanted, rtol=1e-4)
        assert {bar.get_xlabel() for bar in bars(figure)} == {units or "°C"}


def test_a_pdes_temperature_stays_in_kelvin():
    ens, _ = steady(ramp(x=[0.0, 1], y=[0.0, 1]).rename("t").assign_attrs(units="K"))
    assert bars(plot.maps(ens, "t"))[0].get_xlabel() == "K"


@pytest.mark.parametrize(
    ("field", "asked", "interval"),
    [
        (chart("msl", "Pa", 101300, 1500), {}, 4),
        (chart("msl", "Pa", 101300, 1500), {"units": "Pa"}, 400),
        (chart("z", "m2 s-2", 54000, 2000), {}, 60),
        (chart("a", "kg", 0, 10), {"contours": 2.5}, 2.5),
    ],
)
def test_isolines_are_at_round_values_and_lie_where_their_labels_say(field, asked, interval):
    ens, truth = dated(field)
    axes = panels(plot.maps(ens, field.name, truth, **asked))["Truth"]
    (lines,) = isolines(axes)
    np.testing.assert_allclose(np.diff(lines.levels), interval)
    np.testing.assert_allclose(lines.levels % interval, 0, atol=1e-6)
    factor = {4: 0.01, 60: 1 / 9.80665}.get(interval, 1)
    assert len(axes.texts) > 3
    for label in axes.texts:
        x, y = label.get_position()
        there = factor * field.interp(longitude=x - 10, latitude=y).item()
        assert there == pytest.approx(float(label.get_text().replace("−", "-")), abs=interval / 3)
    assert not isolines(plot.maps(ens, field.name, contours=0).axes[0])


def test_isobars_meet_at_the_date_line():
    ens, _ = dated(
        chart("msl", "Pa", 101300, 1500, np.arange(90.0, 19, -10), GLOBE["longitude"] + 5)
    )
    axes = plot.maps(ens, "msl").axes[0]
    assert type(axes.projection).__name__ == "NorthPolarStereo"
    (lines,) = isolines(axes)
    for pieces in lines.allsegs:
        ends = np.concatenate([piece[[0, -1]] for piece in pieces])
        on_seam = np.sort(ends[(np.abs(ends[:, 0]) < 1e-3) & (ends[:, 1] > 0), 1])
        np.testing.assert_allclose(on_seam[::2], on_seam[1::2], atol=0.01 * axes.get_ylim()[1])


def test_the_globe_has_each_value_at_its_longitude():
    field = chart("a", "kg", 0, 0, **GLOBE)
    field.loc[{"latitude": 40, "longitude": 260}] = 9
    axes = plot.maps(dated(field)[0], "a").axes[0]
    assert type(axes.projection).__name__ == "Robinson"
    values, corners = shades(axes).get_array(), shades(axes).get_coordinates()
    row, column = np.unravel_index(values.argmax(), values.shape)
    middle = corners[row : row + 2, column : column + 2].mean((0, 1))
    place = axes.projection.as_geodetic().transform_point(*middle, axes.projection)
    assert place == pytest.approx((-100, 40), abs=0.5)


def test_a_grid_that_stops_short_of_the_pole_leaves_no_hole():
    field = chart("msl", "Pa", 101300, 1500, np.arange(85.0, 20, -10), GLOBE["longitude"])
    figure = plot.maps(dated(field)[0], "msl", contours=0)
    assert colours_at(figure, figure.axes[0], [(1e5, 1e5)]).min() < 1


def test_every_picture_of_a_case_names_it():
    field = chart("t", "K", 280, 5, long_name="Temperature")
    level = xr.DataArray([500, 850], dims="level", attrs={"units": "hPa"})
    ens, truth = dated(field.expand_dims(level=2).assign_coords(level=level))
    ens = ens.sel(level=850)
    case = "Temperature at 850 hPa Start 2020-01-01 00:00, lead +48 h, valid 2020-01-03 00:00"
    assert heading(plot.maps(ens, "t", truth)) == case
    assert heading(plot.stamps(ens, "t")) == case
    assert heading(plot.chances(ens, "t", thresholds=280)) == case
    captions = [
        figure.axes[0].texts[0].get_text().replace("\n", " ")
        for figure in (plot.plume(ens, "t"), plot.error_by_spread(ens, "t", truth))
    ]
    start = "Temperature at 850 hPa, start 2020-01-01 00:00"
    assert captions == [start, f"{start}, lead +24 h, valid 2020-01-02 00:00"]


def test_the_heading_keeps_a_calendar_and_marks_a_lead_past_the_calibration():
    ens, _ = dated(chart("a", "kg", 0, 1))
    start = xr.date_range("2020-02-28", periods=1, calendar="360_day", use_cftime=True)
    ens = ens.assign_coords(time=start, beyond_calibration=("prediction_timedelta", [False, True]))
    assert "lead +48 h (beyond calibration), valid 2020-02-30 00:00" in heading(plot.maps(ens, "a"))


def test_stamps_show_the_members_on_one_scale():
    ens, truth = dated(field := chart("a", "kg", 0, 1), range(25))
    figure = plot.stamps(ens, "a", truth, members=[4, 22])
    assert list(panels(figure)) == ["Truth", "Member 4", "Member 22"]
    for axes, offset in zip(panels(figure).values(), (0, 4, 22), strict=True):
        np.testing.assert_allclose(shades(axes).get_array(), field[::-1] + offset, atol=1e-6)
        assert shades(axes).get_clim() == pytest.approx(
            (field.values.min(), field.values.max() + 22)
        )
    assert len(bars(figure)) == 1
    assert "20 of its 25 members" in heading(plot.stamps(ens, "a"))


def test_chances_are_the_stated_ones_or_else_the_members():
    ens, truth = dated(field := chart("tp", "m", 0.01, 0.005), (-0.002, 0, 0.002, 0.004))
    stated = xr.full_like(ens.tp.isel(number=0, drop=True), 0.3).expand_dims(tp_threshold=[0.001])
    ens["tp_probability"] = stated
    shown = panels(plot.chances(ens, "tp"))
    np.testing.assert_allclose(shades(shown["Chance of ≥ 1 mm"]).get_array(), 30)

    shown = panels(plot.chances(ens, "tp", truth, thresholds=[0.001, 0.0123]))
    assert list(shown) == ["Chance of ≥ 1 mm", "Chance of ≥ 12.3 mm", "Truth"]
    axes = shown["Chance of ≥ 12.3 mm"]
    shares = (ens.tp[0, :, -1] >= 0.0123).mean("number")
    np.testing.assert_allclose(shades(axes).get_array(), 100 * shares[::-1])
    x, y = np.concatenate(isolines(axes, "truth")[0].allsegs[0]).T
    along = field.interp(longitude=xr.DataArray(x - 10), latitude=xr.DataArray(y))
    np.testing.assert_allclose(along, 0.0123, atol=0.0015)
    assert shades(shown["Truth"]).norm.boundaries[[0, -1]].tolist() == [0.1, 100]


@pytest.mark.parametrize("hole", [np.s_[:3, :4], np.s_[:]])
def test_masked_and_lazy_fields_are_drawn(hole):
    field = chart("msl", "Pa", 101300, 1500)
    field[hole] = np.nan
    ens, truth = dated(field)
    figure = plot.maps(ens.chunk(), "msl", truth.chunk())
    np.testing.assert_array_equal(shades(figure.axes[0]).get_array().mask, field.isnull()[::-1])


def test_mistakes_in_weather_pictures_are_explained():
    ens, _ = dated(chart("t", "K", 280, 5))
    single = xr.Dataset({"t_mean": ens.t.mean("number"), "t_spread": ens.t.std("number")})
    stations = ens.stack(station=["latitude", "longitude"]).reset_index("station")
    for draw, message in (
        (lambda: plot.maps(ens, "t", units="hPa"), "cannot be converted to 'hPa'"),
        (lambda: plot.maps(ens, "t", contours=-4), "interval between them"),
        (lambda: plot.maps(stations, "t", contours=4), "drawn on a grid"),
        (lambda: plot.stamps(single, "t"), "no members to draw"),
        (lambda: plot.stamps(ens, "t", members=[5]), "labelled from 0 to 1"),
        (lambda: plot.chances(ens, "t"), "states no chances"),
    ):
        with pytest.raises(ValueError, match=message):
            draw()


@pytest.mark.parametrize(
    ("hours", "unit", "per_unit"),
    [([[6, 12, 18], [6, 12, 18]], "hours", 1), ([[24, 48, 72, 96], [24, 48]], "days", 24)],
)
def test_several_forecasts_share_one_axis_of_leads(hours, unit, per_unit):
    scores = {}
    for label, leads in zip("ab", hours, strict=True):
        coords = {"prediction_timedelta": np.array(leads, "m8[h]")}
        scores[label] = xr.DataArray(leads, coords).to_dataset(name="a_crps")
    (axes,) = plot.scores_by_lead(scores, "a").axes
    assert axes.get_xlabel() == f"lead, {unit}"
    assert [(per_unit * line.get_xdata()).tolist() for line in axes.lines] == hours
    assert (per_unit * axes.get_xticks()).tolist() == hours[0]


def test_the_spread_and_the_error_share_a_power_of_ten():
    for offsets, label in (((0.018, 0.022), "kg"), ((0.0018, 0.0022), "×10⁻³ kg")):
        ens, truth = dated(chart("a", "kg", 5, 1), offsets)
        assert [bar.get_xlabel() for bar in bars(plot.maps(ens, "a", truth))] == [
            "kg",
            label,
            label,
        ]


def test_five_globes_are_not_stacked_in_one_column():
    ens, _ = dated(chart("a", "kg", 5, 1, **GLOBE), range(5))
    lefts = {round(axes.get_position().x0, 6) for axes in panels(plot.stamps(ens, "a")).values()}
    assert len(lefts) == 2


def test_each_isobars_label_lies_on_it():
    ens, _ = dated(chart("msl", "hPa", 1010, 12))
    axes = panels(plot.maps(ens, "msl"))["Mean"]
    (lines,) = isolines(axes)
    points = {
        level: path.vertices for level, path in zip(lines.levels, lines.get_paths(), strict=True)
    }
    assert len(axes.texts) > 3
    for text in axes.texts:
        assert (
            np.linalg.norm(points[float(text.get_text())] - text.get_position(), axis=1).min() < 0.4
        )


@pytest.mark.parametrize("leads", [[0], [0, 1]])
def test_a_plumes_bounds_show_beneath_its_legend(leads):
    ens, _ = dated(chart("a", "kg", 5, 0))
    lower = (ens.a.mean("number") - 4).assign_attrs(coverage=0.9)
    figure = plot.plume(
        ens.assign(a_lower=lower, a_upper=lower + 8).isel(prediction_timedelta=leads), "a"
    )
    (axes,) = figure.axes
    assert colours_at(figure, axes, [(24 + 12 * leads[-1], 4)]).max() < 0.95
    assert axes.get_legend().get_window_extent().y0 > axes.transData.transform((24, 11))[1]
