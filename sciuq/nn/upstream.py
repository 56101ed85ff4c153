"""The private names of PyTorch and ONNX Runtime that sciuq uses. No other file uses one.

tests/nn/test_torch_upstream.py has a test for each, which says what changed if one fails.
"""

from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only

__all__ = [
    "ATEN_COPIES",
    "ATEN_SOFTMAXES",
    "avoid_fast_path",
    "session_source",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
    "uncompiled",
    "version_of",
]

ATEN_SOFTMAXES = ("_softmax", "_safe_softmax")
ATEN_COPIES = ("_to_copy",)
"""What an exported model calls in place of ``softmax`` and of ``Tensor.to``."""


def avoid_fast_path(attention: nn.MultiheadAttention) -> None:
    """Makes an encoder layer call this module, rather than run a softmax on its weights."""
    attention._qkv_same_embed_dim = False


def uncompiled(model: nn.Module) -> nn.Module:
    """The module inside ``torch.compile``'s wrapper, which would hide its operations."""
    return dict(model.named_children()).get("_orig_mod", model)


def version_of(tensor: Tensor) -> int:
    """How often it has been changed in place. A tensor made in inference mode keeps no count."""
    return 0 if tensor.is_inference() else tensor._version


def session_source(session: Any) -> str | bytes:
    """The path or the bytes that an ONNX Runtime session was made from."""
    source: str | bytes = session._model_path or session._model_bytes
    return source
