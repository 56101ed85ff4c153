"""Distributional regression of an archive's truth on its forecasts, pooled over the places.

The `local` fit has given each place its bias and its spread. What is left is regressed by the least CRPS
on the members' spread, the differences between models, and other variables. A bounded variable gets the
censored regression of `censored`. With only the mean and the spread, and a Gaussian or a logistic
shape, this is ensemble model output statistics (Gneiting et al. 2005; Messner et al. 2014).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import logit, ndtri

from sciuq.postprocess.conformal import effective_cases, score_tables
from sciuq.postprocess.distribution import Distribution
from sciuq.postprocess.latent_model import LatentModel, Terms, compressed
from sciuq.postprocess.latent_selection import Constants as CensoredConstants
from sciuq.postprocess.latent_selection import Problem, select_model
from sciuq.postprocess.links import Link
from sciuq.postprocess.summary import Forecasts, Sample
from sciuq.postprocess.support import support_of
from sciuq.stats import (
    Candidate,
    CrpsRegression,
    LinearModel,
    Stateful,
    Subsample,
    best_trial,
    inner_levels,
    nonzero,
)

_CENSORED = CensoredConstants(powers=(2, 1, 4), penalties=(10.0, 1.0))


@dataclass(frozen=True)
class Constants:
    plain: bool = False
    """Whether it reads only the mean and the spread, and keeps its assumed shape."""
    penalties: tuple[float, ...] = (10.0, 1.0, 0.01)
    """Of the ridge, times the number of starts. So are the censored regression's."""
    spread_floor: float = 0.1
    """Of the usual spread, added to each before its logarithm is taken."""
    least_deviation: float = 0.25
    """Of a term from the local fit. At a single place such a term varies only from fold to fold."""
    ratio_floor: float = 0.3
    """Of the typical error, added to a place's mean forecast and truth before their ratio is taken."""
    censored: CensoredConstants = _CENSORED


CONSTANTS = Constants()
EMOS = Constants(
    plain=True,
    penalties=(0.01,),
    censored=CensoredConstants(powers=(2,), penalties=(0.01,), mass_weight=0, decisive_mass=0),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class DistributionalRegression(Stateful):
    """Of one variable, level and lead. It has a linear model or a latent one."""

    link: Link | None
    linear: LinearModel | None
    latent: LatentModel | None
    quantiles: np.ndarray
    """``(1, level)``: the score's table."""
    cases: int
    """As many independent ones as the sample is worth."""
    constants: Constants

    @classmethod
    def fit(cls, sample: Sample, constants: Constants) -> Self:
        forecasts, truth, design = sample
        linear, location, scale = _fit_linear(sample, constants)
        link, selected = support_of(truth, location, scale, np.array([-np.inf, np.inf])), None
        if link:
            typical_error = nonzero(float(np.nanmean(np.abs(truth - forecasts.summary.mean))))
            terms = Terms(link=link, typical_error=typical_error, curved=not constants.plain)
            problem = Problem(
                _rescaled(forecasts, terms, constants),
                truth,
                gaussian=(location, scale),
                context=lambda powered: _context(forecasts, powered, constants),
                design=design,
                least_deviations=() if constants.plain else [constants.least_deviation] * 3,
            )
            penalties = tuple(x / len(truth) for x in constants.censored.penalties)
            selected = select_model(
                terms, problem, replace(constants.censored, penalties=penalties)
            )
        if selected:
            link, location, scale = selected.model.terms.link, selected.location, selected.scale

        fitted = cls(
            link=link,
            linear=None if selected else linear,
            latent=selected.model if selected else None,
            quantiles=(logit if selected else ndtri)(inner_levels())[None].astype(np.float32),
            cases=design.independent_cases,
            constants=constants,
        )
        held_out = fitted._distribution(location, scale)
        scores = held_out.scores(truth[:, None])
        quantiles = fitted.quantiles if constants.plain else score_tables(scores, design)
        cases = effective_cases(scores, replace(held_out, quantiles=quantiles), design)
        return replace(fitted, quantiles=quantiles, cases=cases)

    @property
    def reads_quantiles(self) -> bool:
        return self.latent is not None

    def predict(self, forecasts: Forecasts) -> Distribution:
        """It has one channel."""
        if self.latent:
            terms = self.latent.terms
            control = _rescaled(forecasts, terms, self.constants)
            context = _context(forecasts, terms, self.constants)
            location, scale = self.latent.predict(control, context)
        else:
            assert self.linear is not None
            standard = self.linear(_linear_terms(forecasts, self.constants)[0])
            location, scale = _in_units(forecasts, *standard)
        return replace(self._distribution(location, scale), fixed=forecasts.fixed[:, None])

    def describe(self) -> str:
        form = "a censored logistic" if self.latent else "a Gaussian"
        shape = "" if self.constants.plain else ", with the shape of its held-out errors"
        return f"{f'{self.link.describe()}; ' if self.link else ''}{form} regression{shape}"

    def _distribution(self, location: np.ndarray, scale: np.ndarray) -> Distribution:
        return Distribution(
            location[:, None].astype(np.float32),
            scale[:, None].astype(np.float32),
            self.cases,
            self.quantiles,
            links={0: self.link} if self.link else {},
            responses={0: self.latent} if self.latent else {},
        )


def _fit_linear(sample: Sample, constants: Constants) -> tuple[LinearModel, np.ndarray, np.ndarray]:
    """In units of the local deviation. With it come the held-out location and scale."""
    forecasts, truth, design = sample
    errors = (truth - forecasts.summary.mean - forecasts.bias) / forecasts.deviation
    terms, least = _linear_terms(forecasts, constants)
    regression = CrpsRegression(lambda x: (x, np.ones(1, np.float32)), 1.0, gaussian=True)
    subsample = Subsample(np.isfinite(errors), design)
    candidate = Candidate(regression, terms, np.zeros(()), errors, subsample, least)
    best = best_trial(
        (candidate, np.repeat([0, x / len(truth)], [1, len(terms)])) for x in constants.penalties
    )
    assert best is not None
    linear, *standard = candidate.finished(best)
    return linear, *_in_units(forecasts, *standard)


def _linear_terms(
    forecasts: Forecasts, constants: Constants
) -> tuple[list[np.ndarray], list[float]]:
    """With the least deviation of each."""
    local = [forecasts.anomaly, np.abs(forecasts.anomaly), forecasts.season]
    terms = [np.zeros_like(forecasts.anomaly)] if constants.plain else local
    least = [constants.least_deviation] * len(terms)
    rows = zip(forecasts.summary.others, forecasts.usual, forecasts.kinds, strict=True)
    for values, usual, kind in rows:
        if kind == "spread":
            terms.append(np.log(values / nonzero(usual) + constants.spread_floor))
        elif not constants.plain:
            terms.append((values - usual) / forecasts.deviation)
    return terms, least + [0.0] * (len(terms) - len(least))


def _context(forecasts: Forecasts, terms: Terms, constants: Constants) -> list[np.ndarray]:
    """Of a bounded variable. Unless it is plain, the first three are from the local fit."""
    link, (mean, others, quantiles) = terms.link, forecasts.summary

    def squeezed(values: np.ndarray) -> np.ndarray:
        return compressed(values, link, terms.typical_error)

    context = []
    if not constants.plain:
        context += [
            squeezed(mean + forecasts.bias) - squeezed(mean),
            np.log(forecasts.deviation),
            squeezed(forecasts.climate + forecasts.mean_error),
            *forecasts.seasons.T[:, :, None],
        ]
    if len(quantiles):
        latent = link.latent(quantiles)
        floor = constants.spread_floor * terms.typical_error
        context += [latent.mean(0) - link.latent(mean), np.log(latent.std(0) + floor)]
        if not constants.plain:
            context += [squeezed(quantiles).mean(0) - squeezed(mean), latent.std(0)]
    for values, usual, kind in zip(others, forecasts.usual, forecasts.kinds, strict=True):
        if kind == "difference" and not constants.plain:
            context.append(link.latent(mean + values) - link.latent(mean))
        elif kind == "other" and not constants.plain:
            context.append(values - usual)
    return context


def _in_units(
    forecasts: Forecasts, bias: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    location = forecasts.summary.mean + forecasts.bias + forecasts.deviation * bias
    return location, forecasts.deviation * scale


def _rescaled(forecasts: Forecasts, terms: Terms, constants: Constants) -> np.ndarray:
    """The mean forecast, times the place's ratio of truth to forecast. So a dry one stays dry."""
    bound, inwards = terms.link.sides[0]
    floor = constants.ratio_floor * terms.typical_error
    usual = np.maximum(inwards * (forecasts.climate - bound.value), 0)
    ratio = (np.maximum(usual + inwards * forecasts.mean_error, 0) + floor) / (usual + floor)
    return np.asarray(bound.value + ratio * (forecasts.summary.mean - bound.value))
