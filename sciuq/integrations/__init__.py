"""A `Forecaster` in other packages' terms. Importing this needs earth2studio. Internal to sciuq."""

from sciuq.integrations.earth2studio import Prognostic

__all__ = ["Prognostic"]
