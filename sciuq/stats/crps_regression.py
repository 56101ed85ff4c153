"""Regression of a logistic variable that is seen through a transform, by the least CRPS.

    y = h(μ + σ · Z),    μ = offset + unit · Aβ,    log σ = log unit + Bγ

The CRPS is twice the integral of the pinball loss over the levels (Laio and Tamea 2007, Hydrology
and Earth System Sciences 11). Quantiles pass through a monotone ``h``, so that gives the CRPS in the
units of ``y``, whatever ``h`` is, and also where it is flat.

That CRPS hardly tells a dry day from a drizzle. So where ``y`` has a mass at a bound, the logarithmic
score of the chance of that bound is added. A sum of proper scores is proper.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit, ndtri

from sciuq.stats.quantiles import quadrature
from sciuq.stats.scaling import nonzero

LEVELS, LEVEL_WEIGHTS = (x.astype(np.float32) for x in quadrature(9))
LOG_SCALE_LIMIT = 6.0
"""Of σ over the unit."""
MOST_ITERATIONS = 60
TOLERANCE = 1e-5
"""The share by which an iteration must lower the CRPS."""

Transform: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Gives ``h`` and its slope."""


def pinball_crps(errors: np.ndarray) -> np.ndarray:
    """From ``(level, ...)``: the quantiles at `LEVELS`, less the truth."""
    return np.asarray((_pinball_slopes(errors) * errors).sum(0))


def _pinball_slopes(errors: np.ndarray) -> np.ndarray:
    return np.asarray(2 * LEVEL_WEIGHTS[:, None] * ((errors > 0) - LEVELS[:, None]))


def location_and_scale(
    terms: np.ndarray, coefficients: np.ndarray, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """``μ − offset`` and ``σ``, from terms ``(term, ...)`` and coefficients ``(2, term)``."""
    bias, logarithm = np.tensordot(coefficients.astype(terms.dtype), terms, 1)
    return unit * bias, unit * np.exp(logarithm.clip(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT))


class Observations(NamedTuple):
    """Each array ends in an axis of them."""

    terms: np.ndarray
    """``(term, observation)``, standardised. The location and the scale read the same."""
    offset: np.ndarray
    truth: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Observations":
        return Observations(*(array[..., rows] for array in self))


class Mass(NamedTuple):
    """``y`` is at a bound wherever ``μ + σ · Z`` lies past the edge."""

    value: float
    edge: float
    inwards: int
    """1 for a lower bound, and −1 for an upper one."""

    def signs(self, truth: np.ndarray) -> np.ndarray:
        """1 where the truth asks for a latent value below the edge, and −1 where for one above."""
        at_bound = self.inwards * (truth - self.value) <= 0
        return np.where(at_bound, self.inwards, -self.inwards).astype(np.float32)


@dataclass(frozen=True)
class CrpsRegression:
    transform: Transform
    unit: float
    """The size of an error before the transform."""
    masses: Sequence[Mass] = ()
    mass_weight: float = 0.0
    """Of their logarithmic scores, beside a CRPS of 1 with no terms."""
    gaussian: bool = False
    """Whether ``Z`` is Gaussian in place of logistic. There are then no masses."""

    @cached_property
    def _quantiles(self) -> np.ndarray:
        """``(level, 1)``: those of ``Z``."""
        return np.asarray((ndtri if self.gaussian else logit)(LEVELS)[:, None])

    def scores(self, data: Observations, coefficients: np.ndarray) -> np.ndarray:
        """The CRPS of each observation."""
        bias, scale = location_and_scale(data.terms, coefficients, self.unit)
        quantiles, _ = self.transform(data.offset + bias + scale * self._quantiles)
        return pinball_crps(quantiles - data.truth)

    def fit(
        self, data: Observations, penalties: np.ndarray, start: np.ndarray | None = None
    ) -> np.ndarray:
        """The coefficients ``(2, term)``.

        Args:
            penalties: On each term's squared coefficients, beside a CRPS of 1 with none.
        """
        zeros = np.zeros((2, len(data.terms)))
        shares = (data.weights / data.weights.sum()).astype(np.float32)
        weights = shares / np.float32(nonzero(self.scores(data, zeros) @ shares))
        # The search runs in whitened coefficients, since the terms are much alike.
        gram = (data.terms * shares) @ data.terms.T + np.diag(4 * penalties + 1e-4)
        whitening = block_diag(*[np.linalg.inv(np.linalg.cholesky(gram)).T] * 2)
        sides = [(mass.edge, mass.signs(data.truth)) for mass in self.masses]
        mass_weights = self.mass_weight * shares

        def loss(whitened: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = (whitening @ whitened).reshape(zeros.shape)
            bias, scale = location_and_scale(data.terms, coefficients, self.unit)
            quantiles, slopes = self.transform(data.offset + bias + scale * self._quantiles)
            errors = quantiles - data.truth
            by_quantile = _pinball_slopes(errors)
            crps = (by_quantile * errors).sum(0) @ weights
            by_quantile *= slopes
            by_equation = np.stack(
                [self.unit * by_quantile.sum(0), scale * (self._quantiles[:, 0] @ by_quantile)]
            )
            by_equation *= weights
            for edge, sign in sides:
                log_odds = sign * (data.offset + bias - edge) / scale  # against what happened
                chances = expit(log_odds)
                crps -= mass_weights @ log_expit(-log_odds)
                by_equation += mass_weights * chances * [sign * self.unit / scale, -log_odds]
            gradient = by_equation @ data.terms.T + 2 * penalties * coefficients
            return float(crps) + np.sum(penalties * coefficients**2), gradient.ravel() @ whitening

        first = np.linalg.solve(whitening, (zeros if start is None else start).ravel())
        options = {"maxiter": MOST_ITERATIONS, "ftol": TOLERANCE}
        result = minimize(loss, first, jac=True, method="L-BFGS-B", options=options)
        return np.asarray(whitening @ result.x).reshape(zeros.shape)
