"""Assembles the lazy ensemble dataset from a rollout."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.task_spec import TaskRef

from sciuq._finish import Finisher, Reading
from sciuq._graph import Rollout
from sciuq.calibration._rescale import Online
from sciuq.data._cases import Cases
from sciuq.store._names import FLAG, LEAD, MEMBER, NOVELTY, SUMMARIES, online_factor


def ensemble(
    rollout: Rollout,
    finisher: Finisher,
    cases: Cases,
    steps: int,
    coverage: float | None,
    names: Sequence[str],
) -> xr.Dataset:
    members, bounds, novelty = _arrays(rollout, finisher, coverage)
    layout, steady, variables = cases.layout, cases.needs.step is None, {}
    fitted, lead = finisher.calibration, [] if steady else [LEAD]

    def variable(values: da.Array, dims: Sequence[str], attrs: dict[str, Any]) -> xr.Variable:
        return xr.Variable((*cases.dims, *dims), cases.unflattened(values), attrs)

    for name, channels in layout.slices(cases.needs.outputs).items():
        if name not in names:
            continue
        levels = channels if name in layout.levelled else channels.start
        pick = (slice(None), slice(None), 0 if steady else slice(steps), levels)
        dims, attrs = (*lead, *layout.dims(name)), dict(layout.attrs[name])
        variables[name] = variable(members[pick], (MEMBER, *dims), attrs)
        summaries = _moments(members[pick])
        if bounds is not None:
            summaries |= {"lower": bounds[pick][:, 0], "upper": bounds[pick][:, 1]}
        for summary, values in summaries.items():
            described = _summary_attrs(name, attrs, summary, coverage)
            variables[f"{name}_{summary}"] = variable(values, dims, described)
        if bounds is not None and fitted and fitted.online:
            factors = _factors(fitted.online, steps, members)[pick[1:]]
            described = {"long_name": f"factor on the spread of {name} from online updates"}
            variables[online_factor(name)] = variable(factors, dims[: factors.ndim - 1], described)
            for side in ("lower", "upper"):
                variables[f"{name}_{side}"].attrs["ancillary_variables"] = online_factor(name)
    if novelty is not None and fitted and fitted.novelty:
        threshold = np.float32(fitted.novelty.threshold)
        described = {"long_name": "distance from the calibration cases, over their median one"}
        variables[NOVELTY] = variable(novelty, (), described | {"units": "1"})
        flag = {
            "long_name": "whether novelty is above the threshold",
            "threshold": float(threshold),
        }
        variables[FLAG] = variable(novelty > threshold, (), flag)
    coords = cases.coords() | {
        MEMBER: (MEMBER, np.arange(members.shape[1]), {"standard_name": "realization"})
    }
    if not steady:
        coords[LEAD] = (LEAD, _leads(cases, steps), {"standard_name": "forecast_period"})
    result = xr.Dataset(variables, coords).assign_coords(layout.grid.coords.coords)
    return (
        result
        if layout.levelled.intersection(names)
        else result.drop_dims("level", errors="ignore")
    )


def _arrays(
    rollout: Rollout, finisher: Finisher, coverage: float | None
) -> tuple[da.Array, da.Array | None, da.Array | None]:
    """The members, the bounds and the novelty."""
    shared, states, start = rollout.share("finisher", finisher), rollout.members(), rollout.start
    fitted = finisher.calibration
    readings: dict[tuple[int, int], TaskRef] = {}
    guides: dict[tuple[int, int], TaskRef] = {}
    for i, chain in enumerate(rollout.control(fitted.layers) if fitted else []):
        for call, pair in enumerate(itertools.pairwise([None, *chain])):
            at, given, last = (i, call), (shared, call, start(i)), readings.get((i, call - 1))
            readings[at] = rollout.add("reading", at, Finisher.read, *given, *pair, last)
            guides[at] = rollout.add("guide", at, Finisher.guide, *given, readings[at])
    members = rollout.array(
        "members",
        lambda i, j, call: (
            Finisher.members,
            shared,
            call,
            start(i),
            states[i][j][call],
            guides.get((i, call)),
        ),
    )
    bounds = novelty = None
    if coverage is not None:
        bound = partial(Finisher.bounds, coverage=coverage)
        bounds = rollout.array(
            f"bounds{coverage}",
            lambda i, _, call: (bound, shared, call, start(i), readings[i, call]),
            width=2,
        )
    if fitted and fitted.novelty:
        novelty = rollout.by_case(NOVELTY, _novelty, [readings[i, 0] for i in range(len(states))])
    return members, bounds, novelty


def _novelty(reading: Reading) -> np.ndarray:
    assert reading.track is not None
    return reading.track.novelty.astype(np.float32)


def _factors(online: Online, steps: int, like: da.Array) -> da.Array:
    """``(case, lead, channel)``, chunked like the members."""
    factors = online.factors(range(steps)).astype(np.float32)
    return da.broadcast_to(factors, (len(like), *factors.shape), (like.chunks[0], *factors.shape))


def _moments(members: da.Array) -> dict[str, da.Array]:
    """Summed in float64: a spread of 1 Pa about 100,000 Pa is lost in float32."""
    moments = {"mean": members.mean(axis=1, dtype=float)}
    if members.shape[1] > 1:
        moments["spread"] = members.std(axis=1, ddof=1, dtype=float)
    return {name: moment.astype(np.float32) for name, moment in moments.items()}


def _summary_attrs(
    name: str, attrs: dict[str, Any], summary: str, coverage: float | None
) -> dict[str, Any]:
    described = attrs | {"long_name": f"{attrs.get('long_name', name)}, {SUMMARIES[summary]}"}
    if summary != "mean":
        described.pop("standard_name", None)
    return described | ({"coverage": coverage} if summary in ("lower", "upper") else {})


def _leads(cases: Cases, steps: int) -> np.ndarray:
    leads = pd.Index(cases.needs._ahead(steps))
    return np.asarray(leads.as_unit("ns") if isinstance(leads, pd.TimedeltaIndex) else leads)
