"""One channel's error in one regime, at one model call, as a few solved cases show it.

Its mean and its size are both judged by leaving out one case at a time, since the points of a case err
together. The bounds rest on those held-out errors, and on the jackknife's standard error of the mean
(Barber et al., arXiv:1905.02928).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from sciuq.shift.basis import Basis, Terms
from sciuq.shift.error_mean import CONSTANTS as MEAN_CONSTANTS
from sciuq.shift.error_mean import Constants as MeanConstants
from sciuq.shift.error_mean import mean_slopes
from sciuq.shift.error_size import CONSTANTS as SIZE_CONSTANTS
from sciuq.shift.error_size import Constants as SizeConstants
from sciuq.shift.error_size import half_width, size_slopes, size_terms
from sciuq.stats import FOLDS, Stateful, nonzero, root_mean_square, stratified_rows


@dataclass(frozen=True)
class Constants:
    most_points: int = 2**13
    term_reach: float = 2.0
    """A term stops at so many times its greatest size in the solved cases."""
    mean: MeanConstants = MEAN_CONSTANTS
    size: SizeConstants = SIZE_CONSTANTS


CONSTANTS = Constants()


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
        by_fold = mean_slopes(x, errors, weights / weights.sum(), folds, terms[0].ends)

        # One case cannot show that its correction holds in another, so its errors count in full.
        corrections = [
            part.values @ by_fold[folds[of_case == row][0] if run_count > 1 else -1]
            for row, part in enumerate(terms)
        ]
        residuals = errors - sampled(corrections) if run_count > 1 else errors
        z = sampled(
            [
                _size_terms(basis, *parts, CONSTANTS.size)
                for parts in zip(terms, corrections, cases, strict=True)
            ]
        )
        of_size, held_out = size_slopes(z, np.abs(residuals), area, folds * (run_count > 1))
        factor = half_width(np.abs(residuals) / held_out, area, runs[of_case])
        of_size[-1] += np.log(factor)
        area_errors = np.bincount(of_case, area * residuals) / np.bincount(of_case, area * held_out)
        return cls(
            basis=basis,
            limits=(CONSTANTS.term_reach * np.abs(x).max(0)).astype(np.float32),
            slopes=by_fold.astype(np.float32),
            size_slopes=of_size,
            area_error=float(root_mean_square(area_errors) / factor),
            constants=CONSTANTS,
        )

    def __call__(self, case: Sample) -> tuple[np.ndarray, np.ndarray]:
        """The correction and the half-width, each ``(point,)``. The case's errors are not read."""
        terms = self.basis(case.fields)
        corrections = self.slopes @ terms.values.clip(-self.limits, self.limits).T
        z = _size_terms(self.basis, terms, corrections[-1], case, self.constants.size)
        # The jackknife's standard error grows where the case is unlike the solved ones.
        doubt = corrections[:-1].std(0) * np.sqrt(len(corrections) - 2)
        doubt *= ndtri((1 + self.constants.size.coverage) / 2)
        return corrections[-1], np.hypot(np.exp(z @ self.size_slopes), doubt)


def _size_terms(
    basis: Basis, terms: Terms, correction: np.ndarray, case: Sample, constants: SizeConstants
) -> np.ndarray:
    nearby = basis.blurred(np.abs(correction)[None], case.fields.shape[1:])
    return size_terms(case.scale, nearby, terms.textures, constants)
