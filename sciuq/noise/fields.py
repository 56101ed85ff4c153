"""Noise added to whole fields: the model's input, or its output."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

from torch import Tensor

from sciuq.noise.library import PerturbationLibrary, Resampled, library_of
from sciuq.noise.source import Draws, Site, check_amplitude, rounded


def _added(value: Tensor, noise: Tensor, amplitude: float) -> Tensor:
    return (value + amplitude * noise.to(value.device)).to(value.dtype)


@dataclass(frozen=True)
class _Additive:
    """What the sources that add ``amplitude · field`` have in common."""

    amplitude: float | None = None
    library: PerturbationLibrary | None = field(
        default=None, repr=False, compare=False, kw_only=True
    )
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
        return replace(self, amplitude=rounded(amplitude, digits=3))

    def with_library(self, library: PerturbationLibrary) -> Self:
        return replace(self, library=library)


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

    @property
    def resamples(self) -> Resampled | None:
        return "inputs" if self.kind == "field" else None

    def accepts(self, site: Site) -> bool:
        return site.kind == "input"

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        if self.kind == "field":
            noise = library_of(self).draw(draws, value.shape, paired=True)
        else:
            noise = draws.normal(value.shape, value.device)
        return _added(value, noise, self.strength)


@dataclass(frozen=True)
class Residual(_Additive):
    """Adds one of the model's own one-step error fields, resampled by season, at each step.

    It acts on any model, even one that cannot be intercepted, but it needs ``calibrate``.

    Args:
        amplitude: A factor on the error fields. Left out, ``calibrate`` tunes it.
    """

    frozen_tag: ClassVar[str] = "Residual"

    @property
    def resamples(self) -> Resampled | None:
        return "errors"

    def accepts(self, site: Site) -> bool:
        return site.kind == "output"

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        errors = library_of(self).draw(draws, value.shape, paired=False)
        return _added(value, errors, self.strength)
