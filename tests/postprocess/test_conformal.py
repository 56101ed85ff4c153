"""Conformal quantiles, against ranks that can be counted by hand and against their guarantee."""

from dataclasses import replace

import numpy as np
import pytest
from arrays import calibration_set, inputs_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, truncnorm

from sciuq.postprocess import (
    AdaptiveConformal,
    Pipeline,
    Prediction,
    Recalibration,
    check_coverage,
    conformal_threshold,
    fit_postprocessors,
    tabulated_misses,
)
from sciuq.postprocess.conformal import Conformal, score_tables
from sciuq.postprocess.distribution import Distribution, Scores
from sciuq.postprocess.mbm import MemberByMember
from sciuq.postprocess.regression import ErrorRegression
from sciuq.stats import Design


def half_width_of(distribution, coverage):
    lower, upper = distribution.bounds(coverage).swapaxes(0, 1)
    return (upper - lower) / 2


def distribution_of(scores, area=None):
    """For scores ``(case, point)`` about zero, on a scale of 1."""
    design = Design.independent(len(scores), scores.shape[1:])
    design = design if area is None else replace(design, area=np.array(area))
    tables = score_tables(Scores(scores[:, None], np.zeros_like(scores[:, None], int)), design)
    return Distribution(np.zeros((1, 1, 1)), np.ones((1, 1, 1)), len(scores), tables)


def half_width(sizes, coverage, area=None):
    """Of errors with these sizes, each as often positive as negative."""
    area = None if area is None else np.tile(area, 2) / 2
    return half_width_of(distribution_of(np.hstack([sizes, -sizes]), area), coverage).item()


@pytest.mark.parametrize(("cases", "coverage", "rank"), [(9, 0.9, 9), (50, 0.9, 46), (30, 0.5, 16)])
def test_one_point_gets_the_rank_of_split_conformal_prediction(cases, coverage, rank):
    """That is ⌈coverage · (n + 1)⌉."""
    assert half_width(np.arange(1.0, cases + 1)[:, None], coverage) == rank


def test_points_count_by_their_area_and_missing_ones_not_at_all():
    scores = np.tile([1.0, 5.0, np.nan], (99, 1))
    assert half_width(scores, 0.8, [0.45, 0.05, 0.5]) == 1
    assert half_width(scores, 0.8, [0.35, 0.15, 0.5]) == 5


def test_the_coverage_is_at_least_that_asked_for_when_points_err_together():
    rng, trials = np.random.default_rng(0), 400
    widths = [half_width(np.repeat(rng.random((12, 1)), 5, axis=1), 0.8) for _ in range(trials)]
    # Scores are uniform, so a width is its own coverage: the 11th of 12 has a mean of 11 / 13 and
    # a deviation of 0.096.
    assert np.mean(widths) == pytest.approx(11 / 13, abs=4 * 0.096 / np.sqrt(trials))


@given(st.floats(0.01, 0.99), st.floats(0.01, 0.99))
def test_more_coverage_is_never_narrower(one, other):
    scores = np.random.default_rng(0).exponential(size=(100, 3))
    assert half_width(scores, min(one, other)) <= half_width(scores, max(one, other))


def test_a_threshold_counts_runs_and_not_their_starts():
    values, runs = np.arange(40.0), np.repeat(np.arange(20), 2)
    assert conformal_threshold(values, runs, 0.1) == 37  # The 19th of 20 maxima.
    assert conformal_threshold(values, runs, 0) == 39


def test_a_coverage_needs_enough_cases():
    check_coverage(0.9, 9)
    with pytest.raises(ValueError, match="it takes 9, and the calibration had 8"):
        check_coverage(0.9, 8)


def test_left_alone_a_distribution_is_gaussian():
    distribution = Distribution(np.zeros((1, 1, 1)), np.full((1, 1, 1), 2.0), cases=10**9)
    # Each half of the table has 1,000 steps, and half a step at 90% is 0.0025 deviations.
    assert half_width_of(distribution, 0.9).item() == pytest.approx(2 * 1.6449, abs=2 * 0.003)
    edge = norm.isf(1 / 2002)  # The moments leave out the table's ends.
    assert distribution.moments()[:, 1].item() == pytest.approx(
        2 * truncnorm.std(-edge, edge), 1e-3
    )


def laplace_set(seed, scale, cases=200):
    rng = np.random.default_rng(seed)
    control = rng.normal(size=(cases, 1, 50))
    members = control[:, None] + rng.normal(size=(cases, 4, 1, 50))
    truth = control + rng.laplace(0, scale, control.shape)
    return calibration_set(inputs_of(control, pooled=True), truth, members=members)


@pytest.fixture(scope="module")
def pipeline():
    steps = [ErrorRegression, Conformal, MemberByMember]
    return fit_postprocessors(Pipeline(), steps, [laplace_set(0, 1)], by_point=False)


def test_bounds_follow_the_errors_own_tail(pipeline):
    distribution = pipeline.apply(laplace_set(1, 1).inputs).distribution
    # A Gaussian would give 3.35. The quantile of 10,000 scores at 98.5% has a standard error of 0.08.
    expected = -np.log(1 - 0.98 * 201 / 200)
    assert half_width_of(distribution, 0.98).mean() == pytest.approx(expected, abs=4 * 0.08)


def test_recalibration_finds_how_much_the_errors_have_grown(pipeline):
    new = laplace_set(2, 3)
    step = Recalibration.fit(pipeline, [new])
    distribution = pipeline.then(step).apply(new.inputs).distribution
    earlier = pipeline.apply(new.inputs).distribution
    # The deviation of 10,000 Laplace errors has a relative standard error of 0.011, and two are used.
    growth = distribution.moments()[:, 1] / earlier.moments()[:, 1]
    assert growth.mean() == pytest.approx(3, rel=4 * 0.016)
    lower, upper = distribution.bounds(0.9).swapaxes(0, 1)
    inside = (lower <= new.truth) & (new.truth <= upper)
    assert inside.mean() == pytest.approx(0.9 * 201 / 200, abs=1 / 1000)  # One step of the table.


def test_an_online_step_follows_its_formula():
    bound = np.ones((1, 4))
    bounds, truth = np.stack([-bound, bound]), np.array([[0.0, 1.0, 2.0, -3.0]])
    misses = tabulated_misses(bounds, truth, bound, np.ones(bounds.shape, bool), whole=False)
    online = AdaptiveConformal.start(1)
    stepped = online.stepped(np.zeros(1), np.zeros(1), misses, coverage=0.9, lead=3)
    assert stepped.item() == pytest.approx(0.3 / 2 * (0.5 - 0.1))
    # At 2.5 times the width that it was issued with, the case would miss one point in four.
    wider = online.stepped(np.log([2.5]), np.zeros(1), misses, coverage=0.9, lead=0)
    assert wider.item() == pytest.approx(np.log(2.5) + 0.3 * (0.25 - 0.1))


def test_online_factors_go_by_lead():
    online = AdaptiveConformal.from_state(
        AdaptiveConformal.start(1).state() | {"log_factors": np.log([[1.0], [2.0], [3.0]])}
    )
    ones = np.ones((1, 1, 4))
    inputs = inputs_of(ones, shape=(2, 2), call=1)  # Leads 3 and 4, at two points.
    result = online.apply(Prediction(distribution=Distribution(ones, ones, 10)), inputs)
    np.testing.assert_allclose(result.distribution.scale, 3)
