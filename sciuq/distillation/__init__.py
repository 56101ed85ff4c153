"""DIRECTOR: trains a small diffusion kernel in place of a model's blocks. See docs/distilling.md."""

from sciuq.distillation.checkpoint import Checkpoint
from sciuq.distillation.datasets import dataset_training_set
from sciuq.distillation.losses import Crps, Loss, users_loss
from sciuq.distillation.settings import Settings
from sciuq.distillation.stack import Stack, find_stack
from sciuq.distillation.student import Design, Student
from sciuq.distillation.teacher import Teacher
from sciuq.distillation.tensors import tensor_training_set
from sciuq.distillation.training import Training
from sciuq.distillation.training_set import TrainingSet

__all__ = [
    "Checkpoint",
    "Crps",
    "Design",
    "Loss",
    "Settings",
    "Stack",
    "Student",
    "Teacher",
    "Training",
    "TrainingSet",
    "dataset_training_set",
    "find_stack",
    "tensor_training_set",
    "users_loss",
]
