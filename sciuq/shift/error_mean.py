"""The mean of a regime's error: an average of ridge regressions, on ever more of the `basis`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sciuq.stats import first_near_best, nonzero


@dataclass(frozen=True)
class Constants:
    penalties: tuple[float, ...] = (
        1e3,
        10.0,
        3.0,
        1.0,
        0.3,
        0.1,
        0.03,
        0.01,
        3e-3,
        1e-3,
        1e-4,
        1e-5,
    )
    caution: float = 0.5
    """In standard errors: the strongest penalty so near to the best is taken."""
    sharpness: float = 10.0
    """A regression's weight falls as this power of its held-out error."""


CONSTANTS = Constants()


def mean_slopes(
    x: np.ndarray, errors: np.ndarray, weights: np.ndarray, folds: np.ndarray, ends: Sequence[int]
) -> np.ndarray:
    """``(fold + 1, term)``: without each fold, and then with all. The weights add up to 1.

    Args:
        x: ``(point, term)``. Each regression takes the terms before one of the ``ends``.
        folds: For each point.
    """
    unit = np.sqrt(weights @ x**2)
    unit[unit < 1e-5] = np.inf  # The fields are standardised, so this is rounding.
    x, tests = x / unit, [folds == fold for fold in range(folds.max() + 1)]
    own = [(x[test].T * weights[test]) @ np.column_stack([x[test], errors[test]]) for test in tests]
    total = np.sum(own, axis=0)
    moments = np.array([*(total - part for part in own), total])

    slopes, losses = np.zeros((len(ends), len(moments), len(unit))), []
    for index, end in enumerate(ends):
        variances, axes = np.linalg.eigh(moments[:, :end, :end])
        along = axes.mT @ moments[:, :end, -1:]
        by_penalty = axes @ (along / (variances[..., None] + CONSTANTS.penalties))
        by_fold = [
            weights[test] @ np.abs(errors[test, None] - x[test, :end] @ fit)
            for test, fit in zip(tests, by_penalty, strict=False)
        ]
        chosen = first_near_best(np.array(by_fold), CONSTANTS.caution)
        slopes[index, :, :end] = by_penalty[..., chosen]
        losses.append(nonzero(np.sum(by_fold, axis=0)[chosen]))
    shares = (min(losses) / np.array(losses)) ** CONSTANTS.sharpness
    return np.asarray(np.tensordot(shares / shares.sum(), slopes, 1) / unit)
