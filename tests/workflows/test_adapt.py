"""`suggest` and `adapt`, on problems whose shifted errors are known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from pdes import NOISE, STEADY, Doubler, covered, lines, meshes, width
from toys import Function, Mixer, globe, rain_by_a_desert, weather

import sciuq
from sciuq.data import as_dataset
from sciuq.exceptions import DataWarning, ExtrapolationWarning
from sciuq.inference import budget

FORMATS = Path(__file__).parents[1] / "formats"
SIGMA = 0.1
# Five cases of 32 points give a 90% quantile to 2.4% of coverage, and the margin adds up to 4%.
COVERED = pytest.approx(0.92, abs=0.07)


def regime(samples, seed, offset=6.0, bias=0.0, size=32):
    """The inputs are raised. The truth gains a slope of them, noise, and a bias of each case's own."""
    data, rng = lines(samples, seed, size=size), np.random.default_rng([seed, 1])
    noise = SIGMA * rng.normal(size=data.a.shape) + bias * rng.normal(size=(samples, 1))
    a = data.a + offset
    u = 2 * a + np.sign(offset) * (1 + 0.05 * a.differentiate("x")) + noise
    return xr.Dataset({"a": a, "u": u}).astype("f4")


def predicted(uq, data, **options):
    return uq.predict(data, **{"members": 0, "coverage": 0.9} | options).compute()


def rmse(ens, truth):
    return np.sqrt(((ens.u_mean - truth.u) ** 2).mean()).item()


@pytest.fixture(scope="module")
def uq():
    return sciuq.wrap(Doubler(), STEADY, noise=NOISE).calibrate(lines(200), members=4)


@pytest.fixture(scope="module")
def adapted(uq):
    return uq.adapt(regime(5, 1))


def test_five_cases_give_the_mean_the_spread_and_the_bounds_of_their_regime(uq, adapted):
    test = regime(100, 2)
    before, after = (predicted(x, test, members=20, quantiles=[0.1, 0.9]) for x in (uq, adapted))
    assert before.out_of_distribution.all()
    assert after.out_of_distribution.mean() < 0.1
    assert rmse(before, test) > 10 * SIGMA
    assert rmse(after, test) < 1.3 * SIGMA
    assert covered(after, test) == COVERED
    assert sciuq.verify(after, test).u_spread_skill == pytest.approx(1.1, abs=0.25)
    below = (after.u < after.u_quantile).mean(["sample", "number", "x"])
    np.testing.assert_allclose(below, [0.1, 0.9], atol=0.02)
    assert "1 regime, from 5 solved cases" in repr(adapted)
    assert "adaptation" not in repr(uq)


@pytest.mark.parametrize("bias", [0, 3 * SIGMA])
def test_area_means_have_the_spread_of_the_regimes_errors(uq, bias):
    test = regime(100, 2, bias=bias)
    ens = predicted(uq.adapt(regime(20, 1, bias=bias)), test, members=20)
    errors = ens.u_mean.mean("x") - test.u.mean("x")
    ratio = np.sqrt(ens.u.mean("x").var("number", ddof=1).mean() / (errors**2).mean())
    # Twenty solved cases give a deviation to 16%, and a hundred test cases to 7%.
    assert np.log(ratio) == pytest.approx(0, abs=3 * np.hypot(0.16, 0.07))


def test_other_cases_stay_exactly_as_they_were(uq, adapted):
    for test in (lines(60, seed=3), regime(10, 3, offset=-6)):
        xr.testing.assert_equal(*(predicted(x, test, members=3) for x in (uq, adapted)))


def test_regimes_accumulate_whether_they_come_apart_or_together(uq, adapted):
    other = regime(5, 4, offset=-6).assign_coords(sample=range(5, 10))
    in_turn, together = adapted.adapt(other), uq.adapt(xr.concat([regime(5, 1), other], "sample"))
    for both in (in_turn, together):
        assert "2 regimes, from 5 + 5" in repr(both)
        xr.testing.assert_allclose(
            *(predicted(x, regime(20, 2)) for x in (both, adapted)), atol=1e-3
        )
        assert rmse(predicted(both, test := regime(50, 5, offset=-6)), test) < 1.3 * SIGMA


def test_cases_given_one_at_a_time_or_twice_teach_the_same(uq, adapted):
    solved, stepwise = regime(5, 1), uq
    for sample in (0, 1, 2, 2, 3, 4):
        stepwise = stepwise.adapt(solved.isel(sample=[sample]))
    assert "1 regime, from 5 solved cases" in repr(stepwise)
    xr.testing.assert_allclose(
        *(predicted(x, regime(9, 2)) for x in (stepwise, adapted)), atol=1e-3
    )


def test_one_case_corrects_the_mean_and_keeps_wide_bounds(uq):
    ens = predicted(uq.adapt(regime(1, 1)), test := regime(50, 2))
    assert rmse(ens, test) < rmse(predicted(uq, test), test) / 2
    assert covered(ens, test) > 0.9


def test_it_is_saved_and_goes_on_learning(adapted, tmp_path):
    adapted.save(tmp_path)
    loaded, test = sciuq.load(tmp_path, Doubler()), regime(6, 2)
    for one, other in ((loaded, adapted), (x.adapt(regime(2, 7)) for x in (loaded, adapted))):
        xr.testing.assert_identical(*(predicted(x, test, members=3) for x in (one, other)))


def test_a_member_ignores_its_batch_and_the_other_members(adapted):
    test = regime(9, 2)
    whole, alone = (
        predicted(adapted, test, members=5),
        predicted(adapted, test.isel(sample=[4]), members=2),
    )
    xr.testing.assert_allclose(whole.u.isel(sample=[4], number=[0, 1]), alone.u, atol=1e-4)


def test_what_was_learnt_holds_on_a_finer_grid(adapted):
    with pytest.warns(ExtrapolationWarning, match="pooled over all points"):
        ens = predicted(adapted, test := regime(30, 2, size=64))
    assert rmse(ens, test) < 2 * SIGMA


def test_update_keeps_its_meaning_before_and_after(uq, adapted):
    test, usual = regime(60, 2), lines(40, seed=3)
    updated = uq.update(lines(20, seed=4, error=0.5))
    after = updated.adapt(regime(5, 1))
    xr.testing.assert_equal(predicted(after, usual), predicted(updated, usual))
    assert width(predicted(after, test)) == pytest.approx(width(predicted(adapted, test)), rel=1e-3)

    noisy = regime(60, 2, bias=1)
    ens = predicted(adapted.update(regime(40, 6, bias=1)), noisy, members=20)
    # The points of a case err as one: 40 and 60 cases give a standard error of 0.06.
    assert covered(ens, noisy) > 0.92 - 3 * 0.06
    assert ens.u_spread.mean() == pytest.approx(width(ens) / 3.5, rel=0.25)


def test_suggestions_are_novel_unlike_each_other_and_then_unlike_the_solved(uq, adapted):
    parts = lines(60, seed=3), regime(12, 4), regime(4, 5, offset=-6)
    labels = [
        f"{kind} {i}" for kind, part in zip("abc", parts, strict=True) for i in part.sample.values
    ]
    pool = xr.concat(parts, "sample").assign_coords(sample=labels).drop_vars("u")
    chosen = uq.suggest(pool, 4)
    assert {label[0] for label in chosen} == {"b", "c"}
    assert pool.sel(sample=chosen).sizes["sample"] == chosen.nunique() == 4
    assert {label[0] for label in adapted.suggest(pool, 3)} == {"c"}


def test_copies_of_one_case_are_suggested_last(uq):
    pool = regime(3, 4).isel(sample=[0, 0, 0, 1, 2]).drop_vars("sample")
    assert sorted(uq.suggest(pool, 3)) == [0, 3, 4]
    assert sorted(uq.suggest(pool, 5)) == [0, 1, 2, 3, 4]


def test_meshes_of_any_size():
    def shifted(samples, seed):
        cases = meshes(samples, seed)
        return [mesh.assign(a=mesh.a + 6, u=mesh.u + 12 + 0.5 * mesh.a**2) for mesh in cases]

    uq = sciuq.wrap(Doubler(), STEADY, noise=NOISE).calibrate(meshes(70), members=2)
    pool, test = shifted(20, 1), as_dataset(shifted(20, 2))
    chosen = uq.suggest([mesh.drop_vars("u") for mesh in pool], 5)
    ens = predicted(uq.adapt([pool[label] for label in chosen]), test, members=8)
    assert rmse(ens, test) < rmse(predicted(uq, test), test) / 3
    assert (ens.u_spread.notnull() == test.u.notnull()).all()


def test_tensors():
    def pair(data):
        return [torch.tensor(data[name].values[:, None]) for name in "au"]

    uq = sciuq.wrap(Doubler(), noise=NOISE).calibrate([pair(lines(70))], members=3)
    x, y = pair(regime(40, 1))
    rows = uq.suggest(x, 5)
    members = uq.adapt([(x[rows], y[rows])]).sample(x, members=20)
    assert (members.mean(0) - y).square().mean().sqrt() < 1.5 * SIGMA


@pytest.mark.filterwarnings("ignore:.* lies far from all its values")
@pytest.mark.parametrize("in_cells", [False, True])
def test_a_warmer_climate_is_flagged_keeps_its_signal_and_is_learnt(in_cells, monkeypatch):
    """The truth is white noise, so the correction pulls the model's forecast to the old climate."""
    if in_cells:
        monkeypatch.setattr(
            budget, "BUDGET", replace(budget.BUDGET, most_points=100, cell_counts=(16, 32))
        )
    model, adapter = Function(lambda x: 0.5 * x), sciuq.Channels(["a"], step="6h")
    uq = sciuq.wrap(model, adapter, noise=NOISE).calibrate(globe(80, ["a"]), steps=2, members=2)
    warm = globe(40, ["a"]) + 4
    options = {"steps": 2, "times": warm.time[:-2], "members": 0, "coverage": 0.9}
    ens = uq.forecast(warm, **options).compute()
    assert ens.out_of_distribution.all()
    np.testing.assert_allclose(ens.a_mean.mean(["time", "latitude", "longitude"]), [2, 1], atol=0.1)

    starts = uq.suggest(warm, 5, times=options["times"])
    needed = np.unique(starts.values[:, None] + np.arange(3) * np.timedelta64(6, "h"))
    for adapted in (uq.adapt(warm, times=starts), uq.adapt(warm.sel(time=needed))):
        ens = adapted.forecast(warm, **options).compute()
        assert ens.a_mean.mean() == pytest.approx(4, abs=0.2)
        assert sciuq.verify(ens, warm).a_coverage.mean() == COVERED


@pytest.mark.filterwarnings("ignore:.* lies far from all its values")
def test_rain_stays_rain_and_fixed_points_stay_fixed():
    uq = sciuq.load(FORMATS / "version5" / "calibration", Mixer(2, 2))
    wet = rain_by_a_desert(14, seed=3)
    wet["rain"] = 30 * wet.rain
    options = {"steps": 2, "times": wet.time[:-2], "members": 4, "coverage": 0.9}
    before, ens = (x.forecast(wet, **options).compute() for x in (uq, uq.adapt(wet)))
    assert ens.rain.min() == 0
    assert ens.out_of_distribution.sum() < before.out_of_distribution.sum()
    assert (ens.rain.where(before.rain_upper.max("time") == 0).fillna(0) == 0).all()


def test_an_earlier_format_adapts_its_members_too():
    uq, warm = sciuq.load(FORMATS / "version4" / "calibration", Mixer(2, 1)), weather(30)[["a"]] + 9
    ens = uq.adapt(warm).forecast(warm, steps=2, times=warm.time[1:-2], coverage=0.9).compute()
    scores = sciuq.verify(ens, warm)
    assert scores.a_coverage.mean() == COVERED
    assert abs(ens.a.mean() - warm.a.mean()) < 0.3 * ens.a_spread.mean()


def test_cases_whose_inputs_show_nothing_are_sent_to_update(uq):
    with pytest.warns(DataWarning, match="inputs are like the calibration's.*update"):
        uq.adapt(lines(5, seed=3, error=2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda uq: sciuq.wrap(Doubler(), STEADY).adapt(lines(2)), "adapt needs a calibration"),
        (
            lambda uq: sciuq.wrap(Doubler(), STEADY).suggest(lines(2), 1),
            "suggest needs a calibration",
        ),
        (lambda uq: uq.adapt(lines(2).drop_vars("u")), "'u'"),
        (lambda uq: uq.adapt(lines(2).assign(u=lambda x: x.u * np.nan)), "all NaN"),
        (lambda uq: uq.adapt(lines(2), times=[0]), "do not apply to a steady problem"),
        (lambda uq: uq.suggest(lines(2), 3), "only 2 cases to choose 3 from"),
        (lambda uq: uq.suggest(lines(2), 0), "n must be a whole number"),
        (lambda uq: uq.suggest(torch.ones(3, 1, 32), 1), "give suggest a Dataset"),
        (
            lambda uq: sciuq.load(FORMATS / "version1" / "calibration", Mixer(4, 2)).adapt(
                weather(9)
            ),
            "Call calibrate again",
        ),
    ],
)
def test_a_mistake_is_explained(uq, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(uq)
