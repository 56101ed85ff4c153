"""Least squares at each grid point, shrunk as far as held-out cases ask."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from sciuq.stats.folds import Design, without_each
from sciuq.stats.smoothing import at_three_scales

POINT_RIDGE = 0.1
"""On standardised features. It only keeps a point with few cases solvable."""


class Fit(NamedTuple):
    coefficients: np.ndarray
    held_out: np.ndarray
    """``(case, point)``: each case's prediction from a fit that never saw it."""


class PointRegression:
    """A least-squares fit at each point, shrunk towards its neighbours' and the pooled one.

    A term's coefficients β are split into a pooled, a smooth and a local part:

        β = w₁ · β_pooled + w₂ · (β_smoothed − β_pooled) + w₃ · (β_local − β_smoothed)

    The weights lie between 0 and 1. They are fitted by least squares to the parts' held-out
    predictions, which is stacking (Breiman 1996, Machine Learning 24).

    Args:
        features: Each broadcasts to ``(case, point)``.
        terms: How many consecutive features make up each term, and so share their weights.
        valid: ``(case, point)``, false where there is no truth.
    """

    def __init__(
        self,
        features: Sequence[np.ndarray],
        terms: Sequence[int],
        valid: np.ndarray,
        design: Design,
    ) -> None:
        self._design = design
        self._features = [feature * valid for feature in features]
        self._weights = design.area * valid.mean(0)
        edges = np.cumsum([0, *terms])
        self._terms = [range(first, last) for first, last in itertools.pairwise(edges)]

        count = len(features)
        gram = np.empty((len(design.folds.train), valid.shape[1], count, count))
        for i, j in itertools.combinations_with_replacement(range(count), 2):
            products = design.folds.sums(self._features[i] * self._features[j])
            gram[..., i, j] = gram[..., j, i] = products
        self._inverse = np.linalg.inv(gram + POINT_RIDGE * np.eye(count))

    def fit(self, target: np.ndarray) -> Fit:
        """Coefficients ``(feature, point)``, for a target ``(case, point)``."""
        folds = self._design.folds
        moments = np.stack([folds.sums(feature * target) for feature in self._features], axis=-1)
        unshrunk = np.einsum("kpfg,kpg->kfp", self._inverse, moments)
        pooled, smoothed, local = at_three_scales(unshrunk, self._weights, self._design.shape)
        parts = list(itertools.product(self._terms, (pooled, smoothed - pooled, local - smoothed)))

        predictions = np.zeros((len(parts), *target.shape), np.float32)
        for prediction, (term, part) in zip(predictions, parts, strict=True):
            for fold, test in enumerate(folds.tests):
                for feature in term:
                    prediction[test] += self._features[feature][test] * part[fold, feature]
        weights = _stacking_weights(predictions, target, self._design)

        coefficients = np.zeros(unshrunk.shape[1:])
        for weight, (term, part) in zip(weights[-1], parts, strict=True):
            coefficients[term] += weight * part[-1, term]
        held_out = [
            np.tensordot(weights[fold], predictions[:, test], 1)
            for fold, test in enumerate(folds.tests)
        ]
        return Fit(coefficients, np.concatenate(held_out))


def _stacking_weights(predictions: np.ndarray, target: np.ndarray, design: Design) -> np.ndarray:
    """The weights in [0, 1] whose sum of predictions is nearest the target, ``(fold + 1, part)``.

    A part must first earn back the standard error of its gain, so one that helps only by chance
    gets little or no weight.
    """
    rows = np.concatenate([predictions, target[None]], dtype=np.float32)
    rows *= np.sqrt(design.area, dtype=np.float32)
    blocks = (rows[:, test].reshape(len(rows), -1) for test in design.folds.tests)
    products = np.stack([block @ block.T for block in blocks]).astype(float)

    weights = []
    for of_folds in without_each(products):
        grams, gains = of_folds[:, :-1, :-1], of_folds[:, :-1, -1]
        gram, gain = grams.sum(0), gains.sum(0)
        jitter = 1e-5 * np.trace(gram) + 1e-12
        root = np.linalg.cholesky(gram + jitter * np.eye(len(gram)))
        gradients = gains - grams @ _bounded_solution(root, gain)
        standard_error = np.sqrt(len(gains)) * gradients.std(0)
        weights.append(_bounded_solution(root, gain - standard_error))
    return np.array(weights, np.float32)


def _bounded_solution(root: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Non-negative least squares from the normal equations' Cholesky factor, cut off at 1."""
    solution, _ = nnls(root.T, np.linalg.solve(root, gain))
    return np.asarray(np.minimum(solution, 1))
