"""Shift: notices cases unlike the calibration's, and tells how large each one's error will be.

It takes arrays and gives arrays. Internal to sciuq. See docs/shift.md.
"""

from sciuq.postprocess import ErrorScale
from sciuq.shift.amplitude import ErrorAmplitude
from sciuq.shift.features import FEWEST_CASES
from sciuq.shift.model_spread import ModelSpread
from sciuq.shift.novelty import Novelty
from sciuq.shift.pattern import ErrorPattern
from sciuq.shift.stencil import LearnedStencil

__all__ = ["ERROR_SCALES", "FEWEST_CASES", "ModelSpread", "Novelty"]

ERROR_SCALES: tuple[type[ErrorScale], ...] = (
    ModelSpread,
    Novelty,
    LearnedStencil,
    ErrorAmplitude,
    ErrorPattern,
)
"""In the order that they are fitted and applied."""
