"""Keeps the summaries true to a forecast that has been edited.

The mean and the spread are made anew. Bounds, quantiles and chances cannot be, so they are checked.
"""

import numpy as np
import xarray as xr

from sciuq.exceptions import DataWarning, warn
from sciuq.store.edits import SIZE_KEY, averaged_axes, is_whole
from sciuq.store.joined import unjoined
from sciuq.store.names import MEMBER, PROBABILITY, QUANTILE, SUMMARIES
from sciuq.store.pointwise import (
    checked_by_history,
    checked_by_members,
    checked_by_values,
    pointwise_keys,
    without,
)
from sciuq.streaming import origin_of


def with_true_summaries(ens: xr.Dataset, needs_spread: bool = False) -> xr.Dataset:
    """With the members' present mean and spread, and no bounds, quantiles or chances that are wrong.

    It computes nothing that is lazy. Lazy ones are checked as they are computed, and are NaN if wrong.

    Args:
        needs_spread: Raises, where it would drop the spread of a forecast that has no members.
    """
    joined = {key for key, array in ens.items() if MEMBER in array.dims}
    ens = unjoined(ens)
    owners = {
        str(key).removesuffix(f"_{kind}")
        for key in ens
        for kind in (*SUMMARIES, QUANTILE, PROBABILITY)
        if str(key).endswith(f"_{kind}")
    }
    for name in sorted(owners):
        if _is_unedited(ens, name):
            continue
        ens = checked_by_history(ens, name)
        if name in ens and MEMBER in ens[name].dims and ens[name].dtype.kind in "fiub":
            ens = _from_members(ens, name, joined=f"{name}_mean" in joined)
        else:
            ens = _without_members(ens, name, needs_spread)
        ens = checked_by_values(ens, name)
    return ens


def _is_unedited(ens: xr.Dataset, name: str) -> bool:
    """Whether all are the very arrays that one rollout gave. Any edit makes another Dask array."""
    keys = [name, f"{name}_mean", f"{name}_spread", *pointwise_keys(ens, name)]
    arrays = [ens[key] for key in keys if key in ens]
    origins = [origin_of(array.data) if array.chunks else None for array in arrays]
    return all(origins) and len({origin.token for origin in origins if origin}) == 1


def _without_members(ens: xr.Dataset, name: str, needs_spread: bool) -> xr.Dataset:
    """The mean of an average is the average of the means. That holds for no other summary."""
    keys = [key for key in (f"{name}_spread", *pointwise_keys(ens, name)) if key in ens]
    axes = sorted({axis for key in keys for axis in averaged_axes(ens[key])})
    if not axes:
        return ens
    cause = (
        f"The forecast of {name!r} was averaged or interpolated along {axes}, which makes {keys} "
        "wrong: they hold for one point, case and lead."
    )
    cure = "Forecast with members and average those. To select a point, keep its label."
    if needs_spread and f"{name}_spread" in keys:
        raise ValueError(f"{cause} {cure}")
    warn(f"{cause} They are dropped. {cure}", DataWarning)
    return without(ens, name, keys)


def _from_members(ens: xr.Dataset, name: str, joined: bool) -> xr.Dataset:
    members = ens[name]
    keys = {kind: f"{name}_{kind}" for kind in ("mean", "spread")}
    old = {kind: ens[key] for kind, key in keys.items() if key in ens}
    old = {kind: array for kind, array in old.items() if MEMBER not in array.dims}
    if not members.size:
        return ens

    new = _moments(members.variable)
    ens = checked_by_members(ens, name, old, new, joined)
    for kind, summary in old.items():
        if kind not in new:  # One member has no spread.
            ens = ens.drop_vars(keys[kind])
            continue
        values = new[kind].astype(summary.dtype if summary.dtype.kind == "f" else float)
        if summary.sizes == values.sizes:
            values = values.transpose(*summary.dims)
            if is_whole(members, summary):
                values = _unless_rounding(values, summary.variable)
        attrs = dict(summary.attrs)
        if SIZE_KEY in attrs:
            attrs[SIZE_KEY] = members.sizes[MEMBER]
        if "units" in members.attrs:
            attrs["units"] = members.attrs["units"]
        ens = ens.assign(
            {keys[kind]: xr.Variable(values.dims, values.data, attrs, summary.encoding)}
        )
    return ens


def _moments(members: xr.Variable) -> dict[str, xr.Variable]:
    """In float64. Lazy members are reduced a chunk at a time."""
    members = members.astype(float)
    with np.errstate(invalid="ignore"):
        moments = {"mean": members.mean(MEMBER, skipna=False)}
        if members.sizes[MEMBER] > 1:
            moments["spread"] = members.std(MEMBER, ddof=1, skipna=False)
    return moments


def _unless_rounding(new: xr.Variable, old: xr.Variable) -> xr.Variable:
    """The old values where only their last bit differs, so that a true summary keeps its bytes."""
    kept: xr.Variable = xr.apply_ufunc(
        _old_if_close, new, old, dask="parallelized", output_dtypes=[new.dtype]
    )
    return kept


def _old_if_close(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    close = np.isclose(old, new, rtol=np.finfo(new.dtype).eps, atol=0, equal_nan=True)
    return np.where(close, old, new).astype(new.dtype)
