"""How far a vector of features lies from the calibration cases'."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sciuq.calibration._setting import Folds

_MOST_AXES, _RIDGE = 64, 0.03
_FURTHEST = 1e6  # standard deviations


@dataclass(frozen=True, eq=False)
class Distance:
    """A Mahalanobis distance, over the median one of the calibration cases.

    A case lies nearer to a Gaussian that was fitted to it. So there is one Gaussian for each fold:
    a calibration case is measured by the one that never saw it, and a new case by their mean.
    """

    centre: np.ndarray
    scale: np.ndarray
    means: np.ndarray
    """``(fold, feature)``, of the standardised features."""
    axes: np.ndarray
    """``(fold, feature, axis)``: their leading principal axes."""
    variances: np.ndarray
    """``(fold, axis + 1)``: along each axis, and then along any other direction."""
    median: float = 1.0

    @classmethod
    def fit(cls, features: np.ndarray, floor: np.ndarray, folds: Folds) -> Self:
        """Fits ``(case, ...)``. A feature that hardly varies is measured in units of its ``floor``."""
        values = np.ma.masked_invalid(features.reshape(len(features), -1).astype(float))
        centre, deviation = values.mean(0).filled(0), values.std(0).filled(0)
        scale = np.maximum(deviation, np.broadcast_to(floor, features.shape[1:]).ravel() + 1e-30)
        standard = ((values - centre) / scale).filled(0)
        count = int(min(_MOST_AXES, len(centre), folds.train.sum(1).min() // 2))
        fits = [_gaussian(standard[train > 0], count) for train in folds.train[:-1]]
        means, axes, variances = (np.stack(x, dtype="f4") for x in zip(*fits, strict=True))
        fitted = cls(centre, scale, means, axes, variances)
        return replace(fitted, median=float(np.median(fitted(features, folds))))

    def __call__(self, features: np.ndarray, folds: Folds | None = None) -> np.ndarray:
        """``(case,)``. With ``folds``, the cases are the calibration's. NaN counts as usual."""
        standard = (features.reshape(len(features), -1) - self.centre) / self.scale
        offsets = np.nan_to_num(standard.clip(-_FURTHEST, _FURTHEST)) - self.means[:, None]
        along = np.square(offsets @ self.axes)
        across = np.maximum(np.square(offsets).sum(-1) - along.sum(-1), 0)
        squares = (np.dstack([along, across]) / self.variances[:, None]).sum(-1)
        logarithm = np.log(squares + 0.01) / 2
        chosen = (
            logarithm.mean(0) if folds is None else logarithm[folds.held_in, range(len(standard))]
        )
        return np.asarray(np.exp(chosen) / self.median)


def _gaussian(values: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    mean = values.mean(0)
    _, sizes, axes = np.linalg.svd(values - mean, full_matrices=False)
    variances = sizes**2 / len(values)
    rest = variances[count:].sum() / max(1, len(mean) - count)
    return mean, axes[:count].T, np.append(variances[:count], rest) + _RIDGE
