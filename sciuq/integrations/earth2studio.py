"""A calibrated `Forecaster` as an earth2studio prognostic model."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import xarray as xr
from earth2studio.models.px.utils import PrognosticMixin
from earth2studio.utils.coords import coord_array, coord_array_like, handshake_dataarray
from earth2studio.utils.cupy import from_torch

from sciuq.data import Layout, Timeline, forcing_to_read, history_offsets, lead_offsets, standardize
from sciuq.inference import Start, State
from sciuq.workflows import BlockPrediction, Wrapped, warn_of_later_leads

_THEIR_NAMES = {
    **{"latitude": "lat", "longitude": "lon", "2t": "t2m", "2d": "d2m"},
    **{
        name: f"{wind}{height}m"
        for wind in "uv"
        for height in (10, 100)
        for name in (f"{height}{wind}", f"{wind}{height}")
    },
    **{f"{wind}_{level}": f"{wind}{level}" for wind in "uv" for level in (10, 100)},
}


@dataclass(frozen=True)
class _Row:
    """One member of one case, part way through its rollout."""

    start: Start
    time: pd.Index
    number: int
    member: State | None = None
    control: State | None = None
    prediction: BlockPrediction | None = None


@dataclass(frozen=True)
class _Progress:
    rows: Sequence[_Row]
    seed: int
    call: int
    emitted: torch.Tensor
    """The output of the call before, as ``(row, lead, channel, *space)``."""


class Prognostic(PrognosticMixin):
    """Gives the members of ``forecast``, for the seed of `set_rng` and the ``ensemble`` coordinate.

    earth2studio may perturb each member's start, so each is corrected against a control run of
    its own. A member therefore costs two model calls a step.
    """

    stochastic = True

    def __init__(self, wrapped: Wrapped, static: xr.Dataset | None) -> None:
        fitted = wrapped.calibration
        if fitted is None or fitted.layout is None:
            raise ValueError(
                "to_earth2studio needs a calibration. Call calibrate on a Dataset first."
            )
        self._wrapped, self._fitted, self._layout, self._seed = wrapped, fitted, fitted.layout, 0
        self._needs = needs = wrapped.needs(fitted.layout.grid.coords)
        if not isinstance(needs.step, pd.Timedelta) or forcing_to_read(needs):
            raise ValueError(
                "earth2studio needs a step that is a duration, and sciuq takes no forcing from it. "
                "Give the adapter such a step, and its forcing as functions of time."
            )
        if needs.static and static is None:
            raise ValueError(
                f"The model reads {list(needs.static)}. Pass them, in to_earth2studio(static=data)."
            )
        self._static = np.empty((1, 0, *self._layout.grid.shape), np.float32)
        if static is not None and needs.static:
            static = standardize(static).isel(time=0, missing_dims="ignore", drop=True)
            self._static = self._layout.pack(
                static.expand_dims("time"), needs.static, "time"
            ).compute()
        self.to(wrapped.device)

    def to(self, device: Any) -> Self:
        wrapped = replace(self._wrapped, device=device and torch.device(device))
        runner = wrapped.runner(wrapped.fitted(on_tensors=False))
        self._engine = wrapped.engine(runner, self._needs, self._layout, self._fitted.leads)
        self._control = self._engine.control(self._fitted.recording.layers)
        self._postprocessor = wrapped.postprocessor(self._engine, self._fitted, pooled=False)
        return self

    def set_rng(self, seed: int, reset: bool = True) -> None:
        self._seed = int(seed)

    def input_coords(self) -> Any:
        space = {
            _THEIR_NAMES.get(dim, dim): self._layout.grid.coords[dim].values
            for dim in self._layout.grid.sizes
        }
        coords = {
            "lead_time": _deltas(history_offsets(self._needs)),
            "variable": _variables(self._layout, self._needs.inputs),
        }
        dims = ("batch", "time", *coords, *space)
        return coord_array(dims, coords | space, dynamic=("batch", "time"))

    def output_coords(self, input_coords: Any) -> Any:
        now = input_coords.lead_time.values[-1]
        relative = input_coords.assign_coords(lead_time=input_coords.lead_time.values - now)
        handshake_dataarray(relative, self.input_coords())
        return self._after(input_coords)

    def __call__(self, x: xr.DataArray) -> xr.DataArray:
        return self.initialize(x)[0]

    def create_iterator(self, x: xr.DataArray) -> Generator[xr.DataArray, None, None]:
        yield from self._default_create_iterator(x)

    def initialize(self, x: xr.DataArray) -> tuple[xr.DataArray, _Progress]:
        if "time" not in x.coords:
            raise ValueError(
                "The input has no time, which sets its season and its draws. Give it one."
            )
        signature, shape = self.output_coords(x), x.shape[x.dims.index("lead_time") :]
        fields = x.e2s.to_torch()[0].float().cpu().numpy().reshape(-1, 1, *shape)
        times = pd.DatetimeIndex(_by_row(x, "time") + x.lead_time.values[-1])
        if "ensemble" in x.coords:
            numbers = _by_row(x, "ensemble")
        else:  # The rows of one start are numbered as they come.
            numbers = pd.Series(times).groupby(times).cumcount().to_numpy()
        rows = []
        for row, of_row in enumerate(fields):
            time, timeline = times[[row]], Timeline(times[[row]])
            start = self._engine.start(
                of_row, self._static, timeline.labels(time), timeline.clock(time)
            )
            rows.append(_Row(start, time, int(numbers[row])))
        return self._advance(_Progress(rows, self._seed, 0, torch.empty(0)), signature, x)

    def step(self, y: xr.DataArray, state: _Progress) -> tuple[xr.DataArray, _Progress]:
        edits = y.e2s.to_torch()[0].cpu().reshape(state.emitted.shape) - state.emitted
        rows = [
            self._edited(row, edit.nan_to_num())
            for row, edit in zip(state.rows, edits, strict=True)
        ]
        return self._advance(replace(state, rows=rows), self._after(y), y)

    def _after(self, array: xr.DataArray) -> Any:
        leads = array.lead_time.values[-1] + _deltas(lead_offsets(self._needs, self._fitted.leads))
        return coord_array_like(
            array, {"lead_time": leads, "variable": _variables(self._layout, self._needs.outputs)}
        )

    def _advance(
        self, progress: _Progress, signature: Any, like: xr.DataArray
    ) -> tuple[xr.DataArray, _Progress]:
        call, leads = progress.call, self._fitted.leads
        if call == self._fitted.calls:
            warn_of_later_leads(self._fitted, (call + 1) * leads, self._postprocessor.pooled)
        forcing, rows, outputs = self._static[:, :0], [], []
        for row in progress.rows:
            times = row.time + self._needs.step * (1 + call * leads)
            options: dict[str, Any] = {"members": [row.number], "seed": progress.seed, "call": call}
            member = self._engine.step(row.start, row.member, forcing, times, **options)
            control = self._control.step(row.start, row.control, forcing, times, **options)
            prediction = self._postprocessor.predict(
                call, row.start, row.control, control, row.prediction
            )
            at_points = self._postprocessor.at_points(row.start, prediction)
            output = self._postprocessor.members(
                row.start, member, at_points, progress.seed, [row.number]
            )
            outputs.append(output[0, 0].swapaxes(0, 1))
            rows.append(replace(row, member=member, control=control, prediction=prediction))
        emitted = torch.from_numpy(np.stack(outputs)).float()
        values = emitted.to(like.e2s.to_torch()[0].device, copy=True).reshape(signature.shape)
        return from_torch(values, signature), _Progress(rows, progress.seed, call + 1, emitted)

    def _edited(self, row: _Row, edit: torch.Tensor) -> _Row:
        """Passes on to the raw states whatever a hook has changed in the corrected output."""
        fed, into = self._engine.stepper.fed_back

        def shifted(state: State | None) -> State:
            assert state is not None
            fields, recent = state.fields.clone(), edit[-state.fields.shape[1] :, fed]
            fields[0, -len(recent) :, into] += recent.to(fields.device)
            return replace(state, fields=fields)

        return replace(row, member=shifted(row.member), control=shifted(row.control))


def _by_row(x: xr.DataArray, name: str) -> np.ndarray:
    """A coordinate's value for each row of the leading axes, flattened."""
    leading = {dim: x.sizes[dim] for dim in x.dims[: x.dims.index("lead_time")]}
    return x[name].variable.set_dims(leading).transpose(*leading).values.ravel()


def _deltas(steps: list[Any]) -> np.ndarray:
    return np.asarray(pd.TimedeltaIndex(steps).as_unit("ns"))


def _variables(layout: Layout, names: Sequence[str]) -> np.ndarray:
    """One name a channel, as earth2studio spells them: ``t2m``, ``z500``."""
    if vectors := [name for name in names if name in layout.components]:
        raise ValueError(
            f"earth2studio has no component axis, which {vectors} have. Give the model each "
            "component as a variable of its own."
        )
    levels = layout.grid.coords.indexes.get("level", ())
    spelt = (
        [f"{name}{level:g}" for level in levels]
        if name in layout.levelled
        else [_THEIR_NAMES.get(name, name)]
        for name in names
    )
    return np.concatenate(list(spelt))
