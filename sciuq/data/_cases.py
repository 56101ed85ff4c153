"""Cuts cases out of a dataset, lazily: starts in time, or the samples of a steady problem."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data._layout import Layout
from sciuq.data._needs import Needs
from sciuq.data._time import Step, Timeline


@dataclass(frozen=True, eq=False)
class Cases(ABC):
    """Cases in a dataset. Its arrays are lazy, with ``block`` cases a chunk and fields whole."""

    dim: ClassVar[str]
    data: xr.Dataset
    layout: Layout
    needs: Needs
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: slice | np.ndarray) -> Self:
        return replace(self, index=self.index[rows])

    @property
    @abstractmethod
    def labels(self) -> list[str]:
        """Names that key the cases' random draws."""

    @property
    def clock(self) -> np.ndarray | None:
        return None

    def times(self, lead: int) -> pd.Index | None:
        """The time of each case, so many steps on."""
        return None

    def coords(self) -> dict[Any, Any]:
        """The coordinates that the cases take into a forecast."""
        return {}

    def initial(self, block: int) -> da.Array:
        """``(case, history, channel, *space)``."""
        cure = "Choose starts whose whole history is in the data."
        return self._read(self.needs.inputs, range(1 - self.needs.history, 1), block, cure)

    def static(self, block: int) -> da.Array:
        """``(case, channel, *space)``."""
        return self._read(self.needs.static, [0], block, "")[:, 0]

    def forcing(self, lead: int, block: int) -> da.Array:
        """``(case, channel, *space)``, at the time being predicted."""
        cure = (
            f"The forcing {list(self.needs.forcing)} is read at the time being predicted: extend "
            "the data, start earlier, or give forcing as functions of time."
        )
        return self._read(self.needs._read_forcing, [lead], block, cure)[:, 0]

    def truth(self, steps: int, block: int) -> da.Array:
        """``(case, lead, channel, *space)``."""
        cure = "Choose starts whose leads are all in the data."
        return self._read(self.needs.outputs, range(1, steps + 1), block, cure)

    @abstractmethod
    def positions(self, leads: Sequence[int], cure: str = "") -> np.ndarray:
        """``(case, lead)``: where along `dim` each case is, so many steps on."""

    def _read(self, names: Sequence[str], leads: Sequence[int], block: int, cure: str) -> da.Array:
        shape = (len(self), len(leads), len(self.layout.channels(names)), *self.layout.grid.shape)
        chunks = (block, *shape[1:])
        if not names:
            return da.empty(shape, chunks=chunks, dtype=np.float32)
        needed, where = np.unique(self.positions(leads, cure).ravel(), return_inverse=True)
        fields = self.layout.pack(self.data.isel({self.dim: needed}), names, self.dim)
        fields = fields.rechunk((block * len(leads), *shape[2:]))
        return fields[where].rechunk({0: block * len(leads)}).reshape(shape).rechunk(chunks)


class Starts(Cases):
    """Forecasts from the times in ``index``."""

    dim = "time"

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.data)

    @property
    def labels(self) -> list[str]:
        return self.timeline.labels(self.index)

    @property
    def clock(self) -> np.ndarray | None:
        return self.timeline.clock(self.index)

    def times(self, lead: int) -> pd.Index:
        return self.timeline.shift(self.index, self.needs.step * lead)

    def coords(self) -> dict[Any, Any]:
        return {"time": ("time", self.index, {"standard_name": "forecast_reference_time"})}

    def positions(self, leads: Sequence[int], cure: str = "") -> np.ndarray:
        return self.timeline.require(self.index, [self.needs.step * lead for lead in leads], cure)


class Samples(Cases):
    """The cases of a steady problem, whose inputs and outputs share a label."""

    dim = "sample"

    @property
    def labels(self) -> list[str]:
        return [str(label) for label in self.index]

    def coords(self) -> dict[Any, Any]:
        own = self.data.isel(sample=self.positions([0])[:, 0]).coords
        return {"sample": self.index} | {
            n: c.variable for n, c in own.items() if "sample" in c.dims
        }

    def positions(self, leads: Sequence[int], cure: str = "") -> np.ndarray:
        return np.repeat(samples_of(self.data).get_indexer(self.index)[:, None], len(leads), 1)


def samples_of(data: xr.Dataset) -> pd.Index:
    """The labels of a steady problem's cases: their coordinate, or else their positions."""
    if not data.sizes.get("sample"):
        raise ValueError(
            f"A steady problem has its cases along 'sample', but the data has {dict(data.sizes)}. "
            "Rename that dimension or, for a forecast in time, give the adapter a step."
        )
    index = data.get_index("sample")
    if index.has_duplicates:
        raise ValueError(f"The sample {index[index.duplicated()][0]} comes twice. Label each once.")
    return index


def forecast_starts(timeline: Timeline, needs: Needs, steps: int, times: Any) -> pd.Index:
    """The starts asked for. Left out, the last possible one; of a slice, those with a history."""
    offsets = needs._past + (needs._ahead(steps) if needs._read_forcing else [])
    if times is None:
        return _within(timeline, timeline.index, offsets)[-1:]
    starts = timeline.select(times)
    return _within(timeline, starts, offsets) if isinstance(times, slice) else starts


def verified_starts(timeline: Timeline, needs: Needs, steps: int, times: Any) -> pd.Index:
    """The starts whose history and truth the data holds."""
    offsets = needs._past + needs._ahead(steps)
    asked = timeline.index if times is None else timeline.select(times).sort_values()
    starts = _within(timeline, asked, offsets)
    if times is None:
        cure = (
            f"Check that step={needs.step} is right and add the missing times, or pass "
            "times=data.time to leave out the starts that a gap touches."
        )
        timeline.require(starts, offsets, cure)
    whole = (timeline.window(starts, offsets) >= 0).all(axis=1)
    if not whole.all():
        warnings.warn(
            f"{np.sum(~whole)} of {len(starts)} starts are left out, because a gap in time touches "
            "their history or leads. Add the missing times to use them.",
            stacklevel=4,
        )
    return starts[whole]


def starts_in(
    data: xr.Dataset, layout: Layout, needs: Needs, steps: int, times: Any = None
) -> Starts:
    """The cases whose history and truth the data holds."""
    return Starts(data, layout, needs, verified_starts(Timeline.of(data), needs, steps, times))


def _within(timeline: Timeline, starts: pd.Index, offsets: list[Step]) -> pd.Index:
    """Drops the starts that would reach past either end of the data."""
    slack = (
        (offsets[1] - offsets[0]) / 1000
        if timeline.numeric and len(offsets) > 1
        else offsets[0] * 0
    )
    first, last = (
        timeline.shift(starts, offsets[0] + slack),
        timeline.shift(starts, offsets[-1] - slack),
    )
    inside = starts[(first >= timeline.index[0]) & (last <= timeline.index[-1])]
    if not len(inside):
        raise ValueError(
            f"Too few times for even one case: each needs data from {offsets[0]} to {offsets[-1]} "
            f"after its start, and the data runs from {timeline.index[0]} to {timeline.index[-1]}. "
            "Give a longer period, or fewer steps."
        )
    return inside
