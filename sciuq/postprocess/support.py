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
    rounding: float = 1e-3
    """In standard deviations: how far packing may put a value on the wrong side of a bound."""
    upper_ends: tuple[float, ...] = (1.0, 100.0)
    """Of a fraction and of a percentage."""


CONSTANTS = Constants()


def support_of(
    truth: np.ndarray, location: np.ndarray, scale: np.ndarray, limits: np.ndarray
) -> Link | None:
    """The bounds that matter, of one channel ``(case, point)``; ``None`` if none does.

    An extreme that the truth often takes is a bound. So is a limit, zero, or the end of a fraction,
    if the truth never passes it and a Gaussian of this location and scale often would.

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
        gap = float(truth[truth > value].min()) - value
        return Bound(value, gap, float(on_bound[known].mean()))
    if nearest > -np.inf:
        beyond = ndtr((nearest - location) / nonzero(scale))
        if _is_common(np.where(known, np.nan_to_num(beyond), 0), known):
            return Bound(nearest)
    return None


def _is_common(chances: np.ndarray, known: np.ndarray) -> bool:
    """A case counts once, by its likeliest point, since its points err together."""
    cases = chances.max(1).sum()
    return bool(cases >= CONSTANTS.fewest_cases and chances[known].mean() >= CONSTANTS.least_share)
