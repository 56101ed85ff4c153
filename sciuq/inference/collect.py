"""What collects a calibration set, whether its cases come from a Dataset or from a loader."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from sciuq.noise import Hidden, Noise, joined_rows
from sciuq.postprocess import CalibrationSet, Diagnostics, Fields, FixedPoints
from sciuq.stats import Coarsening

SEED = 2**63
"""Not one that a user will pick, so no forecast repeats the draws that were fitted."""
MOST_LAYERS = 8
MOST_ATTENTION_SITES = 4
_ROUNDING = 1e-2  # of a layer's range over the cases, by which another batch may change it


class Recording(NamedTuple):
    """What is read off the control run and the clock, beside the model's output."""

    layers: tuple[str, ...]
    attention_sites: tuple[str, ...]
    cycles: tuple[int, ...]
    """Those of the year and the day that have harmonics."""


class Collector(ABC):
    """Runs a model on solved cases, and hands over arrays."""

    channels: list[str]
    """Their names, for messages."""
    inputs: tuple[str, ...] = ()
    """Those of the channels of `Diagnostics.inputs`, if they have any."""
    labels: list[str]
    """The cases' names, likewise."""
    output_shape: tuple[int, ...]
    """Of one case at one model call."""
    clock: np.ndarray | None = None
    """Each case's phase of the year and of the day, if the cases have dates."""
    moving: bool = False
    """Whether each case has a mesh of its own."""
    batched: bool = True
    """Whether the model can take several cases in a call."""
    coarsening: Coarsening = Coarsening()

    @abstractmethod
    def collect(self, recording: Recording | None = None) -> tuple[list[CalibrationSet], Recording]:
        """The control run and the truth at each model call. There are no members yet.

        Args:
            recording: An existing calibration's. Left out, one is chosen for a new calibration.
        """

    def uncoarsened(self, row: int) -> tuple[Fields, np.ndarray]:
        """With a coarsening, one case's first call at every point, and its truth."""
        raise NotImplementedError

    def masking(self, fixed: FixedPoints | None) -> Self:
        """With a coarsening, a collector whose sets know which of their points are fixed."""
        raise NotImplementedError

    @abstractmethod
    def take(self, rows: np.ndarray) -> Self:
        """The collector of some of the cases."""

    @abstractmethod
    def members(
        self, noise: Sequence[Noise], rows: np.ndarray, members: int, calls: int
    ) -> np.ndarray:
        """Raw members of some cases, ``(case, member, call, channel, point)``."""

    def later_members(
        self, noise: Sequence[Noise], rows: np.ndarray, first: int, members: int, calls: int
    ) -> np.ndarray:
        """Those of `members` from the number ``first`` on. A collector may save running the others."""
        return self.members(noise, rows, members, calls)[:, first:]

    @abstractmethod
    def initial_states(self, rows: np.ndarray) -> np.ndarray | None:
        """The cases' whole inputs in the model's units, if initial noise can act on them."""

    def uncoarsened_errors(self, rows: np.ndarray) -> np.ndarray | None:
        """With a coarsening, the errors of the cases' first call at every point."""
        return None

    def check_truth(self, calls: Sequence[CalibrationSet]) -> None:
        """A field with no values is missing, not masked."""
        for channel, name in enumerate(self.channels):
            empty = np.stack([np.isnan(data.truth[:, channel]).all(-1) for data in calls], axis=1)
            is_field = calls[0].truth.shape[-1] > 1
            if empty.all(0).any() or (empty.any() and is_field):
                raise ValueError(
                    f"The truth for {name} is all NaN in {empty.any(1).sum()} of {len(empty)} cases: "
                    "the data is missing there. Leave those cases out, or add the file that holds it."
                )

    def check_finite(self, by_call: Sequence[np.ndarray], subject: str, cure: str) -> None:
        """Of runs ``(..., channel, point)``. NaN is only for masked points, so never fills a field."""
        for call, values in enumerate(by_call):
            broken = np.isinf(values).any(-1) | np.isnan(values).all(-1)
            if broken.any():
                channel = self.channels[np.argwhere(broken)[0, -1]]
                raise ValueError(
                    f"{subject} model's {channel} became NaN or infinite at step {call + 1}. "
                    f"Check the scaling of its inputs, or use {cure}."
                )


def chosen_readings(
    record: Callable[[np.ndarray], Hidden], cases: int, most: int
) -> tuple[str, ...]:
    """A few of a model's layers, or of its attention sites, from first to last.

    Only those count that differ from case to case, and give a case the same in another batch. A
    layer whose first axis is not the cases' does not.

    Args:
        record: From some rows to all of their readings.
    """
    rows = np.array([0, cases // 2, cases - 1])
    try:
        of_three, of_two = record(rows), record(rows[1:])
    except (RuntimeError, ValueError):  # As inside vmap. A fault of the model's own will recur.
        return ()
    usable = []
    for name, values in of_three.items():
        rounding = _ROUNDING * np.ptp(values, axis=0).max()
        again = of_two.get(name, np.empty(0))
        if again.shape == values[1:].shape and np.abs(again - values[1:]).max() < rounding:
            usable.append(name)
    chosen = np.linspace(0, len(usable) - 1, min(len(usable), most)).round().astype(int)
    return tuple(usable[index] for index in chosen)


def joined_diagnostics(parts: Sequence[Diagnostics]) -> Diagnostics:
    """Of several blocks of cases, one after another."""
    return Diagnostics(
        inputs=np.concatenate([part.inputs for part in parts]),
        control=np.concatenate([part.control for part in parts]),
        hidden=joined_rows([part.hidden for part in parts]),
        pde_residual=joined_if_any([part.pde_residual for part in parts]),
    )


def joined_if_any(parts: Sequence[np.ndarray | None]) -> np.ndarray | None:
    present = [part for part in parts if part is not None]
    return np.concatenate(present) if present else None
