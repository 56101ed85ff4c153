"""Stored numbers that are not data: netCDF's default fill, and those outside the valid range.

The rules are those of the netCDF User's Guide and of CF, section 2.5.1. xarray applies neither.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sciuq.exceptions import DataWarning, warn

_FLOAT_FILL = 9.969209968386869e36
"""What netCDF gives for a float or a double that was never written."""
_INTEGER_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}
"""The same for integers. The Guide says to assume none for bytes."""
_MOST = 0.5
"""A range that excludes more than this share of a chunk's values is not theirs."""
_MANY = 0.05
"""One that excludes more than this share is in doubt."""
_FLAG_VALUES = 3
"""Up to so many distinct values outside a range are flags, such as -999, however often they come."""
_CURE = "If the range is out of date, as after a change of units, correct or delete that attribute."


@dataclass(frozen=True)
class Validity:
    """Which of a variable's decoded values are data."""

    name: str
    fills: tuple[float, ...] = (_FLOAT_FILL,)
    ranges: tuple[tuple[float, float], ...] = ()
    """The readings of its valid range, the likelier first: it may be in packed units, or not."""
    is_as_stored: bool = True
    """Whether the values are known to be those that the range was stated for."""

    @classmethod
    def of(
        cls,
        name: str,
        dtype: np.dtype,
        attrs: Mapping[Any, Any],
        encoding: Mapping[Any, Any],
        is_netcdf: bool,
    ) -> Self:
        """From a variable's type, attributes and encoding, as xarray has them after decoding."""
        if dtype.kind not in "fiu":
            return cls(name, fills=())
        packing = _Packing(dtype, encoding)
        stored = packing.stored
        fills = [_FLOAT_FILL] if dtype.kind == "f" else []
        states_fill = encoding.get("_FillValue", attrs.get("_FillValue")) is not None
        if stored.kind == "f" and packing.is_scaled:
            fills.append(packing.decoded(_FLOAT_FILL))
        if is_netcdf and not states_fill and stored.str[1:] in _INTEGER_FILLS:
            fills.append(packing.decoded(_INTEGER_FILLS[stored.str[1:]]))
        return cls(name, tuple(fills), _ranges(attrs, packing), "dtype" in encoding)

    def without_range(self) -> Self:
        return replace(self, ranges=())

    def masked(self, values: np.ndarray) -> np.ndarray:
        """Floats, with NaN for those that are not data. The array given is left as it is."""
        with np.errstate(over="ignore"):  # A fill may be too large for the type.
            for fill in self.fills:
                values = _with_nan(values, values == fill)
            return self._within_range(values) if self.ranges else values

    def _within_range(self, values: np.ndarray) -> np.ndarray:
        known = np.count_nonzero(~np.isnan(values))
        for least, greatest in self.ranges:
            outside = (values < least) | (values > greatest)
            if not outside.any():
                return values
            share = np.count_nonzero(outside) / known
            in_doubt = share > _MANY and len(np.unique(values[outside])) > _FLAG_VALUES
            if in_doubt and share > _MOST:
                continue
            fact = f"{self.name} has values outside its valid range, {least:g} to {greatest:g}"
            if self.is_as_stored:
                if in_doubt:
                    warn(f"{fact}. They are many, and are taken as missing. {_CURE}", DataWarning)
                return _with_nan(values, outside)
            if not in_doubt:
                warn(
                    f"{fact}. They are kept, as the variable is not as a file gave it. Mask them, "
                    f"or open the file with sciuq.open_dataset. {_CURE}",
                    DataWarning,
                )
            return values
        if self.is_as_stored:
            warn(
                f"Most values of {self.name} are outside its valid range, so that is ignored. {_CURE}",
                DataWarning,
            )
        return values


def _with_nan(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.where(where, np.nan, values) if where.any() else values


class _Packing:
    """How a variable's stored numbers become its values."""

    def __init__(self, dtype: np.dtype, encoding: Mapping[Any, Any]) -> None:
        self.stored = np.dtype(encoding.get("dtype", dtype))
        self.is_scaled = "scale_factor" in encoding or "add_offset" in encoding
        self.scale = np.ravel(encoding.get("scale_factor", 1))[0]
        self._offset = np.ravel(encoding.get("add_offset", 0))[0]
        self._dtype = dtype if dtype.kind == "f" else np.dtype(float)
        self._is_unsigned = self.stored.kind == "i" and encoding.get("_Unsigned") == "true"

    def decoded(self, number: float) -> float:
        """It is rounded at each step as xarray rounds the values, so that equal numbers stay equal."""
        if self._is_unsigned and np.isfinite(number):
            number = int(number) % 256**self.stored.itemsize
        with np.errstate(over="ignore"):
            value = np.array(number, self._dtype)
            value *= self.scale
            value += self._offset
        return float(value)


def _ranges(attrs: Mapping[Any, Any], packing: _Packing) -> tuple[tuple[float, float], ...]:
    """CF has the range in packed units. Many files give it unpacked, mostly as floats."""
    either_end = attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)
    ends = np.ravel(attrs.get("valid_range", either_end))
    if ends.dtype.kind not in "fiu" or len(ends) != 2 or not np.isfinite(ends).any():
        return ()
    first, second = (packing.decoded(end) for end in ends)
    as_packed = (first, second) if packing.scale > 0 else (second, first)
    if not packing.is_scaled:
        return (as_packed,)
    rounding = abs(float(packing.scale)) / 2 if packing.stored.kind in "iu" else 0.0
    as_unpacked = float(ends[0]) - rounding, float(ends[1]) + rounding
    stated = [attrs[key] for key in ("valid_range", "valid_min", "valid_max") if key in attrs]
    has_other_type = np.asarray(stated[0]).dtype.kind == "f" and packing.stored.kind != "f"
    return (as_unpacked, as_packed) if has_other_type else (as_packed, as_unpacked)
