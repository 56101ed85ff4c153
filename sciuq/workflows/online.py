"""Finds how often issued bounds missed, and takes an online step for each case not yet counted."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import Grid, Layout, Needs, match_labels, samples_of
from sciuq.exceptions import DataWarning, warn
from sciuq.formats import Calibration
from sciuq.postprocess import AdaptiveConformal, tabulated_misses
from sciuq.store import (
    LEAD,
    MODEL_KEY,
    SIMULTANEOUS_KEY,
    coverage_of,
    online_factor,
    with_true_summaries,
)
from sciuq.verification import case_dims, has_truth, truth_for, with_all_axes


class _Batch(NamedTuple):
    """One variable at one lead, for the cases whose truth has come."""

    name: str
    lead: int
    coverage: float
    simultaneous: bool
    data: xr.Dataset
    """``lower``, ``upper``, ``truth`` and ``factor``."""


class _Outcome(NamedTuple):
    """Of one case. Its arrays run over the variable's channels."""

    key: int
    log_factors: np.ndarray
    """That it was issued with."""
    misses: np.ndarray


def after_online_steps(
    fitted: Calibration, needs: Needs, truth: xr.Dataset, issued: xr.Dataset
) -> AdaptiveConformal:
    layout, issued = fitted.layout, with_all_axes(with_true_summaries(issued))
    assert layout is not None
    if issued.attrs.get(MODEL_KEY, fitted.model_fingerprint) != fitted.model_fingerprint:
        raise ValueError("issued is another model's forecast. Give one that this Forecaster made.")
    names = [name for name in needs.outputs if coverage_of(issued, name) is not None]
    if not names:
        raise ValueError(
            "issued has no bounds to check. Make the forecast with a coverage, as in coverage=0.9."
        )
    online = fitted.pipeline.find(AdaptiveConformal)
    online = online or AdaptiveConformal.start(len(layout.channels(needs.outputs)))
    seen = set(online.seen.tolist())
    batches = [batch for name in names for batch in _batches(name, needs, issued, truth, seen)]
    if not batches:
        warn(
            "The truth holds none of the times or samples that issued predicts, so nothing was "
            "updated. Call update again when their truth has come.",
            DataWarning,
        )

    leads = max([fitted.scope.steps, *(1 + batch.lead for batch in batches)])
    new_leads = max(0, leads - len(online.log_factors))
    log_factors = np.pad(online.log_factors, [(0, new_leads), (0, 0)], "edge")
    for batch, data in zip(batches, dask.compute(*(batch.data for batch in batches)), strict=True):
        data = data.transpose(*layout.axes(batch.name), ..., missing_dims="ignore")
        at = batch.lead, _channels(layout, needs, batch.name, data)
        for case in _outcomes(batch._replace(data=data), _supports(fitted, at[1])):
            if case.key not in seen:
                seen.add(case.key)
                log_factors[at] = online.stepped(
                    log_factors[at], case.log_factors, case.misses, batch.coverage, batch.lead
                )
    return replace(online, log_factors=log_factors, seen=np.array(sorted(seen), np.uint64))


def _batches(
    name: str, needs: Needs, issued: xr.Dataset, truth: xr.Dataset, seen: set[int]
) -> Iterator[_Batch]:
    lower, factor = issued[f"{name}_lower"], issued.get(online_factor(name))
    if factor is None and lower.attrs.get("ancillary_variables") == online_factor(name):
        raise ValueError(f"issued has lost {online_factor(name)}. Keep it beside the bounds.")
    bounds = xr.Dataset({"lower": lower, "upper": issued[f"{name}_upper"]})
    bounds["factor"] = 1.0 if factor is None else factor.fillna(1)
    if "sample" in bounds.dims:
        bounds = bounds.isel(sample=bounds.indexes["sample"].isin(samples_of(truth)))
    for lead, part in _by_lead(name, bounds, needs, truth):
        if part.lower.size:
            if "sample" not in part.dims:  # What has been counted need not be read.
                keys = [_key(name, lead, str(time)) for time in part.indexes["time"]]
                part = part.isel(time=[key not in seen for key in keys])
            came = truth_for(part.lower.rename(name), truth) if part.lower.size else part.lower
            yield _Batch(
                name,
                lead,
                coverage_of(issued, name) or 0,
                bool(lower.attrs.get(SIMULTANEOUS_KEY)),
                part.assign(truth=came),
            )


def _by_lead(
    name: str, bounds: xr.Dataset, needs: Needs, truth: xr.Dataset
) -> Iterator[tuple[int, xr.Dataset]]:
    """Each lead, counting from 0, with the starts whose truth has come, in order."""
    if needs.step is None:
        yield 0, bounds
        return
    bounds, leads = bounds.sortby("time"), list(pd.Index(bounds[LEAD].values))
    arrived = has_truth(bounds.lower.rename(name), truth, bounds.indexes["time"])
    for column, lead in enumerate(leads):
        part = bounds.isel({LEAD: [column], "time": arrived[:, column]})
        if steps := round(lead / needs.step):  # Lead zero is no forecast.
            yield steps - 1, part


def _channels(layout: Layout, needs: Needs, name: str, data: xr.Dataset) -> np.ndarray:
    """Those of the levels and the components that the data has, in the order of the layout's axes."""
    coords, axes, along = layout.grid.coords, layout.axes(name), []
    for dim, size in axes.items():
        if dim in coords.indexes:
            labels = xr.DataArray(np.atleast_1d(data[dim]), dims=dim, name=dim)
            along.append(match_labels(coords[dim], labels))
        elif data.sizes.get(dim) == size:
            along.append(np.arange(size))
        else:
            raise ValueError(
                f"issued has only a part of {dim!r}, which has no labels. Keep it all."
            )
    own = layout.slices(needs.outputs)[name]
    channels = np.arange(own.start, own.stop).reshape(*axes.values() or [1])
    return np.ravel(channels[np.ix_(*along)])


def _supports(fitted: Calibration, channels: np.ndarray) -> np.ndarray:
    """``(2, channel, 1)``: the least and the greatest value of each, or NaN."""
    supports = np.full((2, len(channels), 1), np.nan, np.float32)
    for index, channel in enumerate(channels):
        for link in fitted.links(slice(channel, channel + 1)):
            for bound, inwards in link.sides:
                supports[int(inwards < 0), index] = bound.value
    return supports


def _outcomes(batch: _Batch, supports: np.ndarray) -> Iterator[_Outcome]:
    """Of each case that has truth."""
    data, along = batch.data, case_dims(batch.data)
    area = Grid.of(data[["lower"]]).area()
    data = data.transpose(*along, ..., *area.dims)
    for index in np.ndindex(*(data.sizes[dim] for dim in along)):
        case = data.isel(dict(zip(along, index, strict=True)))
        lower, upper, truth = (
            case[part].values.reshape(-1, area.size).astype(float)
            for part in ("lower", "upper", "truth")
        )
        weights = np.isfinite(lower + upper + truth) * area.values.ravel()
        if not weights.any(1).all():
            continue
        bounds = np.stack([lower, upper])
        is_fixed = (lower == upper) & np.isclose(truth, lower)
        is_open = (bounds != supports) & ~is_fixed
        misses = tabulated_misses(bounds, truth, weights * ~is_fixed, is_open, batch.simultaneous)
        label = "@".join(str(data.indexes[dim][i]) for dim, i in zip(along, index, strict=True))
        # Samples are often numbered afresh in each batch, so their truth tells them apart too.
        content = truth[weights > 0].tobytes() if "sample" in along else b""
        key = _key(batch.name, batch.lead, label, content)
        yield _Outcome(key, np.log(case.factor.values.ravel()), misses)


def _key(name: str, lead: int, label: str, content: bytes = b"") -> int:
    digest = hashlib.blake2b(f"{name}|{lead}|{label}|".encode() + content, digest_size=8)
    return int.from_bytes(digest.digest())
