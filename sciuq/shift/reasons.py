"""Why a case is flagged: a small number for each case, and the words for each number."""

from collections.abc import Sequence

import numpy as np

from sciuq.shift.ranges import Excess

NONE, LAYERS, INPUTS, MESH = range(4)
_OF_WHOLE_CASE = (
    "within range",
    "the hidden layers of the model are unusual",
    "the inputs are unusual in combination",
    "the mesh has an unusual number of points",
)
_OF_ONE_INPUT = (
    "the mean of {} is low",
    "the mean of {} is high",
    "{} varies little",
    "{} varies much",
    "{} has little fine detail",
    "{} has much fine detail",
)
_LAST_COARSE_BAND = 2  # Later ones have two waves or more across the domain.


def of_excess(excess: Excess, on_mesh: bool) -> np.ndarray:
    """A mesh's bands are of its values, and say nothing of scale."""
    is_fine = (excess.band > _LAST_COARSE_BAND) & excess.is_alone & (not on_mesh)
    aspect = np.minimum(excess.band, 1) + is_fine
    within_input = 2 * aspect + excess.is_high
    return np.asarray(len(_OF_WHOLE_CASE) + len(_OF_ONE_INPUT) * excess.channel + within_input)


def reason_texts(inputs: Sequence[str]) -> list[str]:
    """By number, for input channels of these names."""
    return [*_OF_WHOLE_CASE, *(text.format(name) for name in inputs for text in _OF_ONE_INPUT)]
