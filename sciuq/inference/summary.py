"""The values that a calibration's inputs took, and whether a field lies far from them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sciuq.stats import Stateful, by_point, known_mean

_LEVELS = np.linspace(0, 1, 33)
_FAR = 6  # standard deviations; no weather moves a whole field so far


@dataclass(frozen=True, eq=False)
class InputSummary(Stateful):
    """By channel, over cases and points. The channels are the inputs', then the static fields'."""

    quantiles: np.ndarray
    """``(channel, level)``, from the least value to the greatest."""
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, inputs: np.ndarray) -> Self:
        """From ``(case, channel, *space)``."""
        known = [values[np.isfinite(values)] for values in inputs.swapaxes(0, 1)]
        quantiles = [np.quantile(values, _LEVELS, method="nearest") for values in known]
        return cls(
            np.array(quantiles, np.float32),
            np.array([values.mean(dtype=float) for values in known]),
            np.array([values.std(dtype=float) for values in known]),
        )

    def far_channels(self, inputs: np.ndarray) -> np.ndarray:
        """``(channel,)``: whether any case's field has a mean that is far, and outside the range."""
        means, least, greatest = known_mean(by_point(inputs)), *self.quantiles[:, [0, -1]].T
        outside = (means < least) | (means > greatest)
        far = np.abs(means - self.mean) > _FAR * self.deviation
        # A parameter that never varied has no deviation. The novelty tells of that.
        return np.asarray((outside & far).any(0) & (least < greatest))
