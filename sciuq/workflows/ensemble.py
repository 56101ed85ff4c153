"""Assembles the lazy ensemble dataset from a rollout."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.tokenize import tokenize

from sciuq.data import lead_offsets, shared_cells, with_cf_attributes, with_valid_time
from sciuq.formats import Calibration
from sciuq.inference import Rollout
from sciuq.postprocess import AdaptiveConformal
from sciuq.shift import Novelty
from sciuq.store import (
    BEYOND,
    FLAG,
    LEAD,
    MEMBER,
    NOVELTY,
    PROBABILITY,
    QUANTILE,
    REASON,
    SUMMARIES,
    Request,
    distribution_coords,
    online_factor,
    reason_attrs,
    summary_attrs,
    threshold_dim,
    with_provenance,
)
from sciuq.streaming import Make, Positions, ref
from sciuq.workflows.ensemble_tasks import Cut, EnsembleTasks, rows
from sciuq.workflows.lead_zero import at_lead_zero
from sciuq.workflows.postprocessing import BlockPrediction

_PARTS_KEPT = 4  # so that the variables of one selection share the work of laying it out

Chunked = Mapping[str, tuple[int, ...]]
"""Some dimensions, each with its chunks."""


class Ensemble:
    """The variables of one forecast. The rollout's helper is a `RolloutPostProcessor`."""

    def __init__(
        self, rollout: Rollout, fitted: Calibration | None, steps: int, request: Request
    ) -> None:
        self._rollout, self._fitted = rollout, fitted
        self._steps, self._request = steps, request
        self._cases, self._layout = rollout.cases, rollout.cases.layout
        self._tasks = EnsembleTasks(rollout, fitted is not None, request)
        self._lead = [] if rollout.cases.needs.step is None else [LEAD]
        (self._leads,) = da.core.normalize_chunks(rollout.stepper.leads, (steps,))
        self._zeros = int(request.initial)
        self._part = lru_cache(_PARTS_KEPT)(self._new_part)

    def dataset(self) -> xr.Dataset:
        cases, layout, numbers = self._cases, self._layout, self._rollout.numbers
        names = self._request.variables
        variables: dict[str, xr.Variable] = {}
        for name in cases.needs.outputs:
            if name in names:
                variables |= self._variables(name)
        coords = shared_cells(cases.data) | cases.coords()
        coords |= distribution_coords(self._request, layout.attrs)
        if numbers:
            described = {"standard_name": "realization", "units": "1"}
            coords[MEMBER] = MEMBER, np.array(numbers), described
        if self._lead:
            coords[LEAD] = LEAD, self._lead_times(), {"standard_name": "forecast_period"}
        if self._fitted and self._steps > self._fitted.scope.steps:
            beyond = np.arange(-self._zeros, self._steps) >= self._fitted.scope.steps
            coords[BEYOND] = LEAD, beyond, {"long_name": "whether the lead is past the calibration"}
        result = xr.Dataset(variables | self._novelty(), coords)
        result = result.assign_coords(with_cf_attributes(layout.grid.coords))
        result = with_provenance(result, names)
        unused = layout.grid.channel_coords.keys() - {
            x for name in names for x in layout.axes(name)
        }
        return with_valid_time(result.drop_dims(unused))

    def _variables(self, name: str) -> dict[str, xr.Variable]:
        """One output's members and summaries."""
        layout, groups = self._layout, self._rollout.groups
        variables: dict[str, xr.Variable] = {}
        request, tasks = self._request, self._tasks
        channels = layout.slices(self._cases.needs.outputs)[name]
        cuts = [Cut(channels, leads, layout.grid.shape) for leads in self._leads]
        attrs = dict(layout.attrs[name])
        sides = [] if request.coverage is None else ["lower", "upper"]

        def member(block: int, group: int, call: int) -> tuple[Any, ...]:
            return cuts[call], ref(tasks.members, block, group, call)

        if groups:
            sizes = {MEMBER: tuple(map(len, groups))}
            named = {"long_name": name} | attrs
            variables |= self._field(name, None, member, tasks.members, named, sizes)
        summaries = tasks.moments(name, cuts)
        if sides:
            summaries |= rows(sides, tasks.bounds, cuts)
        links = self._fitted.links(channels) if self._fitted else []
        for kind in (kind for kind in SUMMARIES if kind in summaries):
            described = summary_attrs(name, attrs, kind, request, links)
            variables |= self._field(name, kind, *summaries[kind], described)

        if levels := request.quantiles:
            axis = {QUANTILE: (len(levels),)}
            variables |= self._along(axis, name, QUANTILE, tasks.quantiles, cuts)
        if thresholds := request.thresholds.get(name):
            own_cuts = [cut._replace(channels=slice(None)) for cut in cuts]
            axis = {threshold_dim(name): (len(thresholds),)}
            variables |= self._along(axis, name, PROBABILITY, tasks.chances(name), own_cuts)

        online = self._fitted.pipeline.find(AdaptiveConformal) if self._fitted else None
        if sides and online:
            variables |= self._factors(name, online.factors(range(self._steps))[:, channels])
            for side in sides:
                variables[f"{name}_{side}"].attrs["ancillary_variables"] = online_factor(name)
        return variables

    def _along(
        self, axis: Chunked, name: str, kind: str, source: da.Array, cuts: Sequence[Cut]
    ) -> dict[str, xr.Variable]:
        """A summary that has an axis of its own, in one chunk, where the members have theirs."""

        def task(block: int, _: int, call: int) -> tuple[Any, ...]:
            return cuts[call], ref(source, block, call)

        described = summary_attrs(name, self._layout.attrs[name], kind, self._request)
        return self._field(name, kind, task, source, described, axis)

    def _field(
        self,
        name: str,
        kind: str | None,
        make: Make,
        source: da.Array,
        attrs: dict[str, Any],
        axis: Chunked | None = None,
    ) -> dict[str, xr.Variable]:
        """The members of the output ``name``, or their summary of some kind.

        Args:
            make: Takes a block, a chunk of the axis if there is one, and a call.
            axis: One more dimension, such as that of the members.
        """
        axis, inputs = dict(axis or {}), self._rollout.initial
        chunks = axis | dict.fromkeys(self._lead, (1,) * self._zeros + self._leads)
        sizes = zip(self._layout.dims(name), self._layout.shape(name), strict=True)
        chunks |= {dim: (size,) for dim, size in sizes}
        read = self._layout.slices(self._cases.needs.inputs).get(name, self._layout.width(name))

        def task(block: int, *index: int) -> tuple[Any, ...]:
            along = index[: len(axis)]
            call = index[len(axis)] - self._zeros if self._lead else 0
            if call >= 0:
                return make(block, *along, call)
            count = next((own[along[0]] for own in axis.values()), 1)
            thresholds = self._request.thresholds.get(name, ())
            return at_lead_zero, ref(inputs, block), read, kind, count, thresholds

        key = name if kind is None else f"{name}_{kind}"
        return self._lazy(key, chunks, task, [source, inputs], attrs)

    def _factors(self, name: str, factors: np.ndarray) -> dict[str, xr.Variable]:
        factors = np.pad(factors, [(self._zeros, 0), (0, 0)], constant_values=1)
        chunks = dict.fromkeys(self._lead, (len(factors),))
        chunks |= {dim: (size,) for dim, size in self._layout.axes(name).items()}
        factors = factors.reshape(len(factors), *self._layout.axes(name).values())

        def task(block: int, *_: int) -> tuple[Any, ...]:
            count = len(range(len(self._cases))[self._rollout.rows(block)])
            return np.repeat, factors[None], count, 0

        described = {"long_name": f"factor on the spread of {name} from online updates"}
        return self._lazy(online_factor(name), chunks, task, [], described)

    def _novelty(self) -> dict[str, xr.Variable]:
        step = self._fitted.pipeline.find(Novelty) if self._fitted else None
        if step is None or self._fitted is None:
            return {}
        predictions, threshold = self._tasks.predictions, np.float32(step.threshold)

        def of_cases(
            key: str, read: Callable[..., Any], attrs: dict[str, Any], dtype: Any
        ) -> dict[str, xr.Variable]:
            def task(block: int) -> tuple[Any, ...]:
                return read, ref(predictions, block)

            return self._lazy(key, {}, task, [predictions], attrs, dtype)

        described = {"long_name": "distance from the calibration cases, over their median one"}
        flag = {
            "long_name": "whether novelty is above the threshold",
            "threshold": float(threshold),
        }
        return (
            of_cases(NOVELTY, _novelty, described | {"units": "1"}, np.float32)
            | of_cases(FLAG, partial(_is_novel, threshold), flag, bool)
            | of_cases(REASON, _reason, reason_attrs(self._fitted.reasons), np.int16)
        )

    def _lazy(
        self,
        key: str,
        chunks: Chunked,
        make: Make,
        after: Sequence[da.Array],
        attrs: dict[str, Any],
        dtype: Any = np.float32,
    ) -> dict[str, xr.Variable]:
        """A variable with the cases' dimensions, and then these."""
        dims, own = (*self._cases.dims, *chunks), tuple(chunks.values())
        label = f"{key}-{tokenize(own, [array.name for array in after])}"
        remake = partial(self._remade, key, dims)
        values = self._rollout.values(label, own, make, *after, dtype=dtype, remake=remake)
        return {key: xr.Variable(dims, values, attrs)}

    def _remade(self, key: str, dims: Sequence[str], positions: Positions) -> da.Array | None:
        """A variable of the forecast that has only some of these cases and members."""
        kept = {dims[axis]: tuple(map(int, along)) for axis, along in positions.items()}
        if not kept.keys() <= {*self._cases.dims, MEMBER} or not all(kept.values()):
            return None
        values: da.Array = self._part(frozenset(kept.items()))[key].data
        return values

    def _new_part(self, positions: frozenset[tuple[str, tuple[int, ...]]]) -> xr.Dataset:
        kept = dict(positions)
        rollout = self._rollout.part(kept, kept.get(MEMBER))
        return Ensemble(rollout, self._fitted, self._steps, self._request).dataset()

    def _lead_times(self) -> np.ndarray:
        offsets = lead_offsets(self._cases.needs, self._steps)
        leads = pd.Index([0 * offsets[0]] * self._zeros + offsets)
        return np.asarray(leads.as_unit("ns") if isinstance(leads, pd.TimedeltaIndex) else leads)


def _novelty(block: BlockPrediction) -> np.ndarray:
    return np.asarray(block.prediction.novelty, np.float32)


def _is_novel(threshold: np.float32, block: BlockPrediction) -> np.ndarray:
    return _novelty(block) > threshold


def _reason(block: BlockPrediction) -> np.ndarray:
    return np.asarray(block.prediction.reason)
