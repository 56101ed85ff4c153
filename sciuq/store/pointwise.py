"""Drops the bounds, quantiles and chances that an edit has made wrong.

They hold for one point and lead, in the values that were calibrated. The old mean and spread went
through the same edits as they did. So where those no longer fit the members, they tell what was done.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from sciuq.data import space_of
from sciuq.exceptions import DataWarning, warn
from sciuq.store.edits import (
    AXES_KEY,
    SIZE_KEY,
    among_members,
    averaged_axes,
    is_recomputed,
    is_whole,
    recorded_axes,
    same_members,
)
from sciuq.store.names import (
    MEMBER,
    PROBABILITY,
    QUANTILE,
    online_factor,
    own_axes,
    threshold_dim,
)

_NOUNS = {"lower": "bounds", "upper": "bounds", QUANTILE: "quantiles", PROBABILITY: "chances"}
"""What a message calls each kind."""
_CHANGED = "its members were changed apart from them, or averaged over points, cases or leads"
_CURE = (
    "They hold for one point and lead, in the values that were calibrated. Select or convert the "
    "whole Dataset alike, or drop them and compute your own from the new members."
)
_CHANCES_CURE = (
    "Chances survive only a selection, such as sel or isel. To keep them, convert or mask the truth "
    "instead, or store them under another name."
)


def quantiles_and_chances(ens: xr.Dataset, name: str) -> list[str]:
    """Those that sciuq gave an output. A user's own variable, or another output, may be named so too."""
    mean = ens.get(f"{name}_mean")
    has_lost_attrs = mean is not None and AXES_KEY not in mean.attrs
    keys = []
    for key, axis in own_axes(name).items():
        if key not in ens.data_vars or f"{key}_mean" in ens:
            continue
        if axis in recorded_axes(ens[key]) or (has_lost_attrs and axis in ens[key].dims):
            keys.append(key)
    return keys


def pointwise_keys(ens: xr.Dataset, name: str) -> list[str]:
    """The names of an output's bounds, quantiles and chances."""
    keys = [f"{name}_lower", f"{name}_upper", *quantiles_and_chances(ens, name)]
    return [key for key in keys if key in ens and MEMBER not in ens[key].dims]


def checked_by_members(
    ens: xr.Dataset,
    name: str,
    old: dict[str, xr.DataArray],
    new: dict[str, xr.Variable],
    joined: bool,
) -> xr.Dataset:
    """Without those that the members have left behind.

    Args:
        old: The mean and the spread that the Dataset holds, as far as it does.
        new: Those of the members as they now are.
        joined: Whether the members are those of several forecasts.
    """
    members = ens[name]
    unlike = [key for key in pointwise_keys(ens, name) if not _is_like_members(ens, name, key)]
    ens = _dropped(ens, name, unlike, "they and its members differ in shape or in units")
    keys = pointwise_keys(ens, name)
    if not keys:
        return ens

    sizes = new["mean"].sizes
    space = space_of(members)
    comparable = len(old) == 2 and all(array.sizes == sizes for array in old.values())
    whole = comparable and "spread" in new and is_whole(members, old["mean"]) and not joined
    axes = sorted({axis for key in keys for axis in averaged_axes(ens[key])})
    # Over a field of all the members, their values tell more surely than the labels do.
    if axes and not (whole and math.prod(sizes[dim] for dim in space) > 1):
        return _dropped(ens, name, keys, f"it was averaged or interpolated along {axes}")
    if not comparable:
        return ens

    if whole:
        now = [new["mean"], new["spread"]]
        check = partial(same_members, space=old["mean"].get_axis_num(space))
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
    return _checked(ens, name, keys, check, fields, _CHANGED)


def checked_by_history(ens: xr.Dataset, name: str) -> xr.Dataset:
    """Without quantiles and chances that missed an edit of the mean, or were averaged together."""
    keys = [key for key in quantiles_and_chances(ens, name) if MEMBER not in ens[key].dims]
    mean = ens.get(f"{name}_mean")
    if mean is not None and is_recomputed(mean):
        left_behind = [key for key in keys if not is_recomputed(ens[key])]
        ens = _dropped(ens, name, left_behind, "its mean was changed apart from them")
    for key in keys:
        if key in ens and own_axes(name)[key] in averaged_axes(ens[key]):
            cause = f"they were averaged or interpolated along {own_axes(name)[key]!r}"
            ens = _dropped(ens, name, [key], cause)
    return ens


def checked_by_values(ens: xr.Dataset, name: str) -> xr.Dataset:
    """Without those that arithmetic on the whole Dataset has spoiled. It needs no members."""
    return _with_tails_in_order(_with_true_chances(ens, name), name)


def _is_like_members(ens: xr.Dataset, name: str, key: str) -> bool:
    """Whether it has the members' shape and units. Those of chances are their thresholds'."""
    members = ens[name]
    summary = ens[key]
    own_axis = own_axes(name).get(key)
    sizes = {dim: size for dim, size in summary.sizes.items() if dim != own_axis}
    member_sizes = {dim: size for dim, size in members.sizes.items() if dim != MEMBER}
    in_units = summary.coords.get(own_axis) if own_axis == threshold_dim(name) else summary
    units = {array.attrs.get("units") for array in (members, in_units) if array is not None}
    return sizes == member_sizes and len(units - {None}) <= 1


def _with_true_chances(ens: xr.Dataset, name: str) -> xr.Dataset:
    """``ens / 1000`` leaves chances between 0 and 1, so any arithmetic at all must count."""
    key = f"{name}_{PROBABILITY}"
    if key not in pointwise_keys(ens, name):
        return ens
    if is_recomputed(ens[key]):
        cause = "they went through arithmetic or a mask, which leaves their thresholds as they were"
        return _dropped(ens, name, [key], cause)
    cause = "they are not all between 0 and 1"
    return _checked(ens, name, [key], _are_chances, [ens[key].variable], cause)


def _with_tails_in_order(ens: xr.Dataset, name: str) -> xr.Dataset:
    """``ens * -1`` turns the lowest quantile into the highest, under its old label."""
    lower, upper, quantile = (f"{name}_{kind}" for kind in ("lower", "upper", QUANTILE))
    recomputed = [key for key in pointwise_keys(ens, name) if is_recomputed(ens[key])]
    keys = [key for key in (lower, upper, quantile) if key in recomputed]
    pairs = []
    if lower in keys and upper in keys and ens[lower].sizes == ens[upper].sizes:
        pairs.append([ens[lower].variable, ens[upper].variable])
    if quantile in keys and ens[quantile].sizes.get(QUANTILE, 1) > 1:
        order = ens.get_index(QUANTILE).argsort()
        pairs.append([ens[quantile].variable.isel({QUANTILE: order[end]}) for end in (0, -1)])
    if quantile in keys and not pairs and name not in ens:
        cause = "it was converted, and one quantile alone cannot show whether its sign was changed"
        return _dropped(ens, name, [quantile], cause)
    for pair in pairs:
        held = [key for key in keys if key in ens]
        ens = _checked(ens, name, held, _in_order, pair, "a change of sign has swapped its tails")
    return ens


def _are_chances(values: np.ndarray) -> bool:
    return not ((values < 0) | (values > 1)).any()


def _in_order(low: np.ndarray, high: np.ndarray) -> bool:
    return not (low > high).any()


def _checked(
    ens: xr.Dataset,
    name: str,
    keys: Sequence[str],
    check: Callable[..., bool],
    fields: Sequence[xr.Variable],
    cause: str,
) -> xr.Dataset:
    """Drops the keys if the check of these fields fails. If those are lazy, each such chunk is NaN."""
    dims = fields[0].dims
    fields = [field.transpose(*dims) for field in fields]
    if not any(field.chunks for field in fields):
        holds = check(*(field.values for field in fields))
        return ens if holds else _dropped(ens, name, keys, cause)

    message = _message(name, keys, "now NaN", cause)
    is_true = xr.apply_ufunc(
        partial(_where_true, check, message), *fields, dask="parallelized", output_dtypes=[bool]
    )
    for key in keys:
        summary = ens[key].variable
        kept = summary.where(is_true.all([dim for dim in dims if dim not in summary.dims]))
        ens = ens.assign({key: summary.copy(data=kept.transpose(*summary.dims).data)})
    return ens


def _where_true(check: Callable[..., bool], message: str, *fields: np.ndarray) -> np.ndarray:
    """The verdict on a chunk, at each of its points."""
    holds = check(*fields)
    if not holds:
        warn(message, DataWarning)
    return np.full(fields[0].shape, holds)


def _dropped(ens: xr.Dataset, name: str, keys: Sequence[str], cause: str) -> xr.Dataset:
    if not keys:
        return ens
    warn(_message(name, keys, "dropped", cause), DataWarning)
    ens = without(ens, name, keys)
    has_lost_bounds = f"{name}_lower" in keys or f"{name}_upper" in keys
    return ens.drop_vars(online_factor(name), errors="ignore") if has_lost_bounds else ens


def without(ens: xr.Dataset, name: str, keys: Sequence[str]) -> xr.Dataset:
    """Without these summaries of an output, or the quantiles and thresholds that only they had."""
    ens = ens.drop_vars(keys)
    axes = [axis for key, axis in own_axes(name).items() if key in keys]
    in_use = {dim for array in ens.values() for dim in array.dims}
    return ens.drop_dims([axis for axis in axes if axis in ens.dims and axis not in in_use])


def _message(name: str, keys: Sequence[str], fate: str, cause: str) -> str:
    nouns = dict.fromkeys(_NOUNS[key.removeprefix(f"{name}_")] for key in keys)
    cure = _CHANCES_CURE if list(nouns) == ["chances"] else _CURE
    return f"The {' and '.join(nouns)} of {name!r} are {fate}, since {cause}. {cure}"
