"""The fitted correction of one lead, and how it is applied.

    member' = control + shift + stretch · (member − control), with its area mean then restretched
    bounds  = control + shift₀ ± quantile · width

All but the member itself is a function of the noise-free run. So no member depends on another,
and the bounds do not depend on the members at all. Shifts, stretches and widths are in units of the
size that is expected of the case's error.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sciuq.calibration._conformal import quantile_for
from sciuq.calibration._predictors import Evidence, Features, Predictors
from sciuq.calibration._readout import Readout
from sciuq.calibration._regression import swing
from sciuq.calibration._signs import known_mean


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


class Anchor(NamedTuple):
    """Ties a correction to the size expected of a case's error. Its arrays run over channels."""

    excess: np.ndarray
    """What the logarithm of the error's variance gains where the regressions are not trusted."""
    corrected: np.ndarray
    """The root mean square that a departure should have, over that of the bounds' deviation."""
    bare: np.ndarray
    """The same without the regressions."""
    grip: np.ndarray
    """From 0 to 1: how firmly members are held to that size within the calibration's range."""


class Errors(NamedTuple):
    """How the truth lies about a centre. Fields are ``(case, channel, place)``."""

    centre: np.ndarray
    unit: np.ndarray
    quantiles: np.ndarray
    """``(channel, level)``: of its distance, in that unit."""

    @property
    def spread(self) -> np.ndarray:
        return np.asarray(self.unit * np.sqrt(np.square(self.quantiles[:, :-1]).mean(1))[:, None])

    def reach(self, coverage: float, cases: int) -> np.ndarray:
        return np.asarray(self.unit * quantile_for(self.quantiles, coverage, cases)[:, None])


class Guide(NamedTuple):
    """All that a block of cases needs to correct its members. Fields are ``(case, channel, place)``."""

    control: np.ndarray
    centre: np.ndarray
    stretch: np.ndarray
    mode: np.ndarray
    """``(channel, place)``."""
    sizing: tuple[np.ndarray, np.ndarray] | None
    """``(case, channel)``: the size that a departure should have, and how firmly it is held to it."""
    gain: np.ndarray | float = 1.0
    """A last factor on the departures."""

    def correct(self, members: np.ndarray, area: np.ndarray) -> np.ndarray:
        """Members ``(case, member, channel, place)``. This is each member's whole cost, so it is lean."""
        departures = members - self.control[:, None]
        departures *= self.stretch[:, None]
        known = np.isfinite(departures)
        clean = departures if (whole := known.all()) else np.where(known, departures, 0)
        means = np.einsum("...p,p", clean, area)[..., None]
        factor: Any = 1.0
        if self.sizing is not None:
            wanted, grip = (x[:, None] for x in self.sizing)
            covered = area.sum() if whole else np.maximum(np.einsum("...p,p", known, area), 1e-30)
            actual = np.sqrt(np.einsum("...p,...p,p", clean, clean, area) / covered)
            ratio = np.divide(wanted, actual, np.ones_like(actual), where=actual > 0)
            factor = (ratio**grip)[..., None]
        departures += self.mode * means.astype(np.float32)
        departures *= np.asarray(self.gain * factor, np.float32)
        departures += self.centre[:, None]
        return np.asarray(departures)


@dataclass(frozen=True, eq=False)
class Correction:
    """Without predictors it is pooled: one place stands for all, so it suits any grid."""

    predictors: Predictors | None
    members: Members
    bounds: Bounds
    anchor: Anchor | None = None
    readout: Readout | None = None

    def guide(self, evidence: Evidence, shape: tuple[int, ...], area: np.ndarray) -> Guide:
        features, sizing = self.predictors(evidence, shape) if self.predictors else None, None
        if self.anchor is not None:
            deviation = self._root(self.bounds.width, evidence, features)
            sizing = _sizing(deviation + 0 * evidence.control, evidence.trust, self.anchor, area)
        return Guide(
            evidence.control,
            _shifted(self.members.shift, evidence, features).astype(np.float32),
            self._root(self.members.stretch, evidence, features).astype(np.float32),
            self.members.mode,
            sizing,
        )

    def errors(self, evidence: Evidence, shape: tuple[int, ...]) -> Errors:
        features = self.predictors(evidence, shape) if self.predictors else None
        centre = _shifted(self.bounds.shift, evidence, features)
        unit = self._root(self.bounds.width, evidence, features)
        if self.readout is None or evidence.heard is None:
            return Errors(centre, unit, self.bounds.quantiles)
        factor = self.readout(evidence.heard, unit, evidence.trust)
        return Errors(centre, unit * factor, self.readout.quantiles)

    def _root(
        self, variance: np.ndarray, evidence: Evidence, features: Features | None
    ) -> np.ndarray:
        """The root of a variance, from the coefficients of its logarithm."""
        logarithm = variance[:, 0].astype(float)
        if features is not None:
            seasons = evidence.seasons.T[:, :, None, None]
            swung = swing([*seasons, *features.scale], variance.swapaxes(0, 1)[1:])
            logarithm = logarithm + evidence.trust * swung
        if self.anchor is not None:
            logarithm = logarithm + (1 - evidence.trust) * self.anchor.excess[:, None]
        return np.broadcast_to(evidence.size * np.exp(logarithm / 2), evidence.control.shape)


def _shifted(shift: Shift, evidence: Evidence, features: Features | None) -> np.ndarray:
    total = np.zeros(evidence.control.shape) + shift.local[:, 0]
    if features is not None:
        for index, x in enumerate([*evidence.seasons.T[:, :, None, None], *features.local], 1):
            total += x * shift.local[:, index]
        total += (features.components.astype(np.float32) @ shift.field).swapaxes(0, 1)
    return np.asarray(evidence.control + evidence.trust * evidence.size * total)


def _sizing(
    deviation: np.ndarray, trust: np.ndarray | float, anchor: Anchor, area: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The size expected of each case's error, and how far its members' departures are brought to it.

    Noise has a size of its own in each case, which would otherwise count on top of that one, and
    which means nothing out of range. Where few places hold the error, size is much of a member's
    randomness, so less of it is taken away.
    """
    trust, variance = np.reshape(trust, (-1, 1)), np.square(deviation)
    shares = np.nan_to_num(variance * area)
    shares /= shares.sum(-1, keepdims=True) + 1e-300
    wanted = (
        np.sqrt(known_mean(variance, area)) * anchor.corrected**trust * anchor.bare ** (1 - trust)
    )
    return wanted, np.maximum(anchor.grip, 1 - trust) * (1 - np.linalg.norm(shares, axis=-1))


def restretched(departures: np.ndarray, mode: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Departures ``(..., place)`` with their area mean scaled, along the pattern that carries it."""
    return np.asarray(departures + mode * (np.nan_to_num(departures) @ area)[..., None])
