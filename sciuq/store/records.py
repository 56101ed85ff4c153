"""What a store keeps for each start beside its values: attributes may change from day to day."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.store.content import Content
from sciuq.store.edits import SIZE_KEY
from sciuq.store.journal import Journal
from sciuq.store.manifest import APPENDS, PLANNED, Manifest, without_write_state
from sciuq.store.names import BEYOND, CALIBRATION_KEY, CASES, MEMBER, VERSION_KEY
from sciuq.upstream import as_zarr_attribute

Record: TypeAlias = dict[str, Any]

DIGEST = "digest"
"""In a record, the key of the `Digest` of the call that wrote it."""
IMPLIED = {"generator": "sfc64"}
"""The global attributes that earlier releases did not write, with the only value that they knew."""


def record_dim(dims: Collection[Any]) -> str | None:
    """The dimension along which attributes may change: the starts, or a steady problem's samples."""
    return next((dim for dim in reversed(CASES) if dim in dims), None)


def plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """As JSON holds them."""
    return {str(key): as_zarr_attribute(value) for key, value in attrs.items()}


def record_of(content: Content, lead_flags: xr.Variable | None) -> Record:
    variables = {name: plain(variable.attrs) for name, variable in content.lazy.items()}
    record = {"token": content.token, "attrs": plain(content.data.attrs), "variables": variables}
    return record | _flags_record(lead_flags)


def _flags_record(flags: xr.Variable | None) -> Record:
    if flags is None:
        return {}
    return {
        BEYOND: {"dims": flags.dims, "data": flags.values.tolist(), "attrs": plain(flags.attrs)}
    }


def first_record(store: Manifest, stored: xr.Dataset) -> Record:
    """Of all the cases of a store that was written at once, and has had no append."""
    marked = store.records(sorted(store.markers())[:1])
    digest = marked[0].get(DIGEST) if marked else None
    flags = stored[BEYOND].variable if BEYOND in stored.coords else None
    if flags is not None and set(flags.dims) & set(CASES):
        flags = None
    record = {"first": 0, "attrs": without_write_state(store.attrs()), DIGEST: digest}
    return record | _flags_record(flags)


def records_at(store: Manifest, stored: xr.Dataset, places: Sequence[int]) -> list[Record]:
    """That of each of these cases. Those of appends before the earliest of them are not read."""
    attrs = store.attrs()
    if attrs.get(PLANNED) or not len(places):
        return store.records(map(str, places))
    if not attrs.get(APPENDS):
        return [first_record(store, stored)] * len(places)
    numbers, earliest = range(attrs[APPENDS], -1, -1), min(places)
    latest_first: list[Record] = []
    while not latest_first or latest_first[-1]["first"] > earliest:
        read = len(latest_first)
        latest_first += Journal(store).records(numbers[read : 2 * read + 1])
    records = latest_first[::-1]
    which = np.searchsorted([record["first"] for record in records], places, "right") - 1
    return [records[at] for at in which]


def with_records(ens: xr.Dataset, records: Sequence[Record], dim: str, planned: bool) -> xr.Dataset:
    """Attributes that all the cases share stay so. Other global ones become coordinates."""
    version = {VERSION_KEY: ens.attrs[VERSION_KEY]}  # The store's, whichever release wrote a start.
    implied = {k: v for k, v in IMPLIED.items() if any(k in record["attrs"] for record in records)}
    by_case = [implied | record["attrs"] | version for record in records]
    ens = ens.drop_attrs(deep=False).assign_attrs(shared(by_case))
    for name in records[0]["variables"] if planned else ():
        own = [record["variables"][name] for record in records if name in record["variables"]]
        size = {key: value for key, value in ens[name].attrs.items() if key == SIZE_KEY}
        ens[name].attrs = shared(own) | (size if MEMBER in ens.dims else {})
    varying = {key for attrs in by_case for key in attrs} - ens.attrs.keys()
    if planned:
        varying.add(CALIBRATION_KEY)
    for key in sorted(varying - ens.variables.keys()):
        values = pd.Series([attrs.get(key, "") for attrs in by_case])
        ens.coords[key] = dim, values.to_numpy()
    return _with_lead_flags(ens, records, dim)


def _with_lead_flags(ens: xr.Dataset, records: Sequence[Record], dim: str) -> xr.Dataset:
    """The flags lie along the leads, and along the starts too if those differ in them.

    A start from a release that kept no flags has those of any other with the same calibration.
    """
    flagged = [record for record in records if BEYOND in record]
    if not flagged:
        return ens
    by_calibration = {record["attrs"].get(CALIBRATION_KEY): record[BEYOND] for record in flagged}
    by_calibration.pop(None, None)
    first = flagged[0][BEYOND]
    rows = []
    for record in records:
        flags = record.get(BEYOND) or by_calibration.get(record["attrs"].get(CALIBRATION_KEY))
        rows.append(flags["data"] if flags else np.zeros_like(first["data"]))
    by_start = xr.Variable((dim, *first["dims"]), np.array(rows), first["attrs"])
    is_shared = (by_start == by_start[0]).all()
    return ens.assign_coords({BEYOND: by_start[0] if is_shared else by_start})


def shared(many: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The items that all of them have."""
    return {
        key: value for key, value in many[0].items() if all(one.get(key) == value for one in many)
    }
