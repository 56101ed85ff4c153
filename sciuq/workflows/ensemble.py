"""Assembles the lazy ensemble dataset from a rollout."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.task_spec import List
from dask.tokenize import tokenize

from sciuq.data import Cases, lead_offsets, with_cf_attributes
from sciuq.formats import Calibration
from sciuq.inference import Moments, Rollout, padded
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
from sciuq.streaming import Chunks, Make, ref
from sciuq.workflows.postprocessing import BlockPrediction, RolloutPostProcessor, prediction_tasks

_FAN_IN = 8  # groups of members that one task sums

_Summaries: TypeAlias = dict[str, tuple[Make, da.Array]]
"""By kind: what makes the task of a block and a call, and the array that it reads."""


class _Cut(NamedTuple):
    """The part of a call's output, ``(case, member, channel, lead, *space)``, that is one variable."""

    channels: slice
    leads: int
    space: tuple[int, ...]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """``(case, member, lead, channel, *space)``."""
        return padded(values[:, :, self.channels, : self.leads].swapaxes(2, 3), self.space)


class Ensemble:
    """The variables of one forecast. The rollout's helper is a `RolloutPostProcessor`."""

    def __init__(
        self, rollout: Rollout, fitted: Calibration | None, steps: int, request: Request
    ) -> None:
        self._rollout, self._fitted = rollout, fitted
        self._steps, self._request = steps, request
        self._cases, self._layout = rollout.cases, rollout.cases.layout
        self._lead = [] if rollout.cases.needs.step is None else [LEAD]
        (self._leads,) = da.core.normalize_chunks(rollout.stepper.leads, (steps,))

    def dataset(self) -> xr.Dataset:
        cases, layout, groups = self._cases, self._layout, self._rollout.groups
        names = self._request.variables
        variables: dict[str, xr.Variable] = {}
        for name in cases.needs.outputs:
            if name in names:
                variables |= self._variables(name)
        coords = cases.coords() | distribution_coords(self._request, layout.attrs)
        if groups:
            described = {"standard_name": "realization", "units": "1"}
            coords[MEMBER] = MEMBER, np.arange(groups[-1].stop), described
        if self._lead:
            coords[LEAD] = LEAD, _leads(cases, self._steps), {"standard_name": "forecast_period"}
        if self._fitted and self._steps > self._fitted.scope.steps:
            beyond = np.arange(self._steps) >= self._fitted.scope.steps
            coords[BEYOND] = LEAD, beyond, {"long_name": "whether the lead is past the calibration"}
        result = xr.Dataset(variables | self._novelty(), coords)
        result = result.assign_coords(with_cf_attributes(layout.grid.coords))
        result = with_provenance(result, names)
        levelled = layout.levelled.intersection(names)
        return result if levelled else result.drop_dims("level", errors="ignore")

    @cached_property
    def _predictions(self) -> da.Array:
        return prediction_tasks(self._rollout)

    @cached_property
    def _members(self) -> da.Array:
        rollout, seed = self._rollout, self._request.seed
        predictions = [self._at_points] if self._fitted else []

        def task(block: int, group: int, call: int) -> tuple[Any, ...]:
            members = partial(
                RolloutPostProcessor.members, seed=seed, numbers=rollout.groups[group]
            )
            prediction = ref(self._at_points, block, call) if predictions else None
            state = ref(rollout.members, block, group, call)
            return members, ref(rollout.starts, block), state, prediction

        counts = len(rollout.groups), rollout.calls
        return rollout.tasks("members", counts, task, rollout.starts, rollout.members, *predictions)

    @cached_property
    def _at_points(self) -> da.Array:
        return self._each("at-points", RolloutPostProcessor.at_points, self._predictions)

    @cached_property
    def _bounds(self) -> da.Array:
        request = self._request
        options = {"coverage": request.coverage, "simultaneous": request.simultaneous}
        return self._summary(RolloutPostProcessor.bounds, **options)

    @cached_property
    def _quantiles(self) -> da.Array:
        return self._summary(RolloutPostProcessor.quantiles, levels=self._request.quantiles)

    @cached_property
    def _single_pass(self) -> da.Array:
        return self._summary(RolloutPostProcessor.moments)

    def _summary(self, func: Callable[..., np.ndarray], **options: Any) -> da.Array:
        """Of the predictive distribution, by block and call."""
        return self._each(
            f"{func.__name__}{tokenize(options)}", partial(func, **options), self._at_points
        )

    def _each(self, name: str, func: Callable[..., Any], source: da.Array) -> da.Array:
        starts = self._rollout.starts

        def task(block: int, call: int) -> tuple[Any, ...]:
            return func, ref(starts, block), ref(source, block, call)

        return self._rollout.tasks(name, [self._rollout.calls], task, starts, source)

    def _variables(self, name: str) -> dict[str, xr.Variable]:
        """One output's members and summaries."""
        layout, groups, variables = self._layout, self._rollout.groups, {}
        channels = layout.slices(self._cases.needs.outputs)[name]
        cuts = [_Cut(channels, leads, layout.grid.shape) for leads in self._leads]
        attrs = dict(layout.attrs[name])
        request = self._request
        sides = [] if request.coverage is None else ["lower", "upper"]

        def member(block: int, group: int, call: int) -> tuple[Any, ...]:
            return cuts[call], ref(self._members, block, group, call)

        if groups:
            sizes = {MEMBER: tuple(map(len, groups))}
            named = {"long_name": name} | attrs
            variables[name] = self._field(name, name, member, self._members, named, sizes)
            summaries = self._moments(name, cuts)
        else:
            summaries = _rows(["mean", "spread"], self._single_pass, cuts)
        if sides:
            summaries |= _rows(sides, self._bounds, cuts)
        links = self._fitted.links(channels) if self._fitted else []
        for kind in (kind for kind in SUMMARIES if kind in summaries):
            described = summary_attrs(name, attrs, kind, request, links)
            key = f"{name}_{kind}"
            variables[key] = self._field(key, name, *summaries[kind], described)

        if levels := request.quantiles:
            axis = {QUANTILE: (len(levels),)}
            variables |= self._along(axis, name, QUANTILE, self._quantiles, cuts)
        if thresholds := request.thresholds.get(name):
            chances = self._summary(RolloutPostProcessor.chances, name=name, thresholds=thresholds)
            own_cuts = [cut._replace(channels=slice(None)) for cut in cuts]
            axis = {threshold_dim(name): (len(thresholds),)}
            variables |= self._along(axis, name, PROBABILITY, chances, own_cuts)

        online = self._fitted.pipeline.find(AdaptiveConformal) if self._fitted else None
        if sides and online:
            factors = online.factors(range(self._steps))[:, channels]
            variables[online_factor(name)] = self._factors(name, factors)
            for side in sides:
                variables[f"{name}_{side}"].attrs["ancillary_variables"] = online_factor(name)
        return variables

    def _along(
        self,
        axis: Mapping[str, tuple[int, ...]],
        name: str,
        kind: str,
        source: da.Array,
        cuts: Sequence[_Cut],
    ) -> dict[str, xr.Variable]:
        """A summary that has an axis of its own, in one chunk, where the members have theirs."""

        def task(block: int, _: int, call: int) -> tuple[Any, ...]:
            return cuts[call], ref(source, block, call)

        described = summary_attrs(name, self._layout.attrs[name], kind, self._request)
        key = f"{name}_{kind}"
        return {key: self._field(key, name, task, source, described, axis)}

    def _moments(self, name: str, cuts: Sequence[_Cut]) -> _Summaries:
        sums = self._sums(name, cuts)

        def moment(kind: str, block: int, call: int) -> tuple[Any, ...]:
            parts = (ref(sums, block, part, call) for part in range(sums.numblocks[1]))
            return _moment, kind, List(*parts)

        kinds = ["mean", "spread"] if self._rollout.groups[-1].stop > 1 else ["mean"]
        return {kind: (partial(moment, kind), sums) for kind in kinds}

    def _sums(self, name: str, cuts: Sequence[_Cut]) -> da.Array:
        """The `Moments` of a few groups at a time, so that no task holds all the members."""
        members, groups = self._members, range(len(self._rollout.groups))

        def task(block: int, part: int, call: int) -> tuple[Any, ...]:
            some = groups[part * _FAN_IN : (part + 1) * _FAN_IN]
            return _summed, cuts[call], List(*(ref(members, block, group, call) for group in some))

        counts = math.ceil(len(groups) / _FAN_IN), self._rollout.calls
        return self._rollout.tasks(f"{name}_sums{self._steps}", counts, task, members)

    def _field(
        self,
        label: str,
        name: str,
        make: Callable[..., tuple[Any, ...]],
        source: da.Array,
        attrs: dict[str, Any],
        axis: Mapping[str, tuple[int, ...]] | None = None,
    ) -> xr.Variable:
        """A variable with the dimensions of the output ``name``.

        Args:
            make: Takes a block, a chunk of the axis if there is one, and a call.
            axis: The chunks of one more dimension, such as that of the members.
        """
        chunks = dict(axis or {}) | dict.fromkeys(self._lead, self._leads)
        indices, first_call = 1 + len(chunks), () if self._lead else (0,)
        sizes = zip(self._layout.dims(name), self._layout.shape(name), strict=True)
        chunks |= {dim: (size,) for dim, size in sizes}
        values = self._rollout.values(
            f"{label}-{self._steps}-{tokenize(source.name)}",
            tuple(chunks.values()),
            lambda *index: make(*index[:indices], *first_call),
            source,
        )
        return xr.Variable((*self._cases.dims, *chunks), values, attrs)

    def _factors(self, name: str, factors: np.ndarray) -> xr.Variable:
        sizes = dict.fromkeys(self._lead, self._steps)
        sizes |= {"level": factors.shape[1]} if name in self._layout.levelled else {}
        chunks: Chunks = tuple((size,) for size in sizes.values())

        def task(block: int, *_: int) -> tuple[Any, ...]:
            count = len(range(len(self._cases))[self._rollout.rows(block)])
            return np.repeat, factors[None], count, 0

        values = self._rollout.values(f"{online_factor(name)}-{self._steps}", chunks, task)
        described = {"long_name": f"factor on the spread of {name} from online updates"}
        return xr.Variable((*self._cases.dims, *sizes), values, described)

    def _novelty(self) -> dict[str, xr.Variable]:
        step = self._fitted.pipeline.find(Novelty) if self._fitted else None
        if step is None or self._fitted is None:
            return {}
        predictions, dims = self._predictions, self._cases.dims
        threshold = np.float32(step.threshold)

        def task(name: str, block: int) -> tuple[Any, ...]:
            return _of_cases, name, ref(predictions, block)

        values = self._rollout.values
        novelty = values(NOVELTY, (), partial(task, "novelty"), predictions)
        reason = values(REASON, (), partial(task, "reason"), predictions, dtype=np.int16)
        described = {"long_name": "distance from the calibration cases, over their median one"}
        flag = {"long_name": "whether novelty is above the threshold"}
        return {
            NOVELTY: xr.Variable(dims, novelty, described | {"units": "1"}),
            FLAG: xr.Variable(dims, novelty > threshold, flag | {"threshold": float(threshold)}),
            REASON: xr.Variable(dims, reason, reason_attrs(self._fitted.reasons)),
        }


def _summed(_: RolloutPostProcessor, cut: _Cut, groups: list[np.ndarray]) -> Moments:
    return Moments.of([cut(group) for group in groups])


def _moment(kind: str, parts: list[Moments]) -> np.ndarray:
    return Moments.mean(parts) if kind == "mean" else Moments.spread(parts)


def _rows(kinds: Sequence[str], source: da.Array, cuts: Sequence[_Cut]) -> _Summaries:
    """The summaries that a task gives together, where it might have given members."""

    def task(row: int, block: int, call: int) -> tuple[Any, ...]:
        return _row, row, cuts[call], ref(source, block, call)

    return {kind: (partial(task, row), source) for row, kind in enumerate(kinds)}


def _row(row: int, cut: _Cut, values: np.ndarray) -> np.ndarray:
    return cut(values)[:, row]


def _of_cases(name: str, block: BlockPrediction) -> np.ndarray:
    return np.asarray(getattr(block.prediction, name))


def _leads(cases: Cases, steps: int) -> np.ndarray:
    leads = pd.Index(lead_offsets(cases.needs, steps))
    return np.asarray(leads.as_unit("ns") if isinstance(leads, pd.TimedeltaIndex) else leads)
