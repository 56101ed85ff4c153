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
    """What `calibrate` has learnt from past forecasts. Make one with that, or with `load`.

    No method changes it. Printing it shows the places, the predictors and the form that was chosen.
    """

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
        """Turns new raw forecasts into a calibrated ensemble.

        Args:
            forecasts: From the same system as the past ones, in any form that `calibrate` takes.
            members: How many to draw. Left out, as many as the forecasts have, or 16 for a single run.
                With as many as they have, each keeps its rank at every place and lead. With 0 there
                are only the summaries.
            seed: Each gives an independent draw from the predictive distribution.
            coverage: Adds bounds that hold the truth this often on average, such as 0.9.
            quantiles: Adds the predictive quantiles at these levels, such as ``[0.1, 0.5, 0.9]``.
            thresholds: By variable, values in its units. Adds the chance of a value at or above each.
            simultaneous: The bounds then hold a variable at all places at once, at one lead.
            stations: Other stations to forecast at, with their positions. One that the calibration
                has not seen gets the fit that is pooled over all places.

        Returns:
            A lazy Dataset as from `Forecaster.forecast`, at the truth's places and in the forecasts'
            units.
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
        """Adds recent forecasts to what is known of each place's bias and spread.

        Each start and lead counts once, however often it is given. Older ones fade, so that the
        record keeps its length.

        Args:
            forecasts: The raw forecasts whose truth has lately come.
            truth: That truth, in any form that `calibrate` takes. It may have gaps and new stations.

        Returns:
            A new `Calibration`.
        """
        return Calibration(updated(self._fitted, opened_forecasts(forecasts), opened_truth(truth)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the calibration.

        Args:
            path: A folder, which `load` opens. A calibration that is there already is replaced.
        """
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

    To calibrate a model that sciuq runs itself, use `Forecaster.calibrate`.

    Args:
        forecasts: Past forecasts by start and lead, with or without members: a Dataset, the paths of
            files, or a map from the names of several models to those. A lead needs 10 starts.
        truth: The observations by valid time, on a grid, at stations or at one place: a Dataset, a
            table with a row for each station and time, or the paths of files.
        method: Left out, distributional regression. ``"emos"`` is ensemble model output statistics,
            and ``"idr"`` is isotonic distributional regression.
        predictors: Other variables of the forecasts to regress on. Left out, all, if they are no more
            than eight, counting each level.
        checkpoint: A folder for the finished parts. After a kill, the same call goes on from there.

    Returns:
        A `Calibration`, whose `Calibration.apply` takes new forecasts.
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
