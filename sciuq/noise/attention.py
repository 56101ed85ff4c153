"""Sampled attention as a noise source."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

from torch import Tensor

from sciuq.nn import attend, check_nu, sample_weights
from sciuq.noise.source import Draws, Site, rounded

_DEFAULT_NU = 4.0
"""Until ``calibrate`` tunes it."""
_LEAST_STRENGTH = 0.01
"""Tuning goes up to ν = 10,000."""
_MOST_STRENGTH = 4.0
"""Tuning goes down to ν = 1/16."""


@dataclass(frozen=True)
class Attention:
    """Each query averages the values of ν keys drawn from its softmax, in every attention layer.

    Args:
        nu: How many keys are drawn: any positive number, and smaller is noisier. Left out it is 4,
            until ``calibrate`` tunes it.
        coherent: Share the draws among the queries of a head, which gives spatially coherent
            members. ``False`` is the independent sampling of arXiv:2604.19530.
    """

    frozen_tag: ClassVar[str] = "Attention"
    nu: float | None = None
    coherent: bool = True

    def __post_init__(self) -> None:
        if self.nu is not None:
            check_nu(self.nu)

    @property
    def strength(self) -> float:
        """``1 / √ν``, to which a sample's deviation is proportional."""
        return float((self.nu or _DEFAULT_NU) ** -0.5)

    @property
    def tunable(self) -> bool:
        return self.nu is None

    def with_amplitude(self, amplitude: float) -> Self:
        strength = min(max(amplitude, _LEAST_STRENGTH), _MOST_STRENGTH)
        return replace(self, nu=rounded(strength**-2, digits=2))

    def accepts(self, site: Site) -> bool:
        return site.kind == "attention"

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        uniform = partial(draws.uniform, device=value.device)
        return sample_weights(value, self.nu or _DEFAULT_NU, self.coherent, uniform)

    def fused_attention(
        self, draws: Draws, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Stands in for a whole fused call, with the same draws but no matrix of weights."""
        uniform = partial(draws.uniform, device=query.device)
        sampled = partial(
            attend, nu=self.nu or _DEFAULT_NU, coherent=self.coherent, uniform=uniform
        )
        return sampled(query, key, value, *args, **kwargs)
