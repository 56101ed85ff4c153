"""What every fit shares: folds of cases, places with their areas, and the seasons."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.ndimage import gaussian_filter

_FOLDS = 6
_SMOOTHING = 2.0  # in grid points
_LONGEST_UNSEEN = 0.15  # the share of the year that may lack cases, if its harmonic is to be fitted


@dataclass(frozen=True, eq=False)
class Folds:
    """Runs of consecutive cases. Each is predicted from the cases well before and after it."""

    tests: list[slice]
    train: np.ndarray
    """``(fold + 1, case)``: 1 where a case is fitted on. The last row is the final fit: all."""

    @classmethod
    def of(cls, positions: np.ndarray, gap: int) -> Self:
        """Cases at sorted positions, of which those within ``gap`` share truth with each other."""
        gap = min(gap, int(np.ptp(positions)) // _FOLDS)  # Half the cases are left, at least.
        runs = np.array_split(np.arange(len(positions)), _FOLDS)
        apart = [
            (positions < positions[r[0]] - gap) | (positions > positions[r[-1]] + gap) for r in runs
        ]
        return cls(
            [slice(r[0], r[-1] + 1) for r in runs],
            np.array([*apart, positions >= positions[0]], float),
        )

    @property
    def held_in(self) -> np.ndarray:
        """For each case, the fold that holds it out."""
        return self.spread_out(np.arange(len(self.train)))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sums over the training cases of each fold, then over all."""
        return np.tensordot(self.train, values, 1)

    def spread_out(self, by_fold: np.ndarray) -> np.ndarray:
        """For each case, the entry of the fold that holds it out."""
        return np.repeat(by_fold[:-1], [test.stop - test.start for test in self.tests], axis=0)


@dataclass(frozen=True, eq=False)
class Setting:
    """The cases and places of a fit. Arrays of values are ``(case, ..., place)``."""

    folds: Folds
    shape: tuple[int, ...]
    area: np.ndarray
    seasons: np.ndarray
    """``(case, harmonic)``."""
    stationary: bool = True
    """Whether an anomaly from these cases' mean will mean the same in later ones."""
    on_mesh: bool = False
    """Whether the places are points in no order, so that neighbours in the array are none in space."""


def at_call(by_call: Sequence[Any] | np.ndarray, call: int) -> Any:
    """What was fitted for a model call. Beyond the calibration, the last one's stands in."""
    return by_call[min(call, len(by_call) - 1)]


def smooth(values: np.ndarray, shape: tuple[int, ...], width: float = _SMOOTHING) -> np.ndarray:
    """Blurs the last axis as the grid that it was flattened from."""
    if not (shape := tuple(size for size in shape if size > 1)):
        return values
    grid = values.reshape(*values.shape[:-1], *shape)
    blurred: np.ndarray = gaussian_filter(
        grid, width, axes=tuple(range(-len(shape), 0)), truncate=2.5
    )
    return blurred.reshape(values.shape)


def scales(values: np.ndarray, weights: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Values by place as their pooled mean, smoothed, and as they are, wherever they have weight."""
    pooled = np.broadcast_to((values @ weights / weights.sum())[..., None], values.shape)
    known = (weights > 0).astype(float)
    smoothed = pooled + smooth((values - pooled) * known, shape) / np.maximum(
        smooth(known, shape), 1e-3
    )
    return [pooled, smoothed, np.where(known, values, smoothed)]


def cycles_spanned(clock: np.ndarray | None) -> tuple[int, ...]:
    """Which of the year (0) and the day (1) the cases go round."""
    if clock is None:
        return ()
    phases = np.sort(clock[:, 0])
    year = np.diff(phases, append=phases[0] + 1).max() < _LONGEST_UNSEEN
    day = np.ptp(clock[:, 1]) > 0.4
    return tuple(cycle for cycle, spanned in enumerate((year, day)) if spanned)


def harmonics(clock: np.ndarray | None, cycles: tuple[int, ...], cases: int) -> np.ndarray:
    """A cosine and a sine of each cycle, with unit variance; zero for cases that have no dates."""
    if clock is None:
        return np.zeros((cases, 2 * len(cycles)))
    angles = 2 * np.pi * clock[:, list(cycles)]
    return np.sqrt(2) * np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(cases, -1)
