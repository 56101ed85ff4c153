"""How edits to a forecast show: in the labels that its summaries record, and in their values."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from sciuq.store.names import CASES, MEMBER, SUMMARIES, own_axes

SIZE_KEY = "ensemble_size"
"""The attribute of a mean and a spread that tells how many members they are of."""
AXES_KEY = "pointwise_along"
"""The attribute that lists a summary's axes as JSON: the even ones with a label and their step."""
ROUNDING = 8 * float(np.finfo(np.float32).eps)
"""The relative error that a few operations in float32 may add up to."""
_NEGLIGIBLE = 0.01
"""A change in the members by less than this share of their spread is none."""
_CHUNKS_KEY = "preferred_chunks"
"""An encoding that an opened store has too. Selections keep it, and reductions do not."""
_ON_A_LABEL = 0.05
"""How near, in steps, a label is to one of an even axis if it is that one."""


def with_provenance(ens: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """A new forecast, in which the summaries of these outputs record their axes and the number of members."""
    ens = ens.copy()
    keys = [f"{name}_{kind}" for name in names for kind in SUMMARIES]
    own_axis = {key: axis for name in names for key, axis in own_axes(name).items()}
    for key in (*keys, *own_axis):
        if key not in ens.data_vars or key in names:  # An output may be called x_probability.
            continue
        summary = ens[key]
        # An average over one point changes nothing. Cases differ from one forecast to the next.
        axes = {
            str(dim): None if dim in CASES else _lattice(summary[dim])
            for dim, size in summary.sizes.items()
            if dim in CASES or size > 1
        }
        if key in own_axis:  # This tells it from a user's own variable of that name.
            axes.setdefault(own_axis[key], None)
        summary.attrs[AXES_KEY] = json.dumps(axes)
        summary.encoding[_CHUNKS_KEY] = {dim: max(own) for dim, own in summary.chunksizes.items()}
        if MEMBER in ens.dims and key.endswith(("_mean", "_spread")):
            summary.attrs[SIZE_KEY] = ens.sizes[MEMBER]
    return ens


def recorded_axes(summary: xr.DataArray) -> dict[str, list[float] | None]:
    """The axes that a summary had when it was forecast, with the lattice of each even one."""
    return dict(json.loads(summary.attrs.get(AXES_KEY, "{}")))


def is_recomputed(summary: xr.DataArray) -> bool:
    """Whether a forecast's summary has been through arithmetic, a mask or a cast.

    xarray drops a variable's encoding whenever it makes new values, and keeps it in a selection.
    """
    return AXES_KEY in summary.attrs and not summary.encoding


def averaged_axes(summary: xr.DataArray) -> list[str]:
    """The axes that a summary was reduced, coarsened or interpolated along, as far as labels show."""
    only_selected = _CHUNKS_KEY in summary.encoding
    averaged = []
    for dim, lattice in recorded_axes(summary).items():
        if dim in summary.coords:
            if lattice and _is_between_labels(summary[dim], lattice, only_selected):
                averaged.append(dim)
        elif dim not in summary.dims and not only_selected:
            averaged.append(dim)
    return averaged


@np.errstate(invalid="ignore")
def same_members(
    old_mean: np.ndarray,
    old_spread: np.ndarray,
    mean: np.ndarray,
    spread: np.ndarray,
    space: tuple[int, ...],
) -> bool:
    """Whether the old mean and spread are still the members', but for an offset to all alike.

    ``ens - 273.15`` takes that from the old spread too, and not from the members' own. The spread of
    an average is less than the average spread, by an amount that varies.

    Args:
        space: The axes of a field.
    """
    known = np.isfinite(old_mean + old_spread + mean + spread)
    if not known.any():
        return True
    within = space if math.prod(known.shape[axis] for axis in space) > 1 else None

    def over_field(values: np.ndarray) -> np.ndarray:
        count = known.sum(within, keepdims=True)
        return np.asarray(np.where(known, values, 0).sum(within, keepdims=True) / count)

    size = np.abs(old_mean) + np.abs(old_spread) + spread
    tolerance = _NEGLIGIBLE * over_field(spread) + ROUNDING * size
    if (np.abs(old_mean - mean) > tolerance)[known].any():
        return False
    offset = old_spread - spread
    is_uniform = not (np.abs(offset - over_field(offset)) > tolerance)[known].any()
    # Only an offset, such as a climatology, makes a spread negative; or else a change of sign.
    is_negated = not (np.abs(old_spread + spread) > tolerance)[known].any()
    return is_uniform or bool((old_spread < 0).any() and not is_negated)


@np.errstate(invalid="ignore")
def among_members(
    old_mean: np.ndarray, old_spread: np.ndarray, mean: np.ndarray, count: int, size: int
) -> bool:
    """Whether this can be the mean of ``count`` of the ``size`` members that had the old moments.

    The mean of any ``n`` of ``M`` values lies within ``s √((M − 1)(M − n) / (nM))`` of the mean of all,
    by the Cauchy-Schwarz inequality.
    """
    if (old_spread < 0).any():  # An offset to the whole Dataset has hidden the spread.
        return True
    farthest = math.sqrt((size - 1) * (size - count) / (count * size))
    tolerance = (farthest + _NEGLIGIBLE) * old_spread + ROUNDING * np.abs(old_mean)
    return not (np.abs(mean - old_mean) > tolerance).any()


def is_whole(members: xr.DataArray, summary: xr.DataArray) -> bool:
    """Whether these are the members that a summary was made of, by their count and their labels."""
    labels = members.get_index(MEMBER)
    if SIZE_KEY not in summary.attrs:
        return sorted(labels) == list(range(len(labels)))
    return bool(labels.is_unique and len(labels) == summary.attrs[SIZE_KEY])


def _lattice(axis: xr.DataArray) -> list[float] | None:
    """The first label and the step of an evenly spaced axis."""
    labels = _as_numbers(axis)
    if labels is None or axis.name not in axis.coords:
        return None
    first = float(labels[0])
    step = float(labels[-1] - first) / (len(labels) - 1)
    if not step or not np.abs((labels - first) / step - np.arange(len(labels))).max() < _ON_A_LABEL:
        return None
    return [first, step]


def _is_between_labels(axis: xr.DataArray, lattice: list[float], only_selected: bool) -> bool:
    """`coarsen` keeps the encoding, as does relabelling, but it leaves every label halfway."""
    labels = _as_numbers(axis)
    if labels is None or not labels.size:
        return False
    first, step = lattice
    along = labels - first
    if axis.name == "longitude":  # Either convention names the same points.
        along = (along + step / 2) % np.copysign(360, step) - step / 2
    off = np.abs(along / step - np.round(along / step))
    if only_selected:
        return bool((off > 0.5 - _ON_A_LABEL).all())
    return bool((off > _ON_A_LABEL).any())


def _as_numbers(axis: xr.DataArray) -> Any:
    """Its labels, with durations in seconds; or ``None`` if they are dates or text."""
    if axis.dtype.kind == "m":
        return np.ravel(axis.values / np.timedelta64(1, "s"))
    return np.ravel(axis.values).astype(float) if axis.dtype.kind in "fiu" else None
