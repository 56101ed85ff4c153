"""Keeps the mean, the spread and the bounds true to a forecast that has been edited.

The old mean and spread went through the same edits as the bounds. So where they no longer fit the
members, they tell what was done.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from sciuq.data import space_of
from sciuq.exceptions import DataWarning, warn
from sciuq.store.edits import ROUNDING, SIZE_KEY, among_members, averaged_axes, same_members
from sciuq.store.names import FLAG, MEMBER, NOVELTY, SUMMARIES, online_factor
from sciuq.streaming import origin_of

_CHANGED = "its members were changed apart from them, or averaged over points, cases or leads"
_BOUNDS_CURE = (
    "Bounds hold for one point and lead, in the values that were calibrated. Select or convert the "
    "whole Dataset alike, or drop the bounds and take quantiles of the new members."
)


def with_true_summaries(ens: xr.Dataset, needs_spread: bool = False) -> xr.Dataset:
    """With the mean and the spread of the members as they now are, and without bounds that are wrong.

    It computes nothing that is lazy. Lazy bounds are checked as they are computed, and are NaN if wrong.

    Args:
        needs_spread: Raises, where it would drop the spread of a forecast that has no members.
    """
    joined = {key for key, array in ens.items() if MEMBER in array.dims}
    ens = _unjoined(ens)
    owners = {
        str(key).removesuffix(f"_{kind}")
        for key in ens
        for kind in SUMMARIES
        if str(key).endswith(f"_{kind}")
    }
    for name in sorted(owners):
        if name in ens and MEMBER in ens[name].dims and ens[name].dtype.kind in "fiub":
            ens = _from_members(ens, name, joined=f"{name}_mean" in joined)
        else:
            ens = _without_members(ens, name, needs_spread)
    return ens


def _unjoined(ens: xr.Dataset) -> xr.Dataset:
    """`xr.concat` along the members gives that dimension to every variable. This takes it off again.

    A mean and a spread become those of the first part.
    """
    joined = [str(key) for key, array in ens.items() if MEMBER in array.dims]
    single: dict[str, xr.Variable] = {}
    for name in joined:
        for kind, meaning in SUMMARIES.items():
            key = f"{name}_{kind}"
            if key not in joined:
                continue
            variable = ens[key].variable
            # A user's own ensemble of daily means may have such a name too.
            is_described = str(variable.attrs.get("long_name")).endswith(meaning)
            if not (is_described or "coverage" in variable.attrs or f"{name}_spread" in joined):
                continue
            if kind in ("lower", "upper"):
                single[key] = _shared_bound(variable, key)
            else:
                single[key] = variable.isel({MEMBER: 0})
    if single:
        for key in {NOVELTY, FLAG, *map(online_factor, joined)} & set(joined):
            single[key] = ens[key].variable.max(MEMBER, skipna=False, keep_attrs=True)
    return ens.assign(single)


def _shared_bound(bound: xr.Variable, key: str) -> xr.Variable:
    """The bound that all the joined parts have, or NaN if they differ."""
    first = bound.isel({MEMBER: 0})
    least = bound.min(MEMBER, skipna=False)
    greatest = bound.max(MEMBER, skipna=False)
    shared = xr.apply_ufunc(
        _if_alike,
        least,
        greatest,
        kwargs={"key": key},
        dask="parallelized",
        output_dtypes=[bound.dtype],
    )
    return first.copy(data=shared.data)


def _if_alike(least: np.ndarray, greatest: np.ndarray, key: str) -> np.ndarray:
    if np.allclose(least, greatest, rtol=ROUNDING, atol=0, equal_nan=True):
        return least
    warn(
        f"The forecasts that were joined along {MEMBER!r} differ in {key}, so it is now NaN. Join "
        "forecasts of one calibration and coverage, or drop the bounds.",
        DataWarning,
    )
    return np.full_like(least, np.nan)


def _without_members(ens: xr.Dataset, name: str, needs_spread: bool) -> xr.Dataset:
    """The mean of an average is the average of the means. That holds for no other summary."""
    keys = [key for key in (f"{name}_spread", *_bounds(ens, name)) if key in ens]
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
    return ens.drop_vars(keys)


def _from_members(ens: xr.Dataset, name: str, joined: bool) -> xr.Dataset:
    members = ens[name]
    keys = {kind: f"{name}_{kind}" for kind in ("mean", "spread")}
    old = {kind: ens[key] for kind, key in keys.items() if key in ens}
    old = {kind: array for kind, array in old.items() if MEMBER not in array.dims}
    summaries = [*old.values(), *(ens[key] for key in _bounds(ens, name))]
    if not members.size or _is_unedited(members, summaries):
        return ens

    new = _moments(members.variable)
    ens = _with_checked_bounds(ens, name, old, new, joined)
    for kind, summary in old.items():
        if kind not in new:  # One member has no spread.
            ens = ens.drop_vars(keys[kind])
            continue
        values = new[kind].astype(summary.dtype if summary.dtype.kind == "f" else float)
        if summary.sizes == values.sizes:
            values = values.transpose(*summary.dims)
            if _is_whole(members, summary):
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


def _bounds(ens: xr.Dataset, name: str) -> list[str]:
    keys = f"{name}_lower", f"{name}_upper"
    return [key for key in keys if key in ens and MEMBER not in ens[key].dims]


def _is_unedited(members: xr.DataArray, summaries: list[xr.DataArray]) -> bool:
    """Whether all are the very arrays that one rollout gave. Any edit makes another Dask array."""
    arrays = [members, *summaries]
    origins = [origin_of(array.data) if array.chunks else None for array in arrays]
    return all(origins) and len({origin.token for origin in origins if origin}) == 1


def _is_whole(members: xr.DataArray, summary: xr.DataArray) -> bool:
    """Whether these are the members that a summary was made of, by their count and their labels."""
    labels = members.get_index(MEMBER)
    if SIZE_KEY not in summary.attrs:
        return sorted(labels) == list(range(len(labels)))
    return bool(labels.is_unique and len(labels) == summary.attrs[SIZE_KEY])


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


def _with_checked_bounds(
    ens: xr.Dataset,
    name: str,
    old: dict[str, xr.DataArray],
    new: dict[str, xr.Variable],
    joined: bool,
) -> xr.Dataset:
    keys = _bounds(ens, name)
    if not keys:
        return ens
    members = ens[name]
    bound = ens[keys[0]]
    units = {array.attrs.get("units") for array in (members, bound)} - {None}
    if bound.sizes != new["mean"].sizes or len(units) > 1:
        return _without_bounds(ens, name, "its members alone were changed")
    comparable = len(old) == 2 and all(array.sizes == bound.sizes for array in old.values())
    whole = comparable and "spread" in new and _is_whole(members, old["mean"]) and not joined
    axes = averaged_axes(bound)
    # Over a field of all the members, their values tell more surely than the labels do.
    if axes and not (whole and math.prod(bound.sizes[dim] for dim in space_of(bound)) > 1):
        return _without_bounds(ens, name, f"it was averaged or interpolated along {axes}")
    if not comparable:
        return ens

    if whole:
        now = [new["mean"], new["spread"]]
        check = partial(same_members, space=bound.get_axis_num(space_of(bound)))
    elif SIZE_KEY in old["mean"].attrs:
        size = int(old["mean"].attrs[SIZE_KEY])
        count = members.sizes[MEMBER]
        is_cut = count < size and members.get_index(MEMBER).is_unique and not joined
        # Of forecasts that were joined, only the first member is surely one of the old ones.
        now = [new["mean"] if is_cut else members.variable.isel({MEMBER: 0})]
        check = partial(among_members, count=count if is_cut else 1, size=size)
    else:
        return ens
    fields = [old["mean"].variable, old["spread"].variable, *now]
    fields = [field.transpose(*bound.dims) for field in fields]
    if any(field.chunks for field in fields):
        return ens.assign({key: _checked_lazily(ens[key], name, check, fields) for key in keys})
    if check(*(field.values for field in fields)):
        return ens
    return _without_bounds(ens, name, _CHANGED)


def _without_bounds(ens: xr.Dataset, name: str, cause: str) -> xr.Dataset:
    warn(f"The bounds of {name!r} are dropped, since {cause}. {_BOUNDS_CURE}", DataWarning)
    return ens.drop_vars([*_bounds(ens, name), online_factor(name)], errors="ignore")


def _checked_lazily(
    bound: xr.DataArray, name: str, check: Callable[..., bool], fields: list[xr.Variable]
) -> xr.Variable:
    """The bound, but NaN in each chunk in which the check of these fields fails."""
    checked = xr.apply_ufunc(
        partial(_bound_if_true, name, check),
        bound.variable.transpose(*fields[0].dims),
        *fields,
        dask="parallelized",
        output_dtypes=[np.result_type(bound.dtype, np.float32)],
    )
    return bound.variable.copy(data=checked.transpose(*bound.dims).data)


def _bound_if_true(
    name: str, check: Callable[..., bool], bound: np.ndarray, *fields: np.ndarray
) -> np.ndarray:
    bound = np.asarray(bound, np.result_type(bound.dtype, np.float32))
    if check(*fields):
        return bound
    warn(f"The bounds of {name!r} are now NaN, since {_CHANGED}. {_BOUNDS_CURE}", DataWarning)
    return np.full_like(bound, np.nan)
