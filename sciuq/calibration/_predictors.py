"""What the correction may read: the initial state, the noise-free run and the season."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sciuq.calibration._setting import Setting, smooth

_MOST_COMPONENTS = 100
_MOST_BASIS = 2**22  # entries in the basis of one lead
_FURTHEST = 8.0  # standard deviations; no regression is followed further out


class Evidence(NamedTuple):
    """Some cases at one lead."""

    recent: np.ndarray
    """``(case, time, value)``: the last one or two input times."""
    control: np.ndarray
    """``(case, channel, place)``: the noise-free run."""
    seasons: np.ndarray
    """``(case, harmonic)``."""
    size: np.ndarray | float = 1.0
    """Broadcasts to the control: the size expected of the error, over the typical one."""
    trust: np.ndarray | float = 1.0
    """``(case, 1, 1)``: how far the regressions apply, from 1 within their range down to 0."""
    heard: np.ndarray | None = None
    """``(case, feature, place)``: in a single pass, what the model's attention showed."""


class Features(NamedTuple):
    local: list[np.ndarray]
    """Each ``(case, channel, place)``: anomalies of the control, its roughness, and its change."""
    scale: list[np.ndarray]
    """Likewise, for the size of the error: the first and last of those, and how rough it is nearby."""
    components: np.ndarray
    """``(case, component)``: whole-field patterns."""


@dataclass(frozen=True, eq=False)
class Predictors:
    """Turns evidence into standardised anomalies from the seasonal mean, and their components."""

    climate: np.ndarray
    precision: np.ndarray
    basis: np.ndarray
    roughness: np.ndarray

    @classmethod
    def fit(cls, evidence: Evidence, setting: Setting, whole_field: bool) -> Self:
        values, design = _values(evidence), with_constant(evidence.seasons)
        known = np.isfinite(values)
        mean = np.where(known, values, 0).sum(0) / np.maximum(known.sum(0), 1)
        values = np.where(known, values, mean)
        climate = np.linalg.pinv(design, rcond=1e-3) @ values
        anomalies = values - design @ climate
        deviation = anomalies.std(0)
        precision = np.divide(
            1, deviation, np.zeros_like(mean), where=deviation > 1e-6 * np.abs(mean) + 1e-30
        )
        precision *= setting.stationary
        count = (
            min(_MOST_COMPONENTS, len(values) // 2, _MOST_BASIS // len(mean)) if whole_field else 0
        )
        basis = _basis(anomalies * precision, count)
        # In the order that they will be loaded in, so that their products round alike.
        fitted = cls(
            *(x.astype(np.float32, "C") for x in (climate, precision, basis, np.zeros(())))
        )
        return replace(
            fitted, roughness=fitted(evidence, setting.shape).scale[1].mean(0, dtype=np.float32)
        )

    def __call__(self, evidence: Evidence, shape: tuple[int, ...]) -> Features:
        anomalies = (
            _values(evidence) - with_constant(evidence.seasons) @ self.climate
        ) * self.precision
        anomalies = np.nan_to_num(anomalies).clip(-_FURTHEST, _FURTHEST)
        size = evidence.control[0].size
        control = anomalies[:, :size].reshape(evidence.control.shape)
        local = [control, control - smooth(control, shape)]
        if _is_fed_back(evidence):
            local.append(anomalies[:, size : 2 * size].reshape(control.shape))
        roughness = np.sqrt(smooth(local[1] ** 2, shape, 1.0)) - self.roughness
        components = (anomalies.astype(np.float32) @ self.basis).astype(float)
        return Features(local, [control, roughness, *local[2:]], components)


def with_constant(seasons: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(seasons)), seasons])


def _is_fed_back(evidence: Evidence) -> bool:
    """Whether the inputs have the shape of one lead of the outputs."""
    _, channels, places = evidence.control.shape
    size = evidence.recent.shape[2]
    return bool(size and size % channels == 0 and channels * places % size == 0)


def _values(evidence: Evidence) -> np.ndarray:
    count, channels, _ = evidence.control.shape
    control, last = evidence.control.astype(float), evidence.recent[:, -1]
    parts = [control, last, np.diff(evidence.recent, axis=1)]
    if _is_fed_back(evidence):
        start = last.reshape(count, channels, 1, -1)
        parts.insert(1, control.reshape(count, channels, -1, start.shape[-1]) - start)
    return np.concatenate([part.reshape(count, part[0].size) for part in parts], axis=1)


def _basis(anomalies: np.ndarray, count: int) -> np.ndarray:
    """Leading principal components, half whitened: the small ones are shrunk, but not to nothing."""
    if not count or not anomalies.any():
        return np.zeros((anomalies.shape[1], 0))
    _, sizes, patterns = np.linalg.svd(anomalies.astype(np.float32), full_matrices=False)
    kept = np.flatnonzero(sizes[:count] > 1e-4 * sizes[0])
    basis = patterns[kept].T / np.sqrt(sizes[kept])
    return np.asarray(basis / np.sqrt(np.square(anomalies @ basis).mean()))
