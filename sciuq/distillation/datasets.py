"""A training set from the cases of a Dataset, which are read a shard at a time."""

from functools import lru_cache
from typing import Any

import dask
import numpy as np
import torch
from dask.tokenize import tokenize
from torch import Tensor, nn

from sciuq.data import Cases, forcing_to_read
from sciuq.distillation.training_set import Batch, TrainingSet, split
from sciuq.inference import Engine

_SHARD_BYTES = 2**28
"""How much of the data is read at a time."""


def dataset_training_set(engine: Engine, cases: Cases, steps: int) -> TrainingSet:
    """Each case is a rollout of ``steps`` from its start."""
    needs, stepper = cases.needs, engine.stepper
    first_leads = [1 + call * stepper.leads for call in range(stepper.calls(steps))]
    gap = 0 if needs.step is None else steps + needs.history - 1
    shard_size = max(1, _SHARD_BYTES // _case_bytes(cases, steps))
    shards, held_out = split(len(cases), gap, shard_size)

    def lazy_arrays(rows: np.ndarray) -> list[Any]:
        """The truth, the initial state, the static fields, and then each call's forcing."""
        some, count = cases.take(rows), len(rows)
        forcing = some.forcings(first_leads, count)
        return [some.truth(steps, count), some.initial(count), some.static(count), *forcing]

    @lru_cache(2)  # The shard in training, and the held-out one.
    def loaded(shard: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        return tuple(dask.compute(*lazy_arrays(np.array(shard))))

    def read(shard: np.ndarray, rows: np.ndarray) -> list[Batch]:
        arrays = loaded(tuple(shard.tolist()))
        can_share_a_call = needs.batched and cases.points is None
        size = (engine.batch_size or len(rows)) if can_share_a_call else 1
        batches = []
        for first in range(0, len(rows), size):
            part = rows[first : first + size]
            in_shard = np.searchsorted(shard, part)
            own_arrays = [array[in_shard] for array in arrays]
            batches.append(_batch(engine, cases.take(part), own_arrays, first_leads))
        return batches

    names = [array.name for array in lazy_arrays(shards[0])]
    return TrainingSet(read, shards, held_out, len(first_leads), tokenize(names, engine.token))


def _case_bytes(cases: Cases, steps: int) -> int:
    needs, layout = cases.needs, cases.layout
    at_start = needs.history * layout.row_bytes(needs.inputs) + layout.row_bytes(needs.static)
    each_step = layout.row_bytes([*needs.outputs, *forcing_to_read(needs)])
    return at_start + steps * each_step


def _batch(engine: Engine, cases: Cases, arrays: list[np.ndarray], first_leads: list[int]) -> Batch:
    needs, device = cases.needs, engine.runner.device
    points = None if cases.points is None else int(cases.points[0])  # A mesh has its own number.
    stepper = engine.stepper.on_mesh(points)
    truth, initial_array, static_array, *forcing_arrays = (x[..., :points] for x in arrays)

    initial = engine.filled(initial_array, needs.inputs, labels=cases.labels).to(device)
    static = engine.filled(static_array, needs.static, labels=cases.labels).to(device)
    forcing = [
        engine.filled(array, forcing_to_read(needs), labels=cases.labels).to(device)
        for array in forcing_arrays
    ]

    def predict(model: nn.Module, copies: int, calls: int) -> Tensor:
        """A rollout that gradients can pass through."""
        rows = np.tile(np.arange(len(cases)), copies)
        fields = initial[rows]
        memory: dict[str, Any] = {}
        outputs = []
        for call in range(calls):
            case_times = cases.times(first_leads[call])
            times = None if case_times is None else case_times[rows]
            inputs = stepper.inputs(fields, static[rows], forcing[call][rows], times, call, memory)
            output = stepper.predict(model, inputs)[:, : len(stepper.channels)]
            fields, output = stepper.advanced(fields, output)
            outputs.append(output)
        return torch.cat(outputs, dim=2)

    points_of_one_lead = len(stepper.area) // stepper.leads
    area = torch.tensor(stepper.area[:points_of_one_lead], dtype=torch.float32)
    return Batch(predict, torch.tensor(truth).transpose(1, 2).to(device), area.to(device))
