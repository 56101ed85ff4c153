"""The mean and the spread of members that come a few at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    """Of the members so far, in float64: a spread of 1 Pa about 100,000 Pa is lost in float32."""

    members: int
    mean: np.ndarray
    squares: np.ndarray
    """The sum of the squared distances from the mean."""

    def __sizeof__(self) -> int:
        return self.mean.nbytes + self.squares.nbytes

    @property
    def spread(self) -> np.ndarray:
        """The deviation, with one degree of freedom taken off."""
        return np.asarray(np.sqrt(self.squares / (self.members - 1)))


@np.errstate(invalid="ignore")  # Members that blew up have had their warning.
def accumulated(before: Moments | None, groups: Sequence[np.ndarray]) -> Moments:
    """With more members, in arrays of ``(case, member, ...)``: Welford's method (1962)."""
    if before is None:
        count, (mean, squares) = 0, np.zeros((2, *groups[0][:, 0].shape))
    else:
        count, mean, squares = before.members, before.mean.copy(), before.squares.copy()
    step = np.empty_like(mean)
    for member in (member for group in groups for member in group.swapaxes(0, 1)):
        count += 1
        np.subtract(member, mean, out=step)
        step /= count
        mean += step
        step *= step
        step *= count * (count - 1)
        squares += step
    return Moments(count, mean, squares)
