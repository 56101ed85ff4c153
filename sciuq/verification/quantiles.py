"""A whole distribution from its quantiles, for a forecast that has no members."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

SAMPLE_SIZE = 100
"""How many evenly spaced quantiles stand for a distribution."""
_FEWEST = 3  # quantiles, that describe a distribution
_WIDEST_TAIL = 0.251  # of chance, that they may leave at either end
_WIDEST_GAP = 0.251  # between the levels of quantiles that describe one closely
_WIDEST_CLOSE_TAIL = 0.101  # that those may leave


def are_enough(levels: Sequence[float]) -> bool:
    """Whether quantiles at these rising levels describe a whole distribution, if only roughly."""
    return len(levels) >= _FEWEST and max(levels[0], 1 - levels[-1]) <= _WIDEST_TAIL


def are_close(levels: Sequence[float]) -> bool:
    """Whether they describe it closely, as 0.1, 0.25, 0.5, 0.75 and 0.9 do."""
    if not are_enough(levels):
        return False
    tail = max(levels[0], 1 - levels[-1])
    return bool(tail <= _WIDEST_CLOSE_TAIL and np.diff(levels).max() <= _WIDEST_GAP)


def even_sample(quantiles: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """The quantiles at ``(i − ½) / n``, for ``i`` from 1 to ``n``, as ``(case, n, point)``.

    They are linear in ``Φ⁻¹(level)`` between the given ones, and the outermost lines run on. That
    is exact for a Gaussian, and keeps a mass wherever neighbouring quantiles are equal.

    Args:
        quantiles: ``(case, level, point)``.
    """
    given = ndtri(levels)
    wanted = ndtri((np.arange(SAMPLE_SIZE) + 0.5) / SAMPLE_SIZE)
    left = (np.searchsorted(given, wanted) - 1).clip(0, len(given) - 2)
    along = (wanted - given[left]) / np.diff(given)[left]
    rise = np.diff(quantiles, axis=1)[:, left]
    return np.asarray(quantiles[:, left] + along[:, None] * rise)
