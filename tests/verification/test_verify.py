import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import ThreadpoolController
from toys import globe, weather

import sciuq
from sciuq.data.grid import Grid
from sciuq.exceptions import DataWarning
from sciuq.verification.bootstrap import ratios

TRUTH = weather(100)[["a"]]
WEIGHTS = np.cos(np.deg2rad(TRUTH.latitude.values))[:, None] * np.ones(4)
WEIGHTS /= WEIGHTS.sum()


def ensemble(errors):
    """Members that miss the truth by ``errors``, ``(start, member, lead, latitude, longitude)``."""
    starts, _, leads = errors.shape[:3]
    ahead = np.stack([TRUTH.a.values[1 + lead :][:starts] for lead in range(leads)], axis=1)
    dims = ("time", "number", "prediction_timedelta", "latitude", "longitude")
    coords = TRUTH.isel(time=slice(starts)).coords.assign(
        prediction_timedelta=np.arange(1, leads + 1) * np.timedelta64(1, "D")
    )
    ens = xr.Dataset({"a": (dims, ahead[:, None] + errors)}, coords)
    mean = ens.a.mean("number", skipna=False)
    return ens.assign(a_lower=(mean - 0.5).assign_attrs(coverage=0.9), a_upper=mean + 0.5)


ERRORS = np.random.default_rng(0).normal(0.2, 1, (90, 5, 2, 3, 4)) * [[1], [2], [3]]


def average(values):
    return (values * WEIGHTS).sum((-2, -1)).mean(0)


def norm(fields):
    return np.sqrt((fields**2 * WEIGHTS).sum((-2, -1)))


def test_scores_match_their_formulas():
    scores, error = sciuq.verify(ensemble(ERRORS), TRUTH), ERRORS.mean(1)
    pairs = np.abs(ERRORS[:, None] - ERRORS[:, :, None]).sum((1, 2)) / (5 * 4)
    areas = (ERRORS * WEIGHTS).sum((-2, -1))
    expected = {
        "crps": average(np.abs(ERRORS).mean(1) - pairs / 2),
        "rmse": average(error**2) ** 0.5,
        "bias": average(error),
        "spread_skill": (1.2 * average(ERRORS.var(1, ddof=1)) / average(error**2)) ** 0.5,
        "area_spread_skill": (1.2 * areas.var(1, ddof=1).mean(0) / (areas.mean(1) ** 2).mean(0))
        ** 0.5,
        "energy": norm(ERRORS).mean((0, 1))
        - norm(ERRORS[:, None] - ERRORS[:, :, None]).sum((1, 2)).mean(0) / 40,
        "coverage": average(np.abs(error) <= 0.5),
        "miss_below": average(error > 0.5),
        "miss_above": average(error < -0.5),
        "pit_coverage": average(np.abs(error) <= 0.5),
        "fixed_share": 0,
        "interval_score": average(1 + 20 * (np.abs(error) - 0.5).clip(0)),
        "rank_histogram": np.stack([average((ERRORS < 0).sum(1) == n) for n in range(6)], axis=1),
    }
    assert set(scores) == {f"a_{name}" for name in (*expected, "variogram")}
    for name, values in expected.items():
        np.testing.assert_allclose(scores[f"a_{name}"], values, err_msg=name)


def test_chunking_and_the_truths_conventions_change_nothing(monkeypatch):
    options = {"thresholds": 0.5, "spectra": True}
    expected = sciuq.verify(ensemble(ERRORS[:3]), TRUTH, **options)
    monkeypatch.setattr("sciuq.verification.blocks._BLOCK_BYTES", 150)
    truth = TRUTH.assign_coords(longitude=TRUTH.longitude % 360).sortby(["latitude", "longitude"])
    ens = ensemble(ERRORS[:3]).chunk(time=2, number=2, latitude=2)
    xr.testing.assert_allclose(
        sciuq.verify(ens, truth.rename(time="valid_time"), **options), expected
    )


def test_the_brier_score_is_fair_and_the_reliability_counts_what_came():
    ens, came = ensemble(ERRORS), ensemble(0 * ERRORS).a.values[:, 0] >= 1
    scores = sciuq.verify(ens, TRUTH, thresholds={"a": [1, -1]}).sel(a_threshold=1)
    chance = (ens.a.values >= 1).mean(1)
    np.testing.assert_allclose(
        scores.a_brier, average((chance - came) ** 2 - chance * (1 - chance) / 4)
    )
    given = scores.sel(probability=0.4)
    np.testing.assert_allclose(given.a_sharpness, average(chance == 0.4))
    np.testing.assert_allclose(
        given.a_reliability, average(came * (chance == 0.4)) / given.a_sharpness
    )
    np.testing.assert_allclose(given.a_chance, 0.4)
    for wrong, message in (({"b": 1}, r"names \['b'\]"), ({"a": "warm"}, "takes numbers")):
        with pytest.raises(ValueError, match=message):
            sciuq.verify(ens, TRUTH, thresholds=wrong)


def test_a_gaussians_brier_score_is_that_of_its_chance():
    came = ensemble(0 * ERRORS).a.isel(number=0)
    ens = xr.Dataset({"a_mean": 0 * came - 1, "a_spread": 0 * came + 2})
    expected = average((0.158655254 - (came.values >= 1)) ** 2)
    np.testing.assert_allclose(sciuq.verify(ens, TRUTH, thresholds=1).a_brier[:, 0], expected)


def test_a_spectrum_puts_a_waves_variance_at_its_wavenumber():
    truth = globe(3, ["a"], step="1D")
    angle = np.deg2rad(truth.longitude)
    truth["a"] = 0 * truth.a + 2 * np.cos(3 * angle)
    members = truth.a[:2] + xr.DataArray([1, -1], dims="number") * np.sin(5 * angle)
    ens = members.expand_dims(prediction_timedelta=[np.timedelta64(1, "D")]).to_dataset(name="a")
    ens = ens.isel(longitude=np.random.default_rng(0).permutation(16))
    power = sciuq.verify(ens, truth, spectra=True).a_spectrum.squeeze()
    expected = xr.zeros_like(power)
    expected.loc[:, 3], expected.loc["members", 5] = 2, 0.5
    xr.testing.assert_allclose(power, expected, atol=1e-6)


def test_a_lead_with_units_alone_is_a_duration():
    ens = ensemble(ERRORS)
    hours = ens.assign_coords(
        prediction_timedelta=("prediction_timedelta", [24, 48], {"units": "hours"})
    )
    np.testing.assert_allclose(sciuq.verify(hours, TRUTH).a_crps, sciuq.verify(ens, TRUTH).a_crps)


def test_a_comparison_pairs_the_cases_and_refuses_what_does_not_match():
    ens, worse = ensemble(ERRORS[:60]), ensemble(2 * ERRORS)
    np.testing.assert_allclose(sciuq.compare(ens, worse, TRUTH).to_dataarray(), 0.5)
    few = sciuq.compare(ens, worse, TRUTH, block=16)
    assert few.a_crps_ratio_lower.isnull().all()
    for other, message in (
        (ens.isel(time=slice(9)), "'time'"),
        (ens.isel(latitude=[0]), "is not on"),
    ):
        with pytest.raises(ValueError, match=message):
            sciuq.compare(ens, other, TRUTH)


def test_the_interval_covers_where_days_depend_on_one_another_only_with_blocks():
    """Each of 400 levels is a trial, whose two CRPS are alike in the long run."""
    noise = np.random.default_rng(0).normal(size=(2, 303, 400))
    crps = 5 + sum(noise[:, back:][:, :300] for back in range(4))
    coords = {"time": weather(300).time, "prediction_timedelta": [np.timedelta64(4, "D")]}
    sums = [{"a": xr.Dataset({"crps": ((*coords, "level"), x[:, None])}, coords)} for x in crps]

    def covered(**options):
        result = ratios(*sums, **options)
        return ((result.a_crps_ratio_lower < 1) & (result.a_crps_ratio_upper > 1)).mean()

    assert covered(block=1) < 0.75
    assert covered() == pytest.approx(0.95, abs=0.045)  # Four standard errors.


def test_a_group_scores_as_its_starts_alone():
    ens = ensemble(ERRORS)
    spring = sciuq.verify(ens, TRUTH, by="time.season").sel(season="MAM", drop=True)
    xr.testing.assert_allclose(spring, sciuq.verify(ens.sel(time="2001-03"), TRUTH))
    with pytest.raises(ValueError, match=r"Cannot group the starts by 'season'"):
        sciuq.verify(ens, TRUTH, by="season")


def test_levels_are_scored_apart_and_selections_are_scored_too():
    ens = xr.concat(
        [ensemble(ERRORS), ensemble(2 * ERRORS)], xr.DataArray([850, 500], dims="level")
    )
    truth = TRUTH.expand_dims(level=[500, 700, 850])
    crps = sciuq.verify(ens, truth).a_crps
    np.testing.assert_allclose(crps.sel(level=500), 2 * crps.sel(level=850))
    one = sciuq.verify(ens.isel(level=1, prediction_timedelta=0), truth).a_crps
    assert one.item() == pytest.approx(crps.sel(level=500)[0].item())
    point = sciuq.verify(ens.isel(level=0, latitude=0, longitude=0), truth).a_bias
    np.testing.assert_allclose(point, ERRORS[..., 0, 0].mean((0, 1)))


def test_ties_are_split():
    np.testing.assert_allclose(sciuq.verify(ensemble(0 * ERRORS), TRUTH).a_rank_histogram, 1 / 6)


def test_a_nan_member_is_not_skipped():
    errors = ERRORS.copy()
    errors[3, 2, 0, 1, 1] = np.nan
    with pytest.warns(DataWarning, match="NaN where there is truth"):
        scores = sciuq.verify(ensemble(errors), TRUTH, thresholds=0)
    for name, score in scores.items():
        assert score[0].isnull().all()
        assert score[1].notnull().all() or name in ("a_chance", "a_reliability")  # Empty bins.


def test_spectra_of_too_few_points_warn_at_the_callers_line():
    ens = ensemble(ERRORS[:2]).isel(longitude=slice(3))
    with pytest.warns(DataWarning, match="Spectra need a grid") as caught:
        scores = sciuq.verify(ens, TRUTH, spectra=True)
    assert "a_spectrum" not in scores
    assert caught[0].filename == __file__


def test_points_without_truth_are_left_out():
    ens = ensemble(ERRORS)
    masked = sciuq.verify(ens, TRUTH.where(TRUTH.longitude < 5))
    xr.testing.assert_allclose(masked, sciuq.verify(ens.isel(longitude=slice(3)), TRUTH))
    with pytest.warns(DataWarning, match="all NaN in 2 fields"):
        sciuq.verify(ens, TRUTH.where(TRUTH.time != TRUTH.time[9]))


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (TRUTH.isel(time=slice(91)), r"2001-04-02.*is missing"),
        (TRUTH.assign_coords(latitude=TRUTH.latitude + 0.1), "is on the grid"),
        (TRUTH.rename(a="c"), "'a' is missing"),
    ],
    ids=["short", "shifted", "renamed"],
)
def test_truth_that_does_not_line_up_is_refused(truth, message):
    with pytest.raises(ValueError, match=message):
        sciuq.verify(ensemble(ERRORS), truth)


@given(st.integers(2, 200))
def test_cell_areas_tile_the_sphere(bands):
    area = Grid.parse({"latitude": np.linspace(90, -90, bands + 1)}).area().values
    assert area[0] == pytest.approx((1 - np.cos(np.pi / bands / 2)) / 2)
    np.testing.assert_allclose(area, area[::-1])


def test_numpy_starts_no_threads_within_dasks_and_has_them_back_after():
    blas, seen = ThreadpoolController().select(threading_layer="pthreads"), set()
    if not blas:
        pytest.skip("this NumPy's BLAS has no threads of its own")

    def threads():
        return {library["num_threads"] for library in blas.info()}

    def read(block):
        seen.update(threads())
        return block

    ens = ensemble(ERRORS).chunk(time=30)
    ens["a"] = ens.a.copy(data=ens.a.data.map_blocks(read, meta=ens.a.data))
    with blas.limit(limits=2):
        sciuq.verify(ens, TRUTH)
        assert seen == {1}
        assert threads() == {2}
