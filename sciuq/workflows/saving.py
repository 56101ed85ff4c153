"""`Forecaster.save` and `load`: between a wrapped model and what its files hold."""

import os
from dataclasses import replace

from sciuq.adapters import Stepper, adapter_to_json, matching_adapter
from sciuq.distillation import Design, Student
from sciuq.formats import Calibration, Saved, save_calibration
from sciuq.inference import (
    DatasetProbe,
    PdeResidual,
    Probe,
    TensorProbe,
    earlier_fingerprint,
    response_of,
)
from sciuq.workflows.arguments import checked_residual
from sciuq.workflows.wrapped import Wrapped


def save_wrapped(own: Wrapped, path: str | os.PathLike[str]) -> None:
    if own.calibration is None and own.student is None:
        raise ValueError("There is no calibration to save. Save what calibrate returns.")
    adapter = adapter_to_json(own.adapter) if own.adapter else None
    student = (own.student.design._asdict(), own.student.arrays()) if own.student else None
    save_calibration(path, Saved(own.calibration, adapter, student, own.generator))


def restored(own: Wrapped, saved: Saved, residual: PdeResidual | None) -> Wrapped:
    """A newly wrapped model, with what was saved for it."""
    _check_residual(saved, residual)
    if saved.student:
        design, weights = saved.student
        _check_model(own, design["teacher"])
        own = own.with_student(Student(own.model, Design(**design)).take(weights))
    elif saved.calibration:
        _check_model(own, saved.calibration.model_fingerprint)
        fitted = replace(saved.calibration, model_fingerprint=own.fingerprint)
        saved = saved._replace(calibration=fitted)
    adapter = own.adapter
    if saved.adapter and adapter:
        adapter = matching_adapter(saved.adapter, adapter)
    residual = checked_residual(residual)
    own = replace(own, adapter=adapter, calibration=saved.calibration, residual=residual)
    _check_response(own)
    return own


def _check_residual(saved: Saved, residual: PdeResidual | None) -> None:
    reads_residual = saved.calibration is not None and saved.calibration.scope.reads_residual
    if reads_residual and residual is None:
        raise ValueError(
            "The calibration used a pde_residual, whose code cannot be saved. Supply it again, in "
            "load(..., pde_residual=...)."
        )
    if residual is not None and not reads_residual:
        raise ValueError(
            "The calibration used no pde_residual. Leave it out, or calibrate with it."
        )


def _check_model(own: Wrapped, fingerprint: str) -> None:
    if fingerprint != own.fingerprint and fingerprint != earlier_fingerprint(own.model):
        raise ValueError(
            f"The calibration is for a model with the fingerprint {fingerprint}, and this one has "
            f"{own.fingerprint}. Load the weights it was fitted with, or calibrate again."
        )


def _check_response(own: Wrapped) -> None:
    """The same weights fit a model with other heads, another activation, or its norms elsewhere."""
    fitted = own.calibration
    if fitted is None or fitted.response is None or not own.runs_here:
        return
    probe = _saved_probe(own, fitted)
    response = probe and response_of(own.local_model(), probe)
    if response and not fitted.response.matches(response):
        raise ValueError(
            "This model has the weights that the calibration was fitted with, but computes something "
            "else on a test input. Build it with the same settings, such as its number of heads, its "
            "activation and the order of its norms, or calibrate again."
        )


def _saved_probe(own: Wrapped, fitted: Calibration) -> Probe | None:
    if fitted.layout is None or own.adapter is None:
        return TensorProbe.from_state(fitted.example) if fitted.example else None
    try:
        needs = own.needs(fitted.layout.grid.coords)
    except Exception:  # A user's adapter may need the data. Each forecast makes this check too.
        return None
    return DatasetProbe(Stepper(own.adapter, needs, fitted.layout, fitted.leads), fitted.inputs)
