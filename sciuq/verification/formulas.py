"""The scoring rules, on arrays. Members are ``(case, member, point)``, and the truth ``(case, point)``.

Below, ``x₁ … x_M`` are the members and ``y`` is the truth.
"""

import math

import numpy as np
import xarray as xr
from scipy.special import ndtr
from scores import continuous, probability

_LEAST_SPREAD = 1e-150  # To divide by, where a Gaussian has none.
_FARTHEST = 40  # standard deviations, beyond which a Gaussian's tail is 0 in float64


def fair_crps(members: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """``Σᵢ |xᵢ − y| / M − Σᵢⱼ |xᵢ − xⱼ| / (2M(M − 1))``, at each point (Ferro 2014).

    Its expectation is the CRPS of the distribution that the members are drawn from, for any ``M``.
    """
    return _crps(members, truth, fair=True)


def sample_crps(sample: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """``Σᵢ |xᵢ − y| / M − Σᵢⱼ |xᵢ − xⱼ| / (2M²)``: of values that are not draws, but the distribution."""
    return _crps(sample, truth, fair=False)


def tail_crps(sample: np.ndarray, truth: np.ndarray, threshold: float, fair: bool) -> np.ndarray:
    """``∫ (F(z) − 1{y ≤ z})² dz`` from the threshold up: the threshold-weighted CRPS.

    It is the CRPS of ``max(x, threshold)`` against ``max(y, threshold)``.
    """
    return _crps(np.maximum(sample, threshold), np.maximum(truth, threshold), fair)


def _crps(sample: np.ndarray, truth: np.ndarray, fair: bool) -> np.ndarray:
    """With the errors sorted, ``Σᵢⱼ |xᵢ − xⱼ| = 2 Σᵢ (2i − M − 1) x₍ᵢ₎``. A NaN among them gives NaN.

    `scores` gives the same values, but takes several times as long.
    """
    size = sample.shape[1]
    errors = np.subtract(sample.mT, truth[..., None], order="C")
    errors.sort()
    rows = errors.reshape(-1, size)
    between = rows @ (2.0 * np.arange(size) + 1 - size) / (size * (size - fair))
    from_truth = np.abs(rows, out=rows) @ np.ones(size) / size
    return np.asarray(from_truth - between).reshape(truth.shape)


def gaussian_crps(error: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """``σ (z (2Φ(z) − 1) + 2φ(z) − 1/√π)``, with ``z = error / σ`` (Gneiting and Raftery 2007).

    With no spread it is the absolute error.
    """
    z = (error / np.maximum(spread, _LEAST_SPREAD)).clip(-_FARTHEST, _FARTHEST)
    density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return np.asarray(error * (2 * ndtr(z) - 1) + spread * (2 * density - 1 / math.sqrt(math.pi)))


def gaussian_tail_crps(
    mean: np.ndarray, spread: np.ndarray, truth: np.ndarray, threshold: float
) -> np.ndarray:
    """`tail_crps` of a Gaussian: its CRPS against ``max(y, threshold)``, less ``∫ F²`` below that.

    The integral is ``σ (z Φ(z)² + 2 φ(z) Φ(z) − Φ(√2 z) / √π)``, with ``z = (threshold − μ) / σ``.
    """
    whole = gaussian_crps(mean - np.maximum(truth, threshold), spread)
    gap = threshold - mean
    z = (gap / np.maximum(spread, _LEAST_SPREAD)).clip(-_FARTHEST, _FARTHEST)
    density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    remainder = 2 * density * ndtr(z) - ndtr(math.sqrt(2) * z) / math.sqrt(math.pi)
    below = gap * ndtr(z) ** 2 + spread * remainder
    return np.asarray(np.maximum(whole - below, 0))  # Rounding can take the difference below 0.


def quantile_score(quantile: np.ndarray, truth: np.ndarray, level: float) -> np.ndarray:
    """``(1{y < q} − level) (q − y)``, at each point: the pinball loss."""
    loss = continuous.quantile_score(
        _labelled(quantile), _labelled(truth), level, preserve_dims="all"
    )
    return np.asarray(loss.values)


def fair_energy_score(products: np.ndarray) -> np.ndarray:
    """``Σᵢ ‖xᵢ − y‖ / M − Σᵢⱼ ‖xᵢ − xⱼ‖ / (2M(M − 1))``, for each case.

    It is the energy score of Gneiting and Raftery (2007), over distinct members as in `fair_crps`.

    Args:
        products: ``(case, member, member)``: the inner products of the errors ``xᵢ − y``. They add
            over parts of a field, as distances do not.
    """
    count = products.shape[1]
    squares = np.diagonal(products, axis1=1, axis2=2)
    squared_distances = squares[:, None] + squares[..., None] - 2 * products
    distances = np.sqrt(np.maximum(squared_distances, 0))
    from_truth = np.sqrt(squares).mean(1)
    between_members = distances.sum((1, 2)) / (2 * count * (count - 1))
    return np.asarray(from_truth - between_members)


def fair_variogram_score(differences: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """``(ḡ − √|y − y'|)² − s² / M``, for each pair of points.

    ``ḡ`` and ``s²`` are the mean and the variance of the members' ``√|xᵢ − xᵢ'|``. The first term is
    the variogram score of order 0.5 (Scheuerer and Hamill 2015). The second is what sampling ``M``
    members adds to its expectation.

    Args:
        differences: ``(case, member, pair)``: between the two points. ``observed`` is the truth's.
    """
    count = differences.shape[1]
    misses = np.abs(differences)
    np.sqrt(misses, out=misses)
    misses -= np.sqrt(np.abs(observed)).astype(misses.dtype)[:, None]
    squares = np.einsum("cmp,cmp->cp", misses, misses)
    return np.asarray((misses.sum(1).astype(float) ** 2 - squares) / (count * (count - 1)))


def interval_score(
    lower: np.ndarray, upper: np.ndarray, truth: np.ndarray, coverage: float
) -> np.ndarray:
    """``(u − l) + 2 (max(l − y, 0) + max(y − u, 0)) / (1 − coverage)`` (Gneiting and Raftery 2007)."""
    miss = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return np.asarray(upper - lower + 2 * miss / (1 - coverage))


def fair_brier_score(reached: np.ndarray, happened: np.ndarray) -> np.ndarray:
    """``(p − o)² − p (1 − p) / (M − 1)``, at each point (Ferro 2014).

    ``p`` is the share of the members that reached a threshold, and ``o`` is 1 if the truth did.
    """
    share = reached.mean(1)
    return np.asarray((share - happened) ** 2 - share * (1 - share) / (reached.shape[1] - 1))


def brier_score(chance: np.ndarray, happened: np.ndarray) -> np.ndarray:
    """``(p − o)²``, at each point, for a chance ``p`` that is no estimate from members (Brier 1950)."""
    truth = _labelled(happened.astype(float))
    brier = probability.brier_score(_labelled(chance), truth, preserve_dims="all", check_args=False)
    return np.asarray(brier.values)


def gaussian_chance(mean: np.ndarray, spread: np.ndarray, threshold: float) -> np.ndarray:
    """``Φ((μ − threshold) / σ)``: of a value at or above the threshold."""
    z = (mean - threshold) / np.maximum(spread, _LEAST_SPREAD)
    return np.asarray(ndtr(z))


def rank_counts(
    members: np.ndarray, truth: np.ndarray, weights: np.ndarray, tie: np.ndarray | float
) -> np.ndarray:
    """``(case, rank)``: the weight of the points at which the truth has each rank (Hamill 2001).

    A truth that ties with ``k`` members is shared among ``k + 1`` ranks. `scores` gives only
    normalised counts, which do not add.

    Args:
        tie: How far from the truth a member may lie, and tie with it.
    """
    below = (members < (truth - tie)[:, None]).sum(1)
    tied = (members <= (truth + tie)[:, None]).sum(1) - below
    shares = weights / (tied + 1)
    ranks = members.shape[1] + 1
    lowest = (
        below + ranks * np.arange(len(truth))[:, None]
    )  # Each case has a run of bins to itself.
    counts = np.bincount(lowest.ravel(), shares.ravel(), ranks * len(truth))
    for step in range(1, tied.max(initial=0) + 1):
        reaches = tied >= step
        counts += np.bincount(lowest[reaches] + step, shares[reaches], len(counts))
    return counts.reshape(-1, ranks)


def without_nan(values: np.ndarray) -> np.ndarray:
    """For what would skip a NaN or warn of it. Its results are masked afterwards."""
    return np.where(np.isnan(values), 0, values)


def _labelled(values: np.ndarray) -> xr.DataArray:
    return xr.DataArray(values, dims=("case", "point"))
