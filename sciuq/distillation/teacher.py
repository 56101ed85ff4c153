"""Records the teacher's Gaussian transitions (Dao et al., arXiv:2602.08920).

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
from sciuq.stats import nonzero

_SUMS = overloads("add", "add_", "__add__", "__radd__", "__iadd__")

_GAIN_DRAWS = 4
"""The draws of sampled attention from which a step's gains are measured."""
_VARIANCE_FLOOR = 1e-6
"""The least variance of a channel, as a share of the mean square of the block's change."""


class Transition(NamedTuple):
    """From ``before`` to ``N(mean, variance)``. Each is ``(row, token, width)``, or broadcasts."""

    before: Tensor
    mean: Tensor
    variance: Tensor


class _BlockRun(NamedTuple):
    result: Any
    """What the block returned."""
    tokens: Tensor
    """At the cut, ``(row, token, width)``."""
    statistics: dict[str, np.ndarray]
    """Of its attention."""


class Teacher:
    """Its variance is that of sampled attention: ``disagreement(token) · gain(channel)``.

    The disagreement is in closed form. The gains stand for ``1 / ν`` and for what lies between the
    attention and the cut. They are measured once, by sampling, in the first call of `transitions`.
    """

    def __init__(self, model: nn.Module, stack: Stack, nu: float) -> None:
        self.model = twin_of(model)
        self._stack = stack
        self._noise = Attention(nu, coherent=False)
        self._gains: dict[int, Tensor] = {}
        self._transitions: list[Transition] = []
        self._recording_model = twin_of(model)
        for step, path in enumerate(stack.paths):
            block = self._recording_model.get_submodule(path)
            block.forward = partial(self._record, step, block.forward)

    @torch.no_grad()
    def transitions(self, batch: Batch) -> list[Transition]:
        """Those of the first model call."""
        self._transitions = []
        batch.predict(self._recording_model, 1, 1)
        return self._transitions

    def _record(self, step: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Stands in for a block's ``forward``, and notes its transition."""
        tokens = first_tensor((args, kwargs))
        assert tokens is not None
        form = self._stack.forms[step]
        given = tokens.clone()
        blocks_stay = self._stack.obstacle is not None
        cut_at_end = blocks_stay or step == len(self._stack.paths) - 1

        def run_block() -> _BlockRun:
            tokens.copy_(given)  # A block may add to its input in place.
            with _ResidualRecorder(tokens) as recorder:
                result = forward(*args, **kwargs)
            cut = recorder.after_attention
            if cut_at_end or cut is None:
                cut = first_tensor(result)
            assert cut is not None
            return _BlockRun(
                result, form.flat(cut).to(torch.float32, copy=True), recorder.statistics
            )

        # The control run comes last, since the model goes on with what that leaves in place.
        sampled = None if step in self._gains else self._sampled(step, run_block)
        control = run_block()
        mean = control.tokens
        disagreement = _disagreement(control.statistics, mean)
        if sampled is not None:
            variance = (sampled - mean).square().mean((0, 1, 2))
            floor = nonzero(_VARIANCE_FLOOR * (mean - form.flat(given)).square().mean())
            self._gains[step] = (variance + floor) / disagreement.mean()

        if self._transitions and not blocks_stay:
            before = self._transitions[-1].mean
        else:
            before = form.flat(given).float()
        self._transitions.append(Transition(before, mean, disagreement * self._gains[step]))
        return control.result

    def _sampled(self, step: int, run_block: Callable[[], _BlockRun]) -> Tensor:
        """The tokens at the cut under sampled attention, ``(draw, row, token, width)``."""
        drawn = []
        for member in range(_GAIN_DRAWS):
            with Interceptor([self._noise], Draws(0, [str(step)], [member]), {}, {}):
                drawn.append(run_block().tokens)
        return torch.stack(drawn)


class _ResidualRecorder(AttentionRecorder):
    """Also keeps the first sum of a block's input with something, once the block has attended."""

    def __init__(self, tokens: Tensor) -> None:
        super().__init__(None, EVERY_LAYER)
        self._tokens = tokens
        self.after_attention: Tensor | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        is_awaited = bool(self.statistics) and self.after_attention is None
        is_residual = func in _SUMS and any(x is self._tokens for x in args)
        if is_awaited and is_residual and result.shape == self._tokens.shape:
            self.after_attention = result.clone()
        return result


def _disagreement(statistics: dict[str, np.ndarray], tokens: Tensor) -> Tensor:
    """That of a block's first attention, as the mean over its heads.

    It is each token's own if the queries are the tokens, and else the mean over all.
    """
    logarithms = next(x for name, x in statistics.items() if not name.endswith(EVIDENCE))
    by_query = torch.from_numpy(np.exp(logarithms).mean(1)).to(tokens)
    if by_query.shape == tokens.shape[:2]:
        return by_query[..., None]
    return by_query.mean()
