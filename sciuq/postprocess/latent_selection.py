"""Fits a `LatentModel`, and chooses its power and its ridge penalty by held-out CRPS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sciuq.postprocess.latent_model import LatentModel, Terms
from sciuq.postprocess.links import Link
from sciuq.stats import (
    CRPS_LEVELS,
    Candidate,
    CrpsRegression,
    Design,
    Mass,
    Subsample,
    best_trial,
    nonzero,
    pinball_crps,
    root_mean_square,
)


@dataclass(frozen=True)
class Constants:
    powers: tuple[int, ...] = (1, 2, 4)
    penalties: tuple[float, ...] = (0.03, 0.001)
    """On the context's terms."""
    own_penalty: float = 2e-3
    """On the terms in a point's own control, if that is less."""
    mass_weight: float = 0.3
    """As in `CrpsRegression`."""
    decisive_mass: float = 0.02
    """On the bounds, from which the Gaussian regression is no candidate."""
    least_gain: float = 0.01
    """The share of the Gaussian's CRPS by which it must be beaten, beyond the standard error."""


CONSTANTS = Constants()


class Selected(NamedTuple):
    model: LatentModel
    location: np.ndarray
    scale: np.ndarray
    """Both are held out."""


class Problem(NamedTuple):
    """Of one channel. The arrays are ``(case, point)``."""

    control: np.ndarray
    truth: np.ndarray
    gaussian: tuple[np.ndarray, np.ndarray]
    """The location and the scale of the regression that is to be beaten."""
    context: Callable[[Terms], list[np.ndarray]]
    design: Design
    least_deviations: Sequence[float] = ()
    """Of the first terms of the context, as in `Candidate`."""


def select_model(
    terms: Terms, problem: Problem, constants: Constants = CONSTANTS
) -> Selected | None:
    """The best censored regression; ``None`` if the Gaussian one does about as well."""
    subsample = Subsample(np.isfinite(problem.truth + problem.control), problem.design)
    to_beat = None
    if sum(bound.mass for bound, _ in terms.link.sides) < constants.decisive_mass:
        to_beat = (1 - constants.least_gain) * _gaussian_losses(terms.link, problem, subsample)
    forms: dict[Candidate, tuple[Terms, tuple[float, float]]] = {}

    def options() -> Iterator[tuple[Candidate, np.ndarray]]:
        for power in constants.powers:
            powered = replace(terms, link=replace(terms.link, power=power))
            own, context = powered.own(problem.control), problem.context(powered)
            line, unit = _line(powered.link.latent(problem.truth), own[0], subsample.known)
            regression = CrpsRegression(
                powered.link.with_slope, unit, _masses(powered.link), constants.mass_weight
            )
            least = np.zeros(len(own) + len(context))
            least[len(own) :][: len(problem.least_deviations)] = problem.least_deviations
            offset = line[1] + line[0] * own[0]
            candidate = Candidate(
                regression, [*own, *context], offset, problem.truth, subsample, least.tolist()
            )
            forms[candidate] = powered, line
            for penalty in constants.penalties:
                penalties = [0, min(constants.own_penalty, penalty), penalty]
                yield candidate, np.repeat(penalties, [1, len(own), len(context)])

    best = best_trial(options(), to_beat)
    if best is None:
        return None
    linear, location, scale = best.candidate.finished(best)
    return Selected(LatentModel(*forms[best.candidate], linear), location, scale)


def _line(
    latent: np.ndarray, control: np.ndarray, known: np.ndarray
) -> tuple[tuple[float, float], float]:
    """The slope, from 0 to 1, and the intercept of least squares; and the size of what they leave."""
    latent, control = latent[known].astype(float), control[known].astype(float)
    anomalies = control - control.mean()
    slope = float(np.clip(np.mean(latent * anomalies) / nonzero(anomalies.var()), 0, 1))
    residuals = latent - latent.mean() - slope * anomalies
    intercept = float(latent.mean() - slope * control.mean())
    return (slope, intercept), nonzero(float(root_mean_square(residuals)))


def _masses(link: Link) -> list[Mass]:
    return [
        Mass(bound.value, float(link.latent(link.to_gaps_middle(np.array(bound.value)))), inwards)
        for bound, inwards in link.sides
        if bound.mass
    ]


def _gaussian_losses(link: Link, problem: Problem, subsample: Subsample) -> np.ndarray:
    """By fold: the CRPS of the Gaussian regression, censored, with the shape of its own errors."""
    location, scale, truth = (x[subsample.at] for x in (*problem.gaussian, problem.truth))
    scores = np.quantile((truth - location) / nonzero(scale), CRPS_LEVELS)
    quantiles = link.physical(location + scale * scores[:, None])
    return subsample.by_fold(pinball_crps(quantiles - truth))
