"""Guards for sizes that may be zero and for values that are missing, and standardised features."""

from typing import Any

import numpy as np

_TINY = 1e-30  # Far below any physical size, and still a float32.


def nonzero(size: Any) -> Any:
    """A size that is safe to divide by, or to take the logarithm of. It takes tensors too."""
    return size + _TINY


def nonzero_variance(variance: Any) -> Any:
    """`nonzero` for the square of a size, in float64."""
    return variance + _TINY**2


def masked_like(values: Any, like: Any) -> Any:
    """The values, broadcast against ``like`` and NaN wherever that is. Lazy arrays stay lazy."""
    return values + 0 * like


def standardised(
    values: np.ndarray, mean: np.ndarray | float, deviation: np.ndarray, limit: float
) -> np.ndarray:
    """``(values − mean) / deviation``, cut off at ``±limit``.

    A missing value counts as the mean. An infinite deviation switches a feature off.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        scores: np.ndarray = (values - mean) / deviation
    scores[np.isnan(scores)] = 0
    return scores.clip(-limit, limit, out=scores)
