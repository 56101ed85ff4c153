"""The list of steps, and the regression and the variance head within it."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest
from arrays import calibration_set, fitted, inputs_of

from sciuq.postprocess import (
    METHODS,
    AttentionSample,
    NotFitted,
    Pipeline,
    Prediction,
    fit_postprocessors,
    steps_of,
)
from sciuq.postprocess.predictors import Predictors
from sciuq.stats import Stateful, harmonics

CASES, POINTS = 300, 32


def simulated(seed):
    """The error's mean follows the season and the control, and its variance follows the control."""
    rng = np.random.default_rng(seed)
    seasons = harmonics(np.column_stack([np.arange(CASES) / 100 % 1, np.zeros(CASES)]), (0,), CASES)
    control, noise = rng.normal(size=(2, CASES, 1, POINTS))
    mean, deviation = control / 2 + seasons[:, :1, None], np.exp(0.3 * control)
    members = control[:, None] + rng.normal(size=(CASES, 4, 1, POINTS))
    inputs = inputs_of(control, seasons=seasons)
    return calibration_set(inputs, mean + deviation * noise, members=members), mean, deviation


@pytest.fixture(scope="module")
def pipeline():
    return fitted(simulated(0)[0])


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_the_regression_finds_a_known_mean_and_variance(pipeline):
    data, mean, deviation = simulated(1)
    distribution = pipeline.apply(data.inputs).distribution
    # The slopes are pooled, but in each point's own units. Its climatology, of three coefficients,
    # costs 0.5 √(3 / 300) = 0.05, and its size, known to 5%, costs 0.055: together 0.074, which
    # varies by 9% over these points. With nothing pooled, the mean would err by 0.14.
    assert rms(distribution.location - mean) < 0.074 * (1 + 4 * 0.09)
    # Four coefficients at each point would err by √(4 / 600) = 0.08; pooling must halve that.
    assert rms(np.log(distribution.moments()[:, 1] / deviation)) < 0.04


def test_out_of_range_the_regressions_fade_and_the_variance_they_removed_returns(pipeline):
    data, _, _ = simulated(1)
    distribution = pipeline.apply(data.inputs, Prediction(weight=0.0)).distribution
    np.testing.assert_array_equal(distribution.location, data.inputs.control)
    # Both are root mean squares of 9,600 errors, with relative standard errors under 0.01.
    assert rms(distribution.moments()[:, 1]) == pytest.approx(rms(data.errors), rel=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_saves_itself_and_serves_any_grid_and_a_single_pass(method):
    data, _, _ = simulated(0)
    before = fitted(data, method)
    after = Pipeline.from_state(before.state(), {kind.tag: kind for kind in steps_of(method)})
    other_grid = inputs_of(data.inputs.control[..., :5], seasons=data.inputs.seasons, pooled=True)
    for inputs in (data.inputs, other_grid):
        members = data.members[..., : len(inputs.area)]
        one, other = before.apply(inputs), after.apply(inputs)
        np.testing.assert_array_equal(one.distribution.bounds(0.9), other.distribution.bounds(0.9))
        np.testing.assert_array_equal(
            one.transform(members, inputs.area), other.transform(members, inputs.area)
        )
    assert before.apply(replace(data.inputs, single_pass=True)).transform is None


def test_a_saved_step_keeps_the_constants_that_it_was_fitted_with(pipeline):
    state = pipeline.find(Predictors).state()
    state["constants"]["feature_limit"] = 0.5
    features = Predictors.from_state(state).features(simulated(1)[0].inputs)
    assert np.abs(features.of_mean[0]).max() == 0.5


def test_the_change_since_the_start_is_taken_from_the_declared_input():
    control = np.random.default_rng(0).normal(size=(40, 2, 3))
    change = np.random.default_rng(1).normal(size=(40, 2, 3))
    inputs = inputs_of(control, given=(control - change)[:, ::-1])
    _, held_out = Predictors.fit(calibration_set(inputs, control, input_order=(1, 0)))
    expected = (change - change.mean(0)) / change.std(0)
    np.testing.assert_allclose(held_out.features.of_mean[2], expected, atol=1e-5)
    _, held_out = Predictors.fit(calibration_set(inputs, control))
    assert len(held_out.features.of_mean) == 2


def test_the_variance_head_finds_a_known_slope():
    rng = np.random.default_rng(0)
    control, noise, statistic = rng.normal(size=(3, CASES, 1, POINTS)).astype("f4")
    sample = AttentionSample(("site",), [False], statistic, np.arange(POINTS), statistic.mean(0))
    data = calibration_set(
        inputs_of(control),
        control + np.exp(0.5 * statistic) * noise,
        members=control[:, None] + rng.normal(size=(CASES, 2, 1, POINTS)),
        attention=sample,
    )
    inputs = replace(data.inputs, single_pass=True, attention=statistic)
    spread = fitted(data).apply(inputs).distribution.moments()[:, 1]
    slope = np.polyfit(statistic.ravel(), np.log(spread).ravel(), 1)[0]
    # An absolute Gaussian error varies by 0.76 of its mean: the standard error is 0.76 / √9,600.
    assert slope == pytest.approx(0.5, abs=4 * 0.008)


@dataclass(frozen=True)
class AfterTheFirstCall(Stateful):
    tag: ClassVar[str] = "late"
    call: int

    @classmethod
    def fit(cls, data):
        if not data.inputs.call:
            raise NotFitted("it is too early")
        return cls(data.inputs.call), data.held_out

    def apply(self, prediction, inputs):
        return replace(prediction, error_scale=self.call)

    def describe(self):
        return "in use"


def test_a_step_is_fitted_for_each_call_and_says_where_it_was_left_out():
    data, _, _ = simulated(0)
    rollout = [replace(data.inputs, call=call) for call in range(5)]
    calls = [replace(data, inputs=inputs) for inputs in rollout[:4]]
    pipeline = fit_postprocessors(Pipeline(), [AfterTheFirstCall], calls)
    assert [prediction.error_scale for prediction in pipeline.along(rollout)] == [1, 1, 2, 3, 3]
    assert pipeline.skipped == {"late": "at call 1: it is too early"}
    assert pipeline.steps[0].describe() == "at call 2, 3, 4: in use"
