"""The continuous ranked probability score, on plain arrays, for the fits that minimise it."""

import math

import numpy as np
from scipy.special import ndtr


def fair_crps(errors: np.ndarray) -> np.ndarray:
    """``E|X − y| − E|X − X'| / 2`` over distinct members (Ferro 2014, QJRMS 140).

    Args:
        errors: ``(case, member, ...)``: each member less the truth.
    """
    count = errors.shape[1]
    # The sum over pairs is a weighted sum of the sorted members.
    weights = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    half_distance = np.tensordot(np.sort(errors, axis=1), weights, (1, 0))
    return np.asarray(np.abs(errors).mean(1) - half_distance)


def gaussian_crps(
    error: np.ndarray, deviation: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The CRPS of N(μ, σ²), and its derivatives by μ and by σ (Gneiting et al. 2005, MWR 133).

        CRPS = σ · (z (2Φ(z) − 1) + 2φ(z) − 1/√π),   z = (μ − y) / σ

    Args:
        error: μ − y.
    """
    z = error / deviation
    by_mean = 2 * ndtr(z) - 1
    by_deviation = math.sqrt(2 / math.pi) * np.exp(-(z**2) / 2) - 1 / math.sqrt(math.pi)
    return error * by_mean + deviation * by_deviation, by_mean, by_deviation
