"""Gathers what `distill` needs, and has a student trained."""

import os
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from dask.tokenize import tokenize

from sciuq._arguments import check_counts
from sciuq._fitting import check_timeless
from sciuq._wrapped import Wrapped
from sciuq.adapters import pinned
from sciuq.data import Data, Layout, as_dataset, is_data, solved_cases
from sciuq.distillation import (
    Checkpoint,
    Crps,
    Design,
    Loss,
    Settings,
    Student,
    Teacher,
    Training,
    TrainingSet,
    dataset_training_set,
    find_stack,
    tensor_training_set,
    users_loss,
)
from sciuq.inference import check_feedback
from sciuq.noise import Attention, Runner
from sciuq.streaming import messages

_STEPS, _NU = 4, 4.0
_UNIT_BATCHES = 8  # on which the teacher's error is measured


@torch.inference_mode(False)
@torch.enable_grad()
def distilled(
    own: Wrapped,
    data: Data | Iterable[Any],
    settings: Settings,
    steps: int | None = None,
    blocks: str | None = None,
    loss: Loss | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Wrapped:
    check_counts(updates=settings.updates, batch_size=settings.batch_size)
    check_counts(steps=1 if steps is None else steps)
    if own.student:
        raise ValueError("This Forecaster is distilled already. Give distill the one from wrap.")
    if loss is not None and not callable(loss):
        raise TypeError(f"loss is a function of (prediction, truth), not {loss!r}.")
    if is_data(data):
        own = replace(own, adapter=pinned(own.adapter, data := as_dataset(data)))
    model, size = (runner := own.quiet_runner()).model, settings.batch_size
    lessons = _lessons(own, runner, data, steps)

    first = partial(lessons.batches, np.random.default_rng(0), 0, size)
    (one,) = first(1)
    stack = find_stack(model, lambda twin, rows: one.predict(twin, rows, 1), blocks)
    teacher = Teacher(model, stack, nu := _nu(own))
    student = Student(
        model, Design.of(model, own.fingerprint, stack, settings.shared), settings.seed
    )
    student.scale_to(teacher.transitions(first(size)[0]))
    messages().print(f"Learning {student}")
    if stack.obstacle:
        messages().print(f"The blocks stay as the mean, because {stack.obstacle}")
        settings = replace(settings, noiseless=0, noiseless_weight=0)
    if loss:  # It draws every member to the truth, so the run without noise stays among them.
        settings = replace(settings, noiseless_weight=0)

    some = (batch for _ in range(_UNIT_BATCHES) for batch in first(size))
    task = partial(users_loss, loss) if loss else Crps(teacher.model, some, lessons.calls)
    token = tokenize(lessons.token, student.design._asdict(), asdict(settings), nu, _name_of(loss))
    Training(student, teacher, lessons, task, settings).run(Checkpoint(checkpoint, token))
    return own.taught(student)


def _lessons(
    own: Wrapped, runner: Runner, data: Data | Iterable[Any], steps: int | None
) -> TrainingSet:
    if not is_data(data):
        check_timeless(steps, None, "(x, y) batches")
        return tensor_training_set(data, runner.device)
    needs = own.needs(data := as_dataset(data))
    if needs.step is None:
        check_timeless(steps, None, "a steady problem")
    rolls = needs.step is not None and (needs.direct or {*needs.inputs} <= {*needs.outputs})
    steps = steps or max(needs.leads, _STEPS if rolls else 1)
    layout = Layout.of(data, needs)
    engine = own.engine(runner, needs, layout, min(steps, needs.leads))
    check_feedback(needs, engine.stepper.calls(steps))
    # Training data may have gaps in time. The starts that they touch are left out, with a warning.
    return dataset_training_set(
        engine, solved_cases(data, layout, needs, steps, slice(None)), steps
    )


def _nu(own: Wrapped) -> float:
    """That of the teacher's own sampled attention, if it has one."""
    noise = own.calibration.noise if own.calibration else own.noise or ()
    return next((x.nu for x in noise if isinstance(x, Attention) and x.nu), _NU)


def _name_of(loss: Loss | None) -> str:
    """The same in every process."""
    return getattr(loss, "__qualname__", type(loss).__qualname__)
