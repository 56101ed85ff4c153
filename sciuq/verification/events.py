"""The chance that a variable reaches a threshold: its Brier score and its reliability."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sciuq.verification.formulas import fair_brier_score, gaussian_chance

Thresholds: TypeAlias = Mapping[str, float | Sequence[float]] | Sequence[float] | float | None

PROBABILITIES = np.linspace(0, 1, 11).round(1)
"""The middles of the reliability's bins."""
EVENT_SUMS = ("brier", "issued", "chance", "happened")


class Event(NamedTuple):
    """A threshold, with the least values that reach it as the forecast and the truth were rounded."""

    threshold: float
    in_forecast: float
    in_truth: float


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


def event_sums(
    forecast: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    events: Sequence[Event],
    has_members: bool,
) -> dict[str, np.ndarray]:
    """`EVENT_SUMS`: ``(case, threshold)``, and all but the Brier score then by bin.

    Args:
        forecast: ``(case, member, point)``, or a mean and a spread in place of members. It has no NaN.
    """
    by_threshold = [_sums(forecast, truth, weights, event, has_members) for event in events]
    return {key: np.stack([sums[key] for sums in by_threshold], 1) for key in EVENT_SUMS}


def _sums(
    forecast: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    event: Event,
    has_members: bool,
) -> dict[str, np.ndarray]:
    """At one threshold. A Gaussian's chance ``p`` has the plain score ``(p − o)²`` (Brier 1950)."""
    happened = truth >= event.in_truth
    if has_members:
        reached = forecast >= event.in_forecast
        chance = reached.mean(1)
        brier = fair_brier_score(reached, happened)
    else:
        mean, spread = forecast[:, 0], forecast[:, 1]
        uncertain = gaussian_chance(mean, spread, event.threshold)
        chance = np.where(spread > 0, uncertain, mean >= event.in_forecast)
        brier = (chance - happened) ** 2
    nearest_bin = np.floor(chance * (len(PROBABILITIES) - 1) + 0.5).astype(int)
    return {
        "brier": (brier * weights).sum(-1),
        "issued": _sum_by_bin(weights, nearest_bin),
        "chance": _sum_by_bin(weights * chance, nearest_bin),
        "happened": _sum_by_bin(weights * happened, nearest_bin),
    }


def _sum_by_bin(values: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """From ``(case, point)`` to ``(case, bin)``."""
    cases = len(values)
    count = len(PROBABILITIES)
    own_bins = bins + count * np.arange(cases)[:, None]  # Each case has a run of bins to itself.
    sums = np.bincount(own_bins.ravel(), values.ravel(), count * cases)
    return sums.reshape(cases, count)
