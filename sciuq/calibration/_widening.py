"""How large each case's error will be, and where: its level times its shape."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sciuq.calibration._law import Law
from sciuq.calibration._level import Level
from sciuq.calibration._novelty import Track
from sciuq.calibration._setting import Setting, at_call
from sciuq.calibration._shape import Shape
from sciuq.calibration._signs import Signs, by_place, known_mean

FEWEST_CASES = 64


@dataclass(frozen=True, eq=False)
class Widening:
    levels: Sequence[Level]
    """By model call."""
    shape: Shape | None
    law: Law | None
    """Only in a calibration of one model call."""

    @classmethod
    def fit(
        cls,
        signs: Sequence[Signs],
        tracks: Sequence[Track],
        truth: np.ndarray,
        setting: Setting,
        runs: np.ndarray,
    ) -> tuple[Self | None, np.ndarray]:
        """Fits truth ``(case, call, channel, place)``, and gives its errors' held-out sizes."""
        if len(truth) < FEWEST_CASES:
            warnings.warn(
                f"Too few cases to fit the widening by novelty: there are {len(truth)}, and it takes "
                f"{FEWEST_CASES} (300 are better). Unusual cases will be flagged, roughly, but their "
                "spread and bounds will not widen. Calibrate on more, or use update.",
                stacklevel=4,
            )
            return None, np.ones((*truth.shape[:3], 1), np.float32)
        control = np.stack([by_place(of_call.control) for of_call in signs], axis=1)
        law = Law.fit(signs[0], truth[:, 0], setting) if len(signs) == 1 else None
        signs = [_with_defects(law, of_call) for of_call in signs]
        truth = truth - _gross_bias(control, truth - control)
        shape = Shape.fit(signs, truth - control, setting)
        levels, sizes = [], []
        for call, (of_call, track) in enumerate(zip(signs, tracks, strict=True)):
            level, verdict = Level.fit(track, of_call, truth[:, call], setting, runs)
            levels.append(level)
            sizes.append(verdict.level[..., None].astype(np.float32))
            if shape is not None:
                sizes[-1] = sizes[-1] * shape(of_call, call, setting.folds)
        return cls(tuple(levels), shape, law), np.stack(sizes, axis=1)

    def __call__(self, track: Track, signs: Signs) -> tuple[np.ndarray, np.ndarray]:
        """The errors' size, to broadcast to ``(case, channel, place)``, and the trust in each case."""
        level = at_call(self.levels, track.calls - 1)
        verdict = level(track, signs := _with_defects(self.law, signs, track.calls))
        shape = 1.0 if self.shape is None else self.shape(signs, track.calls - 1)
        return verdict.level[..., None] * shape, verdict.trust[:, None, None]


def _gross_bias(control: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The errors' line on the control at each place, for the channels where that is most of them.

    The correction will remove it, and could not if it were taken for the size of the error.
    """
    x, y = (np.moveaxis(np.where(np.isfinite(errors), a, np.nan), 0, -1) for a in (control, errors))
    x = x - known_mean(x)[..., None]
    slope = known_mean(x * y) / (known_mean(x**2) + 1e-60)
    line = np.nan_to_num(known_mean(y)[..., None] + slope[..., None] * x)
    left, whole = (np.nansum(np.square(a, dtype=float), axis=(2, 3)) for a in (y - line, y))
    return np.moveaxis(line * (left < whole / 2)[..., None, None], -1, 0).astype(np.float32)


def _with_defects(law: Law | None, signs: Signs, calls: int = 1) -> Signs:
    """The law ties a prediction to the start, so of a later call it knows nothing."""
    if law is None:
        return signs
    return signs._replace(defects=law(signs) * (1 if calls == 1 else np.nan))
