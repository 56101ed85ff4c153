"""After an edit, quantiles and chances are right or gone, also on rain and at fixed points."""

import pytest
import xarray as xr
from writers import rain

import sciuq
from sciuq.data import Grid, space_of
from sciuq.exceptions import DataWarning
from sciuq.store import check_distribution_names, with_provenance, with_true_summaries

LEAD = "prediction_timedelta"
BOUNDS = {"r_lower", "r_upper"}
QUANTILES = {"r_quantile"}
CHANCES = {"r_probability"}
ALL = BOUNDS | QUANTILES | CHANCES


def joined(ens):
    return xr.concat([ens, ens.assign_coords(number=ens.number + 6)], "number", data_vars="all")


def in_percent(ens):
    return ens.assign(r_probability=ens.r_probability.copy(data=100 * ens.r_probability.data))


# Each edit, with what it makes wrong.
EDITS = {
    "none": (lambda ens: ens, set()),
    "a point": (lambda ens: ens.isel(x=1, time=0, drop=True), set()),
    "the fixed point": (lambda ens: ens.isel(x=0), set()),
    "one of each": (lambda ens: ens.sel(quantile=0.9, r_threshold=0.1, drop=True), set()),
    "reversed": (lambda ens: ens.isel(quantile=[2, 0]).transpose(), set()),
    "offset": (lambda ens: ens - 273.15, CHANCES),
    "metres": (lambda ens: ens / 1000, CHANCES),
    "percent": (in_percent, CHANCES),
    "negated": (lambda ens: ens * -1, ALL),
    "complement": (lambda ens: 1 - ens, ALL),
    "area mean": (lambda ens: ens.mean("x"), ALL),
    "coarsened": (lambda ens: ens.coarsen(x=2).mean(), ALL),
    "lead sum": (lambda ens: ens.sum(LEAD), ALL),
    "mean of quantiles": (
        lambda ens: ens.assign(r_quantile=ens.r_quantile.mean("quantile")),
        QUANTILES,
    ),
}
EDITS_OF_MEMBERS = {
    "cut": (lambda ens: ens.isel(number=[5]), set()),
    "cut, in metres": (lambda ens: ens.isel(number=[0, 5]) / 1000, CHANCES),
    "joined": (joined, set()),
    "members alone": (lambda ens: ens.assign(r=ens.r + 1), ALL),
    "cut and negated": (lambda ens: -ens.isel(number=[0, 5]), ALL),
    "other units": (lambda ens: ens.assign(r=ens.r.assign_attrs(units="m")), ALL),
}


def check(edited, wrong):
    if wrong:
        with pytest.warns(DataWarning, match="are (dropped|now NaN)"):
            ens = with_true_summaries(edited).compute(scheduler="synchronous")
    else:
        ens = with_true_summaries(with_true_summaries(edited)).compute(scheduler="synchronous")
    assert {key for key in ALL if key not in ens or ens[key].isnull().all()} == wrong
    for key in ALL - wrong:
        expected = edited[key].variable.isel(number=0, missing_dims="ignore")
        xr.testing.assert_identical(ens[key].variable, expected.compute(scheduler="synchronous"))


@pytest.mark.parametrize("members", [True, False], ids=["members", "single pass"])
@pytest.mark.parametrize(("edit", "wrong"), EDITS.values(), ids=EDITS)
def test_what_an_edit_makes_wrong_is_gone_and_the_rest_stays(members, edit, wrong):
    ens = rain() if members else rain().drop_dims("number")
    check(edit(ens), wrong)


@pytest.mark.parametrize(("edit", "wrong"), EDITS_OF_MEMBERS.values(), ids=EDITS_OF_MEMBERS)
def test_the_same_after_an_edit_of_the_members(edit, wrong):
    check(edit(rain()), wrong)


@pytest.mark.parametrize("name", ["none", "metres", "percent", "joined", "members alone"])
def test_the_same_for_a_lazy_forecast(name):
    edit, wrong = (EDITS | EDITS_OF_MEMBERS)[name]
    check(edit(rain().chunk({"time": 1, "quantile": 2})), wrong)


def test_a_single_pass_whose_mean_alone_is_changed_has_no_quantiles_or_chances():
    single = rain().drop_dims("number").drop_vars(BOUNDS)
    with pytest.warns(DataWarning, match="quantiles and chances of 'r' are dropped"):
        ens = with_true_summaries(single.assign(r_mean=single.r_mean + 1))
    assert set(ens.variables) == {"r_mean", "r_spread", "time", LEAD, "x"}


def test_one_quantile_of_a_single_pass_does_not_survive_a_change_of_sign():
    with pytest.warns(DataWarning, match="one quantile alone"):
        ens = with_true_summaries(-rain()[["r_mean", "r_quantile"]].sel(quantile=[0.9]))
    assert "r_quantile" not in ens


def test_a_users_own_quantiles_and_chances_are_left_alone(tmp_path):
    totals = rain()[["r", "r_mean", "r_spread"]].sum("x")
    own = totals.assign(
        r_quantile=totals.r.quantile([0.2, 0.8], "number"),
        r_probability=100 * (totals.r_mean > totals.r_spread),
    )
    sciuq.write(own, tmp_path)
    stored = sciuq.open_forecast(tmp_path)
    for key in QUANTILES | CHANCES:
        xr.testing.assert_equal(stored[key], own[key])


def test_an_output_may_be_named_like_the_chances_of_another():
    members = rain().r.rename(x="r_threshold")
    outputs = {"r": members, "r_probability": members + 2, "quantile": members}
    means = {f"{name}_mean": array.mean("number") for name, array in outputs.items()}
    ens = with_provenance(xr.Dataset(outputs | means), list(outputs))
    xr.testing.assert_allclose(with_true_summaries(2 * ens), 2 * ens)
    assert "pointwise_along" not in ens.r_probability.attrs


@pytest.mark.parametrize(
    ("names", "coords", "quantiles", "thresholds", "clash"),
    [
        (["quantile"], ["x"], True, [], "quantile"),
        (["r"], ["quantile"], True, [], "quantile"),
        (["r", "r_quantile"], ["x"], True, [], "r_quantile"),
        (["r", "r_probability"], ["x"], False, ["r"], "r_probability"),
        (["r"], ["r_threshold"], False, ["r"], "r_threshold"),
    ],
)
def test_names_clash_only_with_what_is_asked_for(names, coords, quantiles, thresholds, clash):
    check_distribution_names(names, coords, quantiles=not quantiles, thresholds=[])
    with pytest.raises(ValueError, match=rf"need the names \['{clash}'\].*rename"):
        check_distribution_names(names, coords, quantiles=quantiles, thresholds=thresholds)


def test_quantiles_and_thresholds_are_not_space_unless_they_are_the_grids():
    ens = rain()
    assert Grid.of(ens).sizes == {"x": 8}
    assert space_of(ens.r_quantile) == space_of(ens.r_probability) == ["x"]
    assert space_of(ens.r.rename(x="quantile")) == ["quantile"]
