"""What a case shows of itself before its truth is known, and that as vectors of features."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import dctn

from sciuq.noise import Hidden, joined_rows

_MOST_LAYERS = 8
_QUANTILES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)


class Signs(NamedTuple):
    """Some cases at one model call. Padding, and the masked points of the control, are NaN."""

    inputs: np.ndarray
    """``(case, channel, *space)``: the start's last time, then the static fields."""
    control: np.ndarray
    """``(case, channel, *shape)``: the noise-free run."""
    hidden: Hidden
    residual: np.ndarray | None = None
    """``(case,)``: the mean square of the user's PDE residual."""
    defects: np.ndarray | None = None
    """``(case, blur, channel, *shape)``: how the control breaks the learnt law, if there is one."""


def joined_signs(parts: Sequence[Signs]) -> Signs:
    inputs, control, hidden, residual, _ = zip(*parts, strict=True)
    squares = None if residual[0] is None else np.concatenate(residual)
    return Signs(np.concatenate(inputs), np.concatenate(control), joined_rows(hidden), squares)


def choose_layers(
    observe: Callable[[np.ndarray], Hidden], cases: int, most: int = _MOST_LAYERS
) -> tuple[str, ...]:
    """A few layers from first to last.

    Only those count that differ from case to case, and give a case the same in another batch. A
    layer whose first axis is not the cases' does not.
    """
    rows = np.array([0, cases // 2, cases - 1])
    try:
        first, second = observe(rows), observe(rows[1:])
    except (RuntimeError, ValueError):  # As inside vmap. A fault of the model's own will recur.
        return ()
    usable = []
    for name, values in first.items():
        rounding = 1e-2 * np.ptp(values, axis=0).max()
        again = second.get(name, np.empty(0))
        if again.shape == values[1:].shape and np.abs(again - values[1:]).max() < rounding:
            usable.append(name)
    places = np.linspace(0, len(usable) - 1, min(len(usable), most)).round().astype(int)
    return tuple(usable[place] for place in places)


def layer_moments(signs: Signs, layers: Sequence[str], widths: Sequence[int]) -> np.ndarray:
    """``(case, 2, channel)``: the layers' means and deviations, and NaN for one that did not run.

    A model that shows no layers has its input and its output read in their place.
    """
    found = [signs.hidden.get(name) for name in layers]
    parts = found or [moments(signs.inputs), moments(signs.control)]
    shapes = [(len(signs.control), 2, width) for width in widths]
    return np.concatenate([or_unknown(*pair) for pair in zip(parts, shapes, strict=True)], axis=2)


def or_unknown(values: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    return values if values is not None and values.shape == shape else np.full(shape, np.nan)


def by_place(fields: np.ndarray) -> np.ndarray:
    """From ``(case, channel, *space)`` to ``(case, channel, place)``."""
    return fields.reshape(*fields.shape[:2], math.prod(fields.shape[2:]))


def known_mean(values: np.ndarray, area: np.ndarray | float = 1.0) -> np.ndarray:
    """The mean along the last axis, of what is finite; 0 if nothing is."""
    known = np.isfinite(values)
    total = (np.where(known, values, 0) * area).sum(-1, dtype=float)
    return np.asarray(total / np.maximum((known * area).sum(-1), 1e-30))


def moments(fields: np.ndarray) -> np.ndarray:
    """``(case, 2, channel)``: the mean and the deviation over space."""
    mean = known_mean(values := by_place(fields))
    return np.stack([mean, np.sqrt(known_mean((values - mean[..., None]) ** 2))], axis=1)


def spectra(fields: np.ndarray, space: tuple[int, ...] | None) -> np.ndarray:
    """``(case, 1 + band, channel)``: the mean, then the amplitude in each octave of wavenumber.

    Args:
        space: The calibration's grid. Waves too short for it are left out, so that another
            resolution gives the same. ``None`` is a mesh. Its bands are the deviation, and the
            steps between some quantiles.
    """
    if space is None:
        steps = np.diff(np.nanquantile(by_place(fields), _QUANTILES, axis=2), axis=0)
        return np.concatenate([moments(fields), steps.swapaxes(0, 1)], axis=1)
    if not space or len(space) != fields.ndim - 2:
        return moments(fields)
    axes = tuple(range(2, fields.ndim))
    mean = fields.mean(axes, dtype=float, keepdims=True)
    waves = dctn(fields - mean, axes=axes, norm="ortho")[(..., *map(slice, space))]
    power = by_place(waves**2) / math.prod(fields.shape[2:])
    wavenumber = np.linalg.norm(np.indices(waves.shape[2:]), axis=0).ravel()
    octave = np.log2(np.maximum(wavenumber, 1)).astype(int)
    bands = [np.sqrt(power @ (octave == band)) for band in range(max(space).bit_length())]
    return np.stack([by_place(mean)[..., 0], *bands], axis=1)
