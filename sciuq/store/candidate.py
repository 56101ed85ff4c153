"""A forecast that is to be appended: made to match the store, and refused if it cannot be."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, Self

import numpy as np
import xarray as xr

from sciuq.store.agreement import OF_A_CASE, differing_values, mismatch
from sciuq.store.content import Content
from sciuq.store.digests import before_selection, matches
from sciuq.store.edits import SIZE_KEY
from sciuq.store.growth import NOUNS, Growth, growing_dims
from sciuq.store.manifest import PLANNED, TOKEN, Manifest
from sciuq.store.names import BEYOND, FLAG, MEMBER, MODEL_KEY, REASON, is_factor, moments_among
from sciuq.store.planned import (
    places_in,
    planned_starts,
    ready_for_plan,
    with_online_factors,
    without_lead_flags,
)
from sciuq.store.reading import arrays_of, open_as_laid_out
from sciuq.store.records import DIGEST, IMPLIED, Record, plain, record_dim, records_at
from sciuq.store.snapshot import Snapshot

_LATEST_CALLS = 8
"""New starts mix with no old values, so they are compared with only so many earlier writes."""


@dataclass(frozen=True, eq=False)
class Candidate:
    store: Manifest
    stored: xr.Dataset
    """The store as it is laid out."""
    content: Content
    as_given: xr.Dataset
    """Before its summaries were checked against its members, which computing them would repeat."""
    lead_flags: xr.Variable | None
    growth: Growth

    @classmethod
    def of(cls, store: Manifest, given: xr.Dataset, true: xr.Dataset, planned: object) -> Self:
        """It raises unless the forecast has the store's model, variables, leads and grid.

        Args:
            true: The forecast `with_true_summaries`.
        """
        stored, is_planned = open_as_laid_out(store), bool(store.attrs().get(PLANNED))
        if planned is not None and not is_planned:
            raise FileExistsError(
                f"{store.folder} was written without a plan, and cannot be given one. Leave planned "
                "out: append=True adds any start."
            )
        ens, lead_flags = without_lead_flags(_like(stored, true, is_planned))
        content = Content.of(ens)
        difference = _misfit(stored, content)
        if difference:
            _refuse(store, f"it differs in {difference}", "Use the same settings")
        starts = None if planned is None else planned_starts(planned, ens.time).to_index()
        if starts is not None:
            places_in(starts, ens.indexes["time"])  # It refuses an unplanned start.
        issued = sorted(map(int, store.markers())) if is_planned else None
        growth = Growth.of(stored, ens, issued, starts)
        given = _like(stored, given, is_planned)
        alike = {x: given[x].variable for x in ens if x in given and given[x].sizes == ens[x].sizes}
        return cls(store, stored, content, ens.assign(alike), lead_flags, growth)

    @cached_property
    def unselected(self) -> xr.Dataset | None:
        """The forecast that this one is some of the members of, if that is all that was done to it."""
        return before_selection(self.as_given)

    def check(self) -> None:
        """Raises unless it leaves no gap, and agrees with the store wherever both have a case."""
        attrs, given = self.store.attrs(), plain(self.content.data.attrs)
        if not attrs.get(PLANNED) and attrs.get("seed") != given.get("seed"):
            cause = f"the store's seed is {attrs.get('seed')}, not {given.get('seed')}"
            _refuse(self.store, cause, "Use the same seed")
        self.growth.check_no_gap(self.store.folder)
        self._check_ensemble_size()
        if attrs.get(TOKEN) == self.content.token and not attrs.get(PLANNED):
            return  # It is the last call again.
        shared, dim = self.growth.shared, record_dim(self.growth.axes)
        places = shared[dim].tolist() if dim else [0]
        records = dict(zip(places, records_at(self.store, self.stored, places), strict=True))
        self._check_attributes(records, dim)
        if dim and records:
            shared[dim] = self._in_doubt(records, dim)
            if not len(shared[dim]):
                return
        self._check_values(shared)

    def _check_ensemble_size(self) -> None:
        """A mean whose members are not in the store stays that of as many as it was."""
        moments = moments_among({name: array.dims for name, array in self.stored.items()}).values()
        for name, array in self.stored.items():
            size = array.attrs.get(SIZE_KEY)
            if size is None or any(name in keys for keys in moments):
                continue
            if self.growth.adds_members or self.content.data[name].attrs.get(SIZE_KEY) != size:
                cause = f"its {name!r} is of {size} members, which the store does not hold"
                _refuse(self.store, cause, "Forecast as many members")

    def _check_attributes(self, records: dict[int, Record], dim: str | None) -> None:
        given = IMPLIED | plain(self.content.data.attrs)
        for place, record in records.items():
            held = IMPLIED | record["attrs"]
            for key in (key for key in OF_A_CASE if held.get(key) != given.get(key)):
                case = f"{NOUNS[dim]} {self.growth.axes[dim].labels[place]}" if dim else "forecast"
                cause = f"the {key} of its {case} is {held.get(key)}, not {given.get(key)}"
                _refuse(self.store, cause, "Forecast that as before, or leave it out")

    def _in_doubt(self, records: dict[int, Record], dim: str) -> np.ndarray:
        """Those of these places whose records do not show them to be this forecast's."""
        by_call: dict[object, dict[int, int]] = defaultdict(dict)
        for place, record in records.items():
            by_call[record.get("token")][place] = int(self.growth.axes[dim].rows[place])
        calls = list(by_call.values())
        if not self.growth.adds_members and not self.growth.is_none:
            calls = calls[-_LATEST_CALLS:]
        ens = self.as_given if self.unselected is None else self.unselected
        doubted: list[int] = []
        for rows in calls:
            record = records[min(rows)]
            is_same = record.get("token") == self.content.token and not self.growth.adds_members
            if not is_same and not (record.get(DIGEST) and matches(record[DIGEST], ens, rows)):
                doubted += rows
        return np.array(sorted(doubted), int)

    def _check_values(self, shared: dict[str, np.ndarray]) -> None:
        for name, new in self.content.data.variables.items():
            if not new.chunks and name not in shared and shared.keys() & set(new.dims):
                old = self.stored.variables[name].isel(shared, missing_dims="ignore")
                if not old.equals(new.isel(self.growth.rows(shared), missing_dims="ignore")):
                    _refuse(self.store, f"its {name!r} differs", "Leave out the cases that it has")
        names = [name for name in self.content.lazy if name in self.stored]
        snapshot = Snapshot(self.store.folder, {}, arrays_of(self.store))
        name = differing_values(snapshot, self.as_given, names, self.growth, shared)
        if name is None:
            return
        cause = (
            f"its values of {name!r} are others, so the inputs, the adapter or later edits differ"
        )
        if self.growth.adds_members and MEMBER not in self.stored[name].dims:
            cause += ", or that was counted from the members"
        elif self.growth.adds_members and MODEL_KEY not in self.stored.attrs:
            cause += ", or the members depend on how many are drawn, as an archive's may"
        _refuse(self.store, cause, "Give the forecast that it was written from")


def _like(stored: xr.Dataset, ens: xr.Dataset, is_planned: bool) -> xr.Dataset:
    """With the dimensions and the variables that a forecast may be given or spared to fit a store."""
    for dim in NOUNS.keys() - {MEMBER}:
        if dim in stored.dims and dim in ens.coords and dim not in ens.dims:
            ens = _with_dim(ens, dim, stored)
    if FLAG in stored and REASON not in stored:  # It is of a release whose flags had no reasons.
        ens = ens.drop_vars(REASON, errors="ignore")
    if is_planned and "time" in ens.coords:
        return ready_for_plan(ens)
    return with_online_factors(ens) if any(map(is_factor, stored)) else ens


def _with_dim(ens: xr.Dataset, dim: str, stored: xr.Dataset) -> xr.Dataset:
    """One case, which was selected by its label alone."""
    expanded = {
        name: variable.set_dims(stored[name].dims)
        for name, variable in ens.variables.items()
        if name in stored.variables and set(stored[name].dims) == {dim, *variable.dims}
    }
    coords = {name: expanded.pop(name) for name in ens.coords if name in expanded}
    return ens.drop_vars([*coords, *expanded]).assign_coords(coords).assign(expanded)


def _misfit(stored: xr.Dataset, content: Content) -> str | None:
    """As `mismatch`, but one member has no spread, and an online update brings its factors."""
    data = content.data
    spare = [name for name in data if is_factor(name) and name not in stored]
    if 1 in (stored.sizes.get(MEMBER), data.sizes.get(MEMBER)):
        spare += [f"{name}_spread" for name, array in data.items() if MEMBER in array.dims]
    if BEYOND not in data.variables:
        spare.append(BEYOND)
    stored, data = (each.drop_vars(spare, errors="ignore") for each in (stored, data))
    return mismatch(stored, data, growing_dims(stored, data), unread=content.lazy)


def _refuse(store: Manifest, cause: str, cure: str) -> NoReturn:
    raise FileExistsError(
        f"This forecast cannot be appended to {store.folder}: {cause}. {cure}, or choose another path."
    )
