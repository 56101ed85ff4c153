"""Warns where a calibration is used outside what it was fitted on."""

import numpy as np

from sciuq.adapters import Stepper
from sciuq.exceptions import DataWarning, ExtrapolationWarning, warn
from sciuq.formats import Calibration
from sciuq.inference import channels_in
from sciuq.postprocess import Prediction, PredictorInputs, Recalibration

_LEAST_WEIGHT = 0.25  # the mean in-distribution weight of a call's rows that goes without a warning


def warn_of_other_points(difference: str) -> None:
    warn(
        f"{difference}, so statistics pooled over all points stand in for each point's own, "
        "and coverage is not guaranteed. Calibrate on data like this.",
        ExtrapolationWarning,
    )


def warn_of_later_leads(fitted: Calibration, steps: int) -> None:
    if steps > fitted.scope.steps:
        warn(
            f"Leads {fitted.scope.steps + 1} to {steps} are beyond the calibration. They reuse the "
            "correction of earlier leads, and their bounds will be too narrow. Calibrate with "
            f"steps={steps}.",
            ExtrapolationWarning,
        )


def warn_if_out_of_distribution(fitted: Calibration, prediction: Prediction) -> None:
    """For tensors, which cannot carry a flag."""
    if fitted.pipeline.find(Recalibration) is None and np.mean(prediction.weight) < _LEAST_WEIGHT:
        warn(
            "These inputs are out of distribution: far from the calibration's. Their members are "
            "widened, but by a guess. To be sure of the spread, use update or calibrate on such cases.",
            ExtrapolationWarning,
        )


def warn_of_far_inputs(fitted: Calibration, stepper: Stepper, inputs: np.ndarray) -> None:
    """Of a physical field, among ``(case, channel, *space)``, that looks to be in other units."""
    if fitted.inputs is None or inputs.shape[1] != len(fitted.inputs.mean):
        return
    layout = stepper.layout
    far = fitted.inputs.far_channels(inputs)
    for name, channels in layout.slices([*stepper.needs.inputs, *stepper.needs.static]).items():
        units = layout.attrs[name].get("units")
        is_physical = units or "latitude" in layout.grid.coords
        if is_physical and far[channels].any():
            expected = f", which were in {units!r}" if units else ""
            warn(
                f"{name!r} lies far from all its values in the calibration{expected}. If it is in "
                "other units, convert it, or give it a 'units' attribute so that sciuq does.",
                DataWarning,
            )


def tensors_are_pooled(
    fitted: Calibration, output_shape: tuple[int, ...], inputs: PredictorInputs
) -> bool:
    """Whether a call differs in shape from the calibration's. It warns if so."""
    scope = fitted.scope
    pooled = (output_shape, inputs.recent.shape[2]) != (scope.output_shape, scope.input_size)
    if pooled:
        warn_of_other_points(
            f"The input or the output, {output_shape}, differs in shape from the calibration's"
        )
    channels, expected = channels_in(output_shape), channels_in(scope.output_shape)
    if channels != expected:
        raise ValueError(
            f"The model returned {channels} channels, but it was calibrated with {expected}. "
            "Calibrate on inputs like these."
        )
    return pooled
