"""TrainingSet from the cases of a Dataset, which are read a shard at a time."""

from functools import lru_cache, partial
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


def dataset_training_set(engine: Engine, cases: Cases, steps: int) -> TrainingSet:
    needs, layout, stepper = cases.needs, cases.layout, engine.stepper
    leads = [1 + call * stepper.leads for call in range(stepper.calls(steps))]
    each = needs.history * layout.row_bytes(needs.inputs) + layout.row_bytes(needs.static)
    each += steps * layout.row_bytes([*needs.outputs, *forcing_to_read(needs)])
    gap = 0 if needs.step is None else steps + needs.history - 1
    shards, held_out = split(len(cases), gap, max(1, _SHARD_BYTES // each))

    def lazily(some: Cases) -> list[Any]:
        forcing = (some.forcing(lead, len(some)) for lead in leads)
        return [
            some.truth(steps, len(some)),
            some.initial(len(some)),
            some.static(len(some)),
            *forcing,
        ]

    @lru_cache(2)  # That in training, and the held-out one.
    def loaded(shard: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        return tuple(dask.compute(*lazily(cases.take(np.array(shard)))))

    def read(shard: np.ndarray, rows: np.ndarray) -> list[Batch]:
        arrays = loaded(tuple(shard.tolist()))
        together = needs.batched and cases.points is None
        parts = np.split(
            rows,
            range(size := (engine.batch_size or len(rows)) if together else 1, len(rows), size),
        )
        return [
            _batch(
                engine, cases.take(part), [x[np.searchsorted(shard, part)] for x in arrays], leads
            )
            for part in parts
        ]

    names = [array.name for array in lazily(cases.take(shards[0]))]
    return TrainingSet(read, shards, held_out, len(leads), tokenize(names, engine.token))


def _batch(engine: Engine, cases: Cases, arrays: list[np.ndarray], leads: list[int]) -> Batch:
    needs, device = cases.needs, engine.runner.device
    points = None if cases.points is None else int(cases.points[0])
    truth, *given = (x[..., :points] for x in arrays)
    names = needs.inputs, needs.static, *[forcing_to_read(needs)] * len(leads)
    fill = partial(engine.filled, labels=cases.labels)
    start, static, *forcing = (fill(*pair).to(device) for pair in zip(given, names, strict=True))
    stepper = engine.stepper.on_mesh(points)

    def predict(model: nn.Module, copies: int, calls: int) -> Tensor:
        rows = np.tile(np.arange(len(cases)), copies)
        fields, outputs, memory = start[rows], [], dict[str, Any]()
        for call in range(calls):
            times = None if (when := cases.times(leads[call])) is None else when[rows]
            inputs = stepper.inputs(fields, static[rows], forcing[call][rows], times, call, memory)
            output = stepper.predict(model, inputs)[:, : len(stepper.channels)]
            fields, output = stepper.advanced(fields, output)
            outputs.append(output)
        return torch.cat(outputs, dim=2)

    area = torch.tensor(stepper.area[: len(stepper.area) // stepper.leads], dtype=torch.float32)
    return Batch(predict, torch.tensor(truth).transpose(1, 2).to(device), area.to(device))
