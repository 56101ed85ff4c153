"""Lévy attention as a trainable layer."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sciuq.nn.levy import LevyOutput, Measure, levy_attention, sample_levy_attention
from sciuq.nn.upstream import avoid_fast_path


class LevyAttention(nn.MultiheadAttention):
    """Takes the place of ``nn.MultiheadAttention``, with the same weights, call and masks.

    A call gives the mean. `read` gives the evidence, the disagreement and σ with it, and `sample` a
    draw. All three also take each key's ``positions`` and ``channels``, ``(keys,)`` or
    ``(batch, keys)`` whatever ``batch_first`` is. See `levy_attention`.

    Args:
        embed_dim: The width of the queries and of the output. It, ``num_heads`` and the arguments that
            are not listed here are as in ``torch.nn.MultiheadAttention``.
        dropout: In training, the share of each case's keys that is hidden.
        tau: The rate of atoms. To learn it, assign an ``nn.Parameter`` to the attribute.
        bandwidth: The mollifier's, in the units of ``positions``. It can be learnt likewise.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        tau: float = 1.0,
        bandwidth: float = 0.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            embed_dim,
            num_heads,
            dropout,
            bias,
            kdim=kdim,
            vdim=vdim,
            batch_first=batch_first,
            device=device,
            dtype=dtype,
        )
        self.tau: float | Tensor = tau
        self.bandwidth: float | Tensor = bandwidth
        avoid_fast_path(self)

    def extra_repr(self) -> str:
        return f"tau={self.tau}, bandwidth={self.bandwidth}"

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        *,
        positions: Tensor | None = None,
        channels: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Gives the expectation of a draw, as ``torch.nn.MultiheadAttention`` gives its output.

        Returns:
            The output and, with ``need_weights``, each key's share of the evidence.
        """
        if query.is_nested:  # As an encoder gives it, if this layer was put into one.
            return self._nested_self_attention(query), None
        given = self._heads(query, key, value, key_padding_mask, attn_mask)
        mean = levy_attention(*given, is_causal, **self._options(positions, channels)).mean
        if not need_weights:
            return self._joined(mean, query), None
        weights = Measure(*given, is_causal, 1.0, None, None, 0.0).weights
        weights = weights.mean(1) if average_attn_weights else weights
        return self._joined(mean, query), weights if query.ndim == 3 else weights[0]

    def read(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        attn_mask: Tensor | None = None,
        is_causal: bool = False,
        *,
        positions: Tensor | None = None,
        channels: Tensor | None = None,
    ) -> LevyOutput:
        """Gives the output together with its spread, from the same pass.

        Returns:
            The named tuple of `levy_attention`. Its ``mean`` is the layer's output. The rest are
            each head's, as ``([batch], heads, queries)``.
        """
        given = self._heads(query, key, value, key_padding_mask, attn_mask)
        mean, *rest = levy_attention(*given, is_causal, **self._options(positions, channels))
        if query.ndim != 3:
            rest = [x[0] for x in rest]
        return LevyOutput(self._joined(mean, query), *rest)

    def sample(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        attn_mask: Tensor | None = None,
        is_causal: bool = False,
        *,
        positions: Tensor | None = None,
        channels: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Gives the layer's output, with a random draw in each head. ``generator`` seeds that."""
        given = self._heads(query, key, value, key_padding_mask, attn_mask)
        options = self._options(positions, channels)
        drawn = sample_levy_attention(*given, is_causal, **options, generator=generator)
        return self._joined(drawn, query)

    def _nested_self_attention(self, nested: Tensor) -> Tensor:
        """Of cases of several lengths, by way of a padded tensor."""
        lengths = [len(case) for case in nested.unbind()]
        padded = nested.to_padded_tensor(0.0)
        padding = torch.arange(padded.shape[1]) >= torch.tensor(lengths)[:, None]
        mean = self.read(padded, padded, padded, padding.to(padded.device)).mean
        cases = [case[:length] for case, length in zip(mean, lengths, strict=True)]
        return torch.nested.as_nested_tensor(cases)

    def _options(self, positions: Tensor | None, channels: Tensor | None) -> dict[str, Any]:
        return {
            "positions": positions,
            "channels": channels,
            "tau": self.tau,
            "bandwidth": self.bandwidth,
        }

    def _heads(
        self, query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The three as ``(batch, head, token, width)``, and the masks as one bias."""
        apart = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = apart if self.in_proj_weight is None else self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        q = self._projected(query, weights[0], biases[0])
        k = self._projected(key, weights[1], biases[1])
        v = self._projected(value, weights[2], biases[2])
        return q, k, v, self._score_bias(k, padding, mask)

    def _projected(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if x.ndim == 2:
            x = x[None]
        elif not self.batch_first:
            x = x.transpose(0, 1)
        return F.linear(x, weight, bias).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)

    def _score_bias(self, k: Tensor, padding: Tensor | None, mask: Tensor | None) -> Tensor:
        """The padding, the mask and the dropout of keys, as one term to add to the scores."""
        rows, _, keys, _ = k.shape
        total = torch.zeros(1, keys, device=k.device)
        if padding is not None:
            total = total + _as_bias(padding).view(rows, 1, 1, keys)
        if mask is not None:
            total = total + _as_bias(mask if mask.ndim == 2 else mask.unflatten(0, (rows, -1)))
        if self.training and self.dropout:
            kept = F.dropout(torch.ones(rows, 1, 1, keys, device=k.device), self.dropout)
            total = total + kept.log()
        return total

    def _joined(self, heads: Tensor, query: Tensor) -> Tensor:
        """The heads' output projection, laid out as the query is."""
        out: Tensor = self.out_proj(heads.transpose(1, 2).flatten(2))
        if query.ndim == 2:
            return out[0]
        return out if self.batch_first else out.transpose(0, 1)


def _as_bias(mask: Tensor) -> Tensor:
    """In a layer's masks, true means hidden."""
    return torch.where(mask, -math.inf, 0.0) if mask.dtype == torch.bool else mask
