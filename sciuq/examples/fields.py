"""Random fields that are the same function of position at any resolution."""

import math
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

_WAVES = 128  # plane waves in a field


def generators(samples: int, seed: int) -> list[np.random.Generator]:
    """One for each sample, so that a sample does not depend on how many there are."""
    if samples < 1:
        raise ValueError(f"samples must be 1 or more, not {samples}.")
    return np.random.default_rng(seed).spawn(samples)


def random_field(rng: np.random.Generator, x: Any, y: Any, length: float) -> np.ndarray:
    """Unit variance, and a Gaussian correlation that falls to 0.6 at ``length``."""
    wavenumbers = rng.normal(size=(2, _WAVES)) / length
    phases = rng.uniform(0, 2 * np.pi, _WAVES)
    angles = np.multiply.outer(x, wavenumbers[0]) + np.multiply.outer(y, wavenumbers[1]) + phases
    deviation = np.sqrt(_WAVES / 2)  # Each cosine has the variance 1/2.
    return np.asarray(np.cos(angles).sum(-1) / deviation)


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], length: float) -> np.ndarray:
    """Independent periodic fields ``(day, row, column)`` of unit variance."""
    smoothed = gaussian_filter(rng.normal(size=shape), length, mode="wrap", axes=(1, 2))
    # The squared weights of a Gaussian filter in two dimensions add up to 1 / (4π length²).
    return np.asarray(smoothed * math.sqrt(4 * math.pi) * length)
