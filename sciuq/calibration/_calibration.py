"""A finished calibration, and how its parts together give members and bounds."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sciuq.calibration._cells import Cells
from sciuq.calibration._conformal import check_coverage
from sciuq.calibration._correction import Correction, Errors, Guide
from sciuq.calibration._novelty import Novelty, Track
from sciuq.calibration._predictors import Evidence
from sciuq.calibration._rescale import UNIT_COVERAGE, Online, Refit
from sciuq.calibration._setting import at_call
from sciuq.calibration._signs import Signs
from sciuq.calibration._widening import Widening
from sciuq.data import Layout
from sciuq.noise import EVIDENCE, Noise


@dataclass(frozen=True, eq=False)
class Calibration:
    noise: tuple[Noise, ...]
    local: Sequence[Correction]
    """By model call, for the calibration's own grid."""
    pooled: Sequence[Correction]
    """By model call, for any other."""
    cycles: tuple[int, ...]
    cases: int
    input_size: int
    output_shape: tuple[int, ...]
    fingerprint: str
    layout: Layout | None
    """``None`` if it was fitted on plain tensors."""
    steps: int
    typical_spread: np.ndarray | None = None
    novelty: Novelty | None = None
    """``None`` in a calibration of format version 1."""
    widening: Widening | None = None
    reads_residual: bool = False
    moving: bool = False
    """Whether each case had a mesh of its own."""
    refit: Refit | None = None
    online: Online | None = None
    cells: Cells = field(default_factory=Cells)
    """What all of the above is fitted on, if the grid was too large for each point to have its own."""
    listened: tuple[str, ...] = ()
    """The readings of attention that a single pass takes; none unless they helped."""

    @property
    def leads(self) -> int:
        """How many leads one model call gave."""
        return 1 if self.layout is None else self.output_shape[1]

    @property
    def layers(self) -> tuple[str, ...]:
        """The hidden layers that the noise-free run must observe."""
        return () if self.novelty is None else tuple(self.novelty.layers)

    def describe(self) -> str:
        parts = [f"calibrated on {self.cases} cases, to step {self.steps}"]
        parts += [f"in {' × '.join(map(str, self.cells.counts))} cells"] if self.cells else []
        parts += [f"scale refitted on {self.refit.cases}"] if self.refit else []
        parts += [f"{len(self.online.seen)} online steps"] if self.online else []
        return "; ".join(parts)

    def describe_single_pass(self) -> str:
        evidence = sum(name.endswith(EVIDENCE) for name in self.listened)
        counts = {"disagreement": len(self.listened) - evidence, "evidence": evidence}
        read = [
            f"{kind} at {count} site{'s' * (count > 1)}" for kind, count in counts.items() if count
        ]
        return f"from {' and '.join(read) or 'the correction and novelty'}"

    def describe_novelty(self) -> str:
        if self.novelty is None:
            return "not in this calibration; calibrate again to measure it"
        read = [f"{len(self.layers)} hidden layers" if self.layers else "the outputs"]
        read = ["the inputs"] * (self.novelty.of_inputs is not None) + read
        effect = "widens" if self.widening else "too few cases to widen"
        return f"from {' and '.join(read)}; flags above {self.novelty.threshold:.2f}; {effect}"

    def check_coverage(self, coverage: float) -> None:
        check_coverage(coverage, (self.refit or self).cases)

    def follow(self, earlier: Track | None, signs: Signs) -> Track | None:
        return None if self.novelty is None else self.novelty.follow(earlier, signs)

    def widened(self, evidence: Evidence, track: Track | None, signs: Signs) -> Evidence:
        if self.widening is None or track is None:
            return evidence
        size, trust = self.widening(track, signs)
        return evidence._replace(size=evidence.size * size, trust=trust)

    def guide(
        self, call: int, pooled: bool, evidence: Evidence, shape: tuple[int, ...], area: np.ndarray
    ) -> Guide:
        correction = self.correction(call, pooled)
        guide = correction.guide(evidence, shape, area)
        if self.refit is None and self.online is None:
            return guide
        factor = self._online(call, shape)
        if self.refit is not None:
            factor = factor * at_call(self.refit.spread, call)[:, None]
        about = correction.errors(evidence, shape).centre
        centre = about + factor * (guide.centre - about)
        return guide._replace(centre=centre.astype(np.float32), gain=factor)

    def bounds(
        self, call: int, pooled: bool, evidence: Evidence, shape: tuple[int, ...], coverage: float
    ) -> np.ndarray:
        """Lower and upper, ``(case, 2, channel, place)``."""
        return self._bounds(self._errors(call, pooled, evidence, shape), coverage)

    def single_pass(
        self,
        call: int,
        pooled: bool,
        evidence: Evidence,
        shape: tuple[int, ...],
        coverage: float | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and any bounds, ``(case, 1 or 3, channel, place)``, and the spread."""
        errors = self._errors(call, pooled, evidence, shape)
        bounds = [] if coverage is None else [self._bounds(errors, coverage)]
        return np.concatenate([errors.centre[:, None], *bounds], axis=1), errors.spread

    def correction(self, call: int, pooled: bool) -> Correction:
        return at_call(self.pooled if pooled else self.local, call)

    def warn_of_stand_ins(self, steps: int, new_grid: str | None) -> None:
        if new_grid:
            warnings.warn(
                f"{new_grid}, so statistics pooled over all places stand in for each place's own, "
                "and coverage is not guaranteed. Calibrate on data like this.",
                stacklevel=4,
            )
        if steps > self.steps:
            warnings.warn(
                f"Leads {self.steps + 1} to {steps} are beyond the calibration. They reuse the "
                "correction of earlier leads, and their bounds will be too narrow. Calibrate with "
                f"steps={steps}.",
                stacklevel=4,
            )

    def _errors(
        self, call: int, pooled: bool, evidence: Evidence, shape: tuple[int, ...]
    ) -> Errors:
        centre, unit, table = errors = self.correction(call, pooled).errors(evidence, shape)
        if self.refit is not None:
            tables = self.refit.quantiles if evidence.heard is None else self.refit.single
            assert tables is not None
            unit, table = errors.reach(UNIT_COVERAGE, self.cases), at_call(tables, call)
        return Errors(centre, unit * self._online(call, shape), table)

    def _bounds(self, errors: Errors, coverage: float) -> np.ndarray:
        reach = errors.reach(coverage, (self.refit or self).cases)
        return np.stack([errors.centre - reach, errors.centre + reach], axis=1)

    def _online(self, call: int, shape: tuple[int, ...]) -> np.ndarray | float:
        """The online steps' factor, ``(channel, place)``."""
        if self.online is None:
            return 1.0
        factors = self.online.factors(range(call * self.leads, (call + 1) * self.leads))
        return np.repeat(factors.T, math.prod(shape[1:]), axis=1)
