"""Some points of some fields, in memory, and what is to be scored of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sciuq.verification.lattice import Lattice
from sciuq.verification.quantiles import even_sample
from sciuq.verification.regions import Regions
from sciuq.verification.rounding import Rounding, tie_width
from sciuq.verification.spectra import Lines
from sciuq.verification.stated import Basis
from sciuq.verification.variogram import Pairs

_FIXED_ROUNDINGS = 4
"""So many roundings may part a fixed point's values from the truth, as after scaling and back."""


class Scoring(NamedTuple):
    """What is scored of one variable."""

    area: np.ndarray
    basis: Basis
    members: int
    """0 if the forecast has none."""
    coverage: float | None
    simultaneous: bool
    """Whether the bounds are to hold whole fields. They are then no quantiles of a point."""
    levels: tuple[float, ...]
    """Of the quantiles that the forecast states."""
    thresholds: tuple[float, ...]
    stated_thresholds: tuple[float, ...]
    """Those among them for which the forecast states a chance."""
    lines: Lines | None
    """Those of the spectra."""
    lattice: Lattice | None
    """The grid, if the errors are to be split by scale."""
    pairs: Pairs | None
    """Those of the variogram score."""
    roundings: dict[str, Rounding]
    """Of the forecast, and of each other array of a `Batch` that there is, by its name."""
    regions: Regions | None
    """Those that are scored apart."""
    by_scale_in: int
    """How many of the regions, from the first, get spectra and scores by scale."""

    @property
    def region_count(self) -> int:
        """With no regions, the whole domain is one."""
        return len(self.regions.labels) if self.regions else 1

    @property
    def tails(self) -> tuple[float, ...]:
        """The levels of the quantiles that the bounds are, if there are any."""
        if not self.coverage:
            return ()
        return (1 - self.coverage) / 2, (1 + self.coverage) / 2


@dataclass(frozen=True, eq=False)
class Batch:
    """Each array is ``(case, ..., point)``, in float64. What a forecast lacks has no rows."""

    scoring: Scoring
    forecast: np.ndarray
    """The members, or else the mean and the spread."""
    truth: np.ndarray
    """``(case, point)``. It is 0 where it is not known."""
    known: np.ndarray
    bounds: np.ndarray
    quantiles: np.ndarray
    chances: np.ndarray
    climatology: np.ndarray
    """Its chance of each threshold."""
    normal: np.ndarray
    """The climatology's mean, from which anomalies are taken."""

    @cached_property
    def weights(self) -> np.ndarray:
        """``(case, point)``: the area, where there is truth."""
        return np.asarray(self.known * self.scoring.area)

    def total(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The weighted sum over the points. A NaN counts only where there is truth."""
        weights = self.weights if weights is None else weights
        between = tuple(range(1, values.ndim - 1))
        if not self.known.all():
            values = np.where(np.expand_dims(self.known, between), values, 0)
        return np.asarray((values * np.expand_dims(weights, between)).sum(-1))

    @cached_property
    def sample(self) -> np.ndarray:
        """The members, or else evenly spaced quantiles. A Gaussian has neither."""
        if self.scoring.members:
            return self.forecast
        return even_sample(self.quantiles, self.scoring.levels)

    @cached_property
    def errors(self) -> np.ndarray:
        """Those of the members. They are 0 where there is no truth."""
        errors = self.forecast - self.truth[:, None]
        return errors if self.known.all() else np.where(self.known[:, None], errors, 0)

    @cached_property
    def certain(self) -> np.ndarray:
        """Where all that the forecast states is of one value."""
        first = self.forecast[:, 0]
        if self.scoring.members and (np.abs(self.forecast[:, 1] - first) > self._slack).all():
            return np.zeros_like(self.known)  # Mostly, two members are enough to tell.
        no_doubt = ((self.chances == 0) | (self.chances == 1)).all(1)
        if not self.scoring.members:
            no_doubt &= self.forecast[:, 1] <= self._slack
        for values in self._values.values():
            no_doubt &= np.maximum(values.max(1) - first, first - values.min(1)) <= self._slack
        return np.asarray(no_doubt & self.known)

    @cached_property
    def fixed(self) -> np.ndarray:
        """Where the forecast is certain, and right."""
        is_right = np.abs(self.forecast[:, 0] - self.truth) <= self._slack
        return np.asarray(self.certain & is_right)

    @cached_property
    def on_a_mass(self) -> np.ndarray:
        """Where the forecast is not certain, and the truth equals a member, a bound or a quantile."""
        tied = np.zeros_like(self.known)
        for name, values in self._values.items():
            if name == "forecast" and not self.scoring.members:
                continue  # A dressed control run is often exactly right, and still a Gaussian.
            excess = self.errors if name == "forecast" else values - self.truth[:, None]
            tied |= (np.abs(excess) <= self.tie(name)[:, None]).any(1)
        return np.asarray(tied & ~self.certain)

    def tie(self, name: str) -> np.ndarray:
        """``(case, point)``: how far an array's values may lie from the truth, and equal it."""
        roundings = self.scoring.roundings
        width = tie_width(roundings[name], roundings["truth"], self.truth)
        return np.where(self.fixed, 2 * self._slack, width)

    @cached_property
    def _slack(self) -> np.ndarray:
        """How far apart the values of a fixed point may be."""
        roundings = self.scoring.roundings
        errors = [roundings[name].error(self.truth) for name in (*self._values, "truth")]
        return np.asarray(_FIXED_ROUNDINGS * np.max(errors, axis=0))

    @cached_property
    def _values(self) -> dict[str, np.ndarray]:
        """The arrays that hold values of the variable, by their names."""
        arrays = {
            "forecast": self.forecast if self.scoring.members else self.forecast[:, :1],
            "bounds": self.bounds,
            "quantiles": self.quantiles,
        }
        return {name: values for name, values in arrays.items() if values.size}
