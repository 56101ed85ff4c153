"""The predictors of a bounded variable's latent location and scale. See `censored`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sciuq.postprocess.inputs import PredictorInputs
from sciuq.postprocess.links import Link
from sciuq.stats import Stateful, known_mean, nonzero, smooth, standardised


class Forecast(NamedTuple):
    """Of one channel. Each is ``(case, point)``."""

    control: np.ndarray
    correction: np.ndarray
    """What the Gaussian regression adds to it."""
    deviation: np.ndarray
    """That regression's."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Terms(Stateful):
    """An intercept, a point's own control in several shapes, and then its context."""

    link: Link
    typical_error: float
    """The distance from a bound within which the control counts as near it."""
    neighbourhood: float
    """In grid points: the width of the filter that gives the control nearby."""

    def own(self, control: np.ndarray) -> list[np.ndarray]:
        """The latent control; and its distance from each bound, levelling off, and past the bound."""
        terms = [self.link.latent(control)]
        for bound, inwards in self.link.sides:
            signed = inwards * (control - bound.value) / self.typical_error
            inside, outside = np.maximum(signed, 0), np.maximum(-signed, 0)
            terms += [np.log1p(inside), inside / (1 + inside), np.log1p(outside)]
        return terms

    def context(
        self, forecast: Forecast, inputs: PredictorInputs, climate: np.ndarray
    ) -> list[np.ndarray]:
        """The Gaussian regression, the control nearby and over the area, the climate and the season.

        Args:
            climate: ``(any, ..., point)``: each point's mean latent truth and control.
        """
        latent = self.link.latent(forecast.control)
        area_mean = known_mean(latent, inputs.area)[:, None]
        filled = np.where(np.isnan(latent), area_mean, latent)
        return [
            self.link.latent(forecast.control + forecast.correction) - latent,
            np.log(nonzero(forecast.deviation)),
            smooth(filled, inputs.shape, self.neighbourhood) - filled,
            area_mean - filled,
            *climate,
            *inputs.seasons.T[:, :, None],
        ]


def design_matrix(
    terms: list[np.ndarray], mean: np.ndarray, deviation: np.ndarray, limit: float
) -> np.ndarray:
    """``(1 + term, ...)``: an intercept, and the first of the terms that have these moments."""
    matrix = np.ones((1 + len(terms), *terms[0].shape), np.float32)
    for index, term in enumerate(terms):
        matrix[1 + index] = standardised(term, mean[index], deviation[index], limit)
    return matrix
