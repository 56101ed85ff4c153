"""Noise added to whole fields: the model's input, or its output."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import ClassVar, Literal, Self, TypeGuard

import numpy as np
import torch
from torch import Tensor

from sciuq.noise.source import Draws, Site, check_amplitude

_SEASON_SHARE = 0.25  # of a bank's fields, those nearest in the year count as "of that season"
_FEWEST_CHOICES = 32


@dataclass(frozen=True, eq=False)
class Bank:
    """Fields kept from the calibration cases, with each one's phase of the year and the day."""

    fields: np.ndarray
    clock: np.ndarray | None

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.fields).data)
        return digest.hexdigest() + repr(None if self.clock is None else self.clock.tolist())

    def draw(self, draws: Draws, shape: tuple[int, ...], paired: bool) -> Tensor:
        """For each row a field of its season with a random sign, or the difference of two."""
        rows, season = [], cache(self._season)  # The members of a case share one.
        for row, generator in enumerate(draws.generators()):
            phases = None if draws.clock is None else tuple(draws.clock[row])
            first, second = generator.choice(season(phases), 2, replace=False)
            if paired:
                rows.append((self.fields[first] - self.fields[second]) / math.sqrt(2))
            else:  # The sign keeps a calibration case from gaining by drawing its own error.
                rows.append(self.fields[first] * (1 if generator.random() < 0.5 else -1))
        return _resized(torch.from_numpy(np.stack(rows)), shape)

    def _season(self, phases: tuple[float, ...] | None) -> np.ndarray:
        if self.clock is None or phases is None:
            return np.arange(len(self.fields))
        apart = (1 - np.cos(2 * np.pi * (self.clock - phases))) @ [1.0, 0.3]
        count = max(_FEWEST_CHOICES, int(_SEASON_SHARE * len(apart)))
        return np.argsort(apart, kind="stable")[:count]


def _resized(fields: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Nearest-neighbour resampling, for a grid other than the calibration's."""
    if fields.ndim != len(shape):
        raise ValueError(
            f"The calibration's fields have shape {tuple(fields.shape[1:])}, which cannot be "
            f"resampled to {tuple(shape[1:])}. Calibrate again on data of this shape."
        )
    for axis, (old, new) in enumerate(zip(fields.shape, shape, strict=True)):
        if old != new:
            fields = fields.index_select(axis, torch.arange(new) * old // new)
    return fields


def _added(value: Tensor, noise: Tensor, amplitude: float) -> Tensor:
    return (value + amplitude * noise.to(value.device)).to(value.dtype)


@dataclass(frozen=True)
class _Additive:
    amplitude: float | None = None
    _bank: Bank | None = field(default=None, repr=False, compare=False, kw_only=True)
    _default: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        check_amplitude("amplitude", self.amplitude)

    @property
    def strength(self) -> float:
        return self._default if self.amplitude is None else self.amplitude

    @property
    def tunable(self) -> bool:
        return self.amplitude is None

    def with_amplitude(self, amplitude: float) -> Self:
        return replace(self, amplitude=float(f"{amplitude:.3g}"))


@dataclass(frozen=True)
class Initial(_Additive):
    """Perturbs the initial state, once. Static fields and forcing are left alone.

    Args:
        amplitude: The perturbation's root mean square, in the model's input units. Left out it is
            0.05, until ``calibrate`` tunes it.
        kind: ``"white"`` is Gaussian and independent at each point. ``"field"`` is the difference
            of two calibration states of that season, so it needs ``calibrate``. Left out it is
            white, unless ``calibrate`` tunes the amplitude and finds fields better.
    """

    frozen_tag: ClassVar[str] = "Initial"
    kind: Literal["white", "field"] | None = None
    _default = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in (None, "white", "field"):
            raise ValueError(f"kind must be 'white' or 'field', not {self.kind!r}.")

    def accepts(self, site: Site) -> bool:
        return site.kind == "input"

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        if self.kind != "field":
            return _added(value, draws.normal(value.shape), self.strength)
        return _added(value, bank_of(self).draw(draws, value.shape, paired=True), self.strength)


@dataclass(frozen=True)
class Residual(_Additive):
    """Adds one of the model's own one-step error fields, resampled by season, at each step.

    It acts on any model, even one that cannot be intercepted, but it needs ``calibrate``.

    Args:
        amplitude: A factor on the error fields. Left out, ``calibrate`` tunes it.
    """

    frozen_tag: ClassVar[str] = "Residual"

    def accepts(self, site: Site) -> bool:
        return site.kind == "output"

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        return _added(value, bank_of(self).draw(draws, value.shape, paired=False), self.strength)


def needs_bank(source: object) -> TypeGuard[Initial | Residual]:
    return isinstance(source, Residual) or (isinstance(source, Initial) and source.kind == "field")


def bank_of(source: Initial | Residual) -> Bank:
    if source._bank is None:
        raise ValueError(
            f"{source} resamples fields from the calibration cases, and there are none yet. "
            "Call calibrate first, or use another noise source."
        )
    return source._bank
