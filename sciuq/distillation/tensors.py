"""A training set from batches of tensors. A DataLoader's cases are read as they are needed."""

from collections.abc import Callable, Iterable, Sized
from typing import Any, TypeAlias

import numpy as np
import torch
from dask.tokenize import tokenize
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from sciuq.distillation.training_set import Batch, TrainingSet, split
from sciuq.inference import Call, gathered
from sciuq.nn import tree_leaves

_Take: TypeAlias = Callable[[np.ndarray], tuple[Call, Tensor]]
"""From the numbers of some cases, to the model's arguments and the truth."""


def tensor_training_set(loader: Iterable[Any], device: torch.device) -> TrainingSet:
    """From any iterable of ``(x, y)``."""
    if isinstance(loader, DataLoader) and _is_indexed(loader):
        count, take = _read_on_demand(loader)
    else:
        count, take = _read_at_once(loader)

    def read(_shard: np.ndarray, rows: np.ndarray) -> list[Batch]:
        call, truth = take(rows)
        call = call.map(lambda x: x.detach().to(device))

        def predict(model: nn.Module, copies: int, _calls: int) -> Any:
            repeated = call.take(np.tile(np.arange(len(rows)), copies))
            return model(*repeated.args, **repeated.kwargs)

        return [Batch(predict, truth.to(device))]

    shards, held_out = split(count, gap=0, shard_size=count)
    # The inputs may be augmented at random, so the targets stand for the data.
    _, targets = take(held_out[0])
    sample = [x.cpu().double().numpy() for x in tree_leaves(targets)]
    return TrainingSet(read, shards, held_out, calls=1, token=tokenize(count, sample))


def _is_indexed(loader: DataLoader[Any]) -> bool:
    """Whether its cases can be read by index, so that a shuffle cannot mix in held-out ones."""
    by_index = isinstance(loader.dataset, Sized) and not isinstance(loader.dataset, IterableDataset)
    repeats_cases = getattr(loader.sampler, "replacement", False)
    return by_index and loader.batch_size is not None and not repeats_cases


def _read_on_demand(loader: DataLoader[Any]) -> tuple[int, _Take]:
    indices = sorted(loader.sampler)

    def take(rows: np.ndarray) -> tuple[Call, Tensor]:
        cases = [loader.dataset[indices[row]] for row in rows]
        call, targets, _ = gathered([loader.collate_fn(cases)])
        return call, targets

    return len(indices), take


def _read_at_once(loader: Iterable[Any]) -> tuple[int, _Take]:
    call, targets, _ = gathered(loader)

    def take(rows: np.ndarray) -> tuple[Call, Tensor]:
        return call.take(rows), targets[rows]

    return len(targets), take
