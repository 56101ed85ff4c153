"""What the steps of a calibration build up, each from what the steps before it left."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from sciuq.postprocess.gaps import Donors, Gaps
from sciuq.stats import nonzero

LEVELS = np.linspace(0, 1, 2001)
"""At which the quantiles of a score are tabulated."""
_HALF_NORMAL = ndtri((1 + np.minimum(LEVELS, 1 - LEVELS[1] / 2)) / 2)[None]


class Features(NamedTuple):
    """Standardised predictors. Those in lists are each ``(case, channel, point)``."""

    of_mean: list[np.ndarray]
    of_variance: list[np.ndarray]
    components: np.ndarray
    """``(case, component)``: patterns of the whole field."""


@dataclass(frozen=True, eq=False)
class Distribution:
    """A symmetric predictive distribution. Its fields are ``(case, channel, point)``."""

    location: np.ndarray
    scale: np.ndarray
    cases: int
    """How many independent ones it was fitted on."""
    quantiles: np.ndarray = field(default_factory=lambda: _HALF_NORMAL)
    """``(channel, level)``: of the score ``|truth − location| / scale``. Left out, a Gaussian's."""

    @property
    def spread(self) -> np.ndarray:
        """The standard deviation: the scale times the root mean square of the score."""
        of_score = np.sqrt(np.square(self.quantiles[:, :-1]).mean(1))
        return np.asarray(self.scale * of_score[:, None])

    def half_width(self, coverage: float) -> np.ndarray:
        """The scale times the score's quantile at ``coverage · (n + 1) / n``, for ``n`` cases.

        The points of one case err together, so it is cases that are exchangeable. That level is
        conformal risk control (Angelopoulos et al., arXiv:2208.02814), with a case's share of missed
        area as its loss.
        """
        last = self.quantiles.shape[-1] - 1
        level = min(last, math.ceil(last * coverage * (self.cases + 1) / self.cases))
        return np.asarray(self.scale * self.quantiles[:, level, None])

    def bounds(self, coverage: float) -> np.ndarray:
        """Lower and upper, ``(case, 2, channel, point)``."""
        half_width = self.half_width(coverage)
        return np.stack([self.location - half_width, self.location + half_width], axis=1)


class TargetSize(NamedTuple):
    """Each is ``(case, channel)``."""

    size: np.ndarray
    """The root mean square that a member's perturbation should have."""
    exponent: np.ndarray
    """From 0, which leaves it as it is, to 1, which gives it that size."""


@dataclass(frozen=True, eq=False)
class MemberTransform:
    """Maps each raw member to a calibrated one, without reading any other.

        p       = inflation · (member − control)
        member' = centre + gain · (target / rms(p))^exponent · (p + area_pattern · mean(p))

    Means are over the area. The first three fields are ``(case, channel, point)``.
    """

    control: np.ndarray
    centre: np.ndarray
    inflation: np.ndarray
    area_pattern: np.ndarray
    """``(channel, point)``: what is added for each unit of a perturbation's area mean."""
    target: TargetSize | None = None
    gain: np.ndarray | float = 1.0
    gaps: Gaps | None = None

    def __call__(self, members: np.ndarray, area: np.ndarray) -> np.ndarray:
        """Members ``(case, member, channel, point)``. This is a member's whole cost, so it is lean."""
        perturbations = members - self.control[:, None]
        perturbations *= self.inflation[:, None]
        self._impute(perturbations)
        known = np.isfinite(perturbations)
        if known.all():
            filled, known_area = perturbations, area.sum()
        else:
            filled = np.where(known, perturbations, 0)
            known_area = nonzero(np.einsum("...p,p", known, area))
        area_means = np.einsum("...p,p", filled, area)[..., None]
        for case, channel, points, _, _ in self._donors:  # The pattern was fitted without them.
            area_means[case, :, channel, 0] -= filled[case, :, channel][:, points] @ area[points]

        factor = self.gain
        if self.target is not None:
            actual = np.sqrt(np.einsum("...p,...p,p", filled, filled, area) / known_area)
            wanted = self.target.size[:, None]
            ratio = np.divide(wanted, actual, np.ones_like(actual), where=actual > 0)
            factor = factor * (ratio ** self.target.exponent[:, None])[..., None]

        perturbations += self.area_pattern * area_means.astype(np.float32)
        self._impute(perturbations)
        perturbations *= np.asarray(factor, np.float32)
        perturbations += self.centre[:, None]
        return np.asarray(perturbations)

    def _impute(self, perturbations: np.ndarray) -> None:
        for case, channel, points, donors, ratios in self._donors:
            own = perturbations[case, :, channel]
            own[:, points] = own[:, donors] * ratios

    @cached_property
    def _donors(self) -> list[Donors]:
        return [] if self.gaps is None else self.gaps.donors(self.control)

    def widened(self, factor: np.ndarray, about: np.ndarray) -> Self:
        """With each member's distance from ``about`` multiplied by a factor ``(channel, point)``."""
        centre = about + factor * (self.centre - about)
        return replace(self, centre=centre.astype(np.float32), gain=self.gain * factor)


@dataclass(frozen=True, eq=False)
class Prediction:
    """Of some cases at one model call. Before the first step it says nothing."""

    error_scale: np.ndarray | float = 1.0
    """Broadcasts to ``(case, channel, point)``: the size expected of the error, over the usual."""
    weight: np.ndarray | float = 1.0
    """``(case, 1, 1)``: the in-distribution weight, from 1 within the calibration's range to 0."""
    novelty: np.ndarray | None = None
    """``(case,)``."""
    features: Features | None = None
    distribution: Distribution | None = None
    """It gives the bounds and, in a single pass, the mean and the spread."""
    transform: MemberTransform | None = None
    """It gives the members. A single pass has none."""
    carried: Mapping[str, Any] = field(default_factory=dict)
    """By its tag, what a step leaves for later steps, and for itself at the next model call."""

    def carrying(self, tag: str, value: Any) -> Self:
        return replace(self, carried={**self.carried, tag: value})

    def required_distribution(self) -> Distribution:
        assert self.distribution is not None, "No earlier step has given a distribution."
        return self.distribution

    def required_transform(self) -> MemberTransform:
        assert self.transform is not None, "No earlier step has given a transform of the members."
        return self.transform
