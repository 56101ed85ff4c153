"""TrainingSet from batches of tensors. A DataLoader's cases are read as they are needed."""

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
import torch
from dask.tokenize import tokenize
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from sciuq.distillation.training_set import Batch, TrainingSet, split
from sciuq.inference import Call, gathered
from sciuq.nn import tree_leaves


def tensor_training_set(loader: Iterable[Any], device: torch.device) -> TrainingSet:
    if isinstance(loader, DataLoader) and _is_indexed(loader):
        count = len(order := sorted(loader.sampler))

        def take(rows: np.ndarray) -> tuple[Call, Tensor]:
            return gathered([loader.collate_fn([loader.dataset[order[row]] for row in rows])])[:2]
    else:
        whole, targets, _ = gathered(loader)
        count = len(targets)

        def take(rows: np.ndarray) -> tuple[Call, Tensor]:
            return whole.take(rows), targets[rows]

    def read(_: np.ndarray, rows: np.ndarray) -> list[Batch]:
        call, truth = take(rows)
        call = call.map(lambda x: x.detach().to(device))

        def predict(model: nn.Module, copies: int, _: int) -> Any:
            repeated = call.take(np.tile(np.arange(len(rows)), copies))
            return model(*repeated.args, **repeated.kwargs)

        return [Batch(predict, truth.to(device))]

    shards, held_out = split(count, 0, count)
    # The inputs may be augmented at random, so the targets stand for the data.
    sample = [x.cpu().double().numpy() for x in tree_leaves(take(held_out[0])[1])]
    return TrainingSet(read, shards, held_out, 1, tokenize(count, sample))


def _is_indexed(loader: DataLoader[Any]) -> bool:
    """Whether its cases can be read by their places, so that a shuffle cannot mix in held-out ones."""
    by_place = isinstance(loader.dataset, Sized) and not isinstance(loader.dataset, IterableDataset)
    return (
        by_place
        and loader.batch_size is not None
        and not getattr(loader.sampler, "replacement", False)
    )
