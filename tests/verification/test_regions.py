"""Scores by region and by component, and the anomaly correlation. All is simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scores import continuous, probability

import sciuq
from sciuq.exceptions import DataWarning
from sciuq.store.checkpoint import OtherJob
from sciuq.verification import formulas, scores_as_text

LEAD = "prediction_timedelta"
DAY = np.timedelta64(1, "D")
GLOBE = {"latitude": np.arange(80.0, -81, -20), "longitude": np.arange(0.0, 360, 30)}


def noise(coords, seed):
    shape = [len(labels) for labels in coords.values()]
    return xr.DataArray(np.random.default_rng(seed).normal(size=shape), coords)


def pair(space=GLOBE, starts=8, seed=0):
    """A forecast a day ahead, with bounds, from February 25; and its truth."""
    times = pd.date_range("2001-02-25", periods=starts + 1)
    truth = noise({"time": times, **space}, 0)
    members = truth.shift(time=-1)[:-1] + noise(
        {"time": times[:-1], "number": range(4), **space}, seed + 1
    )
    members = members.expand_dims({LEAD: [DAY]}).transpose("time", "number", ...)
    mean = members.mean("number")
    bounds = {"a_lower": (mean - 1).assign_attrs(coverage=0.9), "a_upper": mean + 1}
    return xr.Dataset({"a": members} | bounds), truth.to_dataset(name="a")


ENS, TRUTH = pair()
LAND = noise(GLOBE, 5) > 0


def test_overlapping_regions_score_as_the_truth_masked_outside_each(monkeypatch):
    options = {"thresholds": 0.5, "spectra": True}
    masks = {"tropics": abs(TRUTH.latitude) <= 20, "land": LAND | (TRUTH.latitude == 40)}
    expected = {x: sciuq.verify(ENS, TRUTH.where(mask), **options) for x, mask in masks.items()}
    monkeypatch.setattr("sciuq.verification.blocks._BLOCK_BYTES", 2000)
    ens = ENS.chunk(time=3, number=3, latitude=4)
    scores = sciuq.verify(ens, TRUTH, by=["tropics", {"land": masks["land"]}], **options)
    for label, alone in expected.items():
        xr.testing.assert_allclose(scores.sel(region=label, drop=True), alone)


@pytest.mark.parametrize("west", [0, -180])
def test_boxes_cross_greenwich_and_the_date_line_in_either_convention(west):
    ens, truth = (
        x.assign_coords(longitude=(x.longitude - west) % 360 + west) for x in (ENS, TRUTH)
    )
    expected = {
        "Europe": ([60, 40], [0, 30]),
        "north_pacific": ([60, 40], [150, 180, 210]),
        "extratropics": ([80, 60, 40, 20, -20, -40, -60, -80], GLOBE["longitude"]),
        "east of 330": ([0], [330, 0, 30]),
        "round": ([80], GLOBE["longitude"]),
    }
    boxes = {
        "east of 330": {"lat": (5, -5), "lon": slice(330, 30)},
        "round": {"latitude": (70, None), "longitude": (-180, 180)},
    }
    scores = sciuq.verify(ens, truth, by=[*list(expected)[:3], boxes])
    error = ENS.a.mean("number") - TRUTH.a.shift(time=-1)
    for label, (latitude, longitude) in expected.items():
        inside = error.sel(latitude=latitude, longitude=longitude)
        bias = inside.weighted(np.cos(np.deg2rad(inside.latitude))).mean()
        assert scores.a_bias.sel(region=label).item() == pytest.approx(bias.item()), label


def test_latitude_bands_go_with_seasons_in_one_pass():
    calls = []

    def read(block):
        calls.append(1)
        return block

    lazy = ENS.a.chunk().data.map_blocks(read, meta=np.empty(0))
    scores = sciuq.verify(
        ENS.copy().assign(a=ENS.a.copy(data=lazy)), TRUTH, by=["time.season", "latitude_band"]
    )
    assert len(calls) == 1
    bands = ["90S-60S", "60S-30S", "30S-0", "0-30N", "30N-60N", "60N-90N"]
    assert scores.latitude_band.values.tolist() == bands
    alone = sciuq.verify(ENS.sel(time="2001-03"), TRUTH.where(TRUTH.latitude >= 60))
    xr.testing.assert_allclose(scores.sel(season="MAM", latitude_band="60N-90N", drop=True), alone)


def test_a_mask_is_matched_by_label_and_has_a_group_for_each_value():
    zones = (LAND + 2 * (LAND.latitude > 0)).where(LAND.latitude > -80).rename("zone")
    turned = zones.assign_coords(longitude=(zones.longitude + 180) % 360 - 180)
    turned = turned.sortby(["latitude", "longitude"]).T.rename(latitude="lat")
    scores = sciuq.verify(ENS, TRUTH, by=turned)
    assert scores.zone.values.tolist() == [0, 1, 2, 3]
    expected = sciuq.verify(ENS, TRUTH.where(zones == 3))
    xr.testing.assert_allclose(scores.sel(zone=3, drop=True), expected)
    assert sciuq.verify(ENS, TRUTH, by=LAND).mask.values.tolist() == [False, True]


def test_stations_and_meshes_are_grouped_by_their_coordinates():
    ens, truth = pair({"station": list("pqrs")})
    places = {"latitude": [50.0, 45, 40, 0], "longitude": [355.0, 10, 260, 10]}
    places["country"] = ["uk", "it", "us", "it"]
    ens = ens.assign_coords({key: ("station", values) for key, values in places.items()})
    each = sciuq.verify(ens, truth, by="station").a_crps
    regions = sciuq.verify(ens, truth, by="region").a_crps
    assert "arctic" not in regions.region
    np.testing.assert_allclose(regions.sel(region="europe"), each[:, :2].mean("station"))
    countries = sciuq.verify(ens, truth, by="country").a_crps
    np.testing.assert_allclose(countries.sel(country="it"), each[:, [1, 3]].mean("station"))

    mesh, on_mesh = (x.drop_vars("station").rename(station="point") for x in (ens, truth))
    mesh = mesh.rename(latitude="y", longitude="x")
    box = sciuq.verify(mesh, on_mesh, by={"x": (0, 20), "y": (None, 45)}).a_crps
    np.testing.assert_allclose(box.sel(region="box"), countries.sel(country="it"))


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ({"gap": {"latitude": (1, 19)}}, "'gap' holds no point"),
        (LAND & False, "holds no point"),
        ("atlantis", "one of the regions"),
        (LAND / 3, "has fractions"),
        ({"land": 2 * LAND}, "not boolean"),
        (LAND[:3], "lacks the forecast's latitude"),
        (LAND.expand_dims(time=ENS.time), "mask the truth instead"),
        ({"x": (0, 1)}, "has no 'x'"),
        ({"box": {"latitude": 3}}, "takes two numbers"),
        (["latitude_band", LAND], "one grouping of the cases and one of the points"),
    ],
)
def test_a_wrong_grouping_is_explained(by, message):
    with pytest.raises(ValueError, match=message):
        sciuq.verify(ENS, TRUTH, by=by)


def test_a_region_without_truth_has_no_score_and_a_nan_spoils_only_its_own():
    ens = ENS.where((ENS.latitude < 80) | (ENS.longitude > 0))
    with pytest.warns(DataWarning) as caught:
        scores = sciuq.verify(
            ens, TRUTH.where(TRUTH.latitude > -60), by=["antarctic", "arctic", "tropics"]
        )
    assert any("all NaN in 1 of the regions, such as 'antarctic'" in str(x.message) for x in caught)
    for score in scores.values():
        assert score.sel(region=["antarctic", "arctic"]).isnull().all()
        assert score.sel(region="tropics").notnull().all()


def test_a_checkpoint_of_other_regions_is_not_taken(tmp_path):
    sciuq.verify(ENS, TRUTH, by="arctic", checkpoint=tmp_path / "c")
    with pytest.raises(OtherJob):
        sciuq.verify(ENS, TRUTH, by="tropics", checkpoint=tmp_path / "c")


def test_a_comparison_is_grouped_too_whatever_the_others_order():
    other = pair(seed=1)[0].sortby("latitude").transpose(..., "latitude")
    found = sciuq.compare(ENS, other, TRUTH, by=["time.season", LAND], block=1)
    alone = sciuq.compare(ENS.sel(time="2001-03"), other, TRUTH.where(LAND), block=1)
    assert alone.a_crps_ratio_lower.notnull().all()
    xr.testing.assert_allclose(found.sel(season="MAM", mask=True, drop=True), alone)


@pytest.mark.filterwarnings("ignore:The cases are too few")
def test_the_anomaly_correlation_is_each_fields_uncentred_one_averaged():
    past = (noise({"time": pd.date_range("2001-02", periods=20), **GLOBE}, 9) + 1).to_dataset(
        name="a"
    )
    normal = past.a.mean("time")
    predicted, observed = ENS.a.mean("number") - normal, TRUTH.a.shift(time=-1)[:-1] - normal
    scores = sciuq.verify(ENS.chunk(time=3), TRUTH, climatology=past, by=["global", {"land": LAND}])
    for label, mask in (("global", 1), ("land", LAND)):
        weights = np.cos(np.deg2rad(TRUTH.latitude)) * mask
        product, ours, theirs = (
            (x * weights).sum(list(GLOBE))
            for x in (predicted * observed, predicted**2, observed**2)
        )
        expected = (product / np.sqrt(ours * theirs)).mean().item()
        assert scores.a_acc.sel(region=label).item() == pytest.approx(expected, rel=1e-5)
    assert "a_acc" not in sciuq.verify(ENS, TRUTH)
    one = sciuq.verify(ENS.isel(latitude=[0], longitude=[0]), TRUTH, climatology=past)
    assert one.a_acc.isnull().all()


def test_the_anomaly_correlation_matches_theory():
    """The mean of four members is the truth plus noise of variance 1/4, about a climate of 280."""
    space = {"x": np.arange(200.0)}
    ens, truth = pair(space, starts=30)
    past = noise({"time": pd.date_range("2001-02", periods=20), **space}, 9)
    past = (past - past.mean("time")).to_dataset(name="a")
    scores = sciuq.verify(ens[["a"]] + 280, truth + 280, climatology=past + 280)
    assert scores.a_acc.item() == pytest.approx(1.25**-0.5, abs=0.01)  # Four standard errors.


def test_each_component_is_scored_apart_and_matched_by_label():
    ens, truth = pair({"component": ["x", "y"], "component_2": [0, 1], "z": np.arange(5.0)})
    first = {"component": 0, "component_2": 0}
    ens, truth = (
        x.assign(p=x.a.isel(first, drop=True)).drop_vars("component_2") for x in (ens, truth)
    )
    turned = truth.isel(component=[1, 0])
    scores = sciuq.verify(ens, turned, spectra=True)
    assert scores.p_crps.dims == (LEAD,)
    at = {"component": 1, "component_2": 0}
    alone = sciuq.verify(ens.isel(at, drop=True), truth.isel(at, drop=True), spectra=True)
    xr.testing.assert_allclose(scores.isel(at, drop=True), alone)
    selected = sciuq.verify(ens.sel(component="y"), turned)
    np.testing.assert_allclose(selected.a_crps, scores.a_crps.sel(component="y"))
    assert "\na[y, 1]\n" in scores_as_text(ens, scores)
    np.testing.assert_allclose(
        sciuq.compare(ens, ens.isel(component=[1, 0]), truth).a_crps_ratio, 1
    )
    with pytest.raises(ValueError, match="at component y, but the truth is at x"):
        sciuq.verify(ens.sel(component="y"), truth.sel(component="x"))
    with pytest.raises(ValueError, match="component"):
        sciuq.verify(ens, truth.isel(component=[0]))


def test_a_whole_field_has_all_its_components():
    ens, truth = pair({"component": ["x", "y"], "z": np.arange(3.0)})
    ens.a_lower.attrs["simultaneous"] = 1
    inside = abs(ens.a.mean("number") - truth.a.shift(time=-1)) <= 1
    expected = inside.all(["component", "z"]).mean()
    assert sciuq.verify(ens, truth).a_coverage.item() == pytest.approx(expected.item())


def test_scores_carry_neither_valid_times_nor_cells():
    ens, truth = pair({"point": range(4)})
    mesh = {"x": ("point", [0.0, 1, 0, 1]), "y": ("point", [0.0, 0, 1, 1])}
    cells = {
        "cell_points": (("cell", "vertex"), [[0, 1, 2], [1, 2, 3]]),
        "cell_type": ("cell", [5, 5]),
    }
    ens, truth = ens.assign_coords(mesh), truth.assign_coords(mesh)
    full = ens.assign_coords(cells | {"valid_time": ens.time + ens[LEAD]})
    xr.testing.assert_identical(
        sciuq.verify(full, truth.assign_coords(cells)), sciuq.verify(ens, truth)
    )
    assert set(sciuq.compare(full, full, truth).coords) == {LEAD}


def test_a_field_on_cells_is_not_taken_for_a_line():
    ens, truth = pair({"cell": range(8)})
    with pytest.warns(DataWarning, match="those of a mesh"):
        scores = sciuq.verify(ens.assign_coords(cell_type=("cell", [5] * 8)), truth, spectra=True)
    assert not {"a_spectrum", "a_variogram"} & set(scores)


def test_the_formulas_agree_with_the_scores_package():
    members = noise({"case": range(3), "member": range(7), "point": range(50)}, 0).round(1)
    truth = noise({"case": range(3), "point": range(50)}, 1).round(1)
    ours, theirs = (members.values, truth.values), (members, truth, "member")
    every = {"preserve_dims": "all"}
    for method, score in (("fair", formulas.fair_crps), ("ecdf", formulas.sample_crps)):
        expected = probability.crps_for_ensemble(*theirs, method=method, **every).transpose(
            *truth.dims
        )
        np.testing.assert_allclose(score(*ours), expected)
        tail = probability.tail_tw_crps_for_ensemble(*theirs, 0.5, method=method, **every)
        found = formulas.tail_crps(*ours, 0.5, method == "fair")
        np.testing.assert_allclose(found, tail.transpose(*truth.dims), atol=1e-12)
    brier = probability.brier_score_for_ensemble(*theirs, 0.5, **every).squeeze("threshold")
    found = formulas.fair_brier_score(*(x >= 0.5 for x in ours))
    np.testing.assert_allclose(found, brier.transpose(*truth.dims), atol=1e-12)
    lower, upper = members.min("member"), members.max("member")
    interval = continuous.interval_score(lower, upper, truth, 0.8, **every).total
    np.testing.assert_allclose(
        formulas.interval_score(lower.values, upper.values, truth.values, 0.8), interval
    )
