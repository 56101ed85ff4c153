"""A fixed input for a model, and its response: they tell models apart by what they compute."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sciuq.adapters import Stepper
from sciuq.data import forcing_to_read
from sciuq.inference.channels import as_channels
from sciuq.inference.summary import InputSummary
from sciuq.inference.tensors import Call
from sciuq.nn import ArrayFunction, tree_leaves, tree_map, tree_map_only
from sciuq.noise import device_of
from sciuq.stats import State, Stateful, known_mean, nonzero, root_mean_square, stratified_rows

_POINTS = 64  # of each channel, that a response keeps
_VALUES_AT_ONCE = 2**20  # in float64, with several temporaries
_FLOAT32 = float(np.finfo(np.float32).eps)
_TOLERANCE = 1e-3  # of a channel's variation: far above the rounding of float32, even in depth
_ACCELERATOR_TOLERANCE = 0.03  # Their float32 products may have the precision of float16.
_PHYSICAL_ROUNDING = 16 * _FLOAT32  # of a value's size, as a pressure's, which dwarfs its variation
_PROJECTIONS = 4
_DATE = "2000-01-01"


@dataclass(frozen=True, eq=False)
class Response(Stateful):
    """A model's output for a probe."""

    values: np.ndarray
    """``(channel, point)``, at some of the points."""
    tolerance: np.ndarray
    """By channel: the root mean square difference that rounding could make."""

    @classmethod
    def of(cls, output: np.ndarray, start: np.ndarray | None, model: nn.Module) -> Self | None:
        """From ``(channel, point)``; ``None`` if nothing in it is finite.

        Args:
            start: The input that the output continues, if there is one. A model may do little to it.
        """
        if not np.isfinite(output).any():
            return None
        kept, relative = stratified_rows(output.shape[1], _POINTS), _relative_tolerance(model)
        values, tolerances = [], []
        at_once = max(1, _VALUES_AT_ONCE // output.shape[1])
        for rows in (slice(first, first + at_once) for first in range(0, len(output), at_once)):
            some = np.where(np.isfinite(output[rows]), output[rows], np.nan).astype(float)
            size, variation = root_mean_square(some), _deviation(some)
            variation = np.where(variation > 0, variation, size)
            if start is not None:
                variation = np.minimum(variation, root_mean_square(some - start[rows]))
            values.append(some[:, kept])
            tolerances.append(relative * variation + _PHYSICAL_ROUNDING * size)
        return cls(np.concatenate(values), nonzero(np.concatenate(tolerances)))

    def matches(self, other: "Response", slack: float = 1.0) -> bool:
        if not np.array_equal(np.isnan(self.values), np.isnan(other.values)):
            return False
        tolerance = slack * np.maximum(self.tolerance, other.tolerance)
        return bool((root_mean_square(self.values - other.values) <= tolerance).all())

    def digest(self) -> str:
        """Of a few random projections, in steps of the tolerance, so that rounding seldom moves it."""
        exponents = np.round(np.log2(self.tolerance))
        scaled = np.nan_to_num(self.values / 2 ** exponents[:, None]).ravel()
        signs = np.random.default_rng(0).choice([-1, 1], (_PROJECTIONS, len(scaled)))
        steps = np.round(signs @ scaled / np.sqrt(len(scaled))) + 0.0  # Adding makes −0 into 0.
        return hashlib.sha256(repr([*exponents + 0.0, *steps]).encode()).hexdigest()


class Probe(Protocol):
    def __call__(self, model: nn.Module, paired: bool = False) -> Response | None:
        """The model's response. If ``paired``, a second and unlike case shares the batch."""


@dataclass(frozen=True, eq=False)
class DatasetProbe:
    """Seeded random fields on the model's grid. It reads no data.

    Their values are drawn from the calibration's own, so that masks and signs are as the model
    expects. With no calibration they lie within one of the adapter's deviations above its mean.
    """

    stepper: Stepper
    summary: InputSummary | None

    def __call__(self, model: nn.Module, paired: bool = False) -> Response | None:
        stepper, needs, device = self.stepper, self.stepper.needs, device_of(model)
        cases = [self._case(row) for row in range(1 + paired)]
        fields, static, forcing = (
            torch.stack(part).to(device) for part in zip(*cases, strict=True)
        )
        start = self._start(fields[0, -1])
        read = len(stepper.layout.channels(forcing_to_read(needs)))
        inputs = stepper.inputs(fields, static, forcing[:, :read], None, 0, {})
        # Functions of time are not called: they may read data, and are no part of the model.
        forced = stepper.named(list(needs.forcing), forcing, 1)
        inputs = replace(inputs, forcing=forced, times=self._times(len(cases)))
        output = stepper.predict(model, inputs)[0, : len(stepper.channels)]
        return Response.of(output.flatten(1).cpu().numpy(), start, model)

    def _case(self, row: int) -> tuple[Tensor, Tensor, Tensor]:
        """Its history, static fields and forcing."""
        needs, rng = self.stepper.needs, np.random.default_rng(row)
        inputs = len(self.stepper.layout.channels(needs.inputs))
        seen = None if self.summary is None else self.summary.quantiles
        if seen is not None and row:  # The second case is the first one's upper half.
            seen = seen[:, seen.shape[1] // 2 :]

        def drawn(names: Any, values: np.ndarray | None) -> Tensor:
            shape = (len(self.stepper.layout.channels(names)), *self.stepper.layout.grid.shape)
            if not names:
                return torch.empty(shape)
            if values is None:
                uniform = torch.from_numpy(rng.random(shape, np.float32))
                return self.stepper.in_physical_units(names, row + uniform)
            return torch.from_numpy(np.stack([rng.choice(own, shape[1:]) for own in values]))

        of_inputs, of_static = (None, None) if seen is None else (seen[:inputs], seen[inputs:])
        history = torch.stack([drawn(needs.inputs, of_inputs) for _ in range(needs.history)])
        return history, drawn(needs.static, of_static), drawn(list(needs.forcing), None)

    def _start(self, last: Tensor) -> np.ndarray | None:
        fed, into = self.stepper.fed_back
        if len(fed) < len(self.stepper.channels):
            return None
        return np.tile(last[into].reshape(len(into), -1).cpu().numpy(), self.stepper.leads)

    def _times(self, rows: int) -> pd.Index | None:
        step = self.stepper.needs.step
        if step is None:
            return None
        return pd.Index([pd.Timestamp(_DATE) if isinstance(step, pd.Timedelta) else step] * rows)


@dataclass(frozen=True, eq=False)
class TensorProbe:
    """The first case of a call on tensors."""

    call: Call

    def __call__(self, model: nn.Module, paired: bool = False) -> Response | None:
        call = self.call.take(slice(1 + paired)).map(lambda x: x.to(device_of(model), copy=True))
        results = tree_leaves(model(*call.args, **call.kwargs))
        output = next(x for x in results if isinstance(x, Tensor) and x.is_floating_point())
        first = torch.atleast_2d(output[:1])
        main = self.call.main
        start = None
        if main is not None and main.shape[1:] == first.shape[1:]:
            start = as_channels(main[:1])[0]
        return Response.of(as_channels(first)[0], start, model)

    def state(self) -> State | None:
        """``None`` if the call holds what a file cannot."""
        call = self.call.take(slice(1))
        tree = {"args": list(call.args), "kwargs": call.kwargs}
        if not all(map(_can_be_saved, tree_leaves(tree))):
            return None
        return dict(tree_map_only(Tensor, lambda x: x.detach().cpu().numpy().copy(), tree))

    @classmethod
    def from_state(cls, state: State) -> Self:
        tree = tree_map(lambda x: torch.tensor(x) if isinstance(x, np.ndarray) else x, state)
        return cls(Call(tuple(tree["args"]), tree["kwargs"]))


def _can_be_saved(leaf: object) -> bool:
    if isinstance(leaf, Tensor):
        return leaf.ndim > 0 and not leaf.is_complex() and leaf.dtype != torch.bfloat16
    return isinstance(leaf, bool | int | float | str | None)


def _deviation(values: np.ndarray) -> np.ndarray:
    return root_mean_square(values - known_mean(values)[:, None])


def _relative_tolerance(model: nn.Module) -> float:
    precisions = [torch.finfo(x.dtype).eps for x in model.parameters() if x.is_floating_point()]
    # A function may compute on an accelerator wherever its inputs are.
    elsewhere = isinstance(model, ArrayFunction) and torch.accelerator.is_available()
    least = _ACCELERATOR_TOLERANCE if elsewhere or device_of(model).type != "cpu" else _TOLERANCE
    return max(least, 16 * max(precisions, default=0))
