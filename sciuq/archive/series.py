"""One channel at one lead, as lazy arrays at the truth's places."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.utils import format_bytes

from sciuq.archive.channels import Channel
from sciuq.archive.places import Placement, places_of
from sciuq.data import ASSUMED_PERIOD, PERIOD, Grid, Timeline, require_variable, space_of
from sciuq.store import LEAD, MEMBER
from sciuq.streaming import is_expensive
from sciuq.verification import has_truth, truth_for, with_assumed_periods

_MOST_HELD = 2**31
"""The bytes of a lazy forecast that are computed into memory, so that its model runs only once."""


class Series(NamedTuple):
    """The arrays are ``(start, *space)``, with at least one axis of space."""

    members: da.Array
    """They lie along a second axis."""
    predictors: list[da.Array]
    groups: list[list[int]]
    """As `Summary.of` takes them."""

    def in_chunks(self, starts: int, space: Any) -> Self:
        """With these chunks along the starts and the first axis of space, and the others whole."""
        rest = (-1,) * (self.members.ndim - 3)
        return self._replace(
            members=self.members.rechunk((starts, -1, space, *rest), method="tasks"),
            predictors=[x.rechunk((starts, space, *rest), method="tasks") for x in self.predictors],
        )


@dataclass(frozen=True, eq=False)
class Archive:
    """Forecasts, and how they come to their places."""

    data: xr.Dataset
    placement: Placement
    is_placed: bool = False

    @classmethod
    def of(
        cls, data: xr.Dataset, channels: Sequence[Channel], wanted: Grid, all_stations: bool = False
    ) -> Self:
        source = places_of(require_variable(data, channels[0].field.name))
        archive = cls(data, Placement.of(source, wanted, all_stations))
        names = {field.name for x in channels for field in (x.field, *x.predictors)}
        read = {name: require_variable(data, name) for name in sorted(names)}
        if not any(array.chunks and is_expensive(array.data) for array in read.values()):
            return archive
        placed = xr.Dataset({name: archive.placement(x) for name, x in read.items()})
        if placed.nbytes > _MOST_HELD:
            raise ValueError(
                f"The forecasts are lazy and take {format_bytes(placed.nbytes)}, so their model would "
                "run again for each lead. Write them with sciuq.write, and give that store."
            )
        return cls(placed.compute(), archive.placement, is_placed=True)

    @property
    def places(self) -> Grid:
        return self.placement.places

    @property
    def points(self) -> int:
        return math.prod(self.places.shape)

    @property
    def starts(self) -> pd.Index:
        return self.data.indexes["time"]

    @cached_property
    def labels(self) -> list[str]:
        return Timeline(self.starts).labels(self.starts)

    @cached_property
    def clock(self) -> np.ndarray | None:
        return Timeline(self.starts).clock(self.starts)

    def series(self, channel: Channel, lead: int, starts: np.ndarray) -> Series:
        """At the lead and the starts in these positions."""
        members, *others = (
            x.read(self.data, lead, starts) for x in (channel.field, *channel.predictors)
        )
        groups = channel.groups(members)
        members = members if MEMBER in members.dims else members.expand_dims(MEMBER)
        others = [x.mean(MEMBER) if MEMBER in x.dims else x for x in others]
        return Series(
            self._values(members.transpose("time", MEMBER, ...)),
            [self._values(x.transpose("time", ...)) for x in others],
            groups,
        )

    def with_truth(self, channel: Channel, lead: int, truth: xr.Dataset) -> np.ndarray:
        """The positions of the starts whose valid time the truth has."""
        template = self._template(channel, lead, np.arange(len(self.starts)))
        return np.flatnonzero(has_truth(template, truth, self.starts)[:, 0])

    def truth(self, channel: Channel, lead: int, starts: np.ndarray, truth: xr.Dataset) -> da.Array:
        """``(start, *space)``, in the forecast's units and over its period."""
        if channel.field.components:
            observed = require_variable(truth, channel.field.name)
            truth = truth.assign({observed.name: channel.field.of_component(observed)})
        values = truth_for(self._template(channel, lead, starts), truth).data[:, 0]
        return da.asarray(values if self.places.sizes else values[:, None])

    def _values(self, array: xr.DataArray) -> da.Array:
        extra = (
            set(space_of(array))
            - (self.places if self.is_placed else self.placement.source).sizes.keys()
        )
        if extra:
            raise ValueError(
                f"The forecasts of {array.name!r} also run along {sorted(extra)}. Select one label of "
                "that or, if it holds the members, rename it to 'number'."
            )
        values = da.asarray((array if self.is_placed else self.placement(array)).data)
        return da.asarray(values if self.places.sizes else values[..., None])

    def _template(self, channel: Channel, lead: int, starts: np.ndarray) -> xr.DataArray:
        """A forecast with no values, for the truth to be lined up with."""
        field, leads = channel.field, self.data[LEAD]
        own = require_variable(self.data, field.name)
        if leads.size > 1:  # One lead tells nothing of the period of a total.
            own = with_assumed_periods(own.to_dataset(name=field.name))[field.name]
        attrs = {key: x for key, x in channel.attrs.items() if key not in (PERIOD, ASSUMED_PERIOD)}
        coords = {
            "time": self.starts[starts],
            LEAD: leads.values[[lead]],
            **self.places.coords.coords,
        }
        if field.level is not None:
            coords["level"] = field.level
        blank = da.zeros((len(starts), 1, *self.places.shape), chunks=-1)
        attrs = own.attrs | attrs | ({"units": field.units} if field.units else {})
        return xr.DataArray(blank, coords, ("time", LEAD, *self.places.sizes), field.name, attrs)
