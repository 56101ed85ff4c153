"""Assembles the lazy ensemble dataset from a rollout."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from sciuq._graph import Rollout
from sciuq.adapters._stepper import Stepper
from sciuq.calibration._calibration import Calibration
from sciuq.calibration._correction import Correction, Guide
from sciuq.calibration._predictors import Evidence
from sciuq.calibration._setting import harmonics
from sciuq.calibration._trials import recent_of, relative_spread
from sciuq.data._cases import Cases
from sciuq.rollout import Start, State, warn_of_faults
from sciuq.store._names import LEAD, MEMBER, SUMMARIES


@dataclass(frozen=True, eq=False)
class Finisher:
    """Turns the states of a rollout into output, ``(case, member, channel, lead, *space)``."""

    stepper: Stepper
    calibration: Calibration | None
    pooled: bool

    def guide(self, call: int, start: Start, control: State) -> Guide:
        return self._correction(call).guide(
            self._evidence(call, start, control), self.stepper.shape
        )

    def members(self, call: int, start: Start, state: State, guide: Guide | None) -> np.ndarray:
        members = state.output
        warn_of_faults(members, start.masked, self.stepper.channels)
        if guide is not None:
            flat = members.reshape(*members.shape[:3], -1)
            members = self._correction(call).correct(guide, flat, self.stepper.area)
        return self._limited(members)

    def bounds(self, call: int, start: Start, control: State, coverage: float) -> np.ndarray:
        assert self.calibration is not None
        evidence, cases = self._evidence(call, start, control), self.calibration.cases
        return self._limited(
            self._correction(call).interval(evidence, self.stepper.shape, coverage, cases)
        )

    def _correction(self, call: int) -> Correction:
        assert self.calibration is not None
        return self.calibration.correction(call, self.pooled)

    def _evidence(self, call: int, start: Start, control: State) -> Evidence:
        assert self.calibration is not None
        count = len(start.labels)
        seasons = harmonics(start.clock, self.calibration.cycles, count)
        flat = control.output.reshape(count, len(self.stepper.channels), -1)
        evidence = Evidence(recent_of(start.fields.numpy()), flat, seasons)
        if (typical := self.calibration.typical_spread) is None or control.spread is None:
            return evidence
        of_call = typical[min(call, len(typical) - 1)]
        return evidence._replace(size=relative_spread(control.spread.reshape(flat.shape), of_call))

    def _limited(self, values: np.ndarray) -> np.ndarray:
        shaped = values.reshape(*values.shape[:3], *self.stepper.shape)
        return shaped.clip(self.stepper.least.numpy(), self.stepper.greatest.numpy())


def ensemble(
    rollout: Rollout,
    finisher: Finisher,
    cases: Cases,
    steps: int,
    coverage: float | None,
    names: Sequence[str],
) -> xr.Dataset:
    members, bounds = _arrays(rollout, finisher, coverage)
    layout, steady, variables = cases.layout, cases.needs.step is None, {}
    for name, channels in layout.slices(cases.needs.outputs).items():
        if name not in names:
            continue
        levels = channels if name in layout.levelled else channels.start
        pick = (slice(None), slice(None), 0 if steady else slice(steps), levels)
        dims = (*([] if steady else [LEAD]), *layout.dims(name))
        attrs = dict(layout.attrs[name])
        variables[name] = xr.Variable((cases.dim, MEMBER, *dims), members[pick], attrs)
        summaries = _moments(members[pick])
        if bounds is not None:
            summaries |= {"lower": bounds[pick][:, 0], "upper": bounds[pick][:, 1]}
        for summary, values in summaries.items():
            described = _summary_attrs(name, attrs, summary, coverage)
            variables[f"{name}_{summary}"] = xr.Variable((cases.dim, *dims), values, described)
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
) -> tuple[da.Array, da.Array | None]:
    shared, states, start = rollout.share("finisher", finisher), rollout.members(), rollout.start
    guides: dict[tuple[int, int], Any] = {}
    controls = [] if finisher.calibration is None else rollout.control()
    for i, chain in enumerate(controls):
        for call, control in enumerate(chain):
            guides[i, call] = rollout.add(
                "guide", (i, call), Finisher.guide, shared, call, start(i), control
            )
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
    if coverage is None:
        return members, None
    bounds = partial(Finisher.bounds, coverage=coverage)
    return members, rollout.array(
        f"bounds{coverage}",
        lambda i, _, call: (bounds, shared, call, start(i), controls[i][call]),
        width=2,
    )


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
