"""Finds the kernel integrals of neural operators, and reweights their integrands."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from sciuq.noise.softmax import overloads

_FFT = torch.fft
TRANSFORMS = {
    **dict.fromkeys((_FFT.fft, _FFT.rfft), (-1,)),
    **dict.fromkeys((_FFT.fft2, _FFT.rfft2), (-2, -1)),
    **dict.fromkeys((_FFT.fftn, _FFT.rfftn), None),
}
"""Forward Fourier transforms, with the axes that they take by default."""
MULTIPLICATIONS = overloads("mul", "mul_", "__mul__", "__imul__")

Reweight = Callable[[Tensor], Tensor]
"""Replaces each point's share of the domain, ``(batch, *points)``."""


def spectral(
    func: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    caller: nn.Module | None,
    reweight: Reweight,
) -> tuple[Any, ...]:
    """A transform's arguments, reweighted if it opens a convolution.

    It does so if it is called by a module with weights, or by a spherical harmonic transform of
    torch-harmonics, which is an FFT along longitude and then a sum over latitude.
    """
    if not args or caller is None:
        return args
    spherical = "SHT" in type(caller).__name__
    has_weights = next(caller.parameters(), None) is not None
    if not (spherical or has_weights):
        return args
    x = args[0]
    given_axes = (-2, -1) if spherical else _transformed_axes(func, args, kwargs)
    axes = {axis % x.ndim for axis in given_axes}
    if 0 in axes:  # The batch is not a domain.
        return args
    points = [size for axis, size in enumerate(x.shape) if axis in axes]
    area = _area_shares(points, spherical, x.device)
    factor = _factor(area.expand(len(x), *points), reweight)
    shape = [size if axis in {0, *axes} else 1 for axis, size in enumerate(x.shape)]
    return (x * factor.view(shape).to(x), *args[1:])


def _transformed_axes(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[int]:
    given = args[2] if len(args) > 2 else kwargs.get("dim", TRANSFORMS[func])
    if isinstance(given, int):
        return [given]
    return given or range(args[0].ndim)


def _area_shares(points: list[int], spherical: bool, device: torch.device) -> Tensor:
    """Equal or, on a sphere, in proportion to the sine of the colatitude."""
    area = torch.ones(points, device=device)
    if spherical:
        colatitudes = (torch.arange(points[0], device=device) + 0.5) * math.pi / points[0]
        area *= torch.sin(colatitudes)[:, None]
    return area / area.sum()


class NeighbourTracker:
    """Follows features from their gathering by neighbour to their product with the kernel."""

    def __init__(self) -> None:
        self._gathered = WeakIdKeyDictionary()

    def indexed(
        self, result: Tensor, source: Tensor, index: Any, caller: Callable[[], Any]
    ) -> None:
        """Notes ``source[index]``, if neuralop's ``IntegralTransform`` gathers neighbours by it."""
        parts = index if isinstance(index, tuple) else (index,)
        neighbours = [part for part in parts if isinstance(part, Tensor) and part.ndim == 1]
        if len(neighbours) == 1 and type(caller()).__name__ == "IntegralTransform":
            self._gathered[result] = neighbours[0], source.shape[-2]

    def product(self, args: tuple[Any, ...], reweight: Reweight) -> tuple[Any, ...]:
        """The arguments of a product, reweighted if the last is such gathered features."""
        features = args[-1]
        if not isinstance(features, Tensor) or features not in self._gathered:
            return args
        neighbours, points = self._gathered[features]
        rows = len(features) if features.ndim == 3 else 1
        area = torch.full((rows, points), 1 / points, device=features.device)
        factor = _factor(area, reweight).to(features)
        return (*args[:-1], features * factor[:, neighbours].view(*features.shape[:-1], 1))


def _factor(area: Tensor, reweight: Reweight) -> Tensor:
    """On the integrand: each point's drawn share of the domain, over its true one."""
    return reweight(area) / area
