"""Records the teacher's Gaussian transitions.

A step runs from one attention residual to the next: the previous MLP, then this attention. The last
one takes in the last MLP too. Blocks that stay in the student are cut at their ends instead.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sciuq.distillation.stack import Stack
from sciuq.distillation.training_set import Batch
from sciuq.distillation.twin import first_tensor, twin_of
from sciuq.noise import (
    EVERY_LAYER,
    EVIDENCE,
    Attention,
    AttentionRecorder,
    Draws,
    Interceptor,
    overloads,
)

_SUMS = overloads("add", "add_", "__add__", "__radd__", "__iadd__")
_PROBES = 4


class Transition(NamedTuple):
    """Each is ``(row, token, width)``, or broadcasts to that."""

    before: Tensor
    mean: Tensor
    variance: Tensor


class Teacher:
    """Its variance is that of sampled attention: each token's disagreement, in closed form, over ν.

    What lies between the attention and the cut scales that, channel by channel. Those gains are
    measured once, by sampling, in the first call of `transitions`.
    """

    def __init__(self, model: nn.Module, stack: Stack, nu: float) -> None:
        self.model, self._stack, self._noise = twin_of(model), stack, Attention(nu, coherent=False)
        self._recording = twin_of(model)
        self._gains: dict[int, Tensor] = {}
        self._seen: list[Transition] = []
        for step, path in enumerate(stack.paths):
            block = self._recording.get_submodule(path)
            block.forward = partial(self._record, step, block.forward)

    @torch.no_grad()
    def transitions(self, batch: Batch) -> list[Transition]:
        """Those of the first model call."""
        self._seen = []
        batch.predict(self._recording, 1, 1)
        return self._seen

    def _record(self, step: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        stack, x = self._stack, first_tensor((args, kwargs))
        assert x is not None
        form, given = stack.forms[step], x.clone()
        at_end = stack.obstacle is not None or step == len(stack.paths) - 1

        def call() -> tuple[Any, Tensor, AttentionRecorder]:
            x.copy_(given)  # A block may add to its input in place.
            with _Cutter(x) as cutter:
                result = forward(*args, **kwargs)
            cut = first_tensor(result) if at_end or cutter.cut is None else cutter.cut
            assert cut is not None
            return result, form.flat(cut).to(torch.float32, copy=True), cutter

        drawn = []
        for member in range(0 if step in self._gains else _PROBES):
            with Interceptor([self._noise], Draws(0, [str(step)], [member]), {}, {}):
                drawn.append(call()[1])
        result, mean, cutter = call()
        disagreement = _by_token(cutter, mean)
        if drawn:
            squares = (torch.stack(drawn) - mean).square().mean((0, 1, 2))
            floor = 1e-6 * (mean - form.flat(given)).square().mean() + 1e-30
            self._gains[step] = (squares + floor) / disagreement.mean()
        chained = self._seen and stack.obstacle is None
        before = self._seen[-1].mean if chained else form.flat(given).float()
        self._seen.append(Transition(before, mean, disagreement * self._gains[step]))
        return result


class _Cutter(AttentionRecorder):
    """Also keeps the first sum of a block's input with something, once the block has attended."""

    def __init__(self, tokens: Tensor) -> None:
        super().__init__(None, EVERY_LAYER)
        self._tokens, self.cut = tokens, None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        residual = func in _SUMS and any(x is self._tokens for x in args)
        if residual and self.statistics and self.cut is None and result.shape == self._tokens.shape:
            self.cut = result.clone()
        return result


def _by_token(listener: AttentionRecorder, like: Tensor) -> Tensor:
    """The mean over heads: for each token if the queries are the tokens, and else over all."""
    first = next(x for name, x in listener.statistics.items() if not name.endswith(EVIDENCE))
    values = torch.from_numpy(np.exp(first).mean(1)).to(like)
    return values[..., None] if values.shape == like.shape[:2] else values.mean()
