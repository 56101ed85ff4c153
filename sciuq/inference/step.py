"""The one model step, which calibration and forecasts alike repeat."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from dask.utils import SerializableLock
from torch import Tensor

from sciuq.adapters import Stepper
from sciuq.data import forcing_to_read
from sciuq.exceptions import DataWarning, ModelWarning, warn
from sciuq.inference.devices import all_threads, model_broadcast, torch_threads
from sciuq.inference.guard import Guard
from sciuq.noise import (
    AttentionRecorder,
    Draws,
    Hidden,
    LayerRecorder,
    NotCaseMajor,
    Runner,
    Site,
    joined_rows,
    library_of,
    perturb,
    resampled_by,
)
from sciuq.streaming import Broadcast, BroadcastCache

_CALL_BYTES, _CALL_ROWS = 2**20, 32  # default input to one model call
_SMALL_MODEL = 5_000_000  # weights


@dataclass(frozen=True)
class Start:
    """A block of cases before their first step."""

    fields: Tensor
    """``(case, history, channel, *space)``, with masked points filled."""
    static: Tensor
    masked: np.ndarray
    """``(case, output channel, 1, *space)``: the points to mask again on output."""
    labels: list[str]
    clock: np.ndarray | None
    points: int | None = None
    """Among meshes of differing size a block is one case, cut to its own points."""

    def __sizeof__(self) -> int:
        """By this a worker knows what it holds, and what would be expensive to move."""
        return self.fields.nbytes + self.static.nbytes + self.masked.nbytes


@dataclass(frozen=True)
class State:
    """A block of members after a model call. Rows run by case, then member."""

    fields: Tensor
    output: np.ndarray
    """``(case, member, channel, lead, *space)``, NaN where the start was masked."""
    memories: dict[int, dict[str, Any]]
    """What the adapter remembers, by the first row of each batch."""
    spread: np.ndarray | None = None
    """The model's own estimate of its error, by row, if it has one."""
    hidden: Hidden = field(default_factory=dict)
    """The hidden layers' moments, if they were recorded."""
    attention: Hidden = field(default_factory=dict)
    """The attention statistics, likewise."""
    sites: Sequence[Site] = ()
    """Those that the noise has met in this process."""

    def __sizeof__(self) -> int:
        return self.fields.nbytes + self.output.nbytes


@dataclass(frozen=True, eq=False)
class Engine:
    """Steps blocks of cases through the model, with the runner's noise."""

    runner: Runner
    stepper: Stepper
    batch_size: int | None
    token: str
    """Stands for all of the above but the noise, in the names of tasks."""
    device: torch.device
    """Where the model is to run. If this machine lacks it, the workers have it."""
    weights: int
    """How many the model has."""
    guard: Guard
    layers: tuple[str, ...] = ()
    """The hidden layers to record."""
    attention_sites: tuple[str, ...] = ()
    """The attention statistics to record."""
    lock: SerializableLock = field(default_factory=SerializableLock)
    finished: list[None] = field(default_factory=list)
    """Empty until a first call has ended."""
    broadcast_cache: BroadcastCache = field(default_factory=BroadcastCache)

    def control(self, layers: tuple[str, ...], attention_sites: tuple[str, ...] = ()) -> "Engine":
        """The engine of the control run, which has no noise."""
        return replace(
            self, runner=self.runner.using(()), layers=layers, attention_sites=attention_sites
        )

    def broadcasts(self) -> list[Broadcast]:
        """The model, and the fields that its noise resamples: what a worker should get only once."""
        libraries = [library_of(source) for source in self.runner.noise if resampled_by(source)]
        model = self.broadcast_cache.get(
            self.runner.model, partial(model_broadcast, device=self.device, check=self.guard.check)
        )
        return [model, *(self.broadcast_cache.get(library) for library in libraries)]

    @property
    def batch(self) -> int:
        """The most rows in one model call."""
        return rows_per_call(self.stepper, self.batch_size)

    def rows(self, most_bytes: int, most_rows: int) -> int:
        return _rows_within(self.stepper, most_bytes, most_rows)

    def start(
        self,
        fields: np.ndarray,
        static: np.ndarray,
        labels: list[str],
        clock: np.ndarray | None,
        points: int | None = None,
    ) -> Start:
        with self.lock:  # A first call, in another thread, may be adding caches to the model.
            self.guard.check()
        needs, (outputs, inputs) = self.stepper.needs, self.stepper.fed_back
        fields, static = fields[..., :points], static[..., :points]
        masked = np.zeros((len(fields), len(self.stepper.channels), 1, *fields.shape[3:]), bool)
        masked[:, outputs, 0] = np.isnan(fields[:, -1, inputs])
        filled = (
            self.filled(fields, needs.inputs, labels),
            self.filled(static, needs.static, labels),
        )
        for name in self.stepper.misscaled(filled[0]):
            warn(_misscaled(name, self.stepper.layout.attrs[name].get("units")), DataWarning)
        return Start(*filled, masked, labels, clock, points)

    def step(
        self,
        start: Start,
        before: State | None,
        forcing: np.ndarray,
        times: pd.Index | None,
        *,
        members: Sequence[int],
        seed: int,
        call: int,
    ) -> State:
        if self.runner.device.type != self.device.type:
            raise ValueError(
                f"The model is to run on {self.device}, which this machine lacks. Keep open the Dask "
                "client whose workers have it, or wrap the model with device='cpu'."
            )
        case = np.repeat(np.arange(len(start.labels)), len(members))
        clock = None if start.clock is None else start.clock[case]
        labels = [start.labels[row] for row in case]
        numbers = [*members] * len(start.labels)
        draws = Draws(seed, labels, numbers, call, clock, generator=self.runner.generator)
        before = before or State(start.fields[case], np.empty(0), {})
        forcing = forcing[..., : start.points]
        forced = self.filled(forcing, forcing_to_read(self.stepper.needs), start.labels)
        given = start.static[case], forced[case], None if times is None else times[case]
        own = replace(self, stepper=self.stepper.on_mesh(start.points))
        with self._share_of_cores():
            state = self.runner.choosing(lambda runner: own._advance(runner, before, given, draws))
        output = state.output.reshape(len(start.labels), len(members), *state.output.shape[1:])
        output = np.where(start.masked[:, None], np.nan, output) if start.masked.any() else output
        return replace(state, output=output, sites=() if call else tuple(self.runner.sites))

    def filled(self, array: np.ndarray, names: Sequence[str], labels: list[str]) -> Tensor:
        """Gives masked points the adapter's value, or their field's mean. An empty field is missing.

        The values are checked against the domains of the adapter's transforms.
        """
        layout = self.stepper.layout
        space = tuple(range(array.ndim - len(layout.grid.shape), array.ndim))
        missing = ~np.isfinite(array)
        if (empty := missing.all(axis=space)).any():
            case, *_, channel = np.argwhere(empty)[0]
            raise ValueError(
                f"{layout.channels(names)[channel]} is all NaN in a field that the case "
                f"{labels[case]} reads: the data is missing there. Leave that case out, or add "
                "the missing data."
            )
        if missing.any():
            fills = array.mean(space, keepdims=True, where=~missing)
            for name, channels in layout.slices(names).items():
                if name in self.stepper.needs.fill:
                    np.moveaxis(fills, -1 - len(space), 0)[channels] = self.stepper.needs.fill[name]
            array = np.where(missing, fills, array)
        return self.stepper.checked(names, torch.tensor(array))

    @contextmanager
    def _share_of_cores(self) -> Iterator[None]:
        """Dask's threads times PyTorch's would oversubscribe the cores, so one of them gives way.

        Small calls run side by side on one thread each. Large ones take turns, on all threads, and
        so does the first call, in which a model may fill caches of its own.
        """
        small = self.weights < _SMALL_MODEL and self.rows(_CALL_BYTES, _CALL_ROWS) > 1
        with self.lock:
            if not (self.finished and small and self.device.type == "cpu"):
                with torch_threads(all_threads()):
                    yield
                self.finished[:] = [None]
                return
        with torch_threads(1):
            yield

    def _advance(self, runner: Runner, state: State, given: tuple[Any, ...], draws: Draws) -> State:
        stepper, fields = self.stepper, state.fields
        if draws.step == 0 and any(source.accepts(Site("input")) for source in runner.noise):
            transformed = stepper.transformed(fields)
            scaled = transformed / stepper.unit
            change = perturb(runner.noise, Site("input"), draws, scaled) - scaled
            fields = stepper.untransformed(transformed + stepper.unit * change, otherwise=fields)
        predict = partial(self._predict, runner, (fields, *given), state.memories, draws)
        try:
            output, memories, hidden, attention = predict(self.batch)
        except NotCaseMajor:
            output, memories, hidden, attention = predict(1)
        predicted, *spread = output.split(len(stepper.channels), dim=1)
        output = perturb(runner.noise, Site("output"), draws, predicted)
        fields, output = stepper.advanced(fields, output, predicted)
        return State(
            fields,
            output.numpy(),
            memories,
            spread[0].numpy() if spread else None,
            hidden,
            attention,
        )

    def _predict(
        self,
        runner: Runner,
        given: tuple[Any, ...],
        before: dict[int, dict[str, Any]],
        draws: Draws,
        size: int,
    ) -> tuple[Tensor, dict[int, dict[str, Any]], Hidden, Hidden]:
        *tensors, times = given
        outputs, memories, hidden, attention, device = [], {}, [], [], runner.device
        for first in range(0, len(draws), size):
            rows, memories[first] = slice(first, first + size), dict(before.get(first, {}))
            fields, static, forcing = (x[rows].to(device, copy=True) for x in tensors)
            when = None if times is None else times[rows]
            inputs = self.stepper.inputs(fields, static, forcing, when, draws.step, memories[first])
            layers = LayerRecorder(len(fields), self.layers)
            sites = AttentionRecorder(len(fields), self.attention_sites)
            forward = layers.recording(partial(self.stepper.predict, inputs=inputs))
            # The attention's recorder is outermost, so that the calls which it opens up add no hidden layers.
            outputs.append(runner.call(sites.recording(forward), draws[rows]).cpu())
            hidden.append(layers.hidden)
            attention.append(sites.statistics)
        return torch.cat(outputs), memories, joined_rows(hidden), joined_rows(attention)


def rows_per_call(stepper: Stepper, batch_size: int | None) -> int:
    """The most that one model call is given."""
    if not stepper.needs.batched:
        return 1
    return batch_size or _rows_within(stepper, _CALL_BYTES, _CALL_ROWS)


def _rows_within(stepper: Stepper, most_bytes: int, most_rows: int) -> int:
    """How many cases' inputs fit in so many bytes; one at least."""
    case_bytes = stepper.needs.history * stepper.layout.row_bytes(stepper.needs.inputs)
    return max(1, min(most_rows, most_bytes // case_bytes))


def _misscaled(name: str, units: str | None) -> str:
    taken = f"is in {units!r}" if units else "states no units"
    return (
        f"{name!r} {taken}, and lies far from the adapter's mean of it. Check the data's 'units' "
        "attribute. If the model was trained in other units, give the adapter "
        f"units={{{name!r}: ...}}, and sciuq converts to them."
    )


def warn_of_faults(members: np.ndarray, masked: np.ndarray, channels: Sequence[str]) -> None:
    """Warns of outputs, in ``(case, member, channel, ...)``, that blew up or have no spread."""
    shape = (*members.shape[:3], math.prod(members.shape[3:]))
    values = members.reshape(shape)
    hidden = np.broadcast_to(masked, members[:, 0].shape).reshape(shape[0], 1, *shape[2:])
    broken = ~(np.isfinite(values) | hidden).all(axis=(0, 1, 3))
    flat = ((values == values[:, :1]) | hidden).all(axis=(0, 1, 3)) & ~broken & (shape[1] > 1)
    for faulty, message in (
        (broken, "became NaN or infinite. Check the adapter's mean and std, or use weaker noise."),
        (
            flat,
            "have zero spread: the noise does not reach them. Add a source, such as noise.Residual.",
        ),
    ):
        if faulty.any():
            warn(f"The outputs {np.array(channels)[faulty].tolist()} {message}", ModelWarning)
