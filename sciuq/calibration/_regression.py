"""Cross-fitted regressions that keep each term only as far as it helps on held-out cases."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from sciuq.calibration._setting import Folds, Setting, scales

_PENALTIES = (np.inf, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.1)
_WIDEST_SWING = 4.0  # of a log variance about its level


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
        shares = _stack(guesses, target, self._setting)
        coefficients = np.zeros(fitted.shape[1:])
        for share, (term, part) in zip(shares[-1], parts, strict=True):
            coefficients[term] += share * part[-1, term]
        held_out = [
            np.tensordot(shares[k], guesses[:, test], 1) for k, test in enumerate(folds.tests)
        ]
        return Fit(coefficients, np.concatenate(held_out))


def _stack(guesses: np.ndarray, target: np.ndarray, setting: Setting) -> np.ndarray:
    """The weights in [0, 1] whose sum of guesses is nearest the target, ``(fold + 1, guess)``.

    A guess must first earn back the standard error of its gain, so one that helps only by chance
    gets little or no weight.
    """
    rows = np.concatenate([guesses, target[None]], dtype=np.float32) * np.sqrt(
        setting.area, dtype=np.float32
    )
    blocks = (rows[:, test].reshape(len(rows), -1) for test in setting.folds.tests)
    products = np.stack([block @ block.T for block in blocks]).astype(float)
    shares = []
    for chosen in without_each(products):
        gram, gain = chosen[:, :-1, :-1], chosen[:, :-1, -1]
        total = gram.sum(0)
        root = np.linalg.cholesky(total + (1e-5 * np.trace(total) + 1e-12) * np.eye(len(total)))
        doubt = np.sqrt(len(gain)) * (gain - gram @ _bounded(root, gain.sum(0))).std(0)
        shares.append(_bounded(root, gain.sum(0) - doubt))
    return np.array(shares, np.float32)


def _bounded(root: np.ndarray, gain: np.ndarray) -> np.ndarray:
    return np.minimum(nnls(root.T, np.linalg.solve(root, gain))[0], 1)


def without_each(by_fold: np.ndarray) -> list[np.ndarray]:
    """The other folds' results for each fold, then all. No fold chooses how it is predicted."""
    return [np.delete(by_fold, fold, 0) for fold in range(len(by_fold))] + [by_fold]


def best_without_each(losses: np.ndarray) -> list[int]:
    """From losses ``(fold, candidate)``, the candidate for each fold, then for the final fit."""
    return [int(others.sum(0).argmin()) for others in without_each(losses)]


class FieldRidge:
    """Ridge regression of every place on the same components, ``(case, component)``."""

    def __init__(self, components: np.ndarray, folds: Folds) -> None:
        self._components, self._folds = components, folds
        self._spectra = [np.linalg.eigh(components.T * train @ components) for train in folds.train]

    def fit(self, target: np.ndarray, area: np.ndarray) -> Fit:
        """Coefficients ``(component, place)``, which are zero unless they win on held-out cases."""
        count = self._components.shape[1]
        if not count:
            return Fit(np.zeros((0, target.shape[1])), np.zeros_like(target))
        rotated = [self._components @ vectors for _, vectors in self._spectra]
        moments = [
            x.T * train @ target for x, train in zip(rotated, self._folds.train, strict=True)
        ]

        def solve(fold: int, penalty: float) -> np.ndarray:
            return np.asarray(moments[fold] / (self._spectra[fold][0] + penalty * count)[:, None])

        def predict(fold: int, penalty: float) -> np.ndarray:
            return np.asarray(rotated[fold][tests[fold]] @ solve(fold, penalty))

        tests = self._folds.tests
        losses = [
            [
                np.square(target[test] - predict(fold, penalty)).sum(0) @ area
                for penalty in _PENALTIES
            ]
            for fold, test in enumerate(tests)
        ]
        *by_fold, final = (_PENALTIES[choice] for choice in best_without_each(np.array(losses)))
        held_out = np.concatenate([predict(fold, penalty) for fold, penalty in enumerate(by_fold)])
        return Fit(self._spectra[-1][1] @ solve(-1, final), held_out)


def swing(features: Sequence[np.ndarray], coefficients: np.ndarray) -> np.ndarray:
    """How far a log variance is from its level. The coefficients' first axis is the features'."""
    total = sum(x * slope for x, slope in zip(features, coefficients, strict=True))
    return np.asarray(np.clip(total, -_WIDEST_SWING, _WIDEST_SWING))


class VarianceRegression:
    """A log variance for each place: a level, the harmonics of the seasons, and local features."""

    def __init__(self, local: Sequence[np.ndarray], valid: np.ndarray, setting: Setting) -> None:
        self._valid, self._setting = valid, setting
        self._weights = setting.area * valid.mean(0)
        self._features = [*setting.seasons.T[:, :, None], *local]
        terms = [1] + [2] * (setting.seasons.shape[1] // 2) + [1] * len(local)
        self._swings = PlaceRegression([np.ones((1, 1)), *self._features], terms, valid, setting)

    def swing(self, coefficients: np.ndarray) -> np.ndarray:
        return swing(self._features, coefficients[1:])

    def fit(self, squares: np.ndarray, like: np.ndarray | None = None) -> Fit:
        """Coefficients ``(1 + feature, place)`` of the log of the squares' expectation.

        Args:
            like: A variance by place whose shape the level is shrunk towards.
        """
        folds = self._setting.folds
        squares = squares * self._valid
        levels = self._levels(squares, np.ones(squares.shape[1]) if like is None else like)
        coefficients, held_out = np.log(levels[-1:]), np.log(folds.spread_out(levels))
        ratios, swung = squares / levels[-1], np.zeros(squares.shape)
        for _ in range(2):  # Fisher scoring, for a gamma likelihood with a log link
            fit = self._swings.fit((swung + ratios * np.exp(-swung) - 1) * self._valid)
            swung = self.swing(fit.coefficients)
        held_swing = (fit.held_out - fit.held_out.mean(0)).clip(-_WIDEST_SWING, _WIDEST_SWING)
        # The level is the mean of all the squares. That of the squares over their swing is less.
        excess = np.log(np.exp(swung).mean(0))
        held_out += held_swing - np.log(np.exp(held_swing).mean(0))
        return Fit(np.concatenate([coefficients - excess, fit.coefficients[1:]]), held_out)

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
        blends = np.array(
            [
                np.maximum(broad + share * (local - broad), floor)
                for broad, share in itertools.product((pooled, smoothed), (0, 0.25, 0.5, 0.75, 1))
            ]
        )
        losses = (
            test_sums / blends[:, :-1] + test_counts * np.log(blends[:, :-1])
        ) @ self._setting.area
        return np.stack(
            [blends[choice, fold] for fold, choice in enumerate(best_without_each(losses.T))]
        )
