"""What `Forecaster.update` learns: a new scale from solved cases, and online steps on top of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sciuq.calibration._conformal import score_quantiles

UNIT_COVERAGE = 0.9
"""A refit measures errors in half-widths of the calibration's own bounds at this coverage."""
_WIDEST = math.log(100.0)  # that online steps may widen or narrow by
OFFSETS = np.arange(-200, 201) * _WIDEST / 100
"""Logarithms of factors on issued bounds, at which the share of misses is tabulated."""
_RATE, _STALE = 0.3, 0.25


@dataclass(frozen=True, eq=False)
class Refit:
    spread: np.ndarray
    """``(call, channel)``: the factor on each member's distance from the bounds' centre."""
    quantiles: np.ndarray
    """``(call, channel, level)``."""
    cases: int
    single: np.ndarray | None = None
    """The quantiles of a single pass, if that reads the model's attention."""

    @classmethod
    def fit(
        cls,
        members: np.ndarray,
        bounds: np.ndarray,
        truth: np.ndarray,
        area: np.ndarray,
        cases: int,
    ) -> Self:
        """Truth is ``(case, call, channel, place)``. Members and bounds have a second axis more."""
        centre, reach = bounds.mean(1, dtype=float), (bounds[:, 1] - bounds[:, 0]) / 2
        errors = np.abs(truth - centre)
        variance = np.square(members - centre[:, None]).mean(1)
        weights = np.isfinite(errors + variance + reach) * area
        # A large mesh is one case too.
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-30)
        errors, variance, reach = (np.where(weights > 0, x, 0) for x in (errors, variance, reach))
        squares, expected = ((x * weights).sum((0, 3)) + 1e-60 for x in (errors**2, variance))
        scores = errors / (reach + 1e-6 * np.sqrt(squares / len(errors))[..., None])
        quantiles = [
            score_quantiles(scores[:, call, channel], weights[:, call, channel])
            for call, channel in np.ndindex(squares.shape)
        ]
        spread = np.sqrt(squares / expected).clip(1e-6, 1e6)
        return cls(spread, np.reshape(quantiles, (*squares.shape, -1)).astype(np.float32), cases)


@dataclass(frozen=True, eq=False)
class Online:
    """Adaptive conformal inference (Gibbs and Candès, arXiv:2106.00170), on the bounds' width."""

    logarithms: np.ndarray
    """``(lead, channel)``: of the factor on spread and bounds."""
    seen: np.ndarray
    """A digest of each variable, case and lead that has had its step."""

    def factors(self, leads: Sequence[int]) -> np.ndarray:
        """``(lead, channel)``, for leads that count from 0."""
        return np.asarray(np.exp(self.logarithms[np.minimum(leads, len(self.logarithms) - 1)]))


def stepped(
    logarithms: np.ndarray, issued_at: np.ndarray, misses: np.ndarray, coverage: float, lead: int
) -> np.ndarray:
    """The logarithms of some channels' factors at one lead, after the step of one case.

    Many forecasts may have been issued at one factor. Their steps would carry it far past the right
    one, so once it has moved well away, a case counts the misses that it would have at the new one.

    Args:
        issued_at: The logarithms that the case was issued with.
        misses: ``(channel, offset)``: the share of the area outside the bounds, at each of `OFFSETS`.
        lead: From 0. A longer lead's truth comes later, so its steps are smaller.
    """
    moved = logarithms - issued_at
    offsets = np.where(np.abs(moved) > _STALE, moved, 0)
    missed = np.array([np.interp(x, OFFSETS, row) for x, row in zip(offsets, misses, strict=True)])
    step = _RATE / math.sqrt(1 + lead) * (missed - (1 - coverage))
    return np.asarray(logarithms + step).clip(-_WIDEST, _WIDEST)
