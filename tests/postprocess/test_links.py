"""The link between a bounded variable and its latent one, and how its bounds are found."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sciuq.postprocess.links import Bound, Link
from sciuq.postprocess.support import support_of

LATENT = np.linspace(-3, 9, 1201) + 1e-4
SIDES = [(Bound(0.0, 0.1, 0.5), None), (None, Bound(5.0)), (Bound(1.0), Bound(4.0, 0.2, 0.1))]
links = st.builds(
    lambda sides, power: Link(*sides, 3.0, power),
    st.sampled_from(SIDES),
    st.sampled_from([1, 2, 4]),
)


@given(links)
def test_a_link_rises_and_stays_within_its_bounds(link):
    values = link.physical(LATENT)
    assert (np.diff(values) >= 0).all()
    for bound, inwards in link.sides:
        distances = inwards * (values - bound.value)
        assert distances.min() == 0
        assert distances[distances > 0].min() >= bound.gap - 1e-12


@given(links, st.floats(-1, 6))
def test_a_threshold_parts_the_latent_values_as_it_parts_the_physical_ones(link, threshold):
    np.testing.assert_array_equal(
        link.threshold(threshold) <= LATENT, link.physical(LATENT) >= threshold
    )


@given(links)
def test_the_slope_is_the_derivative_and_the_latent_value_is_the_inverse(link):
    values, slopes = link.with_slope(LATENT)
    above, below = (link.with_slope(LATENT + step)[0] for step in (1e-6, -1e-6))
    np.testing.assert_allclose(slopes, (above - below) / 2e-6, atol=1e-6)
    is_free = slopes > 1e-2
    np.testing.assert_allclose(link.latent(values)[is_free], LATENT[is_free], atol=1e-6)


def bounds_of(truth, limits=(-np.inf, np.inf)):
    link = support_of(truth, np.full(truth.shape, truth.mean()), truth.std(), np.array(limits))
    return [bound.value for bound, _ in link.sides] if link else []


NORMAL = np.random.default_rng(0).normal(size=(200, 20))


@pytest.mark.parametrize(
    ("truth", "bounds"),
    [
        pytest.param(NORMAL, [], id="Gaussian"),
        pytest.param(280 + 5 * NORMAL, [], id="positive, but far from zero"),
        pytest.param(np.round(NORMAL[:, :2] + 9), [], id="rounded"),
        pytest.param(np.repeat(NORMAL[:10, :2], 10, axis=0), [], id="overlapping cases"),
        pytest.param(np.maximum(NORMAL, 0), [0], id="rain"),
        pytest.param(np.floor(np.exp(NORMAL + 1)), [0], id="counts"),
        pytest.param(np.exp(NORMAL + 3), [0], id="a concentration"),
        pytest.param(np.maximum(NORMAL + 272, 271.35), [271.35], id="freezing sea water"),
        pytest.param((50 + 40 * NORMAL).clip(0, 100), [0, 100], id="cloud cover"),
        pytest.param(1 / (1 + np.exp(2 * NORMAL)), [0, 1], id="a fraction"),
    ],
)
def test_bounds_are_found_where_they_are_and_nowhere_else(truth, bounds):
    assert bounds_of(truth) == bounds


def test_a_limit_is_a_bound_only_if_it_matters():
    assert bounds_of(NORMAL, (-1, 50)) == [-1]
