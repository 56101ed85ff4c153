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

from sciuq.distillation.checkpoint import Checkpoint
from sciuq.distillation.student import Student
from sciuq.distillation.teacher import Teacher
from sciuq.distillation.training_set import Batch, TrainingSet
from sciuq.noise import Diffusion, Draws, Interceptor
from sciuq.streaming import messages, progress

_DRAWS = 2
_CHECKS, _PATIENCE = 20, 3
_SAVE_SECONDS = 60.0
_FACTORS, _TRIAL_BATCHES = (1, 2, 4, 8, 16, 32, 64, 128), 4


@dataclass(frozen=True)
class Settings:
    updates: int = 2400
    batch_size: int = 8
    seed: int = 0
    matching: float = 0.08
    """The share of the updates that has the KL term alone."""
    noiseless: float = 0.52
    """The share, after that, which fits the run without noise: the mean is learnt twice as fast so."""
    rolling: float = 0.2
    """The share, at the end, that has whole rollouts."""
    kl_weight: float = 0.02
    """Beside the task loss."""
    noiseless_weight: float = 0.25
    """Likewise. The correction and the bounds are built on that run, so it must stay good."""
    rate: float = 6e-3
    weight_decay: float = 0.2
    averaged: float = 0.06
    """The share of the updates that the weights' running mean remembers."""
    shared: bool = True


@dataclass
class _Standing:
    update: int = 0
    least: float = math.inf
    """The held-out loss of the best weights."""
    stale: int = 0
    """Checks since those."""


class Training:
    """An update's cases and draws follow from the seed and its number, so a resumed run is the same.

    Args:
        task: From a prediction, its batch and its number of draws, to their loss. No draws
            stands for the one run without noise.
    """

    def __init__(
        self,
        student: Student,
        teacher: Teacher,
        lessons: TrainingSet,
        task: Callable[[Any, Batch, int], Tensor],
        settings: Settings,
    ) -> None:
        self._student, self._teacher, self._lessons = student, teacher, lessons
        self._task, self._settings, self._standing = task, settings, _Standing()
        self._weights = weights = list(student.learnt.parameters())
        self._mean, self._best = _flat(weights), _flat(weights)
        groups = [
            {"params": [x for x in weights if x.ndim == 2], "weight_decay": settings.weight_decay},
            {"params": [x for x in weights if x.ndim != 2], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), foreach=True)

    def run(self, checkpoint: Checkpoint) -> None:
        """Leaves the student with the weights that did best on the held-out cases."""
        updates, saved = self._settings.updates, time.monotonic()
        if found := checkpoint.read():
            self._restore(*found)
            messages().print(f"Resuming at update {self._standing.update} of {updates}")
        standing, between = self._standing, math.ceil(updates / _CHECKS)
        # A path that cannot be written shows now.
        checkpoint.write(asdict(standing), self._tensors())
        with progress("Distilling", updates - standing.update) as advance:
            while standing.update < updates and standing.stale < _PATIENCE:
                self._update()
                standing.update += 1
                if checked := (updates - standing.update) % between == 0:
                    self._check()
                if checked or time.monotonic() - saved > _SAVE_SECONDS:
                    checkpoint.write(asdict(standing), self._tensors())
                    saved = time.monotonic()
                advance()
        _assign(self._weights, self._best)
        self._student.learnt.requires_grad_(False).zero_grad()

    def _update(self) -> None:
        settings, update = self._settings, self._standing.update
        rng, done = np.random.default_rng([settings.seed, update]), update / settings.updates
        batches = partial(self._lessons.batches, rng, update, size := settings.batch_size)
        self._optimizer.zero_grad()
        if done < settings.matching:
            self._match(batches(_DRAWS * size), 1.0)
        elif done < settings.matching + settings.noiseless:
            self._fit_noiseless(batches(_DRAWS * size), 1.0)
        else:
            if (update - 1) / settings.updates < settings.matching + settings.noiseless:
                self._widen([batch for _ in range(_TRIAL_BATCHES) for batch in batches(size)])
            if settings.kl_weight:
                self._match(batches(math.ceil(size / 4)), settings.kl_weight)
            if settings.noiseless_weight:
                self._fit_noiseless(batches(size), settings.noiseless_weight)
            calls = self._lessons.calls if done >= 1 - settings.rolling else 1
            for index, batch in enumerate(parts := batches(size)):
                self._learn(self._loss(batch, calls, f"{update}|{index}") / len(parts))
        nn.utils.clip_grad_norm_(self._weights, 1.0)
        for group in self._optimizer.param_groups:
            group["lr"] = settings.rate * min(
                1, (done + 1 / settings.updates) / 0.03, 1.5 * (1 - done)
            )
        self._optimizer.step()
        memory = min(1 + update / 4, max(1, settings.averaged * settings.updates))
        self._mean.lerp_(_flat(self._weights), 1 / memory)

    def _match(self, batches: list[Batch], weight: float) -> None:
        for batch in batches:
            divergence = self._student.divergence(self._teacher.transitions(batch))
            self._learn(weight * divergence / len(batches))

    def _fit_noiseless(self, batches: list[Batch], weight: float) -> None:
        for batch in batches:
            prediction = batch.predict(self._student.model, 1, 1)
            self._learn(weight * self._task(prediction, batch, 0) / len(batches))

    @torch.no_grad()
    def _widen(self, batches: list[Batch]) -> None:
        """To the best of a few factors. The teacher's noise may be too narrow for gradients to mend."""

        def loss(factor: float) -> float:
            return sum(self._loss(x, 1, f"trial|{i}", factor).item() for i, x in enumerate(batches))

        self._student.widen(min(_FACTORS, key=loss))
        self._mean = _flat(self._weights)

    def _loss(self, batch: Batch, calls: int, label: str, strength: float = 1.0) -> Tensor:
        rows = _DRAWS * len(batch.truth)
        draws = Draws(self._settings.seed, [f"distill|{label}"] * rows, range(rows))
        with Interceptor([Diffusion(strength)], draws, {}, {}):
            prediction = batch.predict(self._student.model, _DRAWS, calls)
        return self._task(prediction, batch, _DRAWS)

    def _learn(self, loss: Tensor) -> None:
        if not loss.requires_grad:
            raise ValueError(
                "No gradient gets from the loss back to the blocks: the model, its adapter or the loss "
                "detaches it, or turns gradients off. Remove that, or use calibrate alone."
            )
        if not loss.isfinite():
            raise ValueError(
                f"The loss became {loss.item()} at update {self._standing.update + 1}. Check the data "
                "for NaN that the loss cannot take, and the scaling of the model's inputs."
            )
        loss.backward()

    @torch.no_grad()
    def _check(self) -> None:
        settings, standing, current = self._settings, self._standing, _flat(self._weights)
        _assign(self._weights, self._mean)
        losses = [
            (self._loss(batch, self._lessons.calls, f"held out|{part}").item(), len(batch.truth))
            for part, batch in enumerate(self._lessons.checks(2 * settings.batch_size))
        ]
        _assign(self._weights, current)
        values, counts = zip(*losses, strict=True)
        loss, done = float(np.average(values, weights=counts)), standing.update / settings.updates
        # Each stage has its turn, however the one before it ended.
        noisy = settings.matching + settings.noiseless
        last_stage = done > (1 - settings.rolling if self._lessons.calls > 1 else noisy)
        if better := loss < standing.least or not math.isfinite(standing.least):
            standing.least, self._best = loss, self._mean.clone()
        standing.stale = 0 if better or not last_stage else standing.stale + 1
        messages().print(f"  {'kept ' if better else 'tried'} {loss:.4f}  update {standing.update}")

    def _tensors(self) -> dict[str, Tensor]:
        moments = self._optimizer.state_dict()["state"]
        tensors = {f"{i}.{name}": x for i, state in moments.items() for name, x in state.items()}
        return tensors | {"weights": _flat(self._weights), "mean": self._mean, "best": self._best}

    def _restore(self, notes: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self._standing, state = _Standing(**notes), self._optimizer.state_dict()
        _assign(self._weights, tensors.pop("weights"))
        self._mean, self._best = (tensors.pop(name).to(self._mean) for name in ("mean", "best"))
        for key, x in tensors.items():
            index, name = key.split(".")
            state["state"].setdefault(int(index), {})[name] = x.clone()
        self._optimizer.load_state_dict(state)


def _flat(weights: list[nn.Parameter]) -> Tensor:
    return nn.utils.parameters_to_vector(weights).detach()


@torch.no_grad()
def _assign(weights: list[nn.Parameter], flat: Tensor) -> None:
    for weight, values in zip(weights, flat.split([x.numel() for x in weights]), strict=True):
        weight.copy_(values.view_as(weight))
