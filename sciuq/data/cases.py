"""Cuts cases out of a dataset, lazily: starts in time, samples, or starts of each sample."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data.accumulations import check_summed
from sciuq.data.blocks import gathered, in_one_chunk, in_whole_fields, without_channels
from sciuq.data.layout import Layout
from sciuq.data.lazy import is_in_memory
from sciuq.data.meshes import moves, point_counts
from sciuq.data.needs import Needs, forcing_to_read, history_offsets, lead_offsets
from sciuq.data.timeline import Step, Timeline
from sciuq.data.variables import require_variable
from sciuq.exceptions import DataWarning, warn

FEWEST_CASES = 10
"""The fewest that a calibration takes."""
_STEP_PARTS = 1000
"""Times that are plain numbers may be off by one such part of a step."""
_LONG_CASE = 1000
"""For a case of no more times than this, an error says which of them the data lacks."""
_LOADED_BYTES = 2**20
"""Fields in memory up to this size are packed at once, which is quicker than to lay out tasks."""


@dataclass(frozen=True, eq=False)
class Cases(ABC):
    """Cases in a dataset. Its arrays are lazy, with ``block`` cases a chunk and fields whole."""

    dims: ClassVar[tuple[str, ...]]
    data: xr.Dataset
    layout: Layout
    needs: Needs
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: slice | np.ndarray) -> Self:
        """Some of the cases, by position."""
        return replace(self, index=self.index[rows])

    @property
    @abstractmethod
    def labels(self) -> list[str]:
        """Names that key the cases' random draws."""

    @property
    def clock(self) -> np.ndarray | None:
        """``(case, 2)``: each start's phase of the year and of the day, if it is a date."""
        return None

    @property
    def runs(self) -> np.ndarray:
        """A number for each case, which cases share if they count as one."""
        return np.arange(len(self))

    @property
    def moving(self) -> bool:
        """Whether each case has a mesh of its own."""
        return moves(self.data, self.layout.grid)

    @property
    def on_mesh(self) -> bool:
        """Whether the points are a mesh's, shared or not, and not a regular grid's."""
        return self.moving or self.layout.grid.is_mesh

    @property
    def points(self) -> np.ndarray | None:
        """How many points each case has, if they are meshes of differing size."""
        counts = point_counts(self.data, self.layout.grid)
        if counts is None:
            return None
        samples = self.positions([0])["sample"][:, 0]
        return np.asarray(counts.values[samples])

    @property
    def in_memory(self) -> bool:
        """Whether all that the model reads is."""
        needs = self.needs
        return self._in_memory([*needs.inputs, *needs.static, *forcing_to_read(needs)])

    def block(self, most: int) -> int:
        """How many cases to run together."""
        return most if self.points is None else 1

    def chunks(self, block: int) -> tuple[tuple[int, ...], ...]:
        """Such blocks, as chunks along `dims`."""
        return tuple(da.core.normalize_chunks((block,), (len(self),)))

    def times(self, lead: int) -> pd.Index | None:
        """The time of each case, so many steps on."""
        return None

    def coords(self) -> dict[Any, Any]:
        """The coordinates that the cases take into a forecast."""
        return {}

    def initial(self, block: int) -> da.Array:
        """``(case, history, channel, *space)``."""
        cure = "Choose starts whose whole history is in the data."
        history = np.array([range(1 - self.needs.history, 1)])
        return self._read(self.needs.inputs, history, block, cure)[0]

    def static(self, block: int) -> da.Array:
        """``(case, channel, *space)``."""
        return self._read(self.needs.static, np.array([0]), block, "")[0]

    def forcing(self, lead: int, block: int) -> da.Array:
        """``(case, channel, *space)``, at the time being predicted."""
        return self.forcings([lead], block)[0]

    def forcings(self, leads: Sequence[int], block: int) -> list[da.Array]:
        """`forcing` for each of these leads, at about the cost of one."""
        cure = (
            f"The forcing {list(self.needs.forcing)} is read at the time being predicted: extend "
            "the data, start earlier, or give forcing as functions of time."
        )
        return self._read(forcing_to_read(self.needs), np.array(leads), block, cure)

    def truth(self, steps: int, block: int, after: int = 0) -> da.Array:
        """``(case, lead, channel, *space)``, but for the first ``after`` leads."""
        cure = "Choose starts whose leads are all in the data."
        leads = np.array([range(after + 1, steps + 1)])
        return self._read(self.needs.outputs, leads, block, cure)[0]

    @abstractmethod
    def positions(self, leads: Sequence[int], cure: str = "") -> dict[str, np.ndarray]:
        """``(case, lead)``: where each case is along each of `dims`, so many steps on."""

    def along_one_line(self, leads: Sequence[int]) -> np.ndarray:
        """`positions` as one number, with the samples' times laid end to end, well apart."""
        positions = self.positions(leads)
        sizes = [2 * self.data.sizes[dim] for dim in self.dims]
        return np.asarray(np.ravel_multi_index([positions[dim] for dim in self.dims], sizes))

    def _read(
        self, names: Sequence[str], leads: np.ndarray, block: int, cure: str
    ) -> list[da.Array]:
        """For each of the leads, or each row of them, ``(case, ..., channel, *space)``.

        A field that several cases or leads need is read once.

        Args:
            cure: Ends the message if a time is missing.
        """
        if not names:
            shape = (len(self), *leads.shape[1:], 0, *self.layout.grid.shape)
            return [without_channels(shape, block)] * len(leads)

        positions = self.positions(leads.ravel().tolist(), cure)
        distinct = {dim: np.unique_inverse(positions[dim].ravel()) for dim in self.dims}
        needed = {dim: unique.values for dim, unique in distinct.items()}
        size = math.prod(map(len, needed.values())) * self.layout.row_bytes(names)
        if size <= _LOADED_BYTES and self._in_memory(names):
            fields = in_one_chunk(self.layout.pack_loaded(self.data, names, needed))
        else:
            fields = self.layout.pack(self.data, names, *self.dims, at=needed)
            fields = in_whole_fields(fields, len(self.dims), block * leads[0].size)
        places = [x.inverse_indices.reshape(len(self), *leads.shape) for x in distinct.values()]
        return [gathered(fields, [x[:, i] for x in places], block) for i in range(len(leads))]

    def _in_memory(self, names: Sequence[str]) -> bool:
        return all(is_in_memory(require_variable(self.data, name)) for name in names)


class Starts(Cases):
    """Forecasts from the times in ``index``."""

    dims = ("time",)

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

    def positions(self, leads: Sequence[int], cure: str = "") -> dict[str, np.ndarray]:
        offsets = [self.needs.step * lead for lead in leads]
        return {"time": self.timeline.require(self.index, offsets, cure)}


class Samples(Cases):
    """The cases of a steady problem, whose inputs and outputs share a label."""

    dims = ("sample",)

    @property
    def labels(self) -> list[str]:
        return [str(label) for label in self.index]

    @property
    def clock(self) -> np.ndarray | None:
        """Samples that are labelled by dates, as the days of a downscaling are, have seasons."""
        if isinstance(self.index, pd.DatetimeIndex | xr.CFTimeIndex):
            return Timeline(self.index.sort_values()).clock(self.index)
        return None

    def coords(self) -> dict[Any, Any]:
        samples = self.positions([0])["sample"][:, 0]
        by_sample = {
            name: coord.isel(sample=samples)
            for name, coord in self.data.coords.variables.items()
            if "sample" in coord.dims and "time" not in coord.dims
        }
        return {"sample": self.index} | by_sample

    def positions(self, leads: Sequence[int], cure: str = "") -> dict[str, np.ndarray]:
        found = samples_of(self.data).get_indexer(self.index)
        return {"sample": np.repeat(found[:, None], len(leads), 1)}


class Trajectories(Cases):
    """Forecasts within several runs of a simulation. ``index`` pairs a sample with a start."""

    dims = ("sample", "time")

    @property
    def labels(self) -> list[str]:
        samples, starts = self._parts()
        return [
            f"{sample}@{start}" for sample, start in zip(samples.labels, starts.labels, strict=True)
        ]

    @property
    def clock(self) -> np.ndarray | None:
        _, starts = self._parts()
        return starts.clock

    @property
    def runs(self) -> np.ndarray:
        """The starts of a sample count as one, unless the samples are a few long runs."""
        samples, labels = pd.factorize(self.index.get_level_values("sample"))
        return samples if len(labels) >= FEWEST_CASES else super().runs

    def block(self, most: int) -> int:
        """Whole samples, or an equal share of one's starts, so that a block is a rectangle."""
        most = super().block(most)
        starts = len(self.index.unique("time"))
        shares = (size for size in range(most, 0, -1) if starts % size == 0 or size % starts == 0)
        return next(shares)

    def chunks(self, block: int) -> tuple[tuple[int, ...], ...]:
        starts = len(self.index.unique("time"))
        samples = len(self) // starts
        samples_in_block = max(1, block // starts)
        return tuple(da.core.normalize_chunks((samples_in_block, block), (samples, starts)))

    def times(self, lead: int) -> pd.Index | None:
        _, starts = self._parts()
        return starts.times(lead)

    def coords(self) -> dict[Any, Any]:
        samples, starts = (replace(part, index=part.index.unique()) for part in self._parts())
        return samples.coords() | starts.coords()

    def positions(self, leads: Sequence[int], cure: str = "") -> dict[str, np.ndarray]:
        samples, starts = self._parts()
        return samples.positions(leads) | starts.positions(leads, cure)

    def _parts(self) -> tuple[Samples, Starts]:
        """Each case's sample, and its start."""
        shared = self.data, self.layout, self.needs
        samples, starts = (self.index.get_level_values(dim) for dim in self.dims)
        return Samples(*shared, samples), Starts(*shared, starts)


def check_enough(count: int) -> None:
    """Raises if so few cases cannot be calibrated on."""
    if count < FEWEST_CASES:
        raise ValueError(
            f"Too few cases to calibrate: there are {count}, and it takes at least {FEWEST_CASES} "
            "(a few hundred are better). Give more data, more times, or fewer steps."
        )


def cases_at(data: xr.Dataset, layout: Layout, needs: Needs, starts: pd.Index | None) -> Cases:
    """The forecasts from these starts, in each sample if there are any; or else the samples."""
    check_summed(data, {*needs.inputs, *needs.outputs}, needs.step)
    if starts is None:
        return Samples(data, layout, needs, samples_of(data))
    if "sample" not in data.dims:
        return Starts(data, layout, needs, starts)
    pairs = pd.MultiIndex.from_product([samples_of(data), starts], names=Trajectories.dims)
    return Trajectories(data, layout, needs, pairs)


def samples_of(data: xr.Dataset) -> pd.Index:
    """The labels of the samples: their coordinate, or else their positions."""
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
    _check_length(timeline, needs.history)
    offsets = history_offsets(needs)
    if forcing_to_read(needs):
        offsets += lead_offsets(needs, steps)
    if times is None:
        return _within(timeline, timeline.index, offsets)[-1:]
    starts = timeline.select(times)
    return _within(timeline, starts, offsets) if isinstance(times, slice) else starts


def possible_starts(timeline: Timeline, needs: Needs, times: Any) -> pd.Index:
    """Of these times, or of all, those whose history the data holds."""
    starts = forecast_starts(timeline, needs, 1, slice(None) if times is None else times)
    return starts[timeline.holds(starts, history_offsets(needs))]


def verified_starts(timeline: Timeline, needs: Needs, steps: int, times: Any) -> pd.Index:
    """The starts whose history and truth the data holds."""
    _check_length(timeline, needs.history + steps)
    offsets = history_offsets(needs) + lead_offsets(needs, steps)
    asked = timeline.index if times is None else timeline.select(times).sort_values()
    starts = _within(timeline, asked, offsets)
    if times is None:
        cure = (
            f"Check that step={needs.step} is right and add the missing times, or pass "
            "times=slice(None) to leave out the starts that a gap touches."
        )
        timeline.require(starts, offsets, cure)
    whole = timeline.holds(starts, offsets)
    if not whole.all():
        warn(
            f"{np.sum(~whole)} of {len(starts)} starts are left out, because a gap in time touches "
            "their history or leads. Add the missing times to use them.",
            DataWarning,
        )
    return starts[whole]


def solved_cases(
    data: xr.Dataset, layout: Layout, needs: Needs, steps: int, times: Any = None
) -> Cases:
    """The cases whose history and truth the data holds."""
    starts = None if needs.step is None else verified_starts(Timeline.of(data), needs, steps, times)
    return cases_at(data, layout, needs, starts)


def _check_length(timeline: Timeline, count: int) -> None:
    """Raises if a case needs far more times than there are. So long a span may overflow a date."""
    if count > max(len(timeline.index), _LONG_CASE):
        raise ValueError(
            f"Too few times for even one case: each needs {count:,}, and the data has "
            f"{len(timeline.index):,}. Give a longer period, a shorter history, or fewer steps."
        )


def _within(timeline: Timeline, starts: pd.Index, offsets: list[Step]) -> pd.Index:
    """Drops the starts that would reach past either end of the data."""
    slack = offsets[0] * 0  # a number or a duration, as the offsets are
    if timeline.numeric and len(offsets) > 1:
        slack = (offsets[1] - offsets[0]) / _STEP_PARTS
    first = timeline.shift(starts, offsets[0] + slack)
    last = timeline.shift(starts, offsets[-1] - slack)
    inside = starts[(first >= timeline.index[0]) & (last <= timeline.index[-1])]
    if not len(inside):
        raise ValueError(
            f"Too few times for even one case: each needs data from {offsets[0]} to {offsets[-1]} "
            f"after its start, and the data runs from {timeline.index[0]} to {timeline.index[-1]}. "
            "Give a longer period, or fewer steps."
        )
    return inside
