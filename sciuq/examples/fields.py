"""Random fields that are the same function of position at any resolution."""

from typing import Any

import numpy as np


def generators(samples: int, seed: int) -> list[np.random.Generator]:
    """One for each sample, so that a sample does not depend on how many there are."""
    if samples < 1:
        raise ValueError(f"samples must be 1 or more, not {samples}.")
    return np.random.default_rng(seed).spawn(samples)


def random_field(rng: np.random.Generator, x: Any, y: Any, length: float) -> np.ndarray:
    """Unit variance, and a Gaussian correlation that falls to 0.6 at ``length``."""
    waves, phases = rng.normal(size=(2, 128)) / length, rng.uniform(0, 2 * np.pi, 128)
    angles = np.multiply.outer(x, waves[0]) + np.multiply.outer(y, waves[1]) + phases
    return np.asarray(np.cos(angles).sum(-1) / 8)
