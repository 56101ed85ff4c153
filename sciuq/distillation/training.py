"""Trains a student: on the KL divergence, then on the task: without noise, with it, and in rollouts."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sciuq.distillation.averaging import as_vector, assign, memory_at
from sciuq.distillation.checkpoint import Checkpoint
from sciuq.distillation.losses import TaskLoss
from sciuq.distillation.settings import Settings
from sciuq.distillation.student import Student
from sciuq.distillation.teacher import Teacher
from sciuq.distillation.training_set import Batch, TrainingSet
from sciuq.noise import Diffusion, Draws, Interceptor
from sciuq.streaming import messages, progress

_DRAWS = 2
"""The draws of each case in the noisy stages: the fewest from which the CRPS can tell a spread."""
_KL_CASE_SHARE = 1 / 4
"""The share of a batch's size that the KL term is taken on, in the noisy stages."""
_NOISE_FACTORS = (1, 2, 4, 8, 16, 32, 64, 128)
"""When the noise is turned on, it is multiplied by the best of these."""
_FACTOR_BATCHES = 4
"""The batches that each of those factors is scored on."""
_ADAM_BETAS = (0.9, 0.98)
"""The decay rates of Adam's two moments."""
_MOST_GRADIENT_NORM = 1.0
"""A longer gradient is shortened to this."""
_CHECKS = 20
"""How many times in a training the held-out cases are scored."""
_PATIENCE = 3
"""The last stage stops after so many checks without gain."""
_SAVE_SECONDS = 60.0
"""The longest time between two checkpoints."""


@dataclass
class _Progress:
    """A checkpoint holds these names."""

    update: int = 0
    least: float = math.inf
    """The held-out loss of the best weights."""
    stale: int = 0
    """Checks since those."""


class Training:
    """An update's cases and draws follow from the seed and its number, so a resumed run is the same."""

    def __init__(
        self,
        student: Student,
        teacher: Teacher,
        training_set: TrainingSet,
        task_loss: TaskLoss,
        settings: Settings,
    ) -> None:
        self._student = student
        self._teacher = teacher
        self._training_set = training_set
        self._task_loss = task_loss
        self._settings = settings
        self._progress = _Progress()
        self._weights = list(student.learnt.parameters())
        self._running_mean = as_vector(self._weights)
        self._best = as_vector(self._weights)
        matrices = [weight for weight in self._weights if weight.ndim == 2]
        others = [weight for weight in self._weights if weight.ndim != 2]
        groups = [
            {"params": matrices, "weight_decay": settings.weight_decay},
            {"params": others, "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=_ADAM_BETAS, foreach=True)

    def run(self, checkpoint: Checkpoint) -> None:
        """Leaves the student with the weights that did best on the held-out cases."""
        updates = self._settings.updates
        found = checkpoint.read()
        if found:
            self._restore(*found)
            messages().print(f"Resuming at update {self._progress.update} of {updates}")
        self._save(checkpoint)  # A path that cannot be written shows now.
        saved_at = time.monotonic()
        between_checks = math.ceil(updates / _CHECKS)
        with progress("Distilling", updates - self._progress.update) as advance:
            while self._progress.update < updates and self._progress.stale < _PATIENCE:
                self._update()
                self._progress.update += 1
                # Counted from the end, so that the last update is checked.
                check_is_due = (updates - self._progress.update) % between_checks == 0
                if check_is_due:
                    self._check()
                if check_is_due or time.monotonic() - saved_at > _SAVE_SECONDS:
                    self._save(checkpoint)
                    saved_at = time.monotonic()
                advance()
        assign(self._weights, self._best)
        self._student.learnt.requires_grad_(False).zero_grad()

    def _update(self) -> None:
        """One step of the optimizer, on the loss of the present stage."""
        settings, update = self._settings, self._progress.update
        done = update / settings.updates
        rng = np.random.default_rng([settings.seed, update])
        batches = partial(self._training_set.batches, rng, update, settings.batch_size)
        rows = _DRAWS * settings.batch_size  # A stage without draws has room for more cases.

        self._optimizer.zero_grad()
        if done < settings.matching:
            self._match_teacher(batches(rows), weight=1.0)
        elif done < settings.noise_begins:
            self._fit_control(batches(rows), weight=1.0)
        else:
            self._fit_members(batches)

        nn.utils.clip_grad_norm_(self._weights, _MOST_GRADIENT_NORM)
        for group in self._optimizer.param_groups:
            group["lr"] = settings.rate_at(update)
        self._optimizer.step()
        memory = memory_at(update, settings.averaged * settings.updates)
        self._running_mean.lerp_(as_vector(self._weights), 1 / memory)

    def _match_teacher(self, batches: list[Batch], weight: float) -> None:
        """Adds the gradient of the KL divergence from the teacher's transitions."""
        for batch in batches:
            divergence = self._student.divergence(self._teacher.transitions(batch))
            self._backward(weight * divergence / len(batches))

    def _fit_control(self, batches: list[Batch], weight: float) -> None:
        """Adds the gradient of the task loss of one call without noise."""
        for batch in batches:
            prediction = batch.predict(self._student.model, 1, 1)
            self._backward(weight * self._task_loss(prediction, batch, 0) / len(batches))

    def _fit_members(self, batches: Callable[[int], list[Batch]]) -> None:
        """Adds the gradient of the members' task loss, and of the two earlier stages' beside it.

        Args:
            batches: Gives so many new random cases.
        """
        settings, update = self._settings, self._progress.update
        size = settings.batch_size
        is_first_with_noise = (update - 1) / settings.updates < settings.noise_begins
        if is_first_with_noise:
            self._widen([batch for _ in range(_FACTOR_BATCHES) for batch in batches(size)])
        if settings.kl_weight:
            self._match_teacher(batches(math.ceil(_KL_CASE_SHARE * size)), settings.kl_weight)
        if settings.noiseless_weight:
            self._fit_control(batches(size), settings.noiseless_weight)

        in_rollouts = update / settings.updates >= settings.rollouts_begin
        calls = self._training_set.calls if in_rollouts else 1
        parts = batches(size)
        for index, batch in enumerate(parts):
            self._backward(self._members_loss(batch, calls, f"{update}|{index}") / len(parts))

    @torch.no_grad()
    def _widen(self, batches: list[Batch]) -> None:
        """To the best of a few factors. The teacher's noise may be too narrow for gradients to mend."""

        def loss_at(factor: float) -> float:
            return sum(
                self._members_loss(batch, 1, f"trial|{index}", factor).item()
                for index, batch in enumerate(batches)
            )

        self._student.widen(min(_NOISE_FACTORS, key=loss_at))
        self._running_mean = as_vector(self._weights)

    def _members_loss(self, batch: Batch, calls: int, label: str, strength: float = 1.0) -> Tensor:
        """The task loss of a few draws of each case. The label seeds them."""
        rows = _DRAWS * len(batch.truth)
        draws = Draws(self._settings.seed, [f"distill|{label}"] * rows, range(rows))
        with Interceptor([Diffusion(strength)], draws, {}, {}):
            prediction = batch.predict(self._student.model, _DRAWS, calls)
        return self._task_loss(prediction, batch, _DRAWS)

    def _backward(self, loss: Tensor) -> None:
        if not loss.requires_grad:
            raise ValueError(
                "No gradient gets from the loss back to the blocks: the model, its adapter or the loss "
                "detaches it, or turns gradients off. Remove that, or use calibrate alone."
            )
        if not loss.isfinite():
            raise ValueError(
                f"The loss became {loss.item()} at update {self._progress.update + 1}. Check the data "
                "for NaN that the loss cannot take, and the scaling of the model's inputs."
            )
        loss.backward()

    def _check(self) -> None:
        """Keeps the running mean of the weights, if it is the best yet on the held-out cases."""
        state = self._progress
        loss = self._held_out_loss()
        is_better = loss < state.least or not math.isfinite(state.least)
        if is_better:
            state.least = loss
            self._best = self._running_mean.clone()
        # Each stage has its turn, however the one before it ended.
        if is_better or not self._in_last_stage():
            state.stale = 0
        else:
            state.stale += 1
        verdict = "kept " if is_better else "tried"
        messages().print(f"  {verdict} {loss:.4f}  update {state.update}")

    def _in_last_stage(self) -> bool:
        settings = self._settings
        has_rollouts = self._training_set.calls > 1
        begins = settings.rollouts_begin if has_rollouts else settings.noise_begins
        return self._progress.update / settings.updates > begins

    @torch.no_grad()
    def _held_out_loss(self) -> float:
        """That of the running mean of the weights, over whole rollouts."""
        current = as_vector(self._weights)
        assign(self._weights, self._running_mean)
        calls = self._training_set.calls
        batches = self._training_set.held_out_batches(2 * self._settings.batch_size)
        losses, counts = [], []
        for index, batch in enumerate(batches):
            losses.append(self._members_loss(batch, calls, f"held out|{index}").item())
            counts.append(len(batch.truth))
        assign(self._weights, current)
        return float(np.average(losses, weights=counts))

    def _save(self, checkpoint: Checkpoint) -> None:
        tensors = {
            "weights": as_vector(self._weights),
            "mean": self._running_mean,
            "best": self._best,
        }
        for index, moments in self._optimizer.state_dict()["state"].items():
            for name, moment in moments.items():
                tensors[f"{index}.{name}"] = moment
        checkpoint.write(asdict(self._progress), tensors)

    def _restore(self, notes: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self._progress = _Progress(**notes)
        assign(self._weights, tensors.pop("weights"))
        self._running_mean = tensors.pop("mean").to(self._running_mean)
        self._best = tensors.pop("best").to(self._best)
        optimizer_state = self._optimizer.state_dict()
        for key, moment in tensors.items():
            index, name = key.split(".")
            optimizer_state["state"].setdefault(int(index), {})[name] = moment.clone()
        self._optimizer.load_state_dict(optimizer_state)
