"""The pictures, the baselines, and what other tools expect of a store."""

import io

import cf_xarray  # noqa: F401
import numpy as np
import pytest
import xarray as xr
from cf_xarray.units import units
from distributions import gaussian, rain, simulated, with_holes
from forms import CHANNELS, clean, new_cds
from matplotlib.collections import QuadMesh
from toys import Mixer, globe, weather

import sciuq
from sciuq.plot.canvas import entitle
from sciuq.plot.section import grid
from sciuq.verification import scores_as_text
from sciuq.verification.baselines import dressing, plain_baselines

DAY = np.timedelta64(1, "D")


def ensemble(truth, starts=slice(-6, -2)):
    """Two members, 1 and 3 above the truth."""
    ahead = [truth.a.shift(time=-n).expand_dims(prediction_timedelta=[n * DAY]) for n in (1, 2)]
    members = xr.concat(ahead, "prediction_timedelta").isel(time=starts) + xr.DataArray(
        [1, 3], dims="number"
    )
    return members.assign_attrs(truth.a.attrs).to_dataset(name="a").transpose("time", "number", ...)


def panel(figure, title):
    return next(ax for ax in figure.axes if ax.get_title().startswith(title))


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=20)
    return figure


@pytest.fixture
def unrendered(monkeypatch):
    """For a test of a report's text: its figures are made, but not turned into pixels."""
    monkeypatch.setattr("sciuq.plot.page._png", lambda figure: "picture")


def test_maps_show_the_mean_the_spread_and_the_error():
    truth = globe(8, ["a"], step="1D")
    figure = drawn(sciuq.plot.maps(ensemble(truth), "a", truth))
    panels = [panel(figure, title) for title in ("Mean", "Spread", "Error")]
    mean, spread, error = (
        next(x for x in axes.collections if isinstance(x, QuadMesh)).get_array() for axes in panels
    )
    assert mean.mean() == pytest.approx(truth.a[-1].values.mean() + 2, abs=0.1)
    np.testing.assert_allclose([spread.min(), error.min(), error.max()], [2**0.5, 2, 2], rtol=1e-5)
    assert type(panels[0].projection).__name__ == "Robinson"


def test_a_region_across_the_date_line_is_drawn_in_one_piece():
    truth = weather(8).assign_coords(longitude=[-175.0, -165.0, 165.0, 175.0])
    axes = drawn(sciuq.plot.maps(ensemble(truth), "a")).axes[0]
    assert axes.get_xlim() == (-15, 15)
    np.testing.assert_allclose(
        axes.collections[0].get_array(), truth.a[-1, ::-1, [2, 3, 0, 1]] + 2, rtol=1e-5
    )


def test_a_plume_is_at_the_nearest_point_whatever_its_longitudes_convention():
    truth = weather(8)
    figure = sciuq.plot.plume(ensemble(truth), "a", truth, point={"lat": 43, "lon": 351})
    lines = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    np.testing.assert_allclose(lines["truth"], truth.a.sel(latitude=40, longitude=-10)[-2:])
    np.testing.assert_allclose(lines["mean"], lines["truth"] + 2, rtol=1e-5)


def test_mistakes_in_plots_are_explained():
    ens = ensemble(truth := weather(8))
    for draw, message in (
        (lambda: sciuq.plot.maps(ens, "b"), r"has \['a'\], and no 'b'"),
        (lambda: sciuq.plot.maps(ens.expand_dims(level=[1, 2]), "a"), r"one of \['level'\]"),
        (lambda: sciuq.plot.plume(ens, "a", point={"x": 0}), "point names 'x'"),
        (lambda: sciuq.plot.spectra(sciuq.verify(ens, truth), "a"), "no a_spectrum"),
        (lambda: sciuq.plot.novelty(ens), "no novelty"),
    ):
        with pytest.raises(ValueError, match=message):
            draw()


def test_a_report_keeps_names_as_text_and_needs_nothing_else(tmp_path):
    truth, name = weather(30), "<i>$^$</i>"
    truth.a.attrs = {"long_name": "<script>{{ 7 * 7 }}", "units": "$^$"}
    ens, truth = ensemble(truth).rename(a=name), truth.rename(a=name)
    sciuq.report(ens, truth, tmp_path / "page.html", baselines={"<u>$^$": ens}, thresholds=0)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;script&gt;{{ 7 * 7 }}" in page
    assert not any(tag in page for tag in ("<script", "<i>", "<u>", "http"))


@pytest.mark.usefixtures("unrendered")
def test_a_heading_does_not_repeat_the_name(tmp_path):
    truth = weather(8)
    truth.a.attrs = {"long_name": "a", "units": "K"}
    sciuq.report(ensemble(truth), truth, tmp_path / "page.html", baselines={})
    assert "<h2>a <small></small></h2>" in (tmp_path / "page.html").read_text("utf-8")


def test_the_baselines_are_what_they_say():
    truth = weather(400)
    truth["a"] = truth.a + truth.time.dt.month.drop_vars("time")
    ens, past = (
        ensemble(truth, [394, 397]),
        truth.sel(time=slice("2001-06")),  # Less than a year, which goes by month.
    )  # From January 30, and February 2.
    found = plain_baselines(ens, truth, past)
    np.testing.assert_allclose(found["persistence"].a_mean[:, 1], truth.a[[394, 397]], rtol=1e-6)
    climatology = found["climatology"].isel(time=0)
    for lead, month in enumerate(("2001-01", "2001-02")):
        np.testing.assert_allclose(
            climatology.a_mean[lead], past.a.sel(time=month).mean("time"), rtol=1e-5
        )
        np.testing.assert_allclose(
            climatology.a_spread[lead], past.a.sel(time=month).std("time"), rtol=1e-4
        )
    assert "a_quantile" not in found["climatology"]
    dressed = dressing(ens.isel(number=0), ensemble(past).isel(number=1), past, by_point=True)
    np.testing.assert_allclose(dressed.a_spread, 3, rtol=1e-5)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """As plain xarray opens it."""
    data, folder = new_cds(clean()), tmp_path_factory.mktemp("store")
    data.t.attrs |= {"standard_name": "air_temperature", "GRIB_paramId": 130}
    data.msl.attrs["standard_name"] = "unknown"
    uq = sciuq.wrap(Mixer(10, 5), CHANNELS(), noise=sciuq.noise.Attention(2))
    uq = uq.calibrate(data, steps=2, members=2)
    sciuq.write(uq.forecast(data, steps=2, members=3, coverage=0.8), folder)
    return xr.open_zarr(folder)


def test_a_store_has_weatherbench_2s_layout(stored):
    assert stored.t.dims == (
        "time",
        "number",
        "prediction_timedelta",
        "level",
        "latitude",
        "longitude",
    )
    assert stored.msl_mean.dims == ("time", "prediction_timedelta", "latitude", "longitude")
    assert {dim: stored[dim].dtype.kind for dim in stored.coords} == {
        "time": "M",
        "number": "i",
        "prediction_timedelta": "m",
        "valid_time": "M",
        "level": "i",
        "latitude": "f",
        "longitude": "f",
    }
    np.testing.assert_array_equal(stored.prediction_timedelta, np.array([6, 12], "m8[h]"))


def test_a_store_follows_cf(stored):
    assert stored.attrs["Conventions"].startswith("CF-")
    assert {
        name: found for name, (found,) in stored.coords.to_dataset().cf.standard_names.items()
    } == {
        "forecast_reference_time": "time",
        "forecast_period": "prediction_timedelta",
        "realization": "number",
        "air_pressure": "level",
        "latitude": "latitude",
        "longitude": "longitude",
    }
    assert stored.latitude.attrs["units"] == "degrees_north"
    assert "_FillValue" not in stored.latitude.encoding
    assert "standard_name" not in stored.t_spread.attrs
    for array in stored.values():
        assert array.attrs["long_name"]
        units.Unit(array.attrs.get("units", "1"))
        assert not any(key.startswith("GRIB") for key in array.attrs)


@pytest.mark.usefixtures("unrendered")
def test_leads_past_the_calibration_are_marked(tmp_path):
    truth = weather(8)
    ens = ensemble(truth).assign_coords(beyond_calibration=("prediction_timedelta", [False, True]))
    scores = sciuq.report(ens, truth, tmp_path / "page.html", baselines={})
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<td>24 h</td>" in page
    assert "<td>48 h (beyond calibration)</td>" in page
    assert "Leads from 48 h on lie beyond" in scores_as_text(ens, scores)
    assert sciuq.compare(ens, ens, truth).beyond_calibration.values.tolist() == [False, True]
    last = sciuq.verify(ens.isel(prediction_timedelta=1), truth)
    assert last.beyond_calibration.values.tolist() == [True]
    for figure in (sciuq.plot.plume(ens, "a"), sciuq.plot.spread_skill(scores, "a")):
        (shade,) = figure.axes[0].patches
        assert (shade.get_label(), shade.get_x()) == ("beyond calibration", 36)


def test_a_plume_outside_the_domain_is_refused():
    ens = ensemble(weather(8))
    pacific = ens.assign_coords(longitude=[165.0, 175.0, -175.0, -165.0])
    mesh = ens.stack(point=["latitude", "longitude"]).reset_index("point")
    plane = ens.rename(latitude="y", longitude="x")
    for forecast, inside, outside, extent in (
        (ens, (42, 355), (40.7, -74), "longitude from -20 to 10"),
        (pacific, (40, 180), (40, 0), "longitude from 165 to -165"),
        (mesh, (50, 5), (40.7, -74), "latitude from 20 to 60"),
        (plane, (20, 12), (40, 350), "x from -20 to 10"),
    ):
        keys = ("y", "x") if forecast is plane else ("latitude", "longitude")
        sciuq.plot.plume(forecast, "a", point=dict(zip(keys, inside, strict=True)))
        with pytest.raises(ValueError, match=f"outside the forecast's domain.*{extent}"):
            sciuq.plot.plume(forecast, "a", point=dict(zip(keys, outside, strict=True)))


def test_a_plume_at_a_masked_point_is_not_moved_far():
    ens = ensemble(weather(8))
    point = {"latitude": 40, "longitude": -20}
    with pytest.warns(sciuq.exceptions.DataWarning, match="a neighbour is shown"):
        figure = sciuq.plot.plume(ens.where(ens.longitude > -20), "a", point=point)
    assert figure.axes[0].get_title() == "At latitude 40, longitude -10"
    with pytest.raises(ValueError, match="masked at latitude 40, longitude -20"):
        sciuq.plot.plume(ens.where(ens.longitude > 0), "a", point=point)


def test_a_plume_without_members_shows_the_quantiles_and_what_the_bounds_hold():
    ens, _ = simulated(rain, 2, 5, members=0, levels=[0.5, 0.9], thresholds=[1])
    ens.a_lower.attrs["simultaneous"] = 1
    ens = ens.assign_coords(station=np.arange(5.0))
    (axes,) = sciuq.plot.plume(ens, "a", point={"station": 3}).axes
    shown = [line.get_ydata()[0] for line in axes.lines[:2]]
    np.testing.assert_array_equal(shown, ens.a_quantile[-1, :, 0, 3])
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == ["90% bounds for the whole field", "quantiles 0.5, 0.9", "mean"]


def test_maps_show_a_chance_and_a_quantile_as_stated_or_else_of_the_members():
    ens, truth = simulated(rain, 2, 30, thresholds=[0.1])
    last = ens.isel(time=-1, prediction_timedelta=0)

    def shown(ens, *truth, **asked):
        return [
            axes.lines[0].get_ydata() for axes in sciuq.plot.maps(ens, "a", *truth, **asked).axes
        ]

    stated = [last.a_probability[0], last.a_quantile.sel(quantile=0.9), truth.a[-1]]
    np.testing.assert_array_equal(shown(ens, truth, quantile=0.9, threshold=0.1), stated)
    of_members = [(last.a >= 2).mean("number"), np.quantile(last.a, 0.85, axis=0)]
    np.testing.assert_allclose(shown(ens, quantile=0.85, threshold=2), of_members, rtol=1e-5)
    single, _ = simulated(rain, 2, 30, members=0, thresholds=[0.1])
    with pytest.raises(ValueError, match=r"thresholds are \[0.1\], without 2"):
        shown(single, threshold=2)
    with pytest.raises(ValueError, match="between 0 and 1"):
        shown(ens, quantile=90)


@pytest.mark.usefixtures("unrendered")
def test_a_report_of_rain_has_the_scores_of_its_chances_and_quantiles(tmp_path):
    ens, truth = simulated(rain, 40, 20, members=0, thresholds=[0.1])
    ens = ens.isel(time=slice(30, None)).assign_coords(x=("station", np.arange(20.0)))
    scores = sciuq.report(ens, truth, tmp_path / "page.html", point={"x": 3})
    page = (tmp_path / "page.html").read_text("utf-8")
    assert f"<td>{scores.a_brier_skill.item():.3f}</td>" in page
    assert f"<td>{scores.a_quantile_score[0, -1].item():.4g}</td>" in page
    assert f"<td>{scores.a_pit_coverage.item():.1%}</td>" in page
    assert "CRPS over climatology" in page
    curve = sciuq.plot.reliability(scores, "a").axes[0].lines[1]
    assert curve.get_label() == "≥ 0.1 mm"
    np.testing.assert_allclose(curve.get_xdata(), scores.a_chance.squeeze().dropna("probability"))


def test_tables_and_plots_tell_of_whole_fields_and_fixed_points():
    ens, truth, inside = with_holes(*simulated(gaussian, 4, 20, levels=[]))
    ens.a_lower.attrs["simultaneous"] = 1
    scores = sciuq.verify(ens, truth)
    text = scores_as_text(ens, scores)
    assert "Coverage of whole fields" in text
    assert f"Fixed points, {1 - inside.values.mean():.1%} of the area" in text
    stated, found = sciuq.plot.scores_by_lead(scores, "a", score="coverage").axes[0].lines
    assert (stated.get_ydata()[0], found.get_label()) == (0.9, "forecast, of whole fields")


def test_the_climatology_of_rain_is_not_a_gaussian():
    ens, truth = simulated(rain, 60, 10, members=0)
    ens.a_mean.attrs["distribution"] = "censored at 0"
    truth = truth.where(truth.station > 0)
    past = truth.isel(time=slice(25))
    found = plain_baselines(ens.isel(time=slice(40, None)), truth, past)
    quantile = found["climatology"].a_quantile.sel(quantile=0.9).isel(time=0).squeeze()
    np.testing.assert_allclose(quantile, np.quantile(past.a, 0.9, axis=0), rtol=1e-5)
    assert not any("distribution" in baseline.a_mean.attrs for baseline in found.values())


@pytest.mark.usefixtures("unrendered")
def test_a_report_that_fails_as_it_is_written_leaves_the_earlier_one(tmp_path, monkeypatch):
    def half_written(self, text, encoding):
        self.write_bytes(text[:100].encode(encoding))
        raise OSError("No space left on device")

    page, truth = tmp_path / "page.html", weather(8)
    page.write_text("earlier")
    monkeypatch.setattr("pathlib.Path.write_text", half_written)
    with pytest.raises(OSError, match="No space"):
        sciuq.report(ensemble(truth), truth, page, baselines={})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.fixture
def figures(monkeypatch):
    """Those of a report, in their order."""
    made = []
    monkeypatch.setattr("sciuq.plot.page._png", lambda figure: made.append(figure) or "picture")
    return made


def test_a_report_of_a_store_from_lead_zero_opens_with_its_verdict(
    calibrated, data, tmp_path, figures
):
    times = data.time[60:-3]
    ens = calibrated.forecast(data, times=times, steps=2, members=8, coverage=0.9, initial=True)
    sciuq.write(ens, tmp_path / "store")
    scores = sciuq.report(tmp_path / "store", data, tmp_path / "page.html", thresholds={"a": 0})
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.index("Is it calibrated?") < page.index("<dl>")
    assert scores.verdict.split("\n")[0].removeprefix("Is it calibrated? ") in page
    assert " 0 h" not in scores.verdict
    assert "<td>0 h</td>" in page
    np.testing.assert_allclose([scores.a_crps[0], scores.a_acc[0]], [0, 1], atol=1e-6)
    expected = sciuq.verify(ens.compute(), data)
    xr.testing.assert_allclose(scores[list(expected)], expected)
    _, stamps, chances, plots = figures[:4]
    assert panel(stamps, "Member 6")
    assert panel(chances, "Chance")
    assert (panel(plots, "Error, ranked").lines[1].get_ydata() > 0).all()


@pytest.mark.parametrize("labels", [{}, {"component": ["x", "y"]}], ids=["unlabelled", "labelled"])
def test_a_report_has_a_section_for_each_component(labels, tmp_path, figures):
    scalar = weather(8)[["a"]]
    ens = xr.concat([ensemble(scalar), 10 * ensemble(scalar)], "component").assign_coords(labels)
    truth = xr.concat([scalar, 10 * scalar], "component")
    sciuq.report(ens.transpose("time", "number", ...), truth, tmp_path / "page.html", baselines={})
    page = (tmp_path / "page.html").read_text("utf-8")
    last = labels.get("component", [0, 1])[-1]
    assert f"<h2>a[{last}] " in page
    assert f"component {last}" in figures[3].get_suptitle()
    for plots, error in ((figures[2], 2), (figures[5], 20)):
        np.testing.assert_allclose(panel(plots, "Error, ranked").lines[1].get_ydata(), error, 1e-4)


def test_score_plots_are_in_the_maps_units_and_their_legend_hides_no_line():
    truth = weather(8)
    ens, truth = (
        (1000 * x.a + 100_000).assign_attrs(units="Pa").to_dataset(name="msl")
        for x in (ensemble(truth), truth)
    )
    scores = sciuq.verify(ens, truth)
    rivals = {f"rival {n}": scores * share for n, share in enumerate((0.1, 0.3, 0.5, 0.7, 0.9))}
    (ax,) = drawn(sciuq.plot.scores_by_lead({"forecast": scores} | rivals, "msl")).axes
    assert ax.get_ylabel() == "hPa"
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 10, rtol=1e-5)
    box = ax.get_legend().get_window_extent()
    assert box.y0 > max(line.get_window_extent().y1 for line in ax.lines)
    assert box.x1 <= ax.bbox.x1
    assert sciuq.plot.scores_by_lead(scores, "msl", units="Pa").axes[0].get_ylabel() == "Pa"


@pytest.mark.usefixtures("unrendered")
def test_a_report_names_its_noise_and_units_and_splits_a_wide_table(tmp_path):
    truth = weather(8)
    truth.a.attrs = {"standard_name": "air_pressure_at_mean_sea_level", "units": "Pa"}
    ens = ensemble(truth).assign_attrs(noise="Initial(amplitude=0.5, kind=None) + Dropout(p=None)")
    sciuq.report(ens, truth, tmp_path / "page.html", baselines={}, thresholds=list(range(7)))
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<dd>Initial (amplitude 0.5) and Dropout</dd>" in page
    assert "are in Pa, as the forecast is stored, while the pictures are in hPa." in page
    assert "<th>Variogram score</th></tr>" in page
    assert "<tr><th>Lead</th><th>Spread/skill</th>" in page


def test_a_tall_title_stays_within_the_reports_figure():
    figure = drawn(grid([lambda ax: entitle(ax, "a long title, " * 9, ["a long caption"] * 9)]))
    assert figure.axes[0].title.get_window_extent(dpi=figure.dpi).y1 <= figure.bbox.y1
