"""Builds and runs the lazy graph that reduces each case of a forecast to its sums."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import List
from dask.tokenize import tokenize
from threadpoolctl import ThreadpoolController

from sciuq.data import Grid, space_of
from sciuq.store import (
    LEAD,
    MEMBER,
    PROBABILITY,
    QUANTILE,
    SUMMARIES,
    Checkpoint,
    as_output,
    coverage_of,
    forecast_variables,
    gather,
    threshold_dim,
)
from sciuq.streaming import constant, is_expensive, lazy, ref
from sciuq.upstream import array_read_by, unwrapped
from sciuq.verification.align import case_dims, exact_truth_for, field_of, mean_of
from sciuq.verification.batch import Scoring
from sciuq.verification.blocks import block_sums, fitting_in_block, packed_sizes, unpacked
from sciuq.verification.climatology import usual_chances
from sciuq.verification.events import with_stated
from sciuq.verification.lattice import Lattice
from sciuq.verification.regions import Regions
from sciuq.verification.rounding import Rounding
from sciuq.verification.spectra import Lines
from sciuq.verification.stated import (
    basis_of,
    chances_of,
    is_simultaneous,
    labels_along,
    quantiles_of,
)
from sciuq.verification.variogram import pairs_of


class Wanted(NamedTuple):
    """What is summed beside the usual scores. Each mapping is by variable."""

    thresholds: Mapping[str, tuple[float, ...]] = {}
    spectra: bool = False
    past: xr.Dataset | None = None
    """The truth at other times, for a climatology of the thresholds."""
    climatology: xr.Dataset | None = None
    """A forecast whose mean the anomalies are taken from."""
    regions: Mapping[str, Regions | None] = {}
    spectra_by_region: bool = True
    """Otherwise only the first region has them."""


def case_sums(
    ens: xr.Dataset, truth: xr.Dataset, wanted: Wanted, checkpoint: Checkpoint
) -> dict[str, xr.Dataset]:
    """For each variable, its sums by case, lead and channel. A lazy forecast is computed once."""
    names = forecast_variables(ens)
    planned = [_planned(ens, name, truth, wanted) for name in names]
    outputs = [as_output(sums.variable) for _, sums in planned]
    # Dask has a thread on each core. OpenBLAS's own would spin for one, at each of many small
    # products. A lazy forecast's model keeps its threads, which are OpenMP's.
    with ThreadpoolController().select(threading_layer="pthreads").limit(limits=1):
        values = gather(outputs, checkpoint, "Verifying")
    return {
        name: unpacked(scoring, sums.copy(data=value))
        for name, (scoring, sums), value in zip(names, planned, values, strict=True)
    }


def _planned(
    ens: xr.Dataset, name: str, truth: xr.Dataset, wanted: Wanted
) -> tuple[Scoring, xr.DataArray]:
    """How one variable is scored, and its packed sums, lazily."""
    members = ens.sizes[MEMBER] if name in ens else 0
    forecast = field_of(ens, name)
    lattice = Lattice.of(forecast) if wanted.spectra else None
    space = space_of(forecast)
    kept = [str(dim) for dim in forecast.dims if dim not in (MEMBER, *space)]
    stated_thresholds = labels_along(chances_of(ens, name), threshold_dim(name))
    thresholds = with_stated(wanted.thresholds.get(name, ()), stated_thresholds)

    inputs = _forecast_inputs(ens, name)
    observed, truth_rounding = exact_truth_for(forecast, truth)
    inputs["truth"] = [observed.variable]
    if wanted.past is not None and thresholds:
        inputs["climatology"] = usual_chances(forecast, wanted.past, thresholds)
    if wanted.climatology is not None:
        normal = mean_of(wanted.climatology, name).to_dataset()
        inputs["normal"] = [Grid.of(forecast.to_dataset()).place(normal)[name].variable]
    regions = wanted.regions.get(name)
    roundings = {key: Rounding.of(parts[0].dtype) for key, parts in inputs.items()}
    scoring = Scoring(
        area=Grid.of(forecast.to_dataset()).area(truth).transpose(*space).values.ravel(),
        basis=basis_of(ens, name),
        members=members,
        coverage=coverage_of(ens, name),
        simultaneous=is_simultaneous(ens, name),
        levels=labels_along(quantiles_of(ens, name), QUANTILE),
        thresholds=thresholds,
        stated_thresholds=stated_thresholds,
        lines=Lines.of(lattice) if lattice else None,
        lattice=lattice,
        pairs=pairs_of(forecast) if members else None,
        roundings=roundings | {"truth": truth_rounding},
        regions=regions,
        by_scale_in=len(regions.labels) if regions and wanted.spectra_by_region else 1,
    )

    chunks = _chunks(forecast, kept) | dict.fromkeys(space, -1)
    arrays = {}
    with dask.config.set({"array.rechunk.method": "tasks"}):
        for key, parts in inputs.items():
            arrays[key] = [part.chunk(chunks).transpose(*kept, ..., *space).data for part in parts]
    coords = {dim: forecast[dim].variable for dim in kept if dim in forecast.indexes}
    return scoring, xr.DataArray(_lazy_sums(scoring, arrays, len(kept)), coords, (*kept, "sum"))


def _forecast_inputs(ens: xr.Dataset, name: str) -> dict[str, list[xr.Variable]]:
    """The parts of each array of a `Batch` that the forecast holds."""
    keys = [name] if name in ens else [f"{name}_mean", f"{name}_spread"]
    inputs = {"forecast": [ens[key].variable for key in keys]}
    if coverage_of(ens, name):
        inputs["bounds"] = [ens[f"{name}_lower"].variable, ens[f"{name}_upper"].variable]
    stated = {"quantiles": quantiles_of(ens, name), "chances": chances_of(ens, name)}
    return inputs | {key: [array.variable] for key, array in stated.items() if array is not None}


def _lazy_sums(scoring: Scoring, arrays: dict[str, list[Any]], axes: int) -> Any:
    """One task for each block of the first ``axes`` axes.

    Args:
        arrays: The parts of each array of a `Batch`, by its name.
    """
    every_part = [part for parts in arrays.values() for part in parts]
    token = tokenize([part.name for part in every_part], tuple(scoring))
    shared = constant(f"scoring-{token}", scoring)

    def chunks_in(block: tuple[int, ...], parts: list[Any]) -> List:
        """Members, quantiles and chances may be in several chunks along their own axis."""
        refs = []
        for part in parts:
            refs += [ref(part, *block, *rest) for rest in np.ndindex(part.numblocks[axes:])]
        return List(*refs)

    def task(*index: int) -> tuple[Any, ...]:
        in_block = [chunks_in(index[:-1], parts) for parts in arrays.values()]
        return block_sums, ref(shared), axes, List(*arrays), *in_block

    chunks = (*every_part[0].chunks[:axes], (sum(packed_sizes(scoring)),))
    return lazy(f"sums-{token}", chunks, task, [shared, *every_part], float)


def read_in_blocks(ens: xr.Dataset) -> xr.Dataset:
    """A store's arrays, read as many cases at a time as are scored together.

    A small grid has thousands of chunks, and tasks for each would take longer than the scores do.
    Any array that is not just as it was opened is left as it is.
    """
    merged = {}
    for name in forecast_variables(ens):
        forecast = field_of(ens, name)
        if not forecast.chunks or not forecast.size:
            continue
        wanted = _chunks(forecast, [dim for dim in (*case_dims(ens), LEAD) if dim in forecast.dims])
        for key in (name, *(f"{name}_{kind}" for kind in (*SUMMARIES, QUANTILE, PROBABILITY))):
            if key not in ens or not ens[key].chunks:
                continue
            array = ens[key].data
            source = array_read_by(array.dask.layers[array.name], array.dask)
            if unwrapped(source):
                chunks = tuple(wanted.get(dim, own) for dim, own in ens[key].chunksizes.items())
                label = f"read-{tokenize(array.name, chunks)}"
                blocks = da.from_array(source, chunks, label, meta=np.empty(0, array.dtype))
                if blocks.npartitions < array.npartitions:
                    merged[key] = ens[key].variable.copy(data=blocks)
    return ens.assign(merged)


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
