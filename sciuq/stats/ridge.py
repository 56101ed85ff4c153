"""Ridge regression of many targets on the same features, with a cross-validated penalty."""

import math

import numpy as np

from sciuq.stats.folds import Folds, best_without_each
from sciuq.stats.regression import Fit

PENALTIES = (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.1)
"""For each feature. An infinite one, which gives no regression at all, is tried too."""


class Ridge:
    """``β = (XᵀX + λ p I)⁻¹ Xᵀy``, for ``p`` features (Hoerl and Kennard 1970, Technometrics 12).

    One λ serves all the targets. Each fold is predicted with the λ that the other folds chose.

    Args:
        features: ``(case, feature)``, centred.
    """

    def __init__(self, features: np.ndarray, folds: Folds) -> None:
        self._features, self._folds = features, folds
        self._eigen = [np.linalg.eigh(features.T * train @ features) for train in folds.train]

    def fit(self, targets: np.ndarray, weights: np.ndarray) -> Fit:
        """Coefficients ``(feature, target)``, which are zero unless they win on held-out cases.

        Args:
            weights: Of each target, in the choice of λ.
        """
        count, tests = self._features.shape[1], self._folds.tests
        if not count:
            return Fit(np.zeros((0, targets.shape[1])), np.zeros_like(targets))
        rotated = [self._features @ eigen.eigenvectors for eigen in self._eigen]
        moments = [
            features.T * train @ targets
            for features, train in zip(rotated, self._folds.train, strict=True)
        ]

        def solve(fold: int, penalty: float) -> np.ndarray:
            """In the fold's own eigenvectors."""
            divisors = self._eigen[fold].eigenvalues + penalty * count
            return np.asarray(moments[fold] / divisors[:, None])

        def predict(fold: int, penalty: float) -> np.ndarray:
            return np.asarray(rotated[fold][tests[fold]] @ solve(fold, penalty))

        def loss(fold: int, penalty: float) -> float:
            residuals = targets[tests[fold]] - predict(fold, penalty)
            return float(np.square(residuals).sum(0) @ weights)

        penalties = (math.inf, *PENALTIES)
        losses = [[loss(fold, penalty) for penalty in penalties] for fold in range(len(tests))]
        *of_folds, final = (penalties[choice] for choice in best_without_each(np.array(losses)))
        held_out = [predict(fold, penalty) for fold, penalty in enumerate(of_folds)]
        return Fit(self._eigen[-1].eigenvectors @ solve(-1, final), np.concatenate(held_out))
