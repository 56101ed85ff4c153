"""`Forecaster.forecast` and `Forecaster.predict`: from cases to the lazy ensemble dataset."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from sciuq.data import Data, Needs, Timeline, as_dataset, cases_at, forecast_starts
from sciuq.formats import Calibration, digest
from sciuq.inference import Rollout
from sciuq.limits import check_counts
from sciuq.noise import Noise, describe_noise
from sciuq.postprocess import check_coverage
from sciuq.store import (
    CALIBRATION_KEY,
    FORMAT_VERSION,
    MODEL_KEY,
    VERSION_KEY,
    Request,
    check_distribution_names,
)
from sciuq.workflows.description import UNCHOSEN_NOISE, describe_single_pass
from sciuq.workflows.ensemble import Ensemble
from sciuq.workflows.wrapped import Wrapped


def forecast_in_time(
    own: Wrapped, data: Data, steps: int, times: Any, **options: Any
) -> xr.Dataset:
    check_counts(steps=steps)
    data = as_dataset(data)
    needs = own.needs(data)
    if needs.step is None:
        raise ValueError(
            "The adapter has no step. Say how far one call advances, as in step='6h', or use "
            "predict if the problem is steady."
        )
    starts = forecast_starts(Timeline.of(data), needs, steps, times)
    return _ensemble(own, data, needs, starts, steps, options)


def predict_steady(own: Wrapped, data: Data, **options: Any) -> xr.Dataset:
    data = as_dataset(data)
    needs = own.needs(data)
    if needs.step is not None:
        raise ValueError("The adapter has a step, so the problem is not steady. Use forecast.")
    return _ensemble(own, data, needs, None, 1, options)


def _ensemble(
    own: Wrapped,
    data: xr.Dataset,
    needs: Needs,
    starts: pd.Index | None,
    steps: int,
    options: dict[str, Any],
) -> xr.Dataset:
    request = Request.checked(needs.outputs, **options)
    _check_calibrated(own.calibration, request)
    engine, postprocessor = own.prepare(data, needs, steps, request)
    check_distribution_names(
        request.variables,
        [*engine.stepper.layout.grid.sizes, *engine.stepper.layout.grid.coords.coords],
        quantiles=bool(request.quantiles),
        thresholds=request.thresholds,
    )
    fitted = postprocessor.calibration
    if request.simultaneous and fitted and not fitted.holds_whole_fields(postprocessor.pooled):
        raise ValueError(
            "simultaneous=True needs the errors of whole fields. This calibration lacks them: it was "
            "saved in an earlier format, or fitted in cells on another grid. Call calibrate again, or "
            "update on solved cases."
        )
    rollout = Rollout(
        engine,
        cases_at(data, engine.stepper.layout, needs, starts),
        calls=engine.stepper.calls(steps),
        members=request.members,
        seed=request.seed,
        helper=postprocessor,
        layers=fitted.recording.layers if fitted else (),
        attention_sites=postprocessor.reader.attention_sites,
    )
    attrs = {
        "Conventions": "CF-1.11",
        VERSION_KEY: FORMAT_VERSION,
        "seed": request.seed,
        "generator": own.generator,
        "noise": _noise_text(own, fitted, engine.runner.noise, request),
        MODEL_KEY: own.fingerprint,
        "calibrated": int(fitted is not None),
    }
    if fitted:
        attrs[CALIBRATION_KEY] = digest(fitted)
    return Ensemble(rollout, fitted, steps, request).dataset().assign_attrs(attrs)


def _check_calibrated(fitted: Calibration | None, request: Request) -> None:
    asked = {
        "members=0, the single pass,": request.single_pass,
        "coverage": request.coverage,
        "quantiles": request.quantiles,
        "thresholds": request.thresholds,
    }
    for argument, is_asked in asked.items():
        if is_asked and (fitted is None or fitted.layout is None):
            raise ValueError(f"{argument} needs a calibration. Call calibrate on a Dataset first.")
    if fitted and request.coverage:
        check_coverage(request.coverage, fitted.conformal_cases)


def _noise_text(
    own: Wrapped, fitted: Calibration | None, noise: Sequence[Noise], request: Request
) -> str:
    if fitted and request.single_pass:
        sites = () if request.simultaneous else fitted.recording.attention_sites
        return f"none: a single pass, {describe_single_pass(sites)}"
    if not fitted and own.noise is None:
        return UNCHOSEN_NOISE
    return describe_noise(noise)
