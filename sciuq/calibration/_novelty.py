"""Tells how unlike the calibration cases a case is, from its inputs and the model's hidden layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sciuq.calibration._distance import Distance
from sciuq.calibration._setting import Folds, Setting, at_call
from sciuq.calibration._signs import Signs, layer_moments, or_unknown, spectra

FALSE_ALARMS = 0.03


class Track(NamedTuple):
    """What is known of some cases after a model call. Each array has them along its first axis."""

    spectra: np.ndarray
    """Of the start: means, and the logarithms of amplitudes."""
    moments: np.ndarray
    """Of this call's layers."""
    novelty: np.ndarray
    """Of the start. The median calibration case has about 1."""
    strain: np.ndarray
    """The layers' distance from the calibration's, as a root mean square over the calls so far."""
    residual: np.ndarray | None
    """The PDE residual, likewise."""
    calls: int


@dataclass(frozen=True, eq=False)
class Novelty:
    layers: Sequence[str]
    widths: Sequence[int]
    space: tuple[int, ...] | None
    """The inputs' grid; ``None`` for a mesh."""
    faint: np.ndarray
    """``(band, channel)``: the amplitude below which one is as good as none."""
    of_inputs: Distance | None
    of_layers: Sequence[Distance]
    """By model call."""
    threshold: float = math.inf

    @classmethod
    def fit(
        cls, signs: Sequence[Signs], setting: Setting, runs: np.ndarray
    ) -> tuple[Self, list[Track]]:
        """Fits the signs of each call, and gives the cases' held-out tracks.

        Args:
            runs: A number for each case. Cases that share one are parts of the same run.
        """
        first, folds = signs[0], setting.folds
        layers = tuple(name for name in first.hidden if all(name in s.hidden for s in signs))
        widths = tuple(first.hidden[name].shape[2] for name in layers)
        widths = widths or (first.inputs.shape[1], first.control.shape[1])
        space = None if setting.on_mesh else first.inputs.shape[2:]
        amplitudes = spectra(first.inputs, space)
        size = np.sqrt(np.square(amplitudes[:, 1:]).sum(1).mean(0))
        rounding = 1e-3 * np.abs(amplitudes[:, 0]).mean(0) + 1e-30
        faint = 0.05 * np.median(amplitudes[:, 1:], axis=0) + 1e-3 * (size + rounding)
        of_layers = []
        for of_call in signs:
            values = layer_moments(of_call, layers, widths)
            floor = _layer_floor(values, widths, hidden=bool(layers))
            of_layers.append(Distance.fit(values, floor, folds))
        fitted = cls(layers, widths, space, faint, None, tuple(of_layers))
        if setting.stationary and first.inputs.size:
            floor = np.vstack([0.02 * size + rounding, np.full(faint.shape, 0.02), 0.4 * faint])
            of_inputs = Distance.fit(_both_ways(fitted._spectra(first)), floor, folds)
            fitted = replace(fitted, of_inputs=of_inputs)
        tracks: list[Track] = []
        for of_call in signs:
            tracks.append(fitted.follow(tracks[-1] if tracks else None, of_call, folds))
        return replace(fitted, threshold=upper(tracks[0].novelty, runs, FALSE_ALARMS)), tracks

    def follow(self, earlier: Track | None, signs: Signs, folds: Folds | None = None) -> Track:
        """The track after one more call. With ``folds``, the cases are the calibration's."""
        calls = 1 if earlier is None else earlier.calls + 1
        values = layer_moments(signs, self.layers, self.widths)
        strain = at_call(self.of_layers, calls - 1)(values, folds)
        residual = None if signs.residual is None else np.sqrt(signs.residual)
        if earlier is None:
            described, novelty = self._spectra(signs), strain
            if self.of_inputs is not None:
                novelty = _running(strain, self.of_inputs(_both_ways(described), folds), 2)
            return Track(described, values, novelty, strain, residual, calls)
        if residual is not None and earlier.residual is not None:
            residual = _running(earlier.residual, residual, calls)
        strain = _running(earlier.strain, strain, calls)
        return Track(earlier.spectra, values, earlier.novelty, strain, residual, calls)

    def _spectra(self, signs: Signs) -> np.ndarray:
        bands, channels = self.faint.shape
        values = spectra(signs.inputs, self.space)
        values = or_unknown(values, (len(values), 1 + bands, channels))
        return np.concatenate([values[:, :1], np.log(values[:, 1:] + self.faint)], axis=1)


def upper(values: np.ndarray, runs: np.ndarray, share: float) -> float:
    """The conformal bound that only this share of runs passes, at any of their starts."""
    highest = np.full(runs.max() + 1, -np.inf)
    np.maximum.at(highest, runs, values)
    ranked = np.sort(highest[np.unique(runs)])
    return float(ranked[min(len(ranked), math.ceil((1 - share) * (len(ranked) + 1))) - 1])


def _both_ways(described: np.ndarray) -> np.ndarray:
    """Logarithms show a faint input best, and the amplitudes themselves a strong one."""
    return np.concatenate([described, np.exp(described[:, 1:])], axis=1)


def _running(mean: np.ndarray, last: np.ndarray, count: int) -> np.ndarray:
    """The root mean square of ``count`` values, from that of all but the last."""
    return np.asarray(np.sqrt(((count - 1) * mean**2 + last**2) / count))


def _layer_floor(values: np.ndarray, widths: Sequence[int], hidden: bool) -> np.ndarray:
    """For each channel, a change too small to matter."""
    sizes = np.sqrt(np.square(np.nan_to_num(values), dtype=float).mean(0))
    if not hidden:  # Each variable has a unit of its own.
        return np.asarray(0.02 * sizes[1] + 1e-3 * sizes[0])
    by_layer = np.split(sizes, np.cumsum(widths)[:-1], axis=1)
    return np.repeat([1e-3 * layer.mean() for layer in by_layer], widths)
