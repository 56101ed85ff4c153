"""The size of what a regime's correction leaves: a gamma regression, and a quantile of its scores."""

from dataclasses import dataclass

import numpy as np

from sciuq.stats import first_near_best, known_mean, masked_like, nonzero, root_mean_square


@dataclass(frozen=True)
class Constants:
    coverage: float = 0.9
    """Of the bounds whose half-width it gives."""
    texture_floor: float = 0.1
    penalties: tuple[float, ...] = (3.0, 0.2, 0.02)
    caution: float = 0.5
    """In standard errors: the strongest penalty so near to the best is taken."""
    pattern_prior: float = 0.5
    """The power of the calibration's own pattern that is expected."""
    case_scatter: float = 0.35
    """The deviation of a case's log error that is expected, and counts as one case."""
    margin: float = 0.3
    """In standard errors of the mean of that logarithm."""


CONSTANTS = Constants()
_ROUNDS = 8  # of Fisher scoring
_LARGEST_RATIO = 20.0  # of an error to its expected size, that a round follows


def size_terms(
    scale: np.ndarray, correction: np.ndarray, textures: np.ndarray, constants: Constants
) -> np.ndarray:
    """``(point, term)``: the log pattern of each of these, the mean of their log amplitudes, and 1.

    Args:
        scale: The calibration's, like the size of the ``correction`` in the variable's units.
        textures: As in `Terms`.
    """
    sizes = masked_like(np.vstack([scale, correction, textures]), scale)
    amplitudes = nonzero(root_mean_square(sizes))
    patterns = np.log(np.nan_to_num(sizes / amplitudes[:, None]) + constants.texture_floor)
    # One that is all but absent would bring only rounding into the amplitude.
    amplitudes[1] += constants.texture_floor * amplitudes[0]
    amplitudes[2:] += constants.texture_floor**2
    ones = np.ones(len(scale))
    return np.column_stack([patterns.T, np.log(amplitudes).mean() * ones, ones])


def size_slopes(
    z: np.ndarray, sizes: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes, and each point's expected size under a fit without its fold, if there are others.

    They are shrunk towards an error in proportion to the amplitude, with some of the usual pattern.
    """
    count, sizes = folds.max() + 1, nonzero(sizes)
    train = np.vstack([(folds != np.arange(count)[:, None]) | (count == 1), np.ones(len(z))])
    train = train * weights / (train @ weights)[:, None]
    centre = np.append(train[-1] @ z[:, :-1], 0)
    z, prior, is_shrunk = z - centre, np.zeros(len(centre)), np.ones(len(centre))
    prior[0], prior[-2], is_shrunk[-1] = CONSTANTS.pattern_prior, 1, 0

    # These run over the penalties, the folds and the terms.
    penalties = np.outer(CONSTANTS.penalties, is_shrunk)[:, None]
    inverses = np.linalg.inv((z.T * train[:, None]) @ z + penalties[..., None] * np.eye(len(prior)))
    slopes = np.tile(prior, (len(penalties), len(train), 1))
    slopes[..., -1] = np.log(train @ (sizes * np.exp(-z @ prior)))
    for _ in range(_ROUNDS):
        ratios = np.minimum(sizes * np.exp(-slopes @ z.T), _LARGEST_RATIO)
        gradients = (train * (ratios - 1)) @ z - penalties * (slopes - prior)
        slopes += (inverses @ gradients[..., None])[..., 0].clip(-1, 1)

    held_out = (z * slopes[:, folds]).sum(-1)
    losses = weights * (held_out + np.minimum(sizes * np.exp(-held_out), _LARGEST_RATIO))
    by_fold = np.column_stack([np.bincount(folds, of_penalty) for of_penalty in losses])
    chosen = first_near_best(by_fold, CONSTANTS.caution) if count > 1 else 0
    final = slopes[chosen, -1]
    final[-1] -= centre @ final
    return final, np.exp(held_out[chosen])


def half_width(scores: np.ndarray, weights: np.ndarray, runs: np.ndarray) -> float:
    """Of held-out absolute scores: their quantile, and more as the runs are few and unlike."""
    quantile = np.quantile(scores, CONSTANTS.coverage, weights=weights, method="inverted_cdf")
    if len(scores) * (1 - CONSTANTS.coverage) < 1:  # So few have no such quantile.
        quantile *= 1 + 1 / len(scores)
    means = np.array([known_mean(scores[runs == run]) for run in range(runs.max() + 1)])
    logarithms = np.log(nonzero(means + means.mean() / 10))
    variance = logarithms.var() + CONSTANTS.case_scatter**2 / len(means)
    return float(nonzero(quantile) * np.exp(CONSTANTS.margin * np.sqrt(variance / len(means))))
