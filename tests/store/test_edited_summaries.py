"""After an edit, the mean and the spread are the members', and bounds that are wrong are gone."""

import numpy as np
import pytest
import xarray as xr

import sciuq
from sciuq.exceptions import DataWarning
from sciuq.store import with_true_summaries

LEAD = "prediction_timedelta"
SPACE = ["latitude", "longitude"]


def issue(uq, data, **options):
    options = {"members": 4, "coverage": 0.9, "variables": ["a"]} | options
    return uq.forecast(data, steps=2, times=data.time[90:92], **options)


@pytest.fixture(scope="module")
def forms(calibrated, data, tmp_path_factory):
    lazy = issue(calibrated, data)
    sciuq.write(lazy, store := tmp_path_factory.mktemp("edited"))
    return {"lazy": lazy, "computed": lazy.compute(), "stored": sciuq.open_forecast(store)}


def joined(ens, data_vars):
    other = ens.assign(a=ens.a + 1).assign_coords(number=ens.number + 4)
    return xr.concat(
        [ens, other], "number", data_vars=data_vars, compat="override", coords="minimal"
    )


KEEP_BOUNDS = {
    "cut": lambda ens: ens.isel(number=[0, 1]),
    "joined": lambda ens: joined(ens, "all"),
    "joined minimally": lambda ens: joined(ens, "minimal"),
    "a point": lambda ens: ens.isel(latitude=0, longitude=1, time=0, drop=True),
    "units": lambda ens: ens * 1.8 - 459.67,
    "cut, in other units": lambda ens: ens.isel(number=[3, 1]) + 273.15,
    "anomalies": lambda ens: ens - ens.latitude,
    "masked": lambda ens: ens.where(ens.latitude > 30),
    "relabelled": lambda ens: 2 * ens.assign_coords(longitude=ens.longitude % 360),
}
LOSE_BOUNDS = {
    "clipped": lambda ens: ens.assign(a=ens.a.clip(max=-1)),
    "inflated": lambda ens: ens.assign(a=2 * ens.a - ens.a_mean),
    "cut and shifted": lambda ens: ens.assign(a=ens.a + 5).isel(number=[0, 1]),
    "negated": lambda ens: -ens,
    "area mean": lambda ens: ens.mean(SPACE),
    "cut area mean": lambda ens: ens.isel(number=[0, 2]).mean(SPACE),
    "lead mean": lambda ens: ens.mean(LEAD),
    "coarsened": lambda ens: ens.coarsen(latitude=3).mean(),
}


def check_moments(ens, members):
    assert set(ens.a_mean.dims) == set(members.dims) - {"number"}
    members = members.astype(float)
    for key, true in (("mean", members.mean("number")), ("spread", members.std("number", ddof=1))):
        found = ens[f"a_{key}"].transpose(*true.dims)
        np.testing.assert_allclose(found, true, rtol=1e-6)


@pytest.mark.parametrize("form", ["lazy", "computed", "stored"])
@pytest.mark.parametrize("edit", KEEP_BOUNDS.values(), ids=KEEP_BOUNDS)
def test_bounds_that_are_still_right_are_kept(forms, form, edit):
    ens = with_true_summaries(edit(forms[form])).compute()
    expected = edit(forms["computed"])
    check_moments(ens, ens.a)
    assert "number" not in ens.novelty.dims
    np.testing.assert_allclose(ens.a_lower, expected.a_lower.isel(number=0, missing_dims="ignore"))


@pytest.mark.parametrize("form", ["lazy", "computed", "stored"])
@pytest.mark.parametrize("edit", LOSE_BOUNDS.values(), ids=LOSE_BOUNDS)
def test_bounds_that_are_wrong_are_gone(forms, form, edit):
    with pytest.warns(DataWarning, match="The bounds of 'a' are"):
        ens = with_true_summaries(edit(forms[form].drop_vars("out_of_distribution"))).compute()
    check_moments(ens, ens.a)
    assert "a_lower" not in ens or ens.a_lower.isnull().all()


def test_an_unedited_forecast_keeps_its_values(forms):
    assert with_true_summaries(forms["lazy"]).a_mean.data is forms["lazy"].a_mean.data
    for form in ("computed", "stored"):
        xr.testing.assert_identical(
            with_true_summaries(forms[form]).compute(), forms[form].compute()
        )


def test_joined_forecasts_are_written_and_scored_with_one_rollout(
    calibrated, model, data, tmp_path
):
    ens = xr.concat([issue(calibrated, data, seed=n) for n in (0, 1)], "number", data_vars="all")
    before = model.rows
    sciuq.write(ens, tmp_path)
    assert model.rows - before == 2 * (2 * 2 * (4 + 1))
    stored = sciuq.open_forecast(tmp_path).compute()
    check_moments(stored, stored.a)
    scores = sciuq.verify(ens, data)
    xr.testing.assert_allclose(scores, sciuq.verify(stored, data))
    assert scores.a_coverage.notnull().all()


def test_joined_bounds_that_differ_are_gone(forms):
    ens = forms["computed"]
    with pytest.warns(DataWarning, match="differ in a_"):
        both = with_true_summaries(xr.concat([ens, ens + 1], "number", data_vars="all"))
    assert both.a_lower.isnull().all()


def test_an_averaged_single_pass_has_no_spread(calibrated, data, tmp_path):
    single = issue(calibrated, data, members=0)
    with pytest.warns(DataWarning, match=r"along \['latitude', 'longitude'\]"):
        sciuq.write(single.mean(SPACE), tmp_path)
    assert [key for key in sciuq.open_forecast(tmp_path) if key.startswith("a")] == ["a_mean"]
    for edit in (lambda x: x.mean("latitude"), lambda x: x.coarsen(longitude=2).mean()):
        with pytest.raises(ValueError, match="was averaged"):
            sciuq.verify(edit(single), edit(data))
    with pytest.raises(ValueError, match="spread is negative"):
        sciuq.verify(single - 273.15, data - 273.15)
    row = {"latitude": 40.0, "drop": True}
    assert sciuq.verify(single.sel(**row), data.sel(**row)).a_coverage.notnull().all()


def test_an_update_does_not_learn_from_averaged_bounds(calibrated, forms, data):
    with pytest.warns(DataWarning, match="dropped"), pytest.raises(ValueError, match="no bounds"):
        calibrated.update(data.mean("longitude"), issued=forms["computed"].mean("longitude"))
