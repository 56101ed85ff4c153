"""What the novelty and the stencil found, as the steps that size a case's error read it."""

from typing import NamedTuple, Self

import numpy as np

from sciuq.postprocess import Prediction
from sciuq.shift.novelty import OutOfDistributionState, state_of
from sciuq.shift.stencil import residual_sizes, residuals_of
from sciuq.stats import nonzero


class Indicators(NamedTuple):
    """Of some cases at one model call."""

    state: OutOfDistributionState
    scores: np.ndarray
    """``(case, score)``: the logarithms of the novelty, the layers' distance, and each residual."""

    @classmethod
    def of(cls, prediction: Prediction) -> Self:
        state, residuals = state_of(prediction), residuals_of(prediction)
        columns = [state.novelty, state.layer_distance]
        if state.pde_residual is not None:
            columns.append(state.pde_residual)
        if residuals is not None:
            columns.append(residual_sizes(residuals))
        return cls(state, np.log(nonzero(np.column_stack(columns))))

    @property
    def log_residuals(self) -> np.ndarray:
        """The user's first, if there is one."""
        return self.scores[:, 2:]

    def features(self, layer_floor: np.ndarray) -> np.ndarray:
        """The inputs' spectra, the layers' log deviations, and last the log residuals."""
        spectra = self.state.spectra.reshape(len(self.scores), -1)
        deviations = np.log(self.state.moments[:, 1] + layer_floor)
        return np.column_stack([spectra, deviations, self.log_residuals])

    def residual_columns(self, features: int) -> slice:
        return slice(features - self.log_residuals.shape[1], None)
