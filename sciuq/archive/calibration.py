"""`calibrate`, and the `Calibration` that it returns."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from sciuq.archive import fitting
from sciuq.archive.applying import applied
from sciuq.archive.description import describe
from sciuq.archive.fitted import Fitted
from sciuq.archive.inputs import Forecasts, Truth, opened_forecasts, opened_stations, opened_truth
from sciuq.archive.updating import updated
from sciuq.stats import with_arrays, without_arrays
from sciuq.store import naming_damage, read_calibration_files, write_calibration_files


class Calibration:
    """What `calibrate` has learnt from past forecasts. No method changes it."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __repr__(self) -> str:
        return describe(self._fitted)

    def apply(
        self,
        forecasts: Forecasts,
        *,
        members: int | None = None,
        seed: int = 0,
        coverage: float | None = None,
        quantiles: Sequence[float] | None = None,
        thresholds: Mapping[str, Sequence[float]] | None = None,
        simultaneous: bool = False,
        stations: Truth | None = None,
    ) -> xr.Dataset:
        """A lazy ensemble, at the truth's places and in the forecasts' units.

        Args:
            members: Left out, as many as the forecasts have, or 16 for a single run. With as many as
                they have, each keeps its rank at every place and lead. With 0 there are only summaries.
            seed: Each gives an independent draw from the predictive distribution.
            coverage: As in `Forecaster.forecast`, and so are the next three.
            stations: Others to forecast at, with their positions. A new one gets the pool's fit.
        """
        options = {
            "members": members,
            "seed": seed,
            "coverage": coverage,
            "quantiles": quantiles,
            "thresholds": thresholds,
            "simultaneous": simultaneous,
        }
        places = None if stations is None else opened_stations(stations)
        return applied(self._fitted, opened_forecasts(forecasts), places, options)

    def update(self, forecasts: Forecasts, truth: Truth) -> "Calibration":
        """A new `Calibration`, whose biases and spreads have also learnt from these.

        Give it the raw forecasts whose truth has lately come. Each start and lead counts once, however
        often it is given. Older ones fade, so that the record keeps its length.
        """
        return Calibration(updated(self._fitted, opened_forecasts(forecasts), opened_truth(truth)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """To a folder, which `sciuq.load` opens."""
        arrays: dict[str, np.ndarray] = {}
        content = without_arrays(self._fitted.state(), "archive", arrays)
        index = {"adapter": None, "calibration": None, "archive": content}
        write_calibration_files(Path(path).expanduser(), index, arrays)


def calibrate(
    forecasts: Forecasts,
    truth: Truth,
    *,
    method: str | None = None,
    predictors: Sequence[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Calibration:
    """Learns the errors of past forecasts, for each variable that the truth has too. It needs no model.

    Args:
        forecasts: By start and lead: one run, or members. A Dataset, the paths of files, or a map from
            the names of several models to those.
        truth: By valid time: on a grid, at stations or at one place. A Dataset, a long table, or paths.
        method: Left out, distributional regression; or ``"emos"`` or ``"idr"``, to compare with.
        predictors: Other variables of the forecasts to regress on. Left out, all, if there are few.
        checkpoint: A folder for the finished parts. After a kill, the same call goes on from there.
    """
    data, observed = opened_forecasts(forecasts), opened_truth(truth)
    return Calibration(fitting.fitted(data, observed, method, predictors, checkpoint))


def load_archive_calibration(path: str | os.PathLike[str]) -> Calibration:
    folder = Path(path).expanduser()
    index, arrays = read_calibration_files(folder)
    if not index.get("archive"):
        raise TypeError(
            f"{folder} holds the calibration of a model. Give that too: load(path, model)."
        )
    with naming_damage(folder):
        return Calibration(Fitted.from_state(with_arrays(index["archive"], arrays)))
