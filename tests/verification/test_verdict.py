"""The verdict's false alarms, its power, and its words. All is simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributions import gaussian, rain, simulated, with_holes
from scipy.special import ndtri
from scipy.stats import ttest_1samp

from sciuq.store import Checkpoint
from sciuq.verification import assessed, regional_scores, scorable, scores_as_text
from sciuq.verification.checks import Ratio, estimates_of, faults_among, parts_of_forecast, terms_of
from sciuq.verification.sums import Wanted, case_sums

LEAD = "prediction_timedelta"
DAY = np.timedelta64(1, "D")
GLOBE = {"latitude": [60.0, 40, 10, -10, -40, -60], "longitude": [0.0, 90, 180, 270]}


def pair(starts, space=GLOBE, leads=(1, 2, 3), memory=0.8):
    """An autoregression, and its own Gaussian forecast. Forecasts that overlap share their errors."""
    times = pd.date_range("2001-01-01", periods=starts + max(leads))
    values = np.random.default_rng(0).normal(size=(len(times), *map(len, space.values())))
    for day in range(1, len(times)):
        values[day] = memory * values[day - 1] + (1 - memory**2) ** 0.5 * values[day]
    truth = xr.DataArray(values, {"time": times, **space})
    left = xr.DataArray(memory ** np.array(leads), {LEAD: np.array(leads) * DAY})
    mean = (truth[:starts] * left).transpose("time", LEAD, ...)
    ens = xr.Dataset({"a_mean": mean, "a_spread": 0 * mean + (1 - left**2) ** 0.5})
    return ens, truth.to_dataset(name="a")


def bounded(ens, factor=1, shift=0):
    """With its spread times a factor, its mean shifted by so many spreads, and 90% bounds."""
    mean, spread = ens.a_mean + shift * ens.a_spread, ens.a_spread * factor
    half = ndtri(0.95) * spread
    lower = (mean - half).assign_attrs(coverage=0.9)
    return ens.assign(a_mean=mean, a_spread=spread, a_lower=lower, a_upper=mean + half)


def verdict(ens, truth, baselines=None):
    found = assessed(scorable(ens), truth, None, baselines or {}, None)
    assert scores_as_text(ens, found.scores).endswith(found.scores.verdict)
    return found.verdict


def trials(ens, truth):
    """Each level is a forecast of its own: the share with a fault, and the share that passes."""
    sums = case_sums(ens, truth, Wanted(), Checkpoint())["a"]
    terms, parts = terms_of(ens, "a", sums), parts_of_forecast(ens, [])
    judged = [list(estimates_of(ens, "a", terms.sel(level=x), parts)) for x in ens.level.values]
    fails = np.array([bool(faults_among([estimates])[0]) for estimates in judged])
    passes = [all(x.is_right for x in found if x.part.kind == "whole") for found in judged]
    return fails.mean(), (passes & ~fails).mean()


@pytest.mark.parametrize("starts", [16, 120])
def test_a_calibrated_forecast_is_seldom_condemned(starts):
    """One point is the worst case: it is a field whose points all err together."""
    ens, truth = pair(starts, {"level": np.arange(1, 151)})
    failed, passed = trials(bounded(ens), truth)
    assert failed <= 0.05
    assert starts > 16 or passed <= 0.05


def test_a_calibrated_forecast_of_rain_is_seldom_condemned():
    ens, truth = simulated(rain, 60, 600, levels=[])
    by_level = {"station": ("level", "station")}
    ens, truth = (
        x.coarsen(station=6).construct(by_level).assign_coords(level=np.arange(1, 101))
        for x in (ens, truth)
    )
    assert trials(ens, truth)[0] <= 0.05


def test_sixty_small_fields_are_enough_to_pass_the_right_and_fail_the_wrong():
    ens, truth = pair(60, {"level": np.arange(1, 41), "x": np.arange(20.0)})
    assert trials(bounded(ens), truth)[1] >= 0.9
    for wrong in ({"factor": 0.7}, {"factor": 1.4}, {"shift": 0.5}):
        failed, passed = trials(bounded(ens, **wrong), truth)
        assert (failed >= 0.9, passed) == (True, 0), wrong


def test_a_good_forecast_is_told_so_with_the_lead_to_which_it_has_skill():
    ens, truth = pair(330, leads=(0, 1, 2, 20))
    climatology = ens.assign(a_mean=0 * ens.a_mean, a_spread=1 + 0 * ens.a_spread)
    calibrated, skill, where = verdict(bounded(ens), truth, {"climatology": climatology})
    assert calibrated.text.startswith("Yes")
    assert skill.text == "It beats climatology up to 48 h, but not at 480 h."
    assert where.text.endswith("split by variable, lead, region and season.")


def test_a_few_cases_cannot_tell():
    ens, truth = pair(3)
    calibrated, skill, where = verdict(bounded(ens, factor=0.5), truth)
    assert calibrated.text.startswith("The cases are too few to tell.")
    assert "without a climatology" in skill.text
    assert "cannot rule one out" in where.text


ENS, TRUTH = pair(360)
FLAGGED = ENS.time.dt.day % 9 == 0


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (ENS[LEAD] > DAY, "at the leads 48 h to 72 h"),
        (abs(ENS.latitude) < 20, "in the tropics"),
        (ENS.time.dt.season == "JJA", "for starts in June to August"),
        (FLAGGED, "in the cases that are flagged as unusual"),
    ],
)
def test_the_place_of_a_fault_is_named(where, words):
    factor = xr.where(where, 0.6, 1).reset_coords(drop=True)
    ens = bounded(ENS, factor).assign(out_of_distribution=FLAGGED)
    calibrated, _, found = verdict(ens, TRUTH)
    assert calibrated.text.startswith(("No", "In part"))
    assert found.items[0].startswith("For a, the spread is too small")
    assert words in found.items[0]
    assert "south of" not in found.items[0]


def drawn(shared, members_share, conserved=False, levels=1):
    """Unit Gaussians at 20 points. Each has a share of its variance in common with the others."""
    random, times = np.random.default_rng(0), pd.date_range("2001", periods=121)
    share = np.array([shared, *[members_share] * 10])[:, None, None, None]
    own, common = (random.normal(size=(120, 11, 1, levels, size)) for size in (20, 1))
    if conserved:
        own = own - own.mean(-1, keepdims=True)
    values = ((1 - share) ** 0.5 * own + share**0.5 * common).astype("float32")
    space = {"level": np.arange(1, levels + 1), "x": np.arange(20.0)}
    ens = xr.DataArray(
        values[:, 1:], {"time": times[:-1], "number": range(10), LEAD: [DAY], **space}
    )
    truth = xr.DataArray(values[:, 0, 0], {"time": times[1:], **space})
    return ens.to_dataset(name="a"), truth.to_dataset(name="a")


@pytest.mark.parametrize(("shares", "fault"), [((0.3, 0), "small"), ((0, 0.3), "large")])
def test_members_that_are_right_at_points_fail_if_their_area_means_are_not(shares, fault):
    ens, truth = drawn(*shares)
    found = assessed(scorable(ens), truth, None, {}, None)
    calibrated, _, where = found.verdict
    assert calibrated.text.startswith("In part")
    figure = f"{found.scores.a_area_spread_skill.item():.2f} times the error"
    (item,) = where.items
    assert item.endswith(f"the spread is too {fault} in the mean over the domain ({figure}).")


def test_area_means_that_are_wrong_both_ways_do_not_cancel_over_the_leads():
    (narrow, truth), (wide, _) = drawn(0.3, 0), drawn(0.3, 0.9)
    ens = xr.concat([narrow, wide.assign_coords({LEAD: [2 * DAY]})], LEAD).isel(time=slice(-1))
    small, large = verdict(ens, truth)[2].items
    assert "too small in the mean over the domain at the lead 24 h" in small
    assert "too large in the mean over the domain at the lead 48 h" in large


def test_area_means_that_are_right_are_seldom_condemned():
    assert trials(*drawn(0.3, 0.3, levels=100))[0] <= 0.05


def test_the_rounding_of_a_conserved_mean_is_no_fault():
    ens, truth = drawn(0, 0, conserved=True)
    assert verdict(ens, truth + 1e-5)[0].text.startswith("Yes")


def test_each_variable_has_its_own_answer_and_a_better_baseline_is_named():
    good = bounded(ENS)
    biased = bounded(ENS, shift=1)
    ens, rival = (good.merge(x.rename({key: f"b{key[1:]}" for key in x})) for x in (biased, good))
    calibrated, _, where = verdict(ens, TRUTH.assign(b=TRUTH.a), {"old": rival})
    assert calibrated.text.startswith("For a, yes")
    assert "For b, no: it is too sure of itself and biased." in calibrated.text
    assert any("For b, the mean is too high on the whole (by 7" in item for item in where.items)
    assert where.items[-1] == "For b, it is worse than the baseline old at the leads 24 h to 72 h."


def test_fixed_points_and_dry_days_are_not_taken_for_wide_bounds():
    for ens, truth, *_ in (with_holes(*simulated(gaussian, levels=[])), simulated(rain, levels=[])):
        assert verdict(ens, truth)[0].text.startswith("Yes")


def test_a_forecast_of_nan_does_not_pass():
    ens = bounded(ENS.where(ENS.time > ENS.time[0]))
    with pytest.warns(UserWarning, match="NaN"):
        assert verdict(ens, TRUTH)[0].text.startswith("It cannot be told")


def test_a_few_storms_do_not_condemn_a_calibrated_forecast():
    """The truth is one more member. Intervals from the delta method condemn over half of these."""
    random, times = np.random.default_rng(0), pd.date_range("2001", periods=721)
    sizes = np.exp(1.5 * random.normal(size=(720, 1, 1, 60)))
    rain = sizes * random.gamma(0.7, size=(720, 11, 1, 60))
    level = {"level": np.arange(1, 61)}
    ens = xr.DataArray(rain[:, 1:], {"time": times[:-1], "number": range(10), LEAD: [DAY], **level})
    truth = xr.DataArray(rain[:, 0, 0], {"time": times[1:], **level})
    assert trials(ens.to_dataset(name="a"), truth.to_dataset(name="a"))[0] <= 0.11


def test_a_ratios_test_is_students_of_the_difference():
    above, below = np.random.default_rng(0).gamma(3, size=(2, 8))
    for limit in (0.3, 4):
        found = ttest_1samp(above - limit * below, 0)
        sides = [Ratio.of(above, below).side_of(limit, found.pvalue * x) for x in (0.99, 1.01)]
        assert sides == [0, np.sign(found.statistic)]


def test_a_gain_within_chance_is_not_denied():
    ens, truth = pair(330, leads=(1, 2))
    is_last = ens[LEAD] == 2 * DAY
    # At the last lead the climatology is the forecast itself, but for one bad day.
    mean = ens.a_mean.where(is_last, 0) + 5 * (ens.time == ens.time[0])
    skill = verdict(ens, truth, {"climatology": ens.assign(a_mean=mean)})[1]
    assert skill.text == "It beats climatology up to 24 h, but not clearly at 48 h."


def test_a_coverage_with_ties_split_is_called_so():
    ens, truth = simulated(rain, levels=[])
    assert "hold the truth, with ties split, " in verdict(ens, truth)[0].text


def test_the_commands_regions_have_the_whole_domains_climatology():
    ens, truth = pair(120, leads=(1,))
    ens = scorable(ens.isel(time=slice(90, 110)))
    whole = assessed(ens, truth, {"a": 0}, None, None).scores
    regional = regional_scores(ens, truth, ["global"], {"a": 0}, None).sel(region="global")
    for key in ("a_acc", "a_crps_skill", "a_brier_skill"):
        np.testing.assert_allclose(regional[key], whole[key])
