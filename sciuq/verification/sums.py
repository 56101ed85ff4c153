"""Builds and runs the lazy graph that reduces each case of a forecast to its sums."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.task_spec import List
from dask.tokenize import tokenize

from sciuq.data import Grid, space_of
from sciuq.store import LEAD, MEMBER, as_output, coverage_of
from sciuq.streaming import constant, gather, is_expensive, lazy, ref
from sciuq.verification.align import case_dims, exact_truth_for
from sciuq.verification.blocks import Scoring, block_sums, fitting_in_block
from sciuq.verification.rounding import Rounding
from sciuq.verification.spectra import Lines


def case_sums(
    ens: xr.Dataset,
    names: Sequence[str],
    truth: xr.Dataset,
    thresholds: Mapping[str, tuple[float, ...]],
    spectra: bool,
) -> dict[str, xr.Dataset]:
    """For each variable, its sums by case, lead and level. A lazy forecast is computed once."""
    planned = [_planned(ens, name, truth, thresholds.get(name, ()), spectra) for name in names]
    values = gather([as_output(sums.variable) for _, sums in planned], "Verifying")
    return {
        name: scoring.unpacked(sums.copy(data=value))
        for name, (scoring, sums), value in zip(names, planned, values, strict=True)
    }


def _planned(
    ens: xr.Dataset, name: str, truth: xr.Dataset, thresholds: tuple[float, ...], spectra: bool
) -> tuple[Scoring, xr.DataArray]:
    """How one variable is scored, and its packed sums, lazily."""
    members = ens.sizes[MEMBER] if name in ens else 0
    coverage = coverage_of(ens, name)
    forecast = ens[name] if members else ens[f"{name}_mean"].rename(name)
    lines = Lines.of(forecast) if spectra else None
    space = space_of(forecast)
    if lines:  # Their axis goes last, so that each line's points lie together.
        space = [dim for dim in space if dim != lines.dim] + [lines.dim]
    kept = [str(dim) for dim in forecast.dims if dim not in (MEMBER, *space)]

    variables = [forecast.variable]
    if not members:
        variables.append(ens[f"{name}_spread"].variable)
    observed, truth_rounding = exact_truth_for(forecast, truth)
    variables.append(observed.variable)
    if coverage:
        variables += [ens[f"{name}_lower"].variable, ens[f"{name}_upper"].variable]
    chunks = _chunks(forecast, kept) | dict.fromkeys(space, -1)
    with dask.config.set({"array.rechunk.method": "tasks"}):
        arrays = [
            variable.chunk(chunks).transpose(*kept, MEMBER, *space, missing_dims="ignore").data
            for variable in variables
        ]

    area = Grid.of(forecast.to_dataset()).area(truth).transpose(*space).values.ravel()
    rounding = Rounding.of(forecast.dtype)
    bound_rounding = Rounding.of(variables[-1].dtype)
    scoring = Scoring(
        area, coverage, members, thresholds, lines, rounding, bound_rounding, truth_rounding
    )
    coords = {dim: forecast[dim].variable for dim in kept if dim in forecast.indexes}
    return scoring, xr.DataArray(_lazy_sums(scoring, arrays, len(kept)), coords, (*kept, "sum"))


def _lazy_sums(scoring: Scoring, arrays: list[Any], axes: int) -> Any:
    """One task for each block of the first ``axes`` axes.

    Args:
        arrays: The members, or the mean and the spread; then the truth, and any bounds.
    """
    token = tokenize([array.name for array in arrays], tuple(scoring))
    shared = constant(f"scoring-{token}", scoring)

    def task(*index: int) -> tuple[Any, ...]:
        block = index[:-1]
        if scoring.members:
            members, *others = arrays
            groups = [ref(members, *block, group) for group in range(members.numblocks[axes])]
        else:
            mean, spread, *others = arrays
            groups = [ref(mean, *block), ref(spread, *block)]
        truth_and_bounds = [ref(array, *block) for array in others]
        return block_sums, ref(shared), axes, List(*groups), *truth_and_bounds

    chunks = (*arrays[0].chunks[:axes], (sum(scoring.sizes()),))
    return lazy(f"sums-{token}", chunks, task, [shared, *arrays], float)


def _chunks(forecast: xr.DataArray, kept: Sequence[str]) -> dict[Any, Any]:
    """The forecast's own. Stored cases are scored several at a time, if they are small."""
    own = forecast.chunksizes if forecast.chunks else {}
    chunks: dict[Any, Any] = {dim: own.get(dim, 1 if dim == LEAD else -1) for dim in kept}
    if own and is_expensive(forecast.data):
        return chunks
    along = case_dims(forecast)
    case_sizes = {dim: size for dim, size in forecast.sizes.items() if dim not in along}
    if LEAD in case_sizes:
        case_sizes[LEAD] = np.max(chunks[LEAD])
    room = fitting_in_block(math.prod(case_sizes.values()))
    for dim in reversed(along):
        stored = max(own.get(dim, [1]))
        chunks[dim] = stored * max(1, room // stored)
        room //= forecast.sizes[dim]
    return chunks
