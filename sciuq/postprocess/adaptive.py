"""Adaptive conformal inference (Gibbs and Candès, arXiv:2106.00170), applied to the bounds' width.

log factor += rate / √lead · (share of the area missed − (1 − coverage))
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from sciuq.postprocess.inputs import PredictorInputs
from sciuq.postprocess.prediction import Prediction
from sciuq.stats import Stateful


@dataclass(frozen=True)
class Constants:
    rate: float = 0.3
    largest_factor: float = 100.0
    """That the steps may widen or narrow by."""
    stale: float = 0.25
    """How far the log factor may move from a case's own before its misses are counted anew."""


CONSTANTS = Constants()

_OFFSETS = np.arange(-200, 201) * math.log(CONSTANTS.largest_factor) / 100
"""Logarithms of factors on issued bounds, at which the share of misses is tabulated."""


@dataclass(frozen=True, eq=False)
class AdaptiveConformal(Stateful):
    tag: ClassVar[str] = "adaptive_conformal"

    log_factors: np.ndarray
    """``(lead, channel)``: on the spread and the bounds."""
    seen: np.ndarray
    """A digest of each variable, case and lead that has had its step."""
    constants: Constants

    @classmethod
    def start(cls, channels: int) -> Self:
        return cls(np.zeros((1, channels)), np.empty(0, np.uint64), CONSTANTS)

    def factors(self, leads: Sequence[int]) -> np.ndarray:
        """``(lead, channel)``, for leads that count from 0. Later leads get the last one's."""
        rows = np.minimum(leads, len(self.log_factors) - 1)
        return np.asarray(np.exp(self.log_factors[rows]))

    def stepped(
        self,
        log_factors: np.ndarray,
        issued_with: np.ndarray,
        misses: np.ndarray,
        coverage: float,
        lead: int,
    ) -> np.ndarray:
        """Some channels' log factors at one lead, after the step of one case.

        Many forecasts may have been issued with one factor. Their steps would carry it far past the
        right one. So once it has moved well away, a case counts the misses that it would have now.

        Args:
            issued_with: The log factors that the case was issued with.
            misses: From `tabulated_misses`.
            lead: From 0. A longer lead's truth comes later, so its steps are smaller.
        """
        moved = log_factors - issued_with
        offsets = np.where(np.abs(moved) > self.constants.stale, moved, 0)
        missed = [np.interp(x, _OFFSETS, row) for x, row in zip(offsets, misses, strict=True)]
        step = self.constants.rate / math.sqrt(1 + lead) * (np.array(missed) - (1 - coverage))
        step = np.nan_to_num(step)  # A field with no open bound tells nothing.
        limit = math.log(self.constants.largest_factor)
        return np.asarray(log_factors + step).clip(-limit, limit)

    def apply(self, prediction: Prediction, inputs: PredictorInputs) -> Prediction:
        leads, *space = inputs.shape
        by_lead = self.factors(range(inputs.call * leads, (inputs.call + 1) * leads))
        factor = np.repeat(by_lead.T, math.prod(space), axis=1)
        distribution = prediction.required_distribution()
        transform = prediction.transform
        if transform is not None and prediction.coupling is None:
            transform = transform.widened(factor, distribution.location)
        distribution = replace(distribution, scale=distribution.scale * factor)
        return replace(prediction, distribution=distribution, transform=transform)

    def describe(self) -> str:
        return f"{len(self.seen)} online steps"


def tabulated_misses(
    bounds: np.ndarray, truth: np.ndarray, weights: np.ndarray, is_open: np.ndarray, whole: bool
) -> np.ndarray:
    """``(channel, offset)``: the share of the weight that bounds so much wider would have missed.

    A bound that the truth cannot pass, as rain cannot pass zero, has no tail to miss in. So a point
    counts by its share of open bounds. The arrays end in ``(channel, point)``, of one case.

    Args:
        bounds: Lower and upper, like ``is_open``.
        whole: Whether one point's miss is that of all, as for simultaneous bounds.
    """
    lower, upper = bounds
    with np.errstate(divide="ignore", invalid="ignore"):
        needed = np.log(np.abs(2 * truth - lower - upper) / (upper - lower))
    covered = (lower <= truth) & (truth <= upper)
    needed = np.nan_to_num(np.where(covered, np.fmin(needed, -1e-9), needed))
    # A narrower bound would still lie on a mass.
    needed[((truth == bounds) & ~is_open).any(0)] = -np.inf
    if whole:
        return np.tile(needed[weights > 0].max(initial=-np.inf) > _OFFSETS, (len(truth), 1)).astype(
            float
        )
    misses = []
    for of_channel, shares, tails in zip(needed, weights, is_open.mean(0), strict=True):
        first_covering = np.searchsorted(_OFFSETS, of_channel)
        counted = shares * (tails > 0)
        inside = np.bincount(first_covering, counted, len(_OFFSETS) + 1).cumsum()[:-1]
        with np.errstate(invalid="ignore"):
            misses.append((counted.sum() - inside) / (shares @ tails))
    return np.array(misses)
