"""Gathers the cases for `Forecaster.calibrate` and `Forecaster.update`, and has them fitted."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import xarray as xr

from sciuq._arguments import check_counts
from sciuq._finish import pooled_for_tensors
from sciuq._online import after_steps
from sciuq._wrapped import Wrapped
from sciuq.adapters import pinned
from sciuq.calibration._budget import affordable, within_budget
from sciuq.calibration._calibration import Calibration
from sciuq.calibration._field_trials import field_trials
from sciuq.calibration._procedure import calibrate, refit
from sciuq.calibration._tensor_trials import tensor_trials
from sciuq.calibration._trials import Trials, check_enough
from sciuq.data import Data, Layout, as_dataset, is_data, solved_cases
from sciuq.noise import weight_matrices

MEMBERS = 6


def calibrated(
    own: Wrapped, data: Data | Iterable[Any], steps: int | None, times: Any, members: int | None
) -> Wrapped:
    members = MEMBERS if members is None else members
    check_counts(members=members, steps=1 if steps is None else steps)
    if members < 2:
        raise ValueError("calibrate measures spread, so it needs members=2 or more.")
    if own.noise == ():
        raise ValueError(
            "There is no noise to calibrate. Wrap the model with some, or leave noise out."
        )
    gather: Callable[[], Trials]
    if is_data(data):
        data = as_dataset(data)
        own = replace(own, adapter=pinned(own.adapter, data))
        needs = own.needs(data)
        if needs.step is None:
            check_timeless(steps, times, "a steady problem")
        steps, layout = steps or needs.leads, Layout.of(data, needs)
        cases = solved_cases(data, layout, needs, steps, times)
        check_enough(len(cases))
        all_asked = not (times is None or (isinstance(times, slice) and times == slice(None)))
        cases, cells = within_budget(cases, steps, members, all_asked)
        engine = own.engine(own.quiet_runner(), needs, layout, min(steps, needs.leads))
        gather = partial(field_trials, engine, cases, steps, own.residual, cells)
    else:
        check_timeless(steps, times, "(x, y) batches")
        if own.residual is not None:
            raise ValueError(
                "pde_residual reads Datasets. Give wrap an adapter, and calibrate on a Dataset."
            )
        steps, layout, gather = 1, None, partial(tensor_trials, own.quiet_runner(), data)
    weights = list(weight_matrices(own.model))
    fitted = calibrate(gather, own.noise, members, weights, own.fingerprint, layout, steps)
    return replace(own, calibration=fitted)


def updated(own: Wrapped, truth: Data | Iterable[Any], issued: xr.Dataset | None) -> Wrapped:
    if (fitted := own.calibration) is None:
        raise ValueError("update needs a calibration. Call calibrate first.")
    if is_data(truth) == (fitted.layout is None):
        kind = "batches of (x, y)" if fitted.layout is None else "a Dataset"
        raise TypeError(f"The calibration was on {kind}, so give update {kind} too.")
    if issued is not None and not (is_data(truth) and isinstance(issued, xr.Dataset)):
        raise TypeError("issued is a Dataset from forecast, predict or open_forecast.")
    if not is_data(truth):
        trials = tensor_trials(own.runner(own.fitted(on_tensors=True)), truth, like=fitted)
        pooled = pooled_for_tensors(fitted, trials.output_shape, trials.recent)
        fitted = refit(fitted, trials, MEMBERS, pooled)
    elif issued is None:
        fitted = _refitted(own, fitted, as_dataset(truth))
    else:
        data = as_dataset(truth)
        fitted = replace(fitted, online=after_steps(fitted, own.needs(data), data, issued))
    return replace(own, calibration=fitted)


def _refitted(own: Wrapped, fitted: Calibration, truth: xr.Dataset) -> Calibration:
    needs, steps = own.needs(truth), fitted.steps
    engine, finisher = own.prepare(truth, needs, steps)
    # Solved cases may lie far apart in time, so a gap is no error.
    cases = solved_cases(truth, engine.stepper.layout, needs, steps, times=slice(None))
    if not len(cases):
        raise ValueError(
            f"The truth holds no whole case: {needs.history} times of history, then the {steps} "
            "steps that were calibrated. Give longer stretches of it."
        )
    cells = finisher.reader.cells
    cases = affordable(cases, steps, MEMBERS, cells)
    trials = field_trials(engine, cases, steps, own.residual, cells, fitted)
    return refit(fitted, trials, MEMBERS, finisher.pooled)


def check_timeless(steps: int | None, times: Any, what: str) -> None:
    if steps not in (None, 1) or times is not None:
        raise ValueError(f"steps and times do not apply to {what}. Leave them out.")
