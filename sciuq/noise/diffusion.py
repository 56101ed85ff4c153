"""The noise that a distilled kernel has learnt."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from torch import Tensor

from sciuq.noise.source import Draws, Site


@dataclass(frozen=True)
class Diffusion:
    """Gives the kernel its normal variates. Training has set their size, so it is not tuned."""

    frozen_tag: ClassVar[str] = "Diffusion"
    strength: float = 1.0

    @property
    def tunable(self) -> bool:
        return False

    def with_amplitude(self, amplitude: float) -> Self:
        return replace(self, strength=amplitude)

    def accepts(self, site: Site) -> bool:
        return site.kind == "diffusion"

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        return value + self.strength * draws.normal(value.shape, value.device).to(value)
