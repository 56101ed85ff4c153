"""Cuts forecast cases out of a dataset, lazily."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data._layout import Layout
from sciuq.data._time import Step, Timeline


@dataclass(frozen=True)
class Needs:
    """What a model reads from the data, and what it predicts."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    static: tuple[str, ...]
    forcing: tuple[str, ...]
    history: int
    step: Step

    @property
    def past(self) -> list[Step]:
        return [self.step * back for back in range(1 - self.history, 1)]

    def leads(self, steps: int) -> list[Step]:
        return [self.step * lead for lead in range(1, steps + 1)]


@dataclass(frozen=True, eq=False)
class Cases:
    """Starts in a dataset. Its arrays are lazy, with ``block`` cases a chunk and fields whole."""

    data: xr.Dataset
    layout: Layout
    needs: Needs
    starts: pd.Index

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.data)

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: slice | np.ndarray) -> Self:
        return replace(self, starts=self.starts[rows])

    def initial(self, block: int) -> da.Array:
        """``(case, history, channel, *space)``."""
        cure = "Choose starts whose whole history is in the data."
        return self._read(self.needs.inputs, self.needs.past, block, cure)

    def static(self, block: int) -> da.Array:
        """``(case, channel, *space)``."""
        return self._read(self.needs.static, self.needs.past[-1:], block, "")[:, 0]

    def forcing(self, lead: Step, block: int) -> da.Array:
        """``(case, channel, *space)``, at the time being predicted."""
        cure = (
            f"The forcing {list(self.needs.forcing)} is read at the time being predicted: extend "
            "the data, start earlier, or give forcing as functions of time."
        )
        return self._read(self.needs.forcing, [lead], block, cure)[:, 0]

    def truth(self, steps: int, block: int) -> da.Array:
        """``(case, lead, channel, *space)``."""
        cure = "Choose starts whose leads are all in the data."
        return self._read(self.needs.outputs, self.needs.leads(steps), block, cure)

    def _read(self, names: Sequence[str], offsets: list[Step], block: int, cure: str) -> da.Array:
        shape = (len(self), len(offsets), len(self.layout.channels(names)), *self.layout.grid.shape)
        chunks = (block, *shape[1:])
        if not names:
            return da.empty(shape, chunks=chunks, dtype=np.float32)
        positions = self.timeline.require(self.starts, offsets, cure)
        times, where = np.unique(positions.ravel(), return_inverse=True)
        fields = self.layout.pack(self.data.isel(time=times), names).rechunk((block, *shape[2:]))
        return fields[where].rechunk({0: block * len(offsets)}).reshape(shape).rechunk(chunks)


def forecast_starts(timeline: Timeline, needs: Needs, steps: int, times: Any) -> pd.Index:
    """The starts asked for. Left out, the last possible one; of a slice, those with a history."""
    offsets = needs.past + (needs.leads(steps) if needs.forcing else [])
    if times is None:
        return _within(timeline, timeline.index, offsets)[-1:]
    starts = timeline.select(times)
    return _within(timeline, starts, offsets) if isinstance(times, slice) else starts


def verified_starts(timeline: Timeline, needs: Needs, steps: int, times: Any) -> pd.Index:
    """The starts whose history and truth the data holds."""
    offsets = needs.past + needs.leads(steps)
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
