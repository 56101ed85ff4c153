"""Multiplicative noise on a model's weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import ClassVar, Self

from torch import Tensor, nn

from sciuq.noise.source import Draws, Site, check_amplitude, rounded

_DEFAULT_SIGMA = 0.03
"""Until ``calibrate`` tunes it."""
_MOST_TUNED_SIGMA = 1.0
"""At this, a sixth of the weights already change sign."""


@dataclass(frozen=True)
class Weights:
    """Multiplies each entry of the weight matrices by ``1 + σε``, anew for each case and step.

    The model keeps its own weights: perturbed copies stand in for them during the call.

    Args:
        sigma: The relative size of the noise; ε is standard normal. Left out it is 0.03, until
            ``calibrate`` tunes it.
        layers: Module or parameter paths, as in ``named_parameters``; ``*`` is a wildcard. Left
            out it is all of them, until ``calibrate`` chooses.
    """

    frozen_tag: ClassVar[str] = "Weights"
    sigma: float | None = None
    layers: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_amplitude("sigma", self.sigma)
        if self.layers is not None:
            layers = [self.layers] if isinstance(self.layers, str) else self.layers
            object.__setattr__(self, "layers", tuple(layers))

    @property
    def strength(self) -> float:
        return _DEFAULT_SIGMA if self.sigma is None else self.sigma

    @property
    def tunable(self) -> bool:
        return self.sigma is None

    def with_amplitude(self, amplitude: float) -> Self:
        return replace(self, sigma=rounded(min(amplitude, _MOST_TUNED_SIGMA), digits=3))

    def accepts(self, site: Site) -> bool:
        if site.kind != "weight":
            return False
        if self.layers is None:
            return True
        return any(fnmatchcase(f"{site.path}.", f"{layer}.*") for layer in self.layers)

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        factor = draws.normal(value.shape, value.device).mul_(self.strength).add_(1)
        return (value * factor).to(value.dtype)


def weight_matrices(model: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that weight noise acts on: not biases and gains, unless there is no other."""
    weights = {
        path: weight
        for path, weight in model.named_parameters()
        if weight.is_floating_point() or weight.is_complex()
    }
    matrices = {path: weight for path, weight in weights.items() if weight.ndim > 1}
    return matrices or weights
