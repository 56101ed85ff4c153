"""Reads a rollout's states as the arrays that the statistics take."""

import math
from dataclasses import dataclass

import numpy as np

from sciuq.adapters import Stepper
from sciuq.inference.attention import attention_features
from sciuq.inference.residual import PdeResidual, mean_squares
from sciuq.inference.states import Start, State
from sciuq.postprocess import Diagnostics, Fields, FixedPoints
from sciuq.stats import Coarsening


@dataclass(frozen=True, eq=False)
class Reader:
    """Its fields are of cells, if there is a coarsening."""

    stepper: Stepper
    residual: PdeResidual | None
    coarsening: Coarsening
    attention_sites: tuple[str, ...] = ()
    fixed: FixedPoints | None = None

    def __dask_tokenize__(self) -> object:
        return self.coarsening.counts, self.attention_sites  # The engine's token has the rest.

    def diagnostics(self, start: Start, before: State | None, control: State) -> Diagnostics:
        parts = start.fields[:, -1].numpy(), start.static.numpy()
        inputs = np.concatenate([self.coarsening.means(part) for part in parts], axis=1)
        squares = None
        if self.residual is not None:
            squares = mean_squares(self.residual, self.stepper, start, before, control)
        outputs = self.coarsening.means(control.output[:, 0])
        return Diagnostics(inputs, outputs, control.hidden, squares)

    def fixed_values(self, start: Start, control: State) -> np.ndarray | None:
        """As `FixedPoints.values`, at every point even among cells."""
        if self.fixed is None:
            return None
        inputs = np.concatenate([start.fields[:, -1].numpy(), start.static.numpy()], axis=1)
        return self.fixed.values(Fields(inputs, control.output[:, 0]))

    def recent(self, start: Start) -> np.ndarray:
        """``(case, time, channel, *space)``: the last one or two input times."""
        return self.coarsening.means(start.fields[:, -2:].numpy())

    def spread(self, control: State) -> np.ndarray | None:
        return None if control.spread is None else self.coarsening.means(control.spread)

    def attention(self, start: Start, control: State) -> np.ndarray:
        """``(case, feature, lead, *space)``."""
        leads, *cells = self.shape(start.points)
        space = self.stepper.on_mesh(start.points).shape[1:]
        rows = len(start.labels)
        features = attention_features(control.attention, self.attention_sites, rows, space, cells)
        by_case = features.shape[:2]
        return np.broadcast_to(features.reshape(*by_case, 1, *cells), (*by_case, leads, *cells))

    def shape(self, mesh_points: int | None = None) -> tuple[int, ...]:
        """``(lead, *space)``."""
        return self.coarsening.shape(self.stepper.on_mesh(mesh_points).shape)

    def area(self, mesh_points: int | None = None) -> np.ndarray:
        stepper = self.stepper.on_mesh(mesh_points)
        return self.coarsening.sums(stepper.area.reshape(stepper.shape)).ravel()


def flattened_times(recent: np.ndarray) -> np.ndarray:
    """From ``(case, time, ...)`` to ``(case, time, value)``."""
    return recent.reshape(*recent.shape[:2], math.prod(recent.shape[2:]))
