"""`Forecaster.forecast` and `Forecaster.predict`: from cases to the lazy ensemble dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from sciuq.data import Data, Needs, Timeline, as_dataset, as_names, cases_at, forecast_starts
from sciuq.formats import Calibration, digest
from sciuq.inference import Rollout
from sciuq.noise import Noise, describe_noise
from sciuq.postprocess import check_coverage
from sciuq.store import CALIBRATION_KEY, FORMAT_VERSION, MODEL_KEY, VERSION_KEY
from sciuq.workflows.arguments import check_counts, checked_seed
from sciuq.workflows.description import UNCHOSEN_NOISE, describe_single_pass
from sciuq.workflows.ensemble import Ensemble
from sciuq.workflows.wrapped import Wrapped


@dataclass(frozen=True)
class Request:
    """The arguments that `Forecaster.forecast` and `Forecaster.predict` share."""

    members: int
    seed: int
    coverage: float | None
    variables: Sequence[str] | None


def forecast_in_time(
    own: Wrapped, data: Data, steps: int, times: Any, request: Request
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
    return _ensemble(own, data, needs, starts, steps, request)


def predict_steady(own: Wrapped, data: Data, request: Request) -> xr.Dataset:
    data = as_dataset(data)
    needs = own.needs(data)
    if needs.step is not None:
        raise ValueError("The adapter has a step, so the problem is not steady. Use forecast.")
    return _ensemble(own, data, needs, None, 1, request)


def _ensemble(
    own: Wrapped,
    data: xr.Dataset,
    needs: Needs,
    starts: pd.Index | None,
    steps: int,
    request: Request,
) -> xr.Dataset:
    single_pass = request.members == 0
    if not single_pass:
        check_counts(members=request.members)
    seed = checked_seed(request.seed)
    names = _checked_variables(request.variables, needs)
    coverage = _checked_coverage(request.coverage, own.calibration, single_pass)

    engine, postprocessor = own.prepare(data, needs, steps, single_pass)
    fitted = postprocessor.calibration
    rollout = Rollout(
        engine,
        cases_at(data, engine.stepper.layout, needs, starts),
        calls=engine.stepper.calls(steps),
        members=int(request.members),
        seed=seed,
        helper=postprocessor,
        layers=fitted.recording.layers if fitted else (),
        attention_sites=postprocessor.reader.attention_sites,
    )
    attrs = {
        "Conventions": "CF-1.11",
        VERSION_KEY: FORMAT_VERSION,
        "seed": seed,
        "noise": _noise_text(own, fitted, engine.runner.noise, single_pass),
        MODEL_KEY: own.fingerprint,
        "calibrated": int(fitted is not None),
    }
    if fitted:
        attrs[CALIBRATION_KEY] = digest(fitted)
    return Ensemble(rollout, fitted, steps, coverage).dataset(names).assign_attrs(attrs)


def _checked_variables(variables: Sequence[str] | None, needs: Needs) -> Sequence[str]:
    names = needs.outputs if variables is None else as_names(variables)
    if not names or set(names) - set(needs.outputs):
        raise ValueError(
            f"variables is {list(names)}. Choose among the outputs, {list(needs.outputs)}."
        )
    return names


def _checked_coverage(
    coverage: float | None, fitted: Calibration | None, single_pass: bool
) -> float | None:
    if coverage is None and not single_pass:
        return None
    if fitted is None or fitted.layout is None:
        asked = "members=0, the single pass," if single_pass else "coverage"
        raise ValueError(f"{asked} needs a calibration. Call calibrate on a Dataset first.")
    if coverage is None:
        return None
    check_coverage(coverage, fitted.conformal_cases)
    return float(coverage)


def _noise_text(
    own: Wrapped, fitted: Calibration | None, noise: Sequence[Noise], single_pass: bool
) -> str:
    if fitted and single_pass:
        return f"none: a single pass, {describe_single_pass(fitted)}"
    if not fitted and own.noise is None:
        return UNCHOSEN_NOISE
    return describe_noise(noise)
