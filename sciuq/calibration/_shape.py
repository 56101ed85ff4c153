"""The shape of a case's error: where in the domain it is large, with a root mean square of 1.

A small network reads each point's inputs, prediction and defect, and their surroundings at a few
scales. Those scales are shares of the domain, so the network serves any resolution, and any mesh.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from sciuq.calibration._network import MOST_POINTS, Networks
from sciuq.calibration._setting import Folds, Setting, scales
from sciuq.calibration._signs import Signs, by_place, known_mean, moments

_NETS, _WIDTH, _UPDATES = 3, 32, 900
_MOST_FIELDS = 4  # of the inputs, and of the outputs, that the network reads
_MOST_READ = 2**22  # points, from which those to train on are drawn
_CHUNK = 2**16  # points whose features are held at once, unless one case has more
_NEAR, _FAR = 1.5, 4.0  # in the calibration's grid points
_LEAST_GAIN = 0.01  # in log likelihood per point, over each place's mean error
_FLOOR, _FURTHEST = 0.05, 5.0


@dataclass(frozen=True, eq=False)
class Shape:
    grid: tuple[int, ...] | None
    """Of the calibration's outputs; ``None`` for a mesh."""
    inputs: np.ndarray
    """``(2, channel)``: the inputs' mean and deviation; no channels if they lie on another grid."""
    calls: int
    networks: Networks | None = None
    """Each was kept from a third of the cases."""

    @classmethod
    def fit(cls, signs: Sequence[Signs], errors: np.ndarray, setting: Setting) -> Self | None:
        """Fits errors ``(case, call, channel, place)``; ``None`` if their places explain as much."""
        first, folds = signs[0], setting.folds
        aligned = _aligned(first)
        mean, deviation = moments(aligned.swapaxes(0, 1)[None])[0]
        grid = None if setting.on_mesh else first.control.shape[2:]
        inputs = np.stack([mean, np.maximum(deviation, 1e-4 * np.abs(mean) + 1e-30)])
        shape = cls(grid, inputs, len(signs))
        features, sizes, usual, cases = shape._sample(signs, errors, setting)
        trains = folds.train[:-1].reshape(_NETS, -1, len(errors)).min(1)[:, cases] > 0
        if not trains.any(1).all():
            return None
        networks = Networks.fit(
            features, sizes, trains, _losses, width=_WIDTH, updates=_UPDATES, furthest=_FURTHEST
        )
        guess = networks(features)[_net_of(folds)[cases], range(len(cases))]
        losses = [_loss(sizes, np.log(usual[..., way])) for way in range(3)]
        losses[2] += 1 / len(errors)  # What a mean gains by being scored on its own cases.
        wins = min(losses) - _loss(sizes, guess) > _LEAST_GAIN
        return replace(shape, networks=networks) if wins else None

    def __call__(self, signs: Signs, call: int, folds: Folds | None = None) -> np.ndarray:
        """``(case, channel, place)``. With ``folds``, the cases are the calibration's."""
        assert self.networks is not None
        control, parts = by_place(signs.control), []
        for rows in _chunks(np.arange(len(control)), control.shape[2]):
            features = self._features(signs, rows, call)
            if features.shape[-1] != self.networks.standard.shape[1]:  # Other axes, or inputs.
                return np.ones(control.shape, np.float32)
            by_net = self.networks(features)
            held_out = None if folds is None else (_net_of(folds)[rows], range(len(rows)))
            parts.append(by_net.mean(0) if held_out is None else by_net[held_out])
        sizes = np.exp(np.concatenate(parts).swapaxes(1, 2).clip(-20, 20))
        norm = np.sqrt(known_mean(np.where(np.isnan(control), np.nan, sizes**2))) + 1e-30
        return np.maximum(sizes / norm[..., None], _FLOOR).clip(max=1e3).astype(np.float32)

    def _sample(
        self, signs: Sequence[Signs], errors: np.ndarray, setting: Setting
    ) -> tuple[np.ndarray, ...]:
        """For points drawn at random: features, error sizes, the place's usual size, and the case.

        The usual size is given three ways, along a last axis: pooled, smoothed, and the place's own.
        """
        rng, (count, calls, _, places) = np.random.default_rng(0), errors.shape
        drawn = min(count, max(_NETS * 4, _MOST_READ // (calls * places)))
        chosen, parts = np.linspace(0, count - 1, drawn).astype(int), []
        for call, of_call in enumerate(signs):
            sizes = np.abs(errors[:, call])
            sizes /= np.sqrt(known_mean(np.square(sizes, dtype=float)))[..., None] + 1e-30
            means, known = known_mean(np.moveaxis(sizes, 0, -1)), np.isfinite(sizes).mean((0, 1))
            usual = np.maximum(scales(means, known, setting.shape), _FLOOR).T
            for rows in _chunks(chosen, places):
                kept = rng.random((len(rows), places)) < MOST_POINTS / (drawn * calls * places)
                row, place = np.nonzero(kept & np.isfinite(sizes[rows]).any(1))
                features = self._features(of_call, rows, call)[row, place]
                parts.append((features, sizes[rows[row], :, place], usual[place], rows[row]))
        return tuple(np.concatenate(part) for part in zip(*parts, strict=True))

    def _features(self, signs: Signs, rows: np.ndarray, call: int) -> np.ndarray:
        """``(case, place, feature)``. The prediction is in its own units, whatever its amplitude."""
        control, inputs = _some(signs.control)[rows], _aligned(signs)[rows]
        space = control.shape[2:]
        ones = (1,) * len(space)
        mean, deviation = (x.reshape(*x.shape, *ones) for x in moments(control).swapaxes(0, 1))
        fields = [(control - mean) / (deviation + 1e-30)]
        if inputs.shape[1] == self.inputs.shape[1]:
            mean, deviation = self.inputs.reshape(2, self.inputs.shape[1], *ones)
            fields.append((inputs - mean) / deviation)
        values = np.nan_to_num(np.concatenate(fields, 1).clip(-1e3, 1e3)).astype(np.float32)
        stage = np.full((len(rows), 1, *space), min(call + 1, self.calls) ** -0.5, np.float32)
        parts = [values, stage]
        if self.grid is not None and len(self.grid) == len(space):
            parts += _surroundings(values, self.grid)
        for defects in () if signs.defects is None else signs.defects[rows].swapaxes(0, 1):
            size = np.sqrt(np.square(by_place(defects), dtype=float).mean(-1)) + 1e-30
            parts.append(np.abs(defects) / size.reshape(*size.shape, *ones))
        return by_place(np.concatenate(parts, axis=1, dtype=np.float32)).swapaxes(1, 2)


def _some(fields: np.ndarray) -> np.ndarray:
    return fields[:, :: max(1, math.ceil(fields.shape[1] / _MOST_FIELDS))]


def _aligned(signs: Signs) -> np.ndarray:
    """Some of the inputs, shaped like the control; none if they lie on another grid."""
    inputs, space = signs.inputs, signs.control.shape[2:]
    leading = len(space) - (inputs.ndim - 2)
    if leading not in (0, 1) or inputs.shape[2:] != space[leading:]:
        return signs.control[:, :0]
    inputs = _some(inputs)
    return np.broadcast_to(inputs[:, :, None] if leading else inputs, (*inputs.shape[:2], *space))


def _surroundings(fields: np.ndarray, grid: tuple[int, ...]) -> list[np.ndarray]:
    """The fields blurred, their slopes, and each point's position."""
    space, axes = fields.shape[2:], range(2, fields.ndim)
    finer = np.divide(space, grid)

    def blurred(values: np.ndarray, width: float) -> np.ndarray:
        widths = np.where(np.greater(space, 1), width * finer, 0)
        return np.asarray(gaussian_filter(values, widths, axes=tuple(axes), truncate=2.5))

    squares, positions = np.zeros_like(fields), []
    indices = np.ix_(*map(np.arange, space))
    for axis, ratio, index in zip(axes, finer, indices, strict=True):
        if index.size > 1:
            squares += np.square(np.gradient(fields, 1 / ratio, axis=axis))
        positions.append(np.broadcast_to((index + 0.5) / index.size, (len(fields), 1, *space)))
    slope = np.log1p(10 * np.sqrt(squares))
    near, far = ([blurred(x, width) for x in (fields, slope)] for width in (_NEAR, _FAR))
    return [slope, fields - near[0], near[1], *far, *positions]


def _chunks(rows: np.ndarray, places: int) -> list[np.ndarray]:
    return np.array_split(rows, min(len(rows), math.ceil(len(rows) * places / _CHUNK)))


def _net_of(folds: Folds) -> np.ndarray:
    return folds.held_in * _NETS // len(folds.tests)


def _loss(sizes: np.ndarray, logarithms: np.ndarray) -> float:
    return _losses(torch.tensor(logarithms), torch.tensor(sizes)).nanmean().item()


def _losses(logarithms: Tensor, sizes: Tensor) -> Tensor:
    """Minus a Laplace log likelihood, which a few large errors sway less than a Gaussian one."""
    return sizes.clamp_min(_FLOOR) * torch.exp(-logarithms.clamp(-10, 10)) + logarithms.clamp(
        -10, 10
    )
