"""When two values are the same, though they were stored in different types or units."""

from typing import NamedTuple, Self

import numpy as np

_ARITHMETIC = 1e-12
"""The relative error of converting or summing in float64, with room to spare."""


class Rounding(NamedTuple):
    """How an array was stored, and how it came into the forecast's units and period."""

    dtype: str = "float64"
    factor: float = 1.0
    offset: float = 0.0
    summed: bool = False

    @classmethod
    def of(cls, dtype: np.dtype) -> Self:
        return cls(dtype.name if dtype.kind == "f" else "float64")

    @property
    def is_as_stored(self) -> bool:
        return (self.factor, self.offset, self.summed) == (1, 0, False)

    def error(self, values: np.ndarray | float) -> np.ndarray:
        """The most that these values would have moved by being stored so: half a unit in the last place."""
        with np.errstate(over="ignore", invalid="ignore"):
            stored = np.abs((np.asarray(values) - self.offset) / self.factor).astype(self.dtype)
            last_place = np.nan_to_num(np.spacing(stored).astype(float)) * abs(self.factor)
        if self.is_as_stored:
            return np.asarray(last_place / 2)
        arithmetic = _ARITHMETIC * (np.nan_to_num(np.abs(values), posinf=0) + abs(self.offset))
        # The roundings of a sum's parts add up to at most one unit in its own last place.
        return np.asarray(last_place * (1 if self.summed else 0.5) + arithmetic)

    def reached(self, threshold: float) -> float:
        """The least value that counts as reaching a threshold."""
        if self.is_as_stored:
            with np.errstate(over="ignore"):
                return float(np.array(threshold).astype(self.dtype))
        return threshold - float(self.error(threshold))


def tie_width(forecast: Rounding, truth: Rounding, values: np.ndarray) -> np.ndarray | float:
    """How far a member or a bound may lie from these values of the truth, and be equal to them."""
    if not truth.is_as_stored:
        return np.asarray(forecast.error(values) + truth.error(values))
    if forecast == truth:
        return 0.0
    return min(forecast, truth, key=lambda rounding: np.dtype(rounding.dtype).itemsize).error(
        values
    )
