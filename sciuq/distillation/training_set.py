"""What a student learns from, whether it is a Dataset or batches of tensors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from sciuq.data import FEWEST_CASES

_HELD_OUT_SHARE = 0.1
"""The share of the cases, at their end, that is not trained on."""
_MOST_HELD_OUT = 256
"""Of those, so many at most are scored, since each check runs them all."""


class Batch(NamedTuple):
    """Some cases that can share a model call."""

    predict: Callable[[nn.Module, int, int], Any]
    """Takes a model, a number of copies of the cases, and of calls. Rows run by copy, then case."""
    truth: Tensor
    area: Tensor | None = None
    """With fields, which are ``(case, channel, lead, *space)``: each point's share of the area."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The cases to train on, and those that are held out to choose the weights."""

    read: Callable[[np.ndarray, np.ndarray], list[Batch]]
    """From the rows of a shard, and some of those, to their batches."""
    shards: Sequence[np.ndarray]
    """The rows to train on, in parts that fit in memory."""
    held_out: Sequence[np.ndarray]
    """Likewise."""
    calls: int
    """How many model calls a rollout has."""
    token: str
    """Stands for the data."""

    def batches(
        self, rng: np.random.Generator, update: int, batch_size: int, count: int
    ) -> list[Batch]:
        """``count`` random cases. Each shard serves for one pass, at ``batch_size`` an update."""
        updates_per_shard = math.ceil(len(self.shards[0]) / batch_size)
        passes = update // updates_per_shard
        shard = self.shards[passes % len(self.shards)]
        rows = rng.choice(shard, count, replace=count > len(shard))
        return self.read(shard, rows)

    def held_out_batches(self, size: int) -> Iterator[Batch]:
        for shard in self.held_out:
            for rows in _parts(shard, size):
                yield from self.read(shard, rows)


def split(count: int, gap: int, shard_size: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Shards of rows to train on, and to hold out.

    Args:
        gap: How many cases before the held-out ones share times with them, and so are left out.
    """
    first_held_out = count - math.ceil(_HELD_OUT_SHARE * count)
    trained_on = first_held_out - gap
    if trained_on < FEWEST_CASES:
        raise ValueError(
            f"Too few cases to distil: {count} leave {max(0, trained_on)} to train on, and it takes "
            f"{FEWEST_CASES} (thousands are better). Give more data, or fewer steps."
        )
    rng = np.random.default_rng(0)
    training = rng.permutation(trained_on)
    held_out = first_held_out + rng.permutation(count - first_held_out)[:_MOST_HELD_OUT]
    return _shards(training, shard_size), _shards(held_out, shard_size)


def _shards(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [np.sort(part) for part in _parts(rows, size)]


def _parts(rows: np.ndarray, most: int) -> list[np.ndarray]:
    """As few as hold at most so many rows each, and about equal."""
    return np.array_split(rows, math.ceil(len(rows) / most))
