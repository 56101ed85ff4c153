"""The fitted correction of one lead, and how it is applied.

    member' = control + shift + stretch · (member − control), with its area mean then restretched
    bounds  = control + shift₀ ± quantile · width

All but the member itself is a function of the noise-free run. So no member depends on another,
and the bounds do not depend on the members at all.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sciuq.calibration._conformal import quantile_for
from sciuq.calibration._predictors import Evidence, Predictors
from sciuq.calibration._regression import swing


class Shift(NamedTuple):
    """Coefficients of a mean error. Stacked over channels, each gains a first axis."""

    local: np.ndarray
    """``(feature, place)``: on a constant, the harmonics, then the local features."""
    field: np.ndarray
    """``(component, place)``."""


class Members(NamedTuple):
    shift: Shift
    stretch: np.ndarray
    """``(1 + feature, place)``: the logarithm of the factor on a member's squared departure."""
    mode: np.ndarray
    """``(place,)``: what is added for each unit of a departure's area mean."""


class Bounds(NamedTuple):
    shift: Shift
    width: np.ndarray
    """``(1 + feature, place)``: the logarithm of the error's variance."""
    quantiles: np.ndarray
    """Of the held-out errors over their deviation."""


class Guide(NamedTuple):
    """What a block of cases needs to correct its members, each ``(case, channel, place)``."""

    control: np.ndarray
    centre: np.ndarray
    stretch: np.ndarray


@dataclass(frozen=True, eq=False)
class Correction:
    """Without predictors it is pooled: one place stands for all, so it suits any grid."""

    predictors: Predictors | None
    members: Members
    bounds: Bounds

    def guide(self, evidence: Evidence, shape: tuple[int, ...]) -> Guide:
        centre, stretch = self._apply(self.members.shift, self.members.stretch, evidence, shape)
        return Guide(evidence.control, centre, stretch)

    def correct(self, guide: Guide, members: np.ndarray, area: np.ndarray) -> np.ndarray:
        """Members ``(case, member, channel, place)``."""
        departures = guide.stretch[:, None] * (members - guide.control[:, None])
        return np.asarray(guide.centre[:, None] + restretched(departures, self.members.mode, area))

    def interval(
        self, evidence: Evidence, shape: tuple[int, ...], coverage: float, cases: int
    ) -> np.ndarray:
        """Lower and upper bounds, ``(case, 2, channel, place)``."""
        centre, width = self._apply(self.bounds.shift, self.bounds.width, evidence, shape)
        reach = quantile_for(self.bounds.quantiles, coverage, cases)[:, None] * width
        return np.stack([centre - reach, centre + reach], axis=1)

    def _apply(
        self, shift: Shift, variance: np.ndarray, evidence: Evidence, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The shifted control, and the root of the variance."""
        centre, logarithm = evidence.control + shift.local[:, 0].astype(float), variance[:, 0]
        if self.predictors is not None:
            features, seasons = (
                self.predictors(evidence, shape),
                evidence.seasons.T[:, :, None, None],
            )
            for index, feature in enumerate([*seasons, *features.local], 1):
                centre += feature * shift.local[:, index]
            centre += np.tensordot(features.components, shift.field, (1, 1))
            logarithm = logarithm + swing([*seasons, *features.scale], variance.swapaxes(0, 1)[1:])
        root = np.broadcast_to(np.exp(logarithm.astype(float) / 2), centre.shape)
        return evidence.control + evidence.size * (centre - evidence.control), evidence.size * root


def restretched(departures: np.ndarray, mode: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Departures ``(..., place)`` with their area mean scaled, along the pattern that carries it."""
    return np.asarray(departures + mode * (np.nan_to_num(departures) @ area)[..., None])
