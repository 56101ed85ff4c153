"""One channel's error in one regime, at one model call, as a few solved cases show it.

Its mean is an average of three ridge regressions, on ever more of the `basis`. Its size is a gamma
regression of what they leave. Both are judged by leaving out one case at a time, since the points of a
case err together. The bounds rest on those held-out errors, with a margin for so few cases, and on
the jackknife's standard error of the correction (Barber et al., arXiv:1905.02928).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from sciuq.shift.basis import Basis, Terms
from sciuq.stats import FOLDS, Stateful, known_mean, nonzero, root_mean_square, stratified_rows


@dataclass(frozen=True)
class Constants:
    coverage: float = 0.9
    """Of the bounds whose half-width it gives."""
    most_points: int = 2**13
    penalties: tuple[float, ...] = (
        1e3,
        10.0,
        3.0,
        1.0,
        0.3,
        0.1,
        0.03,
        0.01,
        3e-3,
        1e-3,
        1e-4,
        1e-5,
    )
    caution: float = 0.5
    """In standard errors: the strongest penalty so near to the best is taken."""
    sharpness: float = 10.0
    """A regression's weight falls as this power of its held-out error."""
    term_reach: float = 2.0
    """A term stops at so many times its greatest size in the solved cases."""
    texture_floor: float = 0.1
    size_penalties: tuple[float, ...] = (3.0, 0.2, 0.02)
    pattern_prior: float = 0.5
    """The power of the calibration's own pattern that is expected."""
    case_scatter: float = 0.35
    """The deviation of a case's log error that is expected, and counts as one case."""
    margin: float = 0.3
    """In standard errors of the mean of that logarithm."""


CONSTANTS = Constants()
_ROUNDS = 8  # of Fisher scoring
_LARGEST_RATIO = 20.0  # of an error to its expected size, that a round follows


class Sample(NamedTuple):
    """One solved case. It is NaN where there is no truth."""

    fields: np.ndarray
    """``(field, *shape)``."""
    errors: np.ndarray
    """``(point,)``, like the next two: the truth less the calibration's location."""
    scale: np.ndarray
    """The calibration's."""
    area: np.ndarray
    run: int
    """Cases that share truth share this number."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ErrorModel(Stateful):
    basis: Basis
    limits: np.ndarray
    """For each term."""
    slopes: np.ndarray
    """``(fold + 1, term)``: without each fold, and then with all."""
    size_slopes: np.ndarray
    """Of the logarithm of the bounds' half-width."""
    area_error: float
    """The root mean square of the held-out errors' area means, over those of the half-widths."""
    constants: Constants

    @classmethod
    def fit(cls, channel: int, cases: Sequence[Sample], on_mesh: bool) -> Self:
        """Each case has some truth."""
        room = max(1, CONSTANTS.most_points // len(cases))
        known = [np.flatnonzero(np.isfinite(case.errors)) for case in cases]
        points = [rows[stratified_rows(len(rows), room)] for rows in known]

        def sampled(by_case: Sequence[np.ndarray]) -> np.ndarray:
            return np.concatenate([x[rows] for x, rows in zip(by_case, points, strict=True)])

        errors = sampled([case.errors for case in cases]).astype(float)
        fields = sampled([case.fields.reshape(len(case.fields), -1).T for case in cases])
        basis = Basis.fit(channel, fields, errors, None if on_mesh else cases[0].fields.shape[1:])
        terms = [basis(case.fields) for case in cases]
        x = sampled([of_case.values for of_case in terms]).astype(float)

        of_case = np.repeat(np.arange(len(cases)), [len(rows) for rows in points])
        area = sampled([case.area for case in cases])
        area = area / nonzero(np.bincount(of_case, area))[of_case]
        runs = np.unique_inverse([case.run for case in cases]).inverse_indices
        run_count = runs.max() + 1
        folds = runs[of_case] * min(FOLDS, run_count) // run_count
        if run_count == 1:  # There is no other case, so slabs of this one are left out.
            folds = np.arange(len(x)) * min(FOLDS, len(x)) // len(x)
        sizes = nonzero(np.sqrt(np.bincount(of_case, area * errors**2)))
        weights = area / np.maximum(sizes, sizes.mean() / 10)[of_case]
        by_fold = _mean_slopes(x, errors, weights / weights.sum(), folds, terms[0].ends)

        # One case cannot show that its correction holds in another, so its errors count in full.
        corrections = [
            part.values @ by_fold[folds[of_case == row][0] if run_count > 1 else -1]
            for row, part in enumerate(terms)
        ]
        residuals = errors - sampled(corrections) if run_count > 1 else errors
        z = sampled(
            [
                _size_terms(basis, *parts, CONSTANTS)
                for parts in zip(terms, corrections, cases, strict=True)
            ]
        )
        size_slopes, held_out = _size_slopes(z, np.abs(residuals), area, folds * (run_count > 1))
        factor = _half_width(np.abs(residuals) / held_out, area, runs[of_case])
        size_slopes[-1] += np.log(factor)
        area_errors = np.bincount(of_case, area * residuals) / np.bincount(of_case, area * held_out)
        return cls(
            basis=basis,
            limits=(CONSTANTS.term_reach * np.abs(x).max(0)).astype(np.float32),
            slopes=by_fold.astype(np.float32),
            size_slopes=size_slopes,
            area_error=float(root_mean_square(area_errors) / factor),
            constants=CONSTANTS,
        )

    def __call__(self, case: Sample) -> tuple[np.ndarray, np.ndarray]:
        """The correction and the half-width, each ``(point,)``. The case's errors are not read."""
        terms = self.basis(case.fields)
        corrections = self.slopes @ terms.values.clip(-self.limits, self.limits).T
        z = _size_terms(self.basis, terms, corrections[-1], case, self.constants)
        # The jackknife's standard error grows where the case is unlike the solved ones.
        doubt = corrections[:-1].std(0) * np.sqrt(len(corrections) - 2)
        doubt *= ndtri((1 + self.constants.coverage) / 2)
        return corrections[-1], np.hypot(np.exp(z @ self.size_slopes), doubt)


def _mean_slopes(
    x: np.ndarray, errors: np.ndarray, weights: np.ndarray, folds: np.ndarray, ends: Sequence[int]
) -> np.ndarray:
    """``(fold + 1, term)``: without each fold, and then with all. The weights add up to 1."""
    unit = np.sqrt(weights @ x**2)
    unit[unit < 1e-5] = np.inf  # The fields are standardised, so this is rounding.
    x, tests = x / unit, [folds == fold for fold in range(folds.max() + 1)]
    own = [(x[test].T * weights[test]) @ np.column_stack([x[test], errors[test]]) for test in tests]
    total = np.sum(own, axis=0)
    moments = np.array([*(total - part for part in own), total])

    slopes, losses = np.zeros((len(ends), len(moments), len(unit))), []
    for index, end in enumerate(ends):
        variances, axes = np.linalg.eigh(moments[:, :end, :end])
        along = axes.mT @ moments[:, :end, -1:]
        by_penalty = axes @ (along / (variances[..., None] + CONSTANTS.penalties))
        by_fold = [
            weights[test] @ np.abs(errors[test, None] - x[test, :end] @ fit)
            for test, fit in zip(tests, by_penalty, strict=False)
        ]
        chosen = _cautious_choice(np.array(by_fold))
        slopes[index, :, :end] = by_penalty[..., chosen]
        losses.append(nonzero(np.sum(by_fold, axis=0)[chosen]))
    shares = (min(losses) / np.array(losses)) ** CONSTANTS.sharpness
    return np.asarray(np.tensordot(shares / shares.sum(), slopes, 1) / unit)


def _cautious_choice(losses: np.ndarray) -> int:
    """From ``(fold, candidate)``, the first that is about as good as the best."""
    excess = losses - losses[:, [losses.sum(0).argmin()]]
    standard_error = excess.std(0) / np.sqrt(max(1, len(losses) - 1))
    return int(np.argmax(excess.mean(0) <= CONSTANTS.caution * standard_error))


def _size_terms(
    basis: Basis, terms: Terms, correction: np.ndarray, case: Sample, constants: Constants
) -> np.ndarray:
    """``(point, term)``: the log pattern of each texture, the mean of their log amplitudes, and 1."""
    corrected = basis.blurred(np.abs(correction)[None], case.fields.shape[1:])
    textures = np.vstack([case.scale, corrected, terms.textures]) + 0 * case.scale
    amplitudes = nonzero(root_mean_square(textures))
    patterns = np.log(np.nan_to_num(textures / amplitudes[:, None]) + constants.texture_floor)
    # A texture that is all but absent would bring only rounding into the amplitude.
    amplitudes[1] += constants.texture_floor * amplitudes[0]
    amplitudes[2:] += constants.texture_floor**2
    ones = np.ones_like(correction)
    return np.column_stack([patterns.T, np.log(amplitudes).mean() * ones, ones])


def _size_slopes(
    z: np.ndarray, sizes: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes, and each point's expected size under a fit without its fold, if there are others.

    They are shrunk towards an error in proportion to the amplitude, with part of the calibration's pattern.
    """
    count, sizes = folds.max() + 1, nonzero(sizes)
    train = np.vstack([(folds != np.arange(count)[:, None]) | (count == 1), np.ones(len(z))])
    train = train * weights / (train @ weights)[:, None]
    centre = np.append(train[-1] @ z[:, :-1], 0)
    z = z - centre
    prior = np.zeros(len(centre))
    prior[[0, -2]] = CONSTANTS.pattern_prior, 1
    # These run over the penalties, the folds and the terms.
    penalties = np.multiply.outer(CONSTANTS.size_penalties, np.arange(len(prior)) < len(prior) - 1)[
        :, None
    ]
    curvatures = (z.T * train[:, None]) @ z + penalties[..., None] * np.eye(len(prior))
    inverses, slopes = np.linalg.inv(curvatures), np.tile(prior, (len(penalties), len(train), 1))
    slopes[..., -1] = np.log(train @ (sizes * np.exp(-z @ prior)))
    for _ in range(_ROUNDS):
        ratios = np.minimum(sizes * np.exp(-slopes @ z.T), _LARGEST_RATIO)
        gradients = (train * (ratios - 1)) @ z - penalties * (slopes - prior)
        slopes += (inverses @ gradients[..., None])[..., 0].clip(-1, 1)

    held_out = (z * slopes[:, folds]).sum(-1)
    losses = weights * (held_out + np.minimum(sizes * np.exp(-held_out), _LARGEST_RATIO))
    chosen = (
        _cautious_choice(np.array([np.bincount(folds, x) for x in losses]).T) if count > 1 else 0
    )
    final = slopes[chosen, -1]
    final[-1] -= centre @ final
    return final, np.exp(held_out[chosen])


def _half_width(scores: np.ndarray, weights: np.ndarray, runs: np.ndarray) -> float:
    """Of held-out absolute scores: their quantile, and more as the runs are few and unlike."""
    quantile = np.quantile(scores, CONSTANTS.coverage, weights=weights, method="inverted_cdf")
    means = np.array([known_mean(scores[runs == run]) for run in range(runs.max() + 1)])
    logarithms = np.log(nonzero(means + means.mean() / 10))
    variance = logarithms.var() + CONSTANTS.case_scatter**2 / len(means)
    return float(nonzero(quantile) * np.exp(CONSTANTS.margin * np.sqrt(variance / len(means))))
