"""Builds the perturbation library of a noise source that resamples the calibration cases."""

import math
from dataclasses import dataclass

import numpy as np

from sciuq.inference import Collector
from sciuq.noise import Draws, Noise, PerturbationLibrary, Resampling, Unreached
from sciuq.postprocess import CalibrationSet
from sciuq.stats import stratified_rows


@dataclass(frozen=True)
class Constants:
    fewest_fields: int = 10
    most_fields: int = 512
    most_bytes: int = 2**26


CONSTANTS = Constants()


def with_library(source: Noise, collector: Collector, first_call: CalibrationSet) -> Noise:
    """The source with its library, if it needs one."""
    if not isinstance(source, Resampling) or source.resamples is None:
        return source
    if source.resamples == "errors":
        return source.with_library(_of_errors(collector, first_call))
    library = _of_inputs(collector, len(first_call))
    if library is None:
        raise Unreached(
            f"{source} reaches no site: no input is floating-point. Use another source."
        )
    return source.with_library(library)


def _of_errors(collector: Collector, first_call: CalibrationSet) -> PerturbationLibrary:
    """The one-step errors, about their mean."""
    rows = _rows(len(first_call), 4 * math.prod(collector.output_shape))
    errors = collector.uncoarsened_errors(rows)
    known = np.ma.masked_invalid(first_call.errors[rows] if errors is None else errors)
    fields = (known - known.mean(0)).filled(0).reshape(-1, *collector.output_shape)
    return _library(fields, collector, rows)


def _of_inputs(collector: Collector, cases: int) -> PerturbationLibrary | None:
    """The initial states about their mean, scaled so that a draw has a root mean square of 1."""
    one = collector.initial_states(np.arange(1))
    if one is None:
        return None
    rows = _rows(cases, one.nbytes)
    unscaled = _library(np.asarray(collector.initial_states(rows)), collector, rows)
    draws = Draws(0, [str(row) for row in rows], [0] * len(rows), clock=unscaled.clock)
    drawn = unscaled.draw(draws, unscaled.fields.shape, paired=True)
    size = drawn.square().mean().sqrt().item() or 1
    return _library((unscaled.fields - unscaled.fields.mean(0)) / size, collector, rows)


def _rows(cases: int, field_bytes: int) -> np.ndarray:
    room = max(CONSTANTS.fewest_fields, CONSTANTS.most_bytes // field_bytes)
    return stratified_rows(cases, min(CONSTANTS.most_fields, room))


def _library(fields: np.ndarray, collector: Collector, rows: np.ndarray) -> PerturbationLibrary:
    clock = None if collector.clock is None else collector.clock[rows]
    return PerturbationLibrary(fields.astype(np.float32), clock)
