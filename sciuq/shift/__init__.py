"""Shift: notices cases unlike the calibration's, tells how large their errors will be, and
learns new regimes from solved cases.

It takes arrays and gives arrays. Internal to sciuq. See docs/shift.md.
"""

from sciuq.postprocess import ErrorScale
from sciuq.shift.adaptation import Adaptation, positions_of
from sciuq.shift.amplitude import ErrorAmplitude
from sciuq.shift.features import FEWEST_CASES
from sciuq.shift.model_spread import ModelSpread
from sciuq.shift.novelty import Novelty
from sciuq.shift.pattern import ErrorPattern
from sciuq.shift.power_law import PowerLaw
from sciuq.shift.reasons import reason_texts
from sciuq.shift.regimes import Positions, worth_solving
from sciuq.shift.stencil import LearnedStencil
from sciuq.shift.widening import Widening

__all__ = [
    "ERROR_SCALES",
    "FEWEST_CASES",
    "Adaptation",
    "ModelSpread",
    "Novelty",
    "Positions",
    "PowerLaw",
    "Widening",
    "positions_of",
    "reason_texts",
    "worth_solving",
]

ERROR_SCALES: tuple[type[ErrorScale], ...] = (
    ModelSpread,
    Novelty,
    LearnedStencil,
    ErrorAmplitude,
    Widening,
    ErrorPattern,
)
"""In the order that they are fitted and applied."""
