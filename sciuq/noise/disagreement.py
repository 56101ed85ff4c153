"""Reads how far the values disagree in a model's attention, and its evidence where it has any."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import redispatch_function

from sciuq.nn import (
    FlashCall,
    Unfollowed,
    flex,
    flex_through,
    is_flex,
    levy_attention,
    log_doubt,
    with_disagreement,
)
from sciuq.noise.intercept import FUSED
from sciuq.noise.layers import Recorder
from sciuq.noise.softmax import COPIES, PRODUCTS, SOFTMAX, SoftmaxTracker

HEADS = 4
"""A layer's heads are averaged in so many groups."""
EVIDENCE = "#evidence"
"""Ends the name of a reading of evidence. Any other is of disagreement."""
_RELATIVE_FLOOR = 1e-3
"""The share of the mean disagreement that is added to each query's, before the logarithm."""
_ABSOLUTE_FLOOR = 1e-12
"""Is added too, for a head in which no query has any."""


class AttentionRecorder(Recorder):
    """Records attention statistics, on this thread alone, and with no change to the result but its rounding.

    Args:
        rows: How many cases the call holds. With ``None``, each row of an attention is kept apart.
    """

    def __init__(self, rows: int | None, sites: Sequence[str]) -> None:
        super().__init__(sites)
        self.statistics: dict[str, np.ndarray] = {}
        """By name, ``(row, group of heads, query)``: logarithms that rise with the doubt."""
        self._rows = rows
        self._softmaxes = SoftmaxTracker()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.multi_head_attention_forward:
            with self:
                return redispatch_function(func, types, args, kwargs)
        if func in FUSED:
            name = self._next_name()
            if self._wants(name):
                result, disagreement = with_disagreement(*args, **kwargs)
                self._keep(name, _log(disagreement))
                return result
        if func is flex or is_flex(func):
            name = self._next_name()
            if self._wants(name):
                return self._in_tiles(name, lambda attend: flex_through(attend, True, *args))
            return flex(*args)
        with suppress(Unfollowed):
            if flash := FlashCall.of(func, args, kwargs):
                name = self._next_name()
                # Padded sequences have no place on the grid.
                if self._wants(name) and not flash.is_ragged():
                    self._in_tiles(name, lambda attend: flash.through(attend, True))
        if func in PRODUCTS and args:
            self._softmaxes.product(func, args, self._written_out)
        result = func(*args, **kwargs)
        if func is levy_attention:
            name = self._next_name()
            self._keep(name, _log(result.disagreement))
            self._keep(name + EVIDENCE, log_doubt(result.evidence.log()))
        elif func in SOFTMAX:
            self._softmaxes.softmax(result, args, kwargs)
        elif func in COPIES and args:
            self._softmaxes.copied(result, args[0])
        return result

    def _in_tiles(self, name: str, run: Callable[[Callable[..., Tensor]], Any]) -> Any:
        """Records an attention that ``run`` makes of fused calls, each for the next few queries."""
        tiles = []

        def attend(*args: Any, **kwargs: Any) -> Tensor:
            result, disagreement = with_disagreement(*args, **kwargs)
            tiles.append(disagreement)
            return result

        result = run(attend)
        self._keep(name, _log(torch.cat(tiles, -1)))
        return result

    def _written_out(self, weights: Tensor, values: Callable[[], Tensor]) -> Tensor:
        """Records a softmax that the model multiplies out itself, and leaves it as it is."""
        name = self._next_name()
        if self._wants(name):
            with torch.autocast(weights.device.type, enabled=False):
                self._keep(name, _log(_disagreement(weights.float(), values().float())))
        return weights

    def _keep(self, name: str, x: Tensor) -> None:
        """From ``(row or row × window, [head], query)``."""
        x = torch.atleast_2d(x.detach().float())
        rows = self._rows or len(x)
        if not (self._wants(name) and x.numel() and len(x) % rows == 0):
            return
        heads = math.prod(x.shape[1:-1]) if x.ndim > 2 else len(x) // rows
        x = x.reshape(rows, -1, heads, x.shape[-1]).mean(1)  # Over a row's windows.
        by_group = F.adaptive_avg_pool1d(x.mT, HEADS).mT
        self.statistics[name] = by_group.cpu().numpy()


def _disagreement(weights: Tensor, values: Tensor) -> Tensor:
    """Each query's ``E‖v‖² − ‖Ev‖²``, under its weights."""
    centred = values - values.mean(-2, keepdim=True)
    mean = weights @ centred
    squares: Tensor = torch.linalg.vecdot(centred, centred)
    square_of_mean: Tensor = torch.linalg.vecdot(mean, mean)
    mean_square = (weights @ squares[..., None])[..., 0]
    return mean_square - square_of_mean


def _log(disagreement: Tensor) -> Tensor:
    """With a floor, since a query that attends to one key alone has none."""
    x = disagreement.float().clamp_min(0)
    return torch.log(x + _RELATIVE_FLOOR * x.mean(-1, keepdim=True) + _ABSOLUTE_FLOOR)
