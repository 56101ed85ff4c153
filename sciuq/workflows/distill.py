"""Gathers what `distill` needs, and has a student trained."""

import os
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from dask.tokenize import tokenize

from sciuq.adapters import pinned
from sciuq.data import Data, Layout, as_dataset, is_data, solved_cases
from sciuq.distillation import (
    Checkpoint,
    Crps,
    Design,
    Loss,
    Settings,
    Stack,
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
from sciuq.limits import check_counts
from sciuq.nn import ArrayFunction, model_name
from sciuq.noise import Attention, Runner
from sciuq.streaming import messages
from sciuq.workflows.arguments import check_timeless
from sciuq.workflows.wrapped import Wrapped

_DEFAULT_STEPS = 4
"""The length of the rollouts that training ends on, for a model that can roll out."""
_DEFAULT_NU = 4.0
"""The ν of the teacher's sampled attention, if it has none of its own."""
_UNIT_BATCHES = 8
"""The batches on which the teacher's error is measured, as the unit of the CRPS."""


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
    """The same wrapping, with a student that was trained on the data in place of the model."""
    check_counts(updates=settings.updates, batch_size=settings.batch_size)
    check_counts(steps=1 if steps is None else steps)
    if own.student:
        raise ValueError("This Forecaster is distilled already. Give distill the one from wrap.")
    if isinstance(own.model, ArrayFunction):
        raise ValueError(
            f"distill trains through a model's layers, and {model_name(own.model)} is no "
            "torch.nn.Module. Calibrate it as it is, or wrap a port of it to PyTorch."
        )
    if loss is not None and not callable(loss):
        raise TypeError(f"loss is a function of (prediction, truth), not {loss!r}.")
    if is_data(data):
        data = as_dataset(data)
        own = replace(own, adapter=pinned(own.adapter, data))
    runner = own.control_runner()
    model = runner.model
    training_set = _training_set(own, runner, data, steps)
    # Gives so many new cases of the first shard, and the same ones for any seed.
    examples = partial(training_set.batches, np.random.default_rng(0), 0, settings.batch_size)

    (one_case,) = examples(1)
    stack = find_stack(model, lambda twin, rows: one_case.predict(twin, rows, 1), blocks)
    nu = _teachers_nu(own)
    teacher = Teacher(model, stack, nu)
    design = Design.of(model, own.fingerprint, stack, settings.shared)
    student = Student(model, design, settings.seed)
    student.scale_to(teacher.transitions(examples(settings.batch_size)[0]))
    messages().print(f"Learning {student}")
    if stack.obstacle:
        messages().print(f"The blocks stay as the mean, because {stack.obstacle}")

    settings = _without_needless_terms(settings, stack, loss)
    unit_batches = (batch for _ in range(_UNIT_BATCHES) for batch in examples(settings.batch_size))
    task_loss = (
        partial(users_loss, loss) if loss else Crps(teacher.model, unit_batches, training_set.calls)
    )
    token = tokenize(training_set.token, design._asdict(), asdict(settings), nu, _name_of(loss))
    training = Training(student, teacher, training_set, task_loss, settings)
    training.run(Checkpoint(checkpoint, token))
    return own.with_student(student)


def _without_needless_terms(settings: Settings, stack: Stack, loss: Loss | None) -> Settings:
    if stack.obstacle:  # The control run is the teacher's own, and has nothing to learn.
        return replace(settings, noiseless=0, noiseless_weight=0)
    if loss:  # It draws every member to the truth, so the control run stays among them.
        return replace(settings, noiseless_weight=0)
    return settings


def _training_set(
    own: Wrapped, runner: Runner, data: Data | Iterable[Any], steps: int | None
) -> TrainingSet:
    if not is_data(data):
        check_timeless(steps, None, "(x, y) batches")
        return tensor_training_set(data, runner.device)
    dataset = as_dataset(data)
    needs = own.needs(dataset)
    if needs.step is None:
        check_timeless(steps, None, "a steady problem")
    if steps is None:
        predicts_its_inputs = set(needs.inputs) <= set(needs.outputs)
        rolls_out = needs.step is not None and (needs.direct or predicts_its_inputs)
        steps = max(needs.leads, _DEFAULT_STEPS if rolls_out else 1)
    layout = Layout.of(dataset, needs)
    engine = own.engine(runner, needs, layout, min(steps, needs.leads))
    check_feedback(needs, engine.stepper.calls(steps))
    # Training data may have gaps in time. The starts that they touch are left out, with a warning.
    cases = solved_cases(dataset, layout, needs, steps, slice(None))
    return dataset_training_set(engine, cases, steps)


def _teachers_nu(own: Wrapped) -> float:
    noise = own.calibration.noise if own.calibration else own.noise
    for source in noise or ():
        if isinstance(source, Attention) and source.nu:
            return source.nu
    return _DEFAULT_NU


def _name_of(loss: Loss | None) -> str:
    """The same in every process."""
    return getattr(loss, "__qualname__", type(loss).__qualname__)
