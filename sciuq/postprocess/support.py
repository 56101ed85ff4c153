"""Finds the bounds of a variable from its truth."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from sciuq.postprocess.links import Bound, Link
from sciuq.stats import nonzero


@dataclass(frozen=True)
class Constants:
    least_share: float = 0.002
    fewest_cases: int = 5
    """Of the truth on a bound, or of what a Gaussian expects past it, for the bound to count."""
    pile_up: float = 3.0
    next_values: int = 3
    """An extreme must occur so many times as often as each of so many values next to it."""
    rounding: float = 1e-3
    """In standard deviations: how far packing may put a value on the wrong side of a bound."""
    upper_ends: tuple[float, ...] = (1.0, 100.0)
    """Of a fraction and of a percentage."""


CONSTANTS = Constants()


def support_of(
    truth: np.ndarray, location: np.ndarray, scale: np.ndarray, limits: np.ndarray
) -> Link | None:
    """The bounds that matter, of one channel ``(case, point)``; ``None`` if none does.

    An extreme on which the truth piles up is a bound. So is a limit, zero, or the end of a fraction,
    if the truth often takes it, or never passes it where a Gaussian of this location and scale would.

    Args:
        limits: The user's least and greatest, which may be infinite.
    """
    known = truth[np.isfinite(truth)]
    least, greatest, deviation = float(known.min()), float(known.max()), float(known.std())
    if least == greatest:
        return None
    rounding = CONSTANTS.rounding * deviation
    upper_ends = [0.0, *CONSTANTS.upper_ends] if least > -rounding else [0.0]
    lower = _lower_bound(truth, location, scale, limits[0], [0.0], rounding)
    upper = _lower_bound(-truth, -location, scale, -limits[1], [-x for x in upper_ends], rounding)
    upper = upper and replace(upper, value=0.0 - upper.value)
    if lower and upper:
        return Link(lower, upper, upper.value - lower.value) if lower.value < upper.value else None
    if bound := lower or upper:
        return Link(
            lower, upper, float(np.sqrt(np.mean(np.square(known - bound.value, dtype=float))))
        )
    return None


def _lower_bound(
    truth: np.ndarray,
    location: np.ndarray,
    scale: np.ndarray,
    limit: float,
    natural: list[float],
    rounding: float,
) -> Bound | None:
    known, least = np.isfinite(truth), float(np.nanmin(truth))
    nearest = max([float(limit), *(value for value in natural if value < least + rounding)])
    value = max(nearest, least)
    on_bound = truth <= value
    if _is_common(on_bound, known) and not on_bound[known].all():
        # Rounding, and cases that overlap, repeat an extreme too, but no more than other values.
        others, counts = np.unique(truth[truth > value], return_counts=True)
        piles_up = on_bound.sum() >= CONSTANTS.pile_up * counts[: CONSTANTS.next_values].max()
        if piles_up or value <= nearest + rounding:
            return Bound(value, float(others[0]) - value, float(on_bound[known].mean()))
    if nearest > -np.inf:
        beyond = ndtr((nearest - location) / nonzero(scale))
        if _is_common(np.where(known, np.nan_to_num(beyond), 0), known):
            return Bound(nearest)
    return None


def _is_common(chances: np.ndarray, known: np.ndarray) -> bool:
    """A case counts once, by its likeliest point, since its points err together."""
    cases = chances.max(1).sum()
    return bool(cases >= CONSTANTS.fewest_cases and chances[known].mean() >= CONSTANTS.least_share)
