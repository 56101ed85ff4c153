"""Time axes of any calendar, or of plain numbers, addressed by label and never by position."""

import numbers
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data.zones import ZONE, in_utc

Step: TypeAlias = pd.Timedelta | float

_STEP_TOLERANCE = 1e-3
"""Times that are plain numbers match within this share of the axis's shortest step."""
_LONE_TOLERANCE = 1e-6
"""On an axis of one time, which has no step, they match within this."""


def parse_step(step: str | timedelta | np.timedelta64 | float) -> Step:
    """A positive duration or, for times that are plain numbers, a positive number."""
    if isinstance(step, numbers.Real) and not isinstance(step, np.timedelta64):
        parsed: Step = float(step)
    else:
        try:
            parsed = pd.Timedelta(step)
        except ValueError:
            parsed = pd.NaT
        if isinstance(step, str) and not any(letter.isalpha() or letter == ":" for letter in step):
            parsed = pd.NaT  # pandas would read "6" as nanoseconds.
    if not parsed > parsed * 0:
        raise ValueError(
            f"step must be a positive duration such as '6h', or a number, not {step!r}."
        )
    return parsed


@dataclass(frozen=True, eq=False)
class Timeline:
    """A dataset's times."""

    index: pd.Index
    zone: tzinfo | None = None
    """The one that the axis came with. Text that states no zone is read in it."""

    @classmethod
    def of(cls, data: xr.Dataset) -> Self:
        if "time" not in data.indexes:
            raise ValueError(
                f"The data needs a 'time' dimension with a coordinate, but has {list(data.dims)}. "
                "Rename the time dimension, or select times with a list or a slice so that it stays."
            )
        index = data.indexes["time"]
        if not len(index):
            raise ValueError("The data has no times. Check the period that you selected.")
        if index.has_duplicates:
            raise ValueError(
                f"The data holds the time {index[index.duplicated()][0]} more than once. "
                "Keep one of each with data.drop_duplicates('time')."
            )
        return cls(index, data.time.encoding.get(ZONE))

    @property
    def numeric(self) -> bool:
        """Whether the times are plain numbers."""
        return bool(pd.api.types.is_numeric_dtype(self.index))

    def shift(self, times: pd.Index, by: Step) -> pd.Index:
        """These times, later by a step of their own kind."""
        if self.numeric != isinstance(by, numbers.Real):
            cure = "a number" if self.numeric else "a duration such as '6h'"
            raise ValueError(
                f"The step is {by}, but times are like {self.index[0]}. Make it {cure}."
            )
        return times + (by.to_pytimedelta() if isinstance(by, pd.Timedelta) else by)

    def locate(self, times: pd.Index) -> np.ndarray:
        """The position of each time, or -1."""
        if not self.numeric:
            if isinstance(times, pd.DatetimeIndex) and getattr(self.index, "tz", None) is None:
                times = times if times.tz is None else times.tz_convert(None)
            return np.asarray(self.index.get_indexer(times))
        held = self.index.astype(float)
        tolerance = _STEP_TOLERANCE * np.diff(held).min() if len(held) > 1 else _LONE_TOLERANCE
        return np.asarray(held.get_indexer(times.astype(float), "nearest", tolerance=tolerance))

    def window(self, starts: pd.Index, offsets: list[Step]) -> np.ndarray:
        """Positions ``(start, offset)`` of the times at each offset from each start, or -1."""
        return np.stack([self.locate(self.shift(starts, by)) for by in offsets], axis=1)

    def holds(self, starts: pd.Index, offsets: list[Step]) -> np.ndarray:
        """Whether each start's `window` is whole. It keeps the positions of one offset at a time."""
        whole = np.ones(len(starts), bool)
        for by in offsets:
            whole &= self.locate(self.shift(starts, by)) >= 0
        return whole

    def require(self, starts: pd.Index, offsets: list[Step], cure: str) -> np.ndarray:
        """`window`, but a missing time is an error."""
        positions = self.window(starts, offsets)
        if (positions < 0).any():
            row, column = np.argwhere(positions < 0)[0]
            time = self.shift(starts[[row]], offsets[column])[0]
            first, last = self.index[[0, -1]]
            in_gap = first < time < last
            cause = "has a gap in time there" if in_gap else f"runs from {first} to {last}"
            raise ValueError(
                f"The time {time} is missing: the start {starts[row]} needs it, but the data "
                f"{cause}. {cure}"
            )
        return positions

    def select(self, times: Any) -> pd.Index:
        """The data's own labels for one time, several, or a slice."""
        if isinstance(times, xr.DataArray) and times.ndim == 1:
            times = times.to_index()  # Its values may be plain numbers, if it has a zone.
        if isinstance(times, slice):
            chosen = self._sliced(times)
        else:
            listed = times if isinstance(times, list | tuple | pd.Index) else np.atleast_1d(times)
            chosen = self.index[[self._position(time) for time in listed]]
        if not len(chosen):
            raise ValueError(
                f"times is empty. The data runs from {self.index[0]} to {self.index[-1]}."
            )
        if chosen.has_duplicates:
            raise ValueError(f"times holds {chosen[chosen.duplicated()][0]} twice. Give each once.")
        return chosen

    def between(self, first: Any, last: Any) -> slice:
        """The positions from one time that the user gave to another. Either may be ``None``."""
        index, first = self._addressed(first)
        start = index.slice_indexer(first, None).start
        index, last = self._addressed(last)
        return slice(start, index.slice_indexer(None, last).stop)

    def _sliced(self, times: slice) -> pd.Index:
        is_backward = times.step is not None and times.step < 0
        ends = (times.stop, times.start) if is_backward else (times.start, times.stop)
        return self.index[self.between(*ends)][:: times.step]

    def _addressed(self, time: Any) -> tuple[pd.Index, Any]:
        """The axis and a time that the user gave, in one zone."""
        time = in_utc(time, self.index)
        if self.zone is not None and isinstance(time, str):
            return self.index.tz_localize(UTC).tz_convert(self.zone), time
        return self.index, time

    def _position(self, time: Any) -> int:
        """Where a time that the user gave is on the axis."""
        try:
            index, time = self._addressed(time)
            found = self.locate(pd.Index([time]))[0] if self.numeric else index.get_loc(time)
        except (KeyError, TypeError, ValueError):
            found = -1
        # A date alone is that day's first time.
        positions = np.arange(len(self.index))[found] if isinstance(found, slice) else found
        if np.size(positions) == 0 or np.min(positions) < 0:
            raise ValueError(
                f"The start {time} is missing from the data, which runs from {self.index[0]} to "
                f"{self.index[-1]}, or falls in a gap in time. Choose times among data.time."
            )
        return int(np.min(positions))

    def labels(self, times: pd.Index) -> list[str]:
        """Names for cases, the same in any dataset that holds them."""
        return [f"{time:.7g}" if self.numeric else time.isoformat() for time in times]

    def clock(self, times: pd.Index) -> np.ndarray | None:
        """Each time's phase of the year and of the day, as ``(time, 2)`` fractions."""
        if self.numeric or isinstance(times, pd.TimedeltaIndex):
            return None
        date = xr.DataArray(times, dims="time").dt
        day = (date.hour + date.minute / 60) / 24
        year = (date.dayofyear - 1 + day) / date.days_in_year
        return np.stack([year, day], axis=1)
