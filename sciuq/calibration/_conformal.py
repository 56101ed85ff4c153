"""Conformal quantiles, pooled over places, with a margin that is counted in cases.

The places of one case err together, so it is cases that are exchangeable. Taking the quantile at
``coverage · (n + 1) / n`` is conformal risk control, with a case's share of missed area as its loss.
"""

import math
import numbers

import numpy as np

_LEVELS = 2000


def score_quantiles(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A table of the weighted quantiles of held-out scores."""
    levels = np.linspace(0, 1, _LEVELS + 1)
    kept = weights > 0
    return np.asarray(
        np.quantile(scores[kept], levels, weights=weights[kept], method="inverted_cdf")
    )


def quantile_for(table: np.ndarray, coverage: float, cases: int) -> np.ndarray:
    levels = table.shape[-1] - 1
    return table[..., min(levels, math.ceil(levels * coverage * (cases + 1) / cases))]


def check_coverage(coverage: float, cases: int) -> None:
    if not isinstance(coverage, numbers.Real) or not 0 < coverage < 1:
        raise ValueError(f"coverage is a fraction between 0 and 1, such as 0.9, not {coverage!r}.")
    needed = math.ceil(coverage / (1 - coverage) - 1e-9)
    if cases < needed:
        raise ValueError(
            f"Too few cases for a coverage of {coverage}: it takes {needed}, and the calibration "
            f"had {cases}. Calibrate on more, or ask for at most "
            f"{math.floor(1000 * cases / (cases + 1)) / 1000}."
        )
