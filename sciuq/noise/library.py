"""Fields kept from the calibration cases, and the protocol of the sources that resample them."""

import hashlib
import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from sciuq.noise.source import Draws

Resampled: TypeAlias = Literal["inputs", "errors"]

_SEASON_SHARE = 0.25
"""The share of a library's fields, the nearest in time of year, that count as of a case's season."""
_FEWEST_IN_SEASON = 32
"""A season holds at least so many fields, so that a case's members seldom draw the same."""
_PHASE_WEIGHTS = (1.0, 0.3)
"""How much the time of year, and the time of day, count in the distance between two cases."""


@dataclass(frozen=True, eq=False)
class PerturbationLibrary:
    """Fields from the calibration cases, to draw perturbations from.

    Args:
        fields: ``(case, *shape of one case's tensor)``.
        clock: Each case's phase of the year and of the day, ``(case, 2)``, if the cases have dates.
    """

    fields: np.ndarray
    clock: np.ndarray | None

    @cached_property
    def digest(self) -> str:
        """Names the content, alike in every process."""
        digest = hashlib.sha256(np.ascontiguousarray(self.fields).data)
        return digest.hexdigest() + repr(None if self.clock is None else self.clock.tolist())

    def draw(self, draws: Draws, shape: tuple[int, ...], paired: bool) -> Tensor:
        """One perturbation for each row, from the fields of its season, resampled to ``shape``.

        It is ``±f`` for one field or, if ``paired``, ``(f − g) / √2`` for two. Both have mean zero.
        """
        season_of = cache(self._season)  # The members of a case share one.
        rows = []
        for row, generator in enumerate(draws.generators()):
            phases = None if draws.clock is None else tuple(draws.clock[row])
            first, second = generator.choice(season_of(phases), 2, replace=False)
            if paired:
                rows.append((self.fields[first] - self.fields[second]) / math.sqrt(2))
            else:  # The sign keeps a calibration case from gaining by drawing its own error.
                sign = 1 if generator.random() < 0.5 else -1
                rows.append(self.fields[first] * sign)
        return _resized(torch.from_numpy(np.stack(rows)), shape)

    def _season(self, phases: tuple[float, ...] | None) -> np.ndarray:
        """The cases nearest to these phases, by the distance ``Σ w (1 − cos 2πΔ)``."""
        if self.clock is None or phases is None:
            return np.arange(len(self.fields))
        angles = 2 * np.pi * (self.clock - phases)
        distances = (1 - np.cos(angles)) @ _PHASE_WEIGHTS
        count = max(_FEWEST_IN_SEASON, int(_SEASON_SHARE * len(distances)))
        return np.argsort(distances, kind="stable")[:count]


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


@runtime_checkable
class Resampling(Protocol):
    """What a noise source adds to `Noise`, to be given a library by ``calibrate``."""

    @property
    def resamples(self) -> Resampled | None:
        """What the library should hold: the model's inputs, its one-step errors, or nothing."""

    @property
    def library(self) -> PerturbationLibrary | None:
        """``None`` until the source has been calibrated."""

    def with_library(self, library: PerturbationLibrary) -> Self:
        """The same source, drawing from this library."""


def resampled_by(source: object) -> Resampled | None:
    """What the source needs a library of, or ``None`` if it needs none."""
    return source.resamples if isinstance(source, Resampling) else None


def library_of(source: object) -> PerturbationLibrary:
    """The library of a source that needs one."""
    if not isinstance(source, Resampling) or source.library is None:
        raise ValueError(
            f"{source} resamples fields from the calibration cases, and there are none yet. "
            "Call calibrate first, or use another noise source."
        )
    return source.library
