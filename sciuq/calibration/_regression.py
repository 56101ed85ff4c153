"""Cross-fitted regressions that keep each term only as far as it helps on held-out cases."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from sciuq.calibration._setting import Folds, Setting, scales

_PENALTIES = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
_WIDEST_SEASON = 2.0  # a bound on each harmonic's coefficient in a log variance


class Fit(NamedTuple):
    coefficients: np.ndarray
    held_out: np.ndarray
    """``(case, place)``: each case's prediction from a fit that never saw it."""


class PlaceRegression:
    """A least-squares fit at each place, shrunk towards its neighbours' and the pooled one.

    A term's coefficients are split into a pooled, a smooth and a local part. Each part is then
    weighted between 0 and 1, by least squares on its held-out predictions.

    Args:
        features: Each broadcasts to ``(case, place)``.
        terms: How many consecutive features make up each term.
        valid: ``(case, place)``, false where there is no truth.
    """

    def __init__(
        self,
        features: Sequence[np.ndarray],
        terms: Sequence[int],
        valid: np.ndarray,
        setting: Setting,
    ) -> None:
        self._setting, self._features = setting, [feature * valid for feature in features]
        self._weights = setting.area * valid.mean(0)
        self._terms = [range(a, b) for a, b in itertools.pairwise(np.cumsum([0, *terms]))]
        count = len(features)
        gram = np.empty((len(setting.folds.train), valid.shape[1], count, count))
        for i, j in itertools.combinations_with_replacement(range(count), 2):
            gram[..., i, j] = gram[..., j, i] = setting.folds.sums(
                self._features[i] * self._features[j]
            )
        self._inverse = np.linalg.inv(gram + 0.1 * np.eye(count))

    def fit(self, target: np.ndarray) -> Fit:
        """Coefficients ``(feature, place)``."""
        folds, shape = self._setting.folds, self._setting.shape
        moments = np.stack([folds.sums(feature * target) for feature in self._features], axis=-1)
        fitted = np.einsum("kpfg,kpg->kfp", self._inverse, moments)
        pooled, smoothed, local = scales(fitted, self._weights, shape)
        parts = list(itertools.product(self._terms, (pooled, smoothed - pooled, local - smoothed)))
        guesses = np.zeros((len(parts), *target.shape), np.float32)
        for guess, (term, part) in zip(guesses, parts, strict=True):
            for (fold, test), i in itertools.product(enumerate(folds.tests), term):
                guess[test] += self._features[i][test] * part[fold, i]
        shares = _stack(guesses, target, self._setting.area)
        coefficients = np.zeros(fitted.shape[1:])
        for share, (term, part) in zip(shares, parts, strict=True):
            coefficients[term] += share * part[-1, term]
        return Fit(coefficients, np.tensordot(shares.astype(np.float32), guesses, 1))


def _stack(guesses: np.ndarray, target: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The weights in [0, 1] whose sum of guesses is nearest the target."""
    flat = guesses.reshape(len(guesses), -1)
    weighted = (guesses * area.astype(np.float32)).reshape(flat.shape)
    gram = (weighted @ flat.T).astype(float)
    root = np.linalg.cholesky(gram + (1e-5 * np.trace(gram) + 1e-12) * np.eye(len(gram)))
    wanted = np.linalg.solve(root, weighted @ target.ravel().astype(np.float32))
    shares: np.ndarray = lsq_linear(root.T, wanted, (0, 1), method="bvls").x
    return shares


class FieldRidge:
    """Ridge regression of every place on the same components, ``(case, component)``."""

    def __init__(self, components: np.ndarray, folds: Folds) -> None:
        self._components, self._folds = components, folds
        self._spectra = [np.linalg.eigh(components.T * train @ components) for train in folds.train]

    def fit(self, target: np.ndarray, area: np.ndarray) -> Fit:
        """Coefficients ``(component, place)``, which are zero unless they win on held-out cases."""
        count = self._components.shape[1]
        rotated = [self._components @ vectors for _, vectors in self._spectra]
        moments = [
            x.T * train @ target for x, train in zip(rotated, self._folds.train, strict=True)
        ]

        def solve(fold: int, penalty: float) -> np.ndarray:
            return np.asarray(moments[fold] / (self._spectra[fold][0] + penalty * count)[:, None])

        def at(penalty: float) -> Fit:
            tests = enumerate(self._folds.tests)
            held_out = np.concatenate(
                [rotated[fold][test] @ solve(fold, penalty) for fold, test in tests]
            )
            return Fit(self._spectra[-1][1] @ solve(-1, penalty), held_out)

        nothing = Fit(np.zeros((count, target.shape[1])), np.zeros_like(target))
        fits = itertools.chain([nothing], map(at, _PENALTIES if count else ()))
        return min(fits, key=lambda fit: np.square(target - fit.held_out).sum(0) @ area)


class VarianceRegression:
    """A log variance for each place: a level, plus the harmonics of the seasons."""

    def __init__(self, valid: np.ndarray, setting: Setting) -> None:
        self._valid, self._setting = valid, setting
        self._weights = setting.area * valid.mean(0)
        count = setting.seasons.shape[1]
        features = [np.ones((1, 1)), *setting.seasons.T[:, :, None]]
        terms = [1] + [2] * (count // 2)
        self._seasonal = PlaceRegression(features, terms, valid, setting) if count else None

    def fit(self, squares: np.ndarray, like: np.ndarray | None = None) -> Fit:
        """Coefficients ``(1 + harmonic, place)`` of the log of the squares' expectation.

        Args:
            like: A variance by place whose shape the level is shrunk towards.
        """
        folds = self._setting.folds
        squares = squares * self._valid
        levels = self._levels(squares, np.ones(squares.shape[1]) if like is None else like)
        coefficients, held_out = np.log(levels[-1:]), np.log(folds.spread_out(levels))
        if self._seasonal is None:
            return Fit(coefficients, held_out)
        ratios, swing = squares / levels[-1], np.zeros(squares.shape)
        for _ in range(2):  # Fisher scoring, for a gamma likelihood with a log link
            fit = self._seasonal.fit((swing + ratios * np.exp(-swing) - 1) * self._valid)
            seasons = fit.coefficients[1:].clip(-_WIDEST_SEASON, _WIDEST_SEASON)
            swing = self._setting.seasons @ seasons
        # The level already is the mean over the seasons, so the swing must not move it.
        excess = np.log(np.exp(swing).mean(0))
        held_swing = (fit.held_out - fit.held_out.mean(0)).clip(
            -2 * _WIDEST_SEASON, 2 * _WIDEST_SEASON
        )
        held_out += held_swing - np.log(np.exp(held_swing).mean(0))
        return Fit(np.concatenate([coefficients - excess, seasons]), held_out)

    def _levels(self, squares: np.ndarray, like: np.ndarray) -> np.ndarray:
        """By fold and place, the blend of pooled, smooth and local means that is likeliest held out."""
        folds = self._setting.folds
        counts = folds.sums(self._valid)
        overall = squares.sum(0) / np.maximum(counts[-1], 1)
        means = np.where(counts > 0, folds.sums(squares) / np.maximum(counts, 1), overall)
        floor = 1e-10 * (overall @ self._setting.area) + 1e-60
        pooled, smoothed, local = (
            x * like for x in scales(means / like, self._weights, self._setting.shape)
        )
        test_sums, test_counts = (
            np.stack([x[t].sum(0) for t in folds.tests]) for x in (squares, self._valid)
        )
        blends = (
            np.maximum(broad + share * (local - broad), floor)
            for broad, share in itertools.product((pooled, smoothed), (0, 0.25, 0.5, 0.75, 1))
        )
        return min(
            blends,
            key=lambda v: (
                (test_sums / v[:-1] + test_counts * np.log(v[:-1])).sum(0) @ self._setting.area
            ),
        )
