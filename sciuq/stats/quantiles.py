"""Distributions that are kept as a table of their quantiles, at evenly spaced levels from 0 to 1.

A table has an even number of entries, so that a symmetric one is two mirrored halves.
"""

import numpy as np
from scipy.special import ndtr

TABLE_SIZE = 2002
TAIL_LEVELS = ndtr(np.linspace(-3.1, 3.1, 41))
"""Levels that crowd into the tails, but stop short of a table's ends, which are single values."""


def table_levels(size: int = TABLE_SIZE) -> np.ndarray:
    return np.linspace(0, 1, size)


def inner_levels(size: int = TABLE_SIZE) -> np.ndarray:
    """Those at which to tabulate a distribution whose quantiles at 0 and 1 are infinite."""
    return (np.arange(size) + 0.5) / size


def tabulated(values: np.ndarray, weights: np.ndarray, size: int = TABLE_SIZE) -> np.ndarray:
    """The weighted quantiles of some values, without interpolation."""
    levels = table_levels(size)
    return np.asarray(np.quantile(values, levels, weights=weights, method="inverted_cdf"))


def mirrored(sizes: np.ndarray) -> np.ndarray:
    """The table of a symmetric distribution, from that of its absolute value."""
    return np.concatenate([-sizes[..., ::-1], sizes], axis=-1)


def quantile_function(table: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.asarray(np.interp(levels, table_levels(len(table)), table))


def distribution_function(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.asarray(np.interp(values, table, table_levels(len(table))))


def quadrature(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Levels and weights for an integral over the levels. They crowd into the tails."""
    edges = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    return (edges[:-1] + edges[1:]) / 2, np.diff(edges)


def quantile_map(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots for `np.interp` that take one set of quantiles to another, and go on straight beyond."""
    middle, far = len(source) // 2, 1e12
    before = source[[0, -1]] - source[middle]
    after = target[[0, -1]] - target[middle]
    slopes = np.divide(after, before, np.ones(2), where=before != 0)
    return (
        np.concatenate([[source[0] - far], source, [source[-1] + far]]),
        np.concatenate([[target[0] - far * slopes[0]], target, [target[-1] + far * slopes[1]]]),
    )
