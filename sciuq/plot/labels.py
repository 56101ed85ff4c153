"""Ticks and lines of text that fit their room, because they are measured before they are placed."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from sciuq.plot.quantities import raised

TICK_SIZE = 9  # points
OVERHANG = 0.1  # inches, by which a label may pass the end of its axis
_GAP = 0.12  # inches, at least, between labels
_HINTING = 1.08  # Letters that are fitted to pixels may be so much wider.
_MOST_BINS = 7
_ANY_STEPS = (1, 2, 3, 4, 5, 6, 8, 10)
_STRIDES = (1, 2, 5, 4, 3, 10, 8, 6, 20)  # between labelled boundaries, the best first
_PLAIN_EXPONENTS = range(-2, 6)  # Other numbers are shown with a common power of ten.


class Ticks(NamedTuple):
    values: list[float]
    labels: list[str]
    power: str = ""
    """What the labels are to be multiplied by, as in "×10⁻⁵"."""


@lru_cache(maxsize=4096)
def width(text: str, size: float = TICK_SIZE, weight: str = "normal") -> float:
    """In inches."""
    font = FontProperties(size=size, weight=weight)
    points, _, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
    return _HINTING * points / 72


def wrapped(phrases: Iterable[str], inches: float, size: float, weight: str = "normal") -> str:
    """Joined by commas, in lines that break between the phrases, and within one only if they must."""
    *first, last = [phrase for phrase in phrases if phrase] or [""]
    lines: list[str] = []
    for phrase in [*(f"{phrase}," for phrase in first), last]:
        for piece in [phrase] if width(phrase, size, weight) <= inches else phrase.split():
            if lines and width(f"{lines[-1]} {piece}", size, weight) <= inches:
                lines[-1] += f" {piece}"
            else:
                lines.append(piece)
    return "\n".join(lines)


def exponent_for(values: Sequence[float] | np.ndarray) -> int:
    """The power of ten with which these are shown."""
    largest = max(np.abs(values), default=0)
    exponent = math.floor(math.log10(largest) + 1e-9) if largest else 0
    return 0 if exponent in _PLAIN_EXPONENTS else exponent


def numbers(values: Sequence[float] | np.ndarray, exponent: int | None = None) -> Ticks:
    """Labels without needless digits."""
    exponent = exponent_for(values) if exponent is None else exponent
    shown = np.round(np.divide(values, 10.0**exponent), 10) + 0.0  # The sum turns −0 into 0.
    labels = [f"{value:.10g}" for value in shown]
    if np.allclose(np.diff(shown, 2), 0):  # Even steps have as many decimals each.
        decimals = max((len(label.partition(".")[2]) for label in labels), default=0)
        labels = [f"{value:.{decimals}f}" for value in shown]
    labels = [label.replace("-", "−") for label in labels]
    return Ticks([*values], labels, f"×10{raised(exponent)}" if exponent else "")


def round_ticks(
    ends: tuple[float, float],
    inches: float,
    *,
    is_upright: bool = False,
    overhang: float = OVERHANG,
    labelled: Callable[[np.ndarray], Ticks] = numbers,
    steps: Sequence[float] = (1, 2, 5, 10),
) -> Ticks:
    """As many round values as fit along an axis of this length."""
    low, high = ends
    # Less round steps are tried where the rounder leave fewer than two labels.
    for allowed, bins in itertools.product((steps, _ANY_STEPS), range(_MOST_BINS, 0, -1)):
        values = np.asarray(MaxNLocator(bins, steps=allowed, min_n_ticks=1).tick_values(low, high))
        shares = (values - low) / (high - low)
        inside = np.abs(shares - 0.5) <= 0.5 + 1e-6
        room = (-overhang, inches + overhang)
        fitted = _fitted(labelled(values[inside]), inches * shares[inside], room, is_upright)
        if fitted is not None:
            return fitted
    return Ticks([], [])


def boundary_ticks(
    boundaries: np.ndarray,
    inches: float,
    overhang: float,
    labelled: Callable[[np.ndarray], Ticks] = numbers,
) -> Ticks:
    """As many as fit, for a colour bar whose classes are drawn equally wide."""
    places = np.linspace(0, inches, len(boundaries))
    steps = np.diff(boundaries)
    is_even = np.allclose(steps, steps[0], atol=0)
    counts = np.round(boundaries / steps[0]) if is_even else np.arange(len(boundaries))
    room = (-overhang, inches + overhang)
    for stride in _STRIDES if is_even else range(1, len(boundaries)):
        kept = counts % stride == 0
        fitted = _fitted(labelled(boundaries[kept]), places[kept], room, is_upright=False)
        if fitted is not None:
            return fitted
    return Ticks([], [])


def _fitted(
    ticks: Ticks, places: np.ndarray, room: tuple[float, float], is_upright: bool
) -> Ticks | None:
    """Without the labels that pass the room's ends; or nothing, if they run together or are not two."""
    sizes = np.array([TICK_SIZE / 72 if is_upright else width(label) for label in ticks.labels])
    starts, ends = places - sizes / 2, places + sizes / 2
    if (starts[1:] - ends[:-1] < _GAP).any():
        return None
    kept = np.flatnonzero((starts >= room[0]) & (ends <= room[1]))
    if len(kept) < 2:
        return None
    return Ticks([ticks.values[i] for i in kept], [ticks.labels[i] for i in kept], ticks.power)


def titled(name: str, ticks: Ticks, units: str = "") -> str:
    """An axis's label, as in "x (×10⁻³ m)"."""
    units = f"{ticks.power} {units}".strip()
    return f"{name} ({units})" if name and units else name or units
