"""A local law, learnt from the truth, and how far a prediction breaks it.

The solution of a PDE is tied at each point to its neighbours and to the inputs there, by a rule that
is the same in any geometry. A small network learns that rule from the calibration's truth. What a
prediction leaves over under it, its defect, serves as a PDE residual that nobody had to write.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter, zoom

from sciuq.calibration._network import MOST_POINTS, Networks
from sciuq.calibration._setting import Setting
from sciuq.calibration._signs import Signs, by_place, known_mean

_MOST_FEATURES, _FEWEST_POINTS = 128, 8  # of a stencil; along an axis
_WIDTH, _UPDATES = 64, 2000
_MOST_LEFT = 0.5  # the truth's defect over the predictions', for the law to be kept
# A smooth defect makes more error than a rough one. These blurs are shares of the domain.
_BLURS = (1 / 16, 1 / 6)
_CHUNK = 2**16  # points whose stencils are held at once, unless one case has more


@dataclass(frozen=True, eq=False)
class Law:
    grid: tuple[int, ...]
    inputs: int
    """How many channels it reads."""
    unit: np.ndarray
    """For each output channel, the usual gap between a point and the mean of its neighbours."""
    network: Networks

    @classmethod
    def fit(cls, signs: Signs, truth: np.ndarray, setting: Setting) -> Self | None:
        """Fits truth ``(case, channel, place)``; ``None`` unless it keeps the law far better."""
        grid, channels = signs.inputs.shape[2:], signs.inputs.shape[1] + truth.shape[1]
        if (
            setting.on_mesh
            or not _on_one_grid(signs)
            or min(grid) < _FEWEST_POINTS
            or channels * 3 ** len(grid) > _MOST_FEATURES
        ):
            return None
        truth = truth.reshape(*truth.shape[:2], *grid)
        rng, held_out = np.random.default_rng(0), setting.folds.tests[-1]
        fitting = np.flatnonzero(setting.folds.train[-2])
        rows = rng.permutation(fitting)[: math.ceil(4 * MOST_POINTS / math.prod(grid))]
        features, gaps = (
            x.reshape(-1, x.shape[-1]) for x in _stencils(signs.inputs[rows], truth[rows])
        )
        whole = np.flatnonzero(np.isfinite(features).all(1) & np.isfinite(gaps).all(1))
        if len(whole := rng.permutation(whole)[:MOST_POINTS]) < _WIDTH**2:
            return None
        unit = gaps[whole].std(0, dtype=float) + 1e-30
        network = Networks.fit(
            features[whole],
            gaps[whole] / unit,
            np.ones((1, len(whole)), bool),
            lambda guess, gap: (guess - gap).abs(),
            width=_WIDTH,
            updates=_UPDATES,
            furthest=1e3,
        )
        law = cls(grid, signs.inputs.shape[1], unit, network)
        left, broken = (
            np.median(sizes_of(law._defects(signs.inputs[held_out], fields[held_out]))[:, -1])
            for fields in (truth, signs.control.reshape(truth.shape))
        )
        return law if left < _MOST_LEFT * broken else None

    def __call__(self, signs: Signs) -> np.ndarray:
        """``(case, blur, channel, *space)``: the defects. NaN on a coarser grid, or another kind."""
        space, control = signs.inputs.shape[2:], signs.control
        shape = (len(control), len(_BLURS), *control.shape[1:])
        alike = _on_one_grid(signs) and (signs.inputs.shape[1], len(space)) == (
            self.inputs,
            len(self.grid),
        )
        if not alike or np.less(space, self.grid).any():
            return np.full(shape, np.nan, np.float32)
        fields = signs.inputs, control.reshape(*control.shape[:2], *space)
        defects = self._defects(*(_resized(x, self.grid) for x in fields))
        return _resized(defects, space).reshape(shape)

    def _defects(self, inputs: np.ndarray, fields: np.ndarray) -> np.ndarray:
        parts, step = [], max(1, _CHUNK // math.prod(self.grid))
        for first in range(0, len(fields), step):
            features, gaps = _stencils(inputs[first : first + step], fields[first : first + step])
            defects = np.nan_to_num(
                gaps / self.unit - self.network(features)[0], posinf=0, neginf=0
            )
            parts.append(np.moveaxis(defects.clip(-1e15, 1e15), -1, 1).astype(np.float32))
        padded = np.pad(np.concatenate(parts), [(0, 0)] * 2 + [(1, 1)] * len(self.grid))
        axes = tuple(range(2, padded.ndim))
        blurred = [
            gaussian_filter(padded, np.multiply(self.grid, blur), axes=axes, mode="constant")
            for blur in _BLURS
        ]
        return np.stack(blurred, axis=1)


def sizes_of(defects: np.ndarray) -> np.ndarray:
    """``(case, blur)``: their root mean square, and NaN where they are unknown."""
    squares = np.square(by_place(defects), dtype=float)
    return np.where(np.isnan(squares).all(-1), np.nan, np.sqrt(known_mean(squares)))


def _on_one_grid(signs: Signs) -> bool:
    """Whether the prediction is one field on the inputs' points."""
    space = signs.inputs.shape[2:]
    return bool(space) and signs.control.shape[2:] in (space, (1, *space))


def _stencils(inputs: np.ndarray, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each inner point, last axis: what surrounds it, and its gap from its neighbours' mean."""
    axes = tuple(range(2, fields.ndim))

    def windows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centres and their neighbours, each ``(case, *space, channel, point)``."""
        cubes = np.moveaxis(sliding_window_view(values, (3,) * len(axes), axes), 1, axes[-1])
        flat, middle = cubes.reshape(*cubes.shape[: values.ndim], -1), 3 ** len(axes) // 2
        return flat[..., [middle]], np.delete(flat, middle, -1)

    (given, beside), (centre, around) = windows(inputs), windows(fields)
    mean = around.mean(-1, keepdims=True)
    parts = (given, beside - given, mean, around - mean)
    features = np.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)
    return features, (centre - mean)[..., 0]


def _resized(fields: np.ndarray, space: tuple[int, ...]) -> np.ndarray:
    """Interpolates the last axes, taking points for the centres of cells."""
    if fields.shape[-len(space) :] == space:
        return fields
    factors = np.divide((*fields.shape[: -len(space)], *space), fields.shape)
    return np.asarray(zoom(fields, factors, order=1, mode="nearest", grid_mode=True))
