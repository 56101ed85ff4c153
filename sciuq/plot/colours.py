"""Colour scales for values, spreads, errors and chances."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from sciuq.plot.labels import exponent_for
from sciuq.plot.quantities import RAIN, Quantity

_TOP_QUANTILE = (
    0.995  # where the scale of a spread or an error ends, so that few points do not set it
)
_CLASSES = 14  # at most, of filled contours
_MOST_ISOLINES = 40
_MOST_APART = 100  # A spread and an error that differ by a greater factor are labelled apart.
_BENEATH_ISOLINES = "Spectral_r"
_WHITENING = 0.3  # of those colours, so that black lines show
_NOTHING = "0.94"  # No rain, and no chance. Where there is no value the page stays white.
_RAIN_CLASSES = (0.1, 0.5, 1, 2, 5, 10, 20, 50, 100)  # millimetres
_RAIN_COLOURS = (
    *("#e3f4c4", "#b7e3b0", "#7fcdbb", "#41b6c4", "#2a8fc2"),
    *("#2b5fb0", "#6a3d9a", "#b5179e", "#f0508a"),
)
_CHANCE_CLASSES = (5, 20, 35, 50, 65, 80, 95)  # per cent


@dataclass(frozen=True, eq=False)
class Scale:
    """Panels that hold the same one share a colour bar."""

    cmap: Colormap
    norm: Normalize
    units: str
    extend: Any = "neither"
    is_smooth: bool = False
    """Whether a grid is drawn as filled contours, between the boundaries."""
    is_abrupt: bool = False
    """Whether its fields jump, as rain and chances do, so that a spline through them would ring."""
    exponent: int | None = None
    """The power of ten in its labels. Left out, it suits them."""

    @property
    def boundaries(self) -> np.ndarray | None:
        return np.asarray(self.norm.boundaries) if isinstance(self.norm, BoundaryNorm) else None

    @property
    def style(self) -> dict[str, Any]:
        return {"cmap": self.cmap, "norm": self.norm}


def value_scale(fields: Iterable[Any], quantity: Quantity) -> Scale:
    """One scale that spans all these fields."""
    if quantity.colours == RAIN:
        return _classed(_RAIN_COLOURS, _RAIN_CLASSES, quantity.units, quantity.is_smooth)
    fields = list(fields)
    if quantity.interval:
        cmap = colormaps[_BENEATH_ISOLINES]
        cmap = ListedColormap(_WHITENING + (1 - _WHITENING) * cmap(np.linspace(0, 1, cmap.N)))
        boundaries = isolines(fields, quantity.interval)
        norm = BoundaryNorm(boundaries, cmap.N)
        return Scale(cmap, norm, quantity.units, is_smooth=quantity.is_smooth)
    return _between(*_ends(fields), colormaps[quantity.colours], quantity, "neither")


def difference_scales(spread: Any, error: Any | None, quantity: Quantity) -> list[Scale]:
    """For the spread, and for any error. They are read together, so they share a power of ten."""
    tops = [_top(field) for field in (spread, error) if field is not None]
    scales = [_between(0, tops[0], colormaps["YlOrRd"], quantity, "max")]
    if error is not None:
        scales.append(_between(-tops[1], tops[1], colormaps["RdBu_r"], quantity, "both"))
    # A field of zeros has a scale of no meaning.
    sized = [
        top for top, field in zip(tops, (spread, error), strict=False) if _finite([field]).any()
    ]
    if len(sized) < 2 or max(sized) > _MOST_APART * min(sized):
        return scales
    return [replace(scale, exponent=exponent_for(sized)) for scale in scales]


def chance_scale(quantity: Quantity) -> Scale:
    """For chances in per cent."""
    colours = colormaps["RdPu"](np.linspace(0.12, 0.78, len(_CHANCE_CLASSES)))
    return _classed(colours, _CHANCE_CLASSES, "chance (%)", quantity.is_smooth)


def isolines(fields: Iterable[Any], interval: float) -> np.ndarray:
    """Multiples of the interval that span the fields. It is doubled until they are not too many."""
    least, greatest = _ends(fields)
    while (greatest - least) / interval > _MOST_ISOLINES:
        interval *= 2
    return interval * np.arange(np.ceil(least / interval) - 1, np.floor(greatest / interval) + 2)


def _between(low: float, high: float, cmap: Colormap, quantity: Quantity, extend: Any) -> Scale:
    if not quantity.is_smooth:
        return Scale(cmap, Normalize(low, high), quantity.units, extend)
    boundaries = MaxNLocator(_CLASSES, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
    norm = BoundaryNorm(boundaries, cmap.N, extend=extend)
    return Scale(cmap, norm, quantity.units, extend, is_smooth=True)


def _classed(colours: Any, boundaries: tuple[float, ...], units: str, is_smooth: bool) -> Scale:
    """With a colour from each boundary upwards."""
    cmap = ListedColormap(colours[:-1]).with_extremes(under=_NOTHING, over=colours[-1])
    return Scale(cmap, BoundaryNorm(boundaries, cmap.N), units, "both", is_smooth, is_abrupt=True)


def _finite(fields: Iterable[Any]) -> np.ndarray:
    values = np.concatenate([np.ravel(field) for field in fields])
    return np.asarray(values[np.isfinite(values)], float)


def _ends(fields: Iterable[Any]) -> tuple[float, float]:
    """The least and the greatest value. They are never the same."""
    values = _finite(fields)
    if not values.size:
        return 0, 1
    least, greatest = values.min(), values.max()
    return (least, greatest) if greatest > least else (least, least + max(1, 1e-3 * abs(least)))


def _top(field: Any) -> float:
    """The end of a colour scale. It is never 0."""
    sizes = np.abs(_finite([field]))
    if not sizes.size:
        return 1.0
    return float(np.quantile(sizes, _TOP_QUANTILE) or sizes.max() or 1)
