"""Member-by-member post-processing and the rescaling after it, on simulated errors and members."""

from dataclasses import replace

import numpy as np
import pytest
from arrays import calibration_set, fitted, inputs_of

from sciuq.postprocess import Prediction
from sciuq.postprocess.prediction import MemberTransform, TargetSize
from sciuq.postprocess.rescaling import PerturbationRescaling

CASES, MEMBERS, POINTS = 300, 8, 64


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("pooled", [False, True])
def test_members_held_to_a_size_keep_their_spread_when_noise_moves_their_mean(offset, pooled):
    rng = np.random.default_rng(0)
    size = np.exp(0.6 * rng.normal(size=(CASES, 1, 1)))
    control, errors = rng.normal(size=(2, CASES, 1, POINTS))
    members = control[:, None] + offset + rng.normal(size=(CASES, MEMBERS, 1, POINTS))
    inputs, start = inputs_of(control, rng.normal(size=control.shape)), Prediction(error_scale=size)

    pipeline = fitted(
        calibration_set(inputs, control + size * errors, members=members, held_out=start)
    )
    transform = pipeline.apply(replace(inputs, pooled=pooled), start).transform

    perturbations = (transform(members, inputs.area) - control[:, None]) / size[:, None]
    rescaling = pipeline.find(PerturbationRescaling)
    assert (rescaling.exponent, rescaling.mean_moved) == (1, bool(offset))
    # The errors' mean and deviation, from 19,200 values, are each known to within 0.01.
    assert perturbations.mean() == pytest.approx(0, abs=0.04)
    assert perturbations.std() == pytest.approx(1, abs=0.04)


def test_a_known_bias_and_inflation_are_found():
    rng = np.random.default_rng(1)
    control, errors = rng.normal(size=(2, CASES, 1, POINTS))
    members = control[:, None] + 0.5 * rng.normal(size=(CASES, MEMBERS, 1, POINTS))
    truth = 3 + 0.6 * control + 2 * errors
    pipeline = fitted(calibration_set(inputs_of(control), truth, members=members))

    new = rng.normal(size=(CASES, 1, POINTS))
    transform = pipeline.apply(inputs_of(new)).transform
    # A bias this large is fitted at each point, to within 2 / √300 = 0.115. The root mean square of
    # 64 such errors varies by 9%.
    assert np.sqrt(np.mean((transform.centre - 3 - 0.6 * new) ** 2)) < 0.115 * (1 + 4 * 0.09)
    # A deviation from so many values has a relative standard error of 0.005.
    assert transform.inflation.mean() == pytest.approx(2 / 0.5, rel=0.02)


def test_white_noise_gains_the_spread_of_an_error_in_the_area_mean():
    rng = np.random.default_rng(2)
    control, errors = rng.normal(size=(2, CASES, 1, POINTS))
    truth = control + errors + 0.5 * rng.normal(size=(CASES, 1, 1))
    members = control[:, None] + rng.normal(size=(CASES, MEMBERS, 1, POINTS))
    inputs = inputs_of(control)
    transform = fitted(calibration_set(inputs, truth, members=members)).apply(inputs).transform

    of_area = transform(members, inputs.area).mean(-1).std(1, ddof=1)
    # Unchanged it would be 0.14. From 300 cases, a deviation has a relative standard error of 0.04.
    assert np.sqrt(np.mean(of_area**2)) == pytest.approx(np.sqrt(0.25 + 1 / POINTS), rel=0.16)


def test_the_transform_follows_its_formula():
    control, area = np.zeros((1, 1, 2)), np.array([0.5, 0.5])
    target = TargetSize(size=np.array([[20.0]]), exponent=np.array([[0.5]]))
    transform = MemberTransform(control, control + 100, control + 5, np.ones((1, 2)), target, 3.0)
    # p = (5, 5), whose mean and root mean square are 5: 100 + 3 × √(20 / 5) × (5 + 5).
    np.testing.assert_allclose(transform(np.ones((1, 1, 1, 2)), area), 160)
