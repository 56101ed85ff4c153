"""The private names of PyTorch and ONNX Runtime that sciuq uses. No other file uses one.

tests/nn/test_torch_upstream.py has a test for each, which says what changed if one fails.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch._C._functorch import is_batchedtensor as is_under_vmap
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only

__all__ = [
    "ATEN_COPIES",
    "ATEN_SOFTMAXES",
    "FlexMask",
    "arguments_by_name",
    "avoid_fast_path",
    "eager_on_this_thread",
    "flex_mask",
    "indexing_under_vmap",
    "is_flex",
    "is_under_vmap",
    "operator_name",
    "session_source",
    "shallow_copy",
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


def shallow_copy(module: nn.Module) -> Any:
    """An attribute or a buffer that is assigned to it is its own. All else is shared."""
    own = object.__new__(type(module))
    vars(own).update(vars(module), _buffers=dict(module._buffers))
    return own


def version_of(tensor: Tensor) -> int:
    """How often it has been changed in place. A tensor made in inference mode keeps no count."""
    return 0 if tensor.is_inference() else tensor._version


def session_source(session: Any) -> str | bytes:
    """The path or the bytes that an ONNX Runtime session was made from."""
    source: str | bytes = session._model_path or session._model_bytes
    return source


def operator_name(func: object) -> str | None:
    """``namespace::name``, if it is an operator of ``torch.ops``."""
    if isinstance(func, OpOverloadPacket):
        return str(func._qualified_op_name)
    return str(func._schema.name) if isinstance(func, OpOverload) else None


def arguments_by_name(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those of a call of such an operator, with its defaults."""
    declared = getattr(func, "default", func)._schema.arguments
    defaults = {x.name: x.default_value for x in declared}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def is_flex(func: object) -> bool:
    """Whether it is the operator that ``flex_attention`` calls."""
    return isinstance(func, HigherOrderOperator) and func.name() == "flex_attention"


class FlexMask(NamedTuple):
    partial: tuple[Tensor, Tensor]
    """For each row of blocks, how many blocks ``mask_mod`` rules, and their columns."""
    full: tuple[Tensor, Tensor] | None
    """Likewise, of those in which nothing is masked."""
    query_block: int
    key_block: int
    mask_mod: Callable[..., Tensor]


def flex_mask(flat: tuple[Any, ...]) -> FlexMask:
    """From a ``BlockMask``, as that operator gets it."""
    return FlexMask(flat[2:4], None if flat[4] is None else flat[4:6], *flat[-3:])


def indexing_under_vmap() -> AbstractContextManager[Any]:
    """Lets a ``score_mod`` index a tensor by its arguments."""
    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

    return TransformGetItemToIndex()


class _Thread(threading.local):
    eager = False


_thread = _Thread()


class _StanceByThread:
    """The compiler's stance as it was, except on a thread that has asked to be eager."""

    def __init__(self, shared: Any) -> None:
        self.shared = shared

    def __getattr__(self, name: str) -> Any:
        return "force_eager" if name == "stance" and _thread.eager else getattr(self.shared, name)


@contextmanager
def eager_on_this_thread() -> Iterator[None]:
    """``torch.compiler.set_stance("force_eager")`` would act on every thread, and in mid-call."""
    flex = sys.modules.get("torch.nn.attention.flex_attention")
    if flex:  # It advises compiling, which the model may well have done.
        flex._WARNINGS_SHOWN.add("flex_attention_performance")
    if flex or "torch._dynamo" in sys.modules:  # Importing it takes seconds.
        from torch._dynamo import eval_frame

        if not isinstance(eval_frame._stance, _StanceByThread):
            vars(eval_frame)["_stance"] = _StanceByThread(eval_frame._stance)
    before, _thread.eager = _thread.eager, True
    try:
        yield
    finally:
        _thread.eager = before
