"""`Calibration.apply`: assembles the lazy ensemble dataset."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import List
from dask.tokenize import tokenize

from sciuq.archive.channels import Channel, Component, Field
from sciuq.archive.fitted import SEASONS, Fitted, LeadFit, as_numbers, seasons_of
from sciuq.archive.places import donors, positions_in
from sciuq.archive.predicting import MEMBERS, Places, Predictor, Starts
from sciuq.archive.series import Archive
from sciuq.data import (
    Grid,
    lookup,
    require_variable,
    source_token,
    with_cf_attributes,
    with_valid_time,
)
from sciuq.exceptions import ExtrapolationWarning, warn
from sciuq.postprocess import check_coverage
from sciuq.stats import harmonics
from sciuq.store import (
    CALIBRATION_KEY,
    FORMAT_VERSION,
    LEAD,
    MEMBER,
    PROBABILITY,
    QUANTILE,
    VERSION_KEY,
    Request,
    check_distribution_names,
    distribution_coords,
    summary_attrs,
    threshold_dim,
    with_provenance,
)
from sciuq.streaming import Origin, constant, lazy, ref
from sciuq.verification import check_same_period

DEFAULT_MEMBERS = 16
_TASK_VALUES = 2**21
"""Of the members that one task reads or makes."""
_NEAR_SEASONS = 12
"""Among `SEASONS`: how far from any calibrated one a start may be, without a warning."""


def applied(
    fitted: Fitted, forecasts: xr.Dataset, stations: Grid | None, options: Mapping[str, Any]
) -> xr.Dataset:
    channels = [x for x in fitted.channels if lookup(forecasts, x.field.name) is not None]
    if not channels:
        require_variable(forecasts, fitted.channels[0].field.name)
    forecasts = _at_calibrated_leads(fitted, forecasts)
    first = require_variable(forecasts, channels[0].field.name)
    if options["members"] is None:
        count = first.sizes.get(MEMBER, 1)
        options = {**options, "members": count if count > 1 else DEFAULT_MEMBERS}
    request = Request.checked(list(dict.fromkeys(x.field.name for x in channels)), **options)

    archive = Archive.of(forecasts, channels, stations or fitted.places, stations is None)
    check_distribution_names(
        request.variables,
        [*archive.places.sizes, *archive.places.coords.coords],
        quantiles=bool(request.quantiles),
        thresholds=request.thresholds,
    )
    _warn_of_other_seasons(fitted, archive)
    token = tokenize(
        fitted.digest, source_token(forecasts), source_token(archive.places.coords), repr(request)
    )
    return _Assembly(fitted, archive, _places(fitted, archive, forecasts), request, token).dataset(
        channels
    )


def _at_calibrated_leads(fitted: Fitted, forecasts: xr.Dataset) -> xr.Dataset:
    leads = forecasts.indexes[LEAD]
    is_known = np.isin(as_numbers(leads), [fit.lead for fit in fitted.fits])
    if is_known.all():
        return forecasts
    message = f"The calibration has no fit for the leads {[str(x) for x in leads[~is_known][:3]]}"
    if not is_known.any():
        raise ValueError(f"{message}, nor for any other of these. Calibrate on these leads.")
    warn(
        f"{message}, so the result leaves out {(~is_known).sum()}. Calibrate on them.",
        ExtrapolationWarning,
    )
    return forecasts.isel({LEAD: is_known})


def _warn_of_other_seasons(fitted: Fitted, archive: Archive) -> None:
    for season in sorted(seasons_of(archive.clock)) if fitted.seasons else ():
        apart = (np.array(fitted.seasons) - season) % SEASONS
        if np.minimum(apart, SEASONS - apart).min() > _NEAR_SEASONS:
            warn(
                "Some starts lie more than two months from any time of the year that was calibrated "
                "on. Errors differ by season: calibrate on this one, or update as its truth comes.",
                ExtrapolationWarning,
            )
            return


def _places(fitted: Fitted, archive: Archive, forecasts: xr.Dataset) -> Places:
    positions = positions_in(fitted.places, archive.places)
    heights = fitted.heights[positions]
    if (positions < 0).any():
        own = archive.placement.heights(forecasts, archive.places.coords)
        heights = np.where(positions < 0, own, heights)
    return Places(positions, donors(fitted.places, archive.places, positions), heights)


class _Assembly:
    def __init__(
        self, fitted: Fitted, archive: Archive, places: Places, request: Request, token: str
    ) -> None:
        self._fitted, self._archive, self._places = fitted, archive, places
        self._request, self._token = request, token
        self._leads = as_numbers(archive.data.indexes[LEAD])
        self._fits = {(fit.channel.field, fit.lead): fit for fit in fitted.fits}
        widest = max(request.members, archive.data.sizes.get(MEMBER, 1), len(request.quantiles))
        self._block = max(1, _TASK_VALUES // (widest * archive.points))
        (self._blocks,) = da.core.normalize_chunks(self._block, (len(archive.starts),))
        self._seasons = harmonics(archive.clock, fitted.cycles, len(archive.starts))

    def dataset(self, channels: Sequence[Channel]) -> xr.Dataset:
        archive, request = self._archive, self._request
        variables: dict[str, xr.Variable] = {}
        levels = sorted({x.field.level for x in channels if x.field.level is not None})
        for name in request.variables:
            variables |= self._variables([x for x in channels if x.field.name == name], levels)
        coords = distribution_coords(request, {x.field.name: x.attrs for x in channels})
        coords["time"] = "time", archive.starts, {"standard_name": "forecast_reference_time"}
        coords[LEAD] = LEAD, archive.data[LEAD].values, {"standard_name": "forecast_period"}
        if request.members:
            described = {"standard_name": "realization", "units": "1"}
            coords[MEMBER] = MEMBER, np.arange(request.members), described
        grid = archive.places.coords
        if levels:
            grid = grid.assign_coords(level=("level", levels, archive.data.level.attrs))
        for dim, components in _component_axes(channels).items():
            if components[0].label is not None:
                coords[dim] = [x.label for x in components]
        attrs = {
            "Conventions": "CF-1.11",
            VERSION_KEY: FORMAT_VERSION,
            "seed": request.seed,
            "noise": f"none: an archive, calibrated by the {self._fitted.method} method",
            "calibrated": 1,
            CALIBRATION_KEY: self._fitted.digest,
        }
        result = xr.Dataset(variables, coords, attrs).assign_coords(with_cf_attributes(grid))
        return with_valid_time(with_provenance(result, request.variables))

    def _variables(self, channels: list[Channel], levels: list[float]) -> dict[str, xr.Variable]:
        """One variable's members and summaries. A level or a lead that has no fit is NaN."""
        request, first = self._request, channels[0]
        name = first.field.name
        own = require_variable(self._archive.data, name)
        check_same_period(own.drop_attrs().assign_attrs(first.attrs), own)
        labels: dict[str, list[Any]] = {} if first.field.level is None else {"level": levels}
        labels |= _component_axes(channels)
        by_labels = {_labels_of(x.field): x.field for x in channels}
        fields = [by_labels.get(x) for x in itertools.product(*labels.values())]
        sizes = {dim: len(own) for dim, own in labels.items()}
        fits = [[self._fits.get((x, lead)) if x else None for x in fields] for lead in self._leads]
        results = [
            [self._results(x, lead, self._extremes(of_lead)) if x else None for x in of_lead]
            for lead, of_lead in enumerate(fits)
        ]
        links = [x.regression.link for row in fits for x in row if x and x.regression]

        axes: dict[str, dict[str, int]] = {"mean": {}}
        if request.members:
            axes = {MEMBERS: {MEMBER: request.members}} | axes
        if request.members != 1:
            axes["spread"] = {}
        if request.coverage:
            axes |= {"lower": {}, "upper": {}}
        if request.quantiles:
            axes[QUANTILE] = {QUANTILE: len(request.quantiles)}
        if name in request.thresholds:
            axes[PROBABILITY] = {threshold_dim(name): len(request.thresholds[name])}
        variables = {}
        for kind, axis in axes.items():
            key, attrs = name, {"long_name": name} | first.attrs
            if kind != MEMBERS:
                key = f"{name}_{kind}"
                attrs = summary_attrs(name, first.attrs, kind, request, [x for x in links if x])
            variables[key] = self._variable(key, kind, axis, results, sizes, attrs)
        return variables

    def _extremes(self, fits: Sequence[LeadFit | None]) -> np.ndarray:
        """Over the levels and components of one variable and lead. It raises if the bounds cannot be had."""
        present, request = [fit for fit in fits if fit], self._request
        greatest = np.fmax.reduce([fit.extremes for fit in present]) if present else np.empty(0)
        greatest = greatest[np.isfinite(greatest)]
        if request.coverage and present:
            if request.simultaneous and present[0].idr:
                raise ValueError("The idr method has no simultaneous bounds. Use another method.")
            cases = (
                len(greatest) if request.simultaneous else min(x.marginal.cases for x in present)
            )
            check_coverage(request.coverage, cases)
        return np.asarray(greatest)

    def _results(self, fit: LeadFit, lead: int, extremes: np.ndarray) -> da.Array:
        archive = self._archive
        series = archive.series(fit.channel, lead, np.arange(len(archive.starts)))
        series = series.in_chunks(self._block, -1)
        name = f"{tokenize(repr(fit.channel.field), lead)}-{self._token}"
        predictor = Predictor(
            fit, self._fitted.heights, self._places, series.groups, self._request, extremes
        )
        shared = constant(f"predictor-{name}", predictor)
        local = lazy(f"local-{name}", ((1,),), lambda _: (Predictor.local, ref(shared)), [shared])

        def task(block: int) -> tuple[Any, ...]:
            rows = slice(block * self._block, (block + 1) * self._block)
            starts = Starts(archive.labels[rows], self._seasons[rows])
            raw = ref(series.members, block), List(*(ref(x, block) for x in series.predictors))
            return partial(Predictor.predicted, starts=starts), ref(shared), ref(local), *raw

        after = [shared, local, series.members, *series.predictors]
        chunks = ((1,) * len(self._blocks),)
        return lazy(f"predicted-{name}", chunks, task, after)

    def _variable(
        self,
        key: str,
        kind: str,
        axis: dict[str, int],
        results: list[list[da.Array | None]],
        channel_axes: dict[str, int],
        attrs: dict[str, Any],
    ) -> xr.Variable:
        chunks: dict[str, tuple[int, ...]] = {"time": self._blocks}
        chunks |= {dim: (size,) for dim, size in axis.items()} | {LEAD: (1,) * len(results)}
        chunks |= {dim: (1,) * size for dim, size in channel_axes.items()}
        positions = np.arange(len(results[0])).reshape(tuple(channel_axes.values()))
        chunks |= {dim: (size,) for dim, size in self._archive.places.sizes.items()}

        def task(*index: int) -> tuple[Any, ...]:
            at = dict(zip(chunks, index, strict=True))
            shape = tuple(sizes[at[dim]] for dim, sizes in chunks.items())
            source = results[at[LEAD]][positions[tuple(at[dim] for dim in channel_axes)]]
            return _part, None if source is None else ref(source, at["time"]), kind, shape

        after = [x for row in results for x in row if x is not None]
        origin = Origin(self._token, 1, 1)
        values = lazy(
            f"{key}-{self._token}", tuple(chunks.values()), task, after, np.float32, origin
        )
        return xr.Variable(tuple(chunks), values, attrs)


def _component_axes(channels: Sequence[Channel]) -> dict[str, list[Component]]:
    axes: dict[str, list[Component]] = {}
    for component in dict.fromkeys(x for channel in channels for x in channel.field.components):
        axes.setdefault(component.dim, []).append(component)
    return axes


def _labels_of(field: Field) -> tuple[Any, ...]:
    return field.components if field.level is None else (field.level, *field.components)


def _part(
    results: Mapping[str, np.ndarray] | None, kind: str, shape: tuple[int, ...]
) -> np.ndarray:
    return np.full(shape, np.nan, np.float32) if results is None else results[kind].reshape(shape)
