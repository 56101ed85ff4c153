"""Calibration cases and how to run them, whether they come from a Dataset or from a loader."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sciuq.calibration._cells import Cells
from sciuq.calibration._readout import Heard
from sciuq.calibration._setting import Folds, Setting, cycles_spanned, harmonics
from sciuq.calibration._signs import Signs
from sciuq.data import check_enough  # noqa: F401
from sciuq.noise import Noise

# A model that reads this many times finds a series' level for itself, and such levels drift.
_LONG_HISTORY = 32
SEED = 2**63  # Not one that a user will pick, so no forecast repeats the draws that were fitted.

Run = Callable[[Sequence[Noise], np.ndarray, int, int], np.ndarray]
"""From noise, rows, members and calls to ``(case, member, call, channel, place)``."""


@dataclass(frozen=True, eq=False)
class Trials:
    """Cases with their truth and their noise-free run, each ``(case, call, channel, place)``."""

    run: Run
    truth: np.ndarray
    control: np.ndarray
    recent: np.ndarray
    """``(case, time, value)``: the last one or two input times."""
    signs: Sequence[Signs]
    """By call."""
    states: Callable[[np.ndarray], np.ndarray] | None
    """From rows to their whole inputs in the model's units, if initial noise can act on them."""
    output_shape: tuple[int, ...]
    channels: list[str]
    shape: tuple[int, ...]
    area: np.ndarray
    positions: np.ndarray
    runs: np.ndarray
    """A number for each case, which cases share if they count as one."""
    typical_spread: np.ndarray | None = None
    """``(call, channel)``: the mean of the model's own spread, if it has one."""
    history: int = 1
    gap: int = 0
    clock: np.ndarray | None = None
    on_mesh: bool = False
    moving: bool = False
    """Whether each case has a mesh of its own."""
    cells: Cells = field(default_factory=Cells)
    """What the places are, if they are not points."""
    whole_errors: Callable[[np.ndarray], np.ndarray] | None = None
    """With cells: from rows to the errors of their first call at every point."""
    heard: Sequence[Heard] = ()
    """By call, if the model has attention."""

    def __post_init__(self) -> None:
        for channel, name in enumerate(self.channels):
            empty = np.isnan(self.truth[:, :, channel]).all(-1)
            if empty.all(0).any() or (empty.any() and self.truth.shape[-1] > 1):
                raise ValueError(
                    f"The truth for {name} is all NaN in {empty.any(1).sum()} of {len(empty)} cases: "
                    "the data is missing there. Leave those cases out, or add the file that holds it."
                )

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def calls(self) -> int:
        return int(self.truth.shape[1])

    @property
    def independent(self) -> int:
        return len(np.unique(self.runs))

    @property
    def cycles(self) -> tuple[int, ...]:
        return cycles_spanned(self.clock)

    def first_errors(self, rows: np.ndarray) -> np.ndarray:
        """``(case, channel, point)``."""
        if self.whole_errors:
            return self.whole_errors(rows)
        return np.asarray(self.truth[rows, 0] - self.control[rows, 0])

    def setting(self, rows: np.ndarray) -> Setting:
        seasons = harmonics(self.clock, self.cycles, len(self))[rows]
        return Setting(
            Folds.of(self.positions[rows], self.gap),
            self.shape,
            self.area,
            seasons,
            self.history < _LONG_HISTORY,
            self.on_mesh,
        )


def spaced(total: int, count: int) -> np.ndarray:
    """At most ``count`` rows, one from each equal stretch. A fixed stride could lock onto one hour."""
    edges = np.linspace(0, total, min(total, count) + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def recent_of(fields: np.ndarray) -> np.ndarray:
    """From ``(case, history, ...)`` to the evidence that the correction reads."""
    last = fields[:, -2:]
    return last.reshape(*last.shape[:2], math.prod(last.shape[2:]))
