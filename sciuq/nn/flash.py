"""The operators of flash-attn and xformers, written out so that their attention can be replaced.

All take ``(batch, token, head, width)``, or sequences that are packed along the tokens.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sciuq.nn.scored import Attend, attend_scored
from sciuq.nn.upstream import arguments_by_name, operator_name

_OPERATORS = frozenset(
    {
        "flash_attn::_flash_attn_forward",
        "flash_attn::_flash_attn_varlen_forward",
        "flash_attn_3::_flash_attn_forward",
        # What xformers chooses among on NVIDIA's GPUs. It has since moved them into mslk.
        "xformers_flash::flash_fwd",
        "xformers_flash3::flash_fwd",
        "mslk_flash::flash_fwd",
        "mslk_flash3::flash_fwd",
        "aten::_efficient_attention_forward",
        "aten::_flash_attention_forward",
    }
)
_ATTENTION = re.compile(r"(?!aten::).*(attention|attn|flash|fmha)", re.IGNORECASE)
_ALIASES = {
    "query": "q",
    "key": "k",
    "value": "v",
    "softmax_scale": "scale",
    "is_causal": "causal",
    "window_size_left": "window_left",
    "window_size_right": "window_right",
    "cum_seq_q": "cu_seqlens_q",
    "cum_seq_k": "cu_seqlens_k",
    "p": "dropout_p",
}
_TENSORS = {"q", "k", "v", "bias", "alibi_slopes", "cu_seqlens_q", "cu_seqlens_k"}
"""Any other, such as the page table of a cache, changes the result in a way that is not followed."""
_UNFOLLOWED = ("dropout_p", "attention_chunk")
_FROM_TOP_LEFT = 1
"""A ``custom_mask_type``. Every other causal mask ends at the last query and the last key."""


class Unfollowed(Exception):
    """An attention operator, or an argument of one, that sciuq cannot write out. It names that."""


@dataclass(frozen=True)
class FlashCall:
    """One call's arguments, by flash-attn's names, but for those that are ``None``."""

    given: dict[str, Any]

    @classmethod
    def of(cls, func: Any, args: Any, kwargs: dict[str, Any]) -> "FlashCall | None":
        """``None`` unless the function is an attention operator.

        Raises:
            Unfollowed: It is one, but is not known.
        """
        name = operator_name(func)
        if name not in _OPERATORS:
            if name and _ATTENTION.match(name):
                raise Unfollowed(name)
            return None
        named = arguments_by_name(func, args, kwargs)
        given = {_ALIASES.get(key, key): x for key, x in named.items() if x is not None}
        for key, x in given.items():
            if key not in _TENSORS if isinstance(x, Tensor) else key in _UNFOLLOWED and x:
                raise Unfollowed(f"{name} with {key}")
        return cls(given)

    def is_ragged(self) -> bool:
        """Whether it packs sequences of differing lengths."""
        return any(len(set(self._lengths(side))) > 1 for side in "qk")

    def through(self, attend: Attend, tiled: bool) -> Tensor:
        """The operator's first result, from ``attend``. It is ``(batch, token, head, width)``, or packed."""
        given, ragged = self.given, self.is_ragged()
        q, k, v = (
            self._batched(x, side).transpose(1, 2) for x, side in zip("qkv", "qkk", strict=True)
        )
        scale = given.get("scale", q.shape[-1] ** -0.5)
        left, right = self._window()
        causal = (left, right) == (math.inf, 0) and q.shape[2] == k.shape[2]
        changed = given.get("softcap") or given.keys() & {"bias", "alibi_slopes"}
        if ragged or changed or not (causal or left == right == math.inf):
            out = attend_scored(attend, q, k, v, scale, self._modified, tiled)
        else:
            out = attend(q, k, v, is_causal=causal, scale=scale, enable_gqa=True)
        out = out.transpose(1, 2)
        if ragged:
            return torch.cat(
                [x[:length] for x, length in zip(out, self._lengths("q"), strict=True)]
            )
        return out

    def _lengths(self, side: str) -> list[int]:
        """Of each sequence's queries or keys."""
        x, starts = self.given[side], self.given.get(f"cu_seqlens_{side}")
        return [x.shape[1]] * len(x) if starts is None else list(starts.diff().tolist())

    def _batched(self, name: str, side: str) -> Tensor:
        """With a row for each sequence, padded to the longest."""
        x: Tensor = self.given[name]
        if f"cu_seqlens_{side}" not in self.given:
            return x
        lengths = self._lengths(side)
        parts = x.flatten(0, -3)[: sum(lengths)].split(lengths)
        return torch.nn.utils.rnn.pad_sequence(list(parts), batch_first=True)

    def _window(self) -> tuple[float, float]:
        """How many keys a query sees before its own, and after it."""
        given = self.given
        left = given.get("window_left", given.get("window_size", 0) - 1)
        causal = given.get("causal") or given.get("custom_mask_type")
        right = 0 if causal else given.get("window_right", -1)
        return (math.inf if left < 0 else left), (math.inf if right < 0 else right)

    def _modified(self, scores: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
        given, (left, right) = self.given, self._window()
        of_q, of_k = (queries.new_tensor(self._lengths(x)).view(-1, 1, 1, 1) for x in "qk")
        shift = 0 if given.get("custom_mask_type") == _FROM_TOP_LEFT else of_k - of_q
        ahead = keys - (queries[:, None] + shift)
        if cap := given.get("softcap"):
            scores = cap * torch.tanh(scores / cap)
        if "alibi_slopes" in given:
            scores = scores - given["alibi_slopes"][..., None, None] * ahead.abs()
        if "bias" in given:
            scores = scores + given["bias"][..., queries, :]
        return torch.where((keys < of_k) & (-left <= ahead) & (ahead <= right), scores, -math.inf)
