"""The mean and the spread of members that come a few at a time."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np


class Moments(NamedTuple):
    """Of some members, in float64: a spread of 1 Pa about 100,000 Pa is lost in float32."""

    members: int
    centre: np.ndarray
    squares: np.ndarray
    """The sum of the squared distances from the centre."""

    @classmethod
    @np.errstate(invalid="ignore")  # Members that blew up have had their warning.
    def of(cls, groups: Sequence[np.ndarray]) -> Self:
        """From arrays of ``(case, member, ...)``."""
        count = sum(group.shape[1] for group in groups)
        centre = np.asarray(sum(group.sum(1, dtype=float) for group in groups)) / count
        squares = sum(np.square(group - centre[:, None]).sum(1) for group in groups)
        return cls(count, centre, np.asarray(squares))

    @staticmethod
    @np.errstate(invalid="ignore")
    def mean(parts: Sequence["Moments"]) -> np.ndarray:
        count = sum(part.members for part in parts)
        return np.asarray(sum(part.members / count * part.centre for part in parts))

    @staticmethod
    @np.errstate(invalid="ignore")
    def spread(parts: Sequence["Moments"]) -> np.ndarray:
        """The deviation, with one degree of freedom taken off."""
        mean = Moments.mean(parts)
        squares = sum(p.squares + p.members * np.square(p.centre - mean) for p in parts)
        return np.asarray(np.sqrt(squares / (sum(part.members for part in parts) - 1)))
