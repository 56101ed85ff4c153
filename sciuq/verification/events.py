"""The chance that a variable reaches a threshold: its Brier score and its reliability."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from scipy.special import ndtr
from scores.probability import brier_score_for_ensemble

Thresholds: TypeAlias = Mapping[str, float | Sequence[float]] | Sequence[float] | float | None

PROBABILITIES = np.linspace(0, 1, 11).round(1)
"""The middles of the reliability's bins."""
EVENT_SUMS = ("brier", "issued", "chance", "happened")


def checked_thresholds(given: Thresholds, names: Sequence[str]) -> dict[str, tuple[float, ...]]:
    """By variable. Numbers without a name apply to every one."""
    by_name: Mapping[str, Any] = (
        {}
        if given is None
        else given
        if isinstance(given, Mapping)
        else dict.fromkeys(names, given)
    )
    if unknown := [name for name in by_name if name not in names]:
        raise ValueError(f"thresholds names {unknown}, but the forecast has {list(names)}.")
    try:
        values = {name: np.unique(np.asarray_chkfinite(x, float)) for name, x in by_name.items()}
    except (TypeError, ValueError):
        raise ValueError(
            f"thresholds takes numbers in the forecast's units, as in {{{names[0]!r}: [1.5, 3]}}, "
            f"not {given!r}."
        ) from None
    return {name: tuple(x.tolist()) for name, x in values.items()}


def event_sums(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, thresholds: Sequence[float], drawn: bool
) -> dict[str, np.ndarray]:
    """`EVENT_SUMS`: ``(case, threshold)``, and then by bin.

    Args:
        x: ``(case, member, place)`` if they are ``drawn``, and else a mean and a spread. It has no NaN.
    """
    parts = [_sums(x, y, weights, threshold, drawn) for threshold in thresholds]
    return {
        key: np.stack(part, 1)
        for key, part in zip(EVENT_SUMS, zip(*parts, strict=True), strict=True)
    }


def _sums(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float, drawn: bool
) -> list[np.ndarray]:
    happened = y >= threshold
    if drawn:
        chance = (x >= threshold).mean(1)
        members = xr.DataArray(x, dims=("case", "member", "place"))
        truth = xr.DataArray(y, dims=("case", "place"))
        scored = brier_score_for_ensemble(members, truth, "member", threshold, preserve_dims="all")
        brier = scored.squeeze("threshold").transpose(*truth.dims).values
    else:
        chance = np.where(
            x[:, 1] > 0,
            ndtr((x[:, 0] - threshold) / np.maximum(x[:, 1], 1e-150)),
            x[:, 0] >= threshold,
        )
        brier = (chance - happened) ** 2
    count = len(PROBABILITIES)
    bins = np.floor(chance * (count - 1) + 0.5).astype(int) + count * np.arange(len(y))[:, None]
    by_bin = (
        np.bincount(bins.ravel(), (weights * a).ravel(), count * len(y))
        for a in (1, chance, happened)
    )
    return [(brier * weights).sum(-1), *(sums.reshape(len(y), count) for sums in by_bin)]
