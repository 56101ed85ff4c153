"""The chance that a variable reaches a threshold: its scores and its reliability."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from sciuq.stats import masked_like
from sciuq.verification.batch import Batch
from sciuq.verification.formulas import (
    brier_score,
    fair_brier_score,
    gaussian_chance,
    gaussian_tail_crps,
    tail_crps,
    without_nan,
)
from sciuq.verification.stated import position_among

Thresholds: TypeAlias = Mapping[str, float | Sequence[float]] | Sequence[float] | float | None

PROBABILITIES = np.linspace(0, 1, 11).round(1)
"""The middles of the reliability's bins."""
BIN_SUMS = ("issued", "chance", "happened")
"""Of each bin: its area, and that times the chance and times whether the event came."""


def checked_thresholds(given: Thresholds, names: Sequence[str]) -> dict[str, tuple[float, ...]]:
    """By variable. Numbers without a name apply to every one."""
    if given is None:
        return {}
    by_name: Mapping[str, Any] = (
        given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    )
    unknown = [name for name in by_name if name not in names]
    if unknown:
        raise ValueError(f"thresholds names {unknown}, but the forecast has {list(names)}.")
    try:
        values = {name: np.unique(np.asarray_chkfinite(x, float)) for name, x in by_name.items()}
    except (TypeError, ValueError):
        raise ValueError(
            f"thresholds takes numbers in the forecast's units, as in {{{names[0]!r}: [1.5, 3]}}, "
            f"not {given!r}."
        ) from None
    return {name: tuple(x.tolist()) for name, x in values.items()}


def with_stated(named: tuple[float, ...], stated: tuple[float, ...]) -> tuple[float, ...]:
    """The thresholds that are scored: the forecast's own, and any others that were named."""
    others = [value for value in named if position_among(stated, value) is None]
    return tuple(sorted([*stated, *others]))


def event_sums(batch: Batch, weights: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """The scores, ``(case, threshold)``, and `BIN_SUMS`, ``(case, threshold, weights, bin)``."""
    if ((batch.chances < 0) | (batch.chances > 1)).any():
        raise ValueError(
            "The forecast's chances are not all from 0 to 1, as after a change of the whole "
            "Dataset's units. Leave the chances as they were, and convert their thresholds."
        )
    count = len(batch.scoring.thresholds)
    by_threshold = [_sums(batch, index, weights) for index in range(count)]
    return {key: np.stack([sums[key] for sums in by_threshold], 1) for key in by_threshold[0]}


def _sums(batch: Batch, index: int, weights: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """At one threshold."""
    threshold = batch.scoring.thresholds[index]
    happened = batch.truth >= batch.scoring.roundings["truth"].reached(threshold)
    chance, brier = _chance_and_brier(batch, threshold, happened)
    sums = {"brier": batch.total(brier), "tw_crps": batch.total(_tail_crps(batch, threshold))}
    if batch.climatology.size:
        usual = batch.climatology[:, index]
        sums["usual_brier"] = batch.total(brier_score(usual, happened))

    chance = without_nan(chance)
    nearest_bin = np.floor(chance * (len(PROBABILITIES) - 1) + 0.5).astype(int)
    for name, values in zip(BIN_SUMS, (1, chance, happened), strict=True):
        by_bin = np.stack([_sum_by_bin(area * values, nearest_bin) for area in weights], 1)
        sums[name] = masked_like(by_bin, sums["brier"][:, None, None])
    return sums


def _chance_and_brier(
    batch: Batch, threshold: float, happened: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From the stated chance if there is one. Only the members' share needs the fair score."""
    scoring = batch.scoring
    if threshold in scoring.stated_thresholds:
        chance = batch.chances[:, scoring.stated_thresholds.index(threshold)]
    elif scoring.basis == "members":
        reached = batch.forecast >= scoring.roundings["forecast"].reached(threshold)
        return reached.mean(1), fair_brier_score(reached, happened)
    elif scoring.basis == "quantiles":
        chance = (batch.sample >= scoring.roundings["quantiles"].reached(threshold)).mean(1)
    else:
        mean, spread = batch.forecast[:, 0], batch.forecast[:, 1]
        certain = mean >= scoring.roundings["forecast"].reached(threshold)
        chance = np.where(spread > 0, gaussian_chance(mean, spread, threshold), certain)
    return chance, brier_score(chance, happened)


def _tail_crps(batch: Batch, threshold: float) -> np.ndarray:
    basis = batch.scoring.basis
    if basis == "a Gaussian":
        mean, spread = batch.forecast[:, 0], batch.forecast[:, 1]
        return gaussian_tail_crps(mean, spread, batch.truth, threshold)
    return tail_crps(batch.sample, batch.truth, threshold, fair=basis == "members")


def _sum_by_bin(values: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """From ``(case, point)`` to ``(case, bin)``."""
    cases = len(values)
    count = len(PROBABILITIES)
    own_bins = bins + count * np.arange(cases)[:, None]  # Each case has a run of bins to itself.
    sums = np.bincount(own_bins.ravel(), values.ravel(), count * cases)
    return sums.reshape(cases, count)
