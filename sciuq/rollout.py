"""The one model step, which calibration and forecasts alike repeat."""

import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from dask.utils import SerializableLock
from torch import Tensor

from sciuq.adapters._protocol import Inputs, Stepper
from sciuq.data._cases import Needs
from sciuq.data._layout import Layout
from sciuq.noise._intercept import perturb
from sciuq.noise._runner import Runner
from sciuq.noise._source import Draws, NotCaseMajor, Site

__all__: list[str] = []

_CALL_BYTES, _CALL_ROWS = 2**20, 32  # default input to one model call
_SMALL_MODEL = 5_000_000  # weights


@dataclass(frozen=True)
class Start:
    """A block of cases before their first step."""

    fields: Tensor
    """``(case, history, channel, *space)``, with masked points filled."""
    static: Tensor
    masked: np.ndarray
    """``(case, output channel, *space)``: the points to mask again on output."""
    labels: list[str]
    clock: np.ndarray | None


@dataclass(frozen=True)
class State:
    """A block of members after a step. Rows run by case, then member."""

    fields: Tensor
    output: np.ndarray
    """``(case, member, channel, *space)``, NaN where the start was masked."""


@dataclass(frozen=True, eq=False)
class Engine:
    """Steps blocks of cases through the model, with the runner's noise."""

    runner: Runner
    stepper: Stepper
    layout: Layout
    needs: Needs
    batch_size: int | None
    token: str
    """Stands for all of the above but the noise's repr, in the names of tasks."""
    lock: SerializableLock = field(default_factory=SerializableLock)

    def rows(self, most_bytes: int, most_rows: int) -> int:
        size = self.needs.history * self.layout.row_bytes(self.needs.inputs)
        return max(1, min(most_rows, most_bytes // size))

    def start(self, fields: np.ndarray, static: np.ndarray, labels: list[str], clock: Any) -> Start:
        outputs, inputs = self.layout.shared(self.needs.outputs, self.needs.inputs)
        width = len(self.layout.channels(self.needs.outputs))
        masked = np.zeros((len(fields), width, *fields.shape[3:]), bool)
        masked[:, outputs] = np.isnan(fields[:, -1, inputs])
        return Start(
            self.filled(fields, self.needs.inputs, labels),
            self.filled(static, self.needs.static, labels),
            *(masked, labels, clock),
        )

    def step(
        self,
        start: Start,
        before: State | None,
        forcing: np.ndarray,
        times: pd.Index,
        *,
        members: Sequence[int],
        seed: int,
        step: int,
    ) -> State:
        case = np.repeat(np.arange(len(start.labels)), len(members))
        clock = None if start.clock is None else start.clock[case]
        labels = [start.labels[row] for row in case]
        draws = Draws(seed, labels, [*members] * len(start.labels), step, clock)
        fields = start.fields[case] if before is None else before.fields
        forced = self.filled(forcing, self.needs.forcing, start.labels)
        inputs = Inputs(fields, start.static[case], forced[case], times[case])
        with self._share_of_cores():
            state = self.runner.choosing(lambda runner: self._advance(runner, inputs, draws))
        output = state.output.reshape(len(start.labels), len(members), *state.output.shape[1:])
        return replace(state, output=np.where(start.masked[:, None], np.nan, output))

    def _share_of_cores(self) -> AbstractContextManager[Any]:
        """Dask's threads times PyTorch's would oversubscribe the cores, so one of them gives way.

        Small calls run side by side on one thread each. Large ones take turns, on all threads.
        """
        weights = sum(weight.numel() for weight in self.runner.model.parameters())
        small = weights < _SMALL_MODEL and self.rows(_CALL_BYTES, _CALL_ROWS) > 1
        return _one_thread() if small and self.runner.device.type == "cpu" else self.lock

    def _advance(self, runner: Runner, inputs: Inputs, draws: Draws) -> State:
        if draws.step == 0:
            fields = perturb(
                runner.noise, Site("input"), draws, inputs.fields, unit=self.stepper.unit
            )
            inputs = replace(inputs, fields=fields)
        try:
            output = self._predict(
                runner, inputs, draws, self.batch_size or self.rows(_CALL_BYTES, _CALL_ROWS)
            )
        except NotCaseMajor:
            output = self._predict(runner, inputs, draws, 1)
        output = perturb(runner.noise, Site("output"), draws, output).clamp(*self.stepper.limits)
        fed, into = self.layout.shared(self.needs.outputs, self.needs.inputs)
        fields = torch.cat([inputs.fields[:, 1:], inputs.fields[:, -1:]], dim=1)
        fields[:, -1, into] = output[:, fed]
        return State(fields, output.numpy())

    def _predict(self, runner: Runner, inputs: Inputs, draws: Draws, size: int) -> Tensor:
        outputs, device = [], runner.device
        for rows in (slice(first, first + size) for first in range(0, len(draws), size)):
            tensors = (x[rows].to(device) for x in (inputs.fields, inputs.static, inputs.forcing))
            batch = Inputs(*tensors, times=inputs.times[rows])  # type: ignore[misc]
            forward = lambda model, batch=batch: self.stepper.predict(model, batch)  # noqa: E731
            outputs.append(runner.call(forward, draws[rows]).cpu())
        return torch.cat(outputs)

    def filled(self, array: np.ndarray, names: Sequence[str], labels: list[str]) -> Tensor:
        """Gives masked points their field's mean. A field with no values is missing, not masked."""
        space = tuple(range(array.ndim - len(self.layout.grid.shape), array.ndim))
        missing = ~np.isfinite(array)
        if (empty := missing.all(axis=space)).any():
            case, *_, channel = np.argwhere(empty)[0]
            raise ValueError(
                f"{self.layout.channels(names)[channel]} is all NaN at a time that the start "
                f"{labels[case]} reads: the data is missing there. Choose other times, or add "
                "the file that holds it."
            )
        if missing.any():
            array = np.where(missing, array.mean(space, keepdims=True, where=~missing), array)
        return torch.tensor(array)


_thread_setting = threading.Lock()


@contextmanager
def _one_thread() -> Iterator[None]:
    """Gives PyTorch one thread on this thread, and leaves every other as it was."""
    with _thread_setting:
        before = torch.get_num_threads()
        torch.set_num_threads(1)
        # That also set the count which new threads start from. Only another thread can put it back.
        restore = threading.Thread(target=torch.set_num_threads, args=(before,))
        restore.start()
        restore.join()
    try:
        yield
    finally:
        torch.set_num_threads(before)


def warn_of_faults(members: np.ndarray, masked: np.ndarray, channels: Sequence[str]) -> None:
    """Warns of outputs, in ``(case, member, channel, *space)``, that blew up or have no spread."""
    shape = (*members.shape[:3], math.prod(members.shape[3:]))
    values, hidden = members.reshape(shape), masked.reshape(shape[0], 1, *shape[2:])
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
            warnings.warn(
                f"The outputs {np.array(channels)[faulty].tolist()} {message}", stacklevel=2
            )
