"""`Forecaster.save` and `load`: between a wrapped model and what its files hold."""

import os
from dataclasses import replace

from sciuq.adapters import adapter_to_json, matching_adapter
from sciuq.distillation import Design, Student
from sciuq.formats import Saved, save_calibration
from sciuq.inference import PdeResidual
from sciuq.workflows.arguments import checked_residual
from sciuq.workflows.wrapped import Wrapped


def save_wrapped(own: Wrapped, path: str | os.PathLike[str]) -> None:
    if own.calibration is None and own.student is None:
        raise ValueError("There is no calibration to save. Save what calibrate returns.")
    adapter = adapter_to_json(own.adapter) if own.adapter else None
    student = (own.student.design._asdict(), own.student.arrays()) if own.student else None
    save_calibration(path, Saved(own.calibration, adapter, student))


def restored(own: Wrapped, saved: Saved, residual: PdeResidual | None) -> Wrapped:
    """A newly wrapped model, with what was saved for it."""
    _check_residual(saved, residual)
    if saved.student:
        design, weights = saved.student
        _check_model(own, design["teacher"])
        own = own.with_student(Student(own.model, Design(**design)).take(weights))
    elif saved.calibration:
        _check_model(own, saved.calibration.model_fingerprint)
    adapter = own.adapter
    if saved.adapter and adapter:
        adapter = matching_adapter(saved.adapter, adapter)
    residual = checked_residual(residual)
    return replace(own, adapter=adapter, calibration=saved.calibration, residual=residual)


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
    if fingerprint != own.fingerprint:
        raise ValueError(
            f"The calibration is for a model with the fingerprint {fingerprint}, and this one has "
            f"{own.fingerprint}. Load the weights it was fitted with, or calibrate again."
        )
