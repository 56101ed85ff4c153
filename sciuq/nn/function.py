"""Makes a module of a function on NumPy arrays, so that the rest of sciuq need know only modules."""

import inspect
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sciuq.nn.session_call import run_session
from sciuq.nn.sessions import is_session
from sciuq.nn.upstream import tree_leaves, tree_map, tree_map_only

_one_call = threading.RLock()
"""A function may reuse a buffer. JAX, ONNX Runtime and BLAS bring threads of their own."""


class ArrayFunction(nn.Module):
    """Given tensors, it hands the function copies as NumPy arrays, and returns tensors.

    Given none, it is the function. The function's own attributes and methods show through.

    Args:
        function: Any callable, or an ONNX Runtime session.
    """

    anchor: Tensor

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function
        # It has no weights, by which its device would be known.
        self.register_buffer("anchor", torch.empty(0), persistent=False)
        self.eval()

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or "function" not in vars(self):
                raise
        member = getattr(self.function, name)
        return partial(_on_arrays, member) if inspect.ismethod(member) else member

    def __deepcopy__(self, memo: object) -> "ArrayFunction":
        """A copy for another device shares the function, which may hold what cannot be copied."""
        return ArrayFunction(self.function).to(self.anchor.device)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        own = self.function
        return _on_arrays(partial(run_session, own) if is_session(own) else own, *args, **kwargs)


def model_name(model: nn.Module) -> str:
    """That of its class, or of the function that it stands for."""
    if not isinstance(model, ArrayFunction):
        return type(model).__name__
    return str(getattr(model.function, "__name__", type(model.function).__name__))


def as_tensors(tree: Any, device: torch.device | None = None) -> Any:
    """With a tensor of its own for each array of numbers in it, whether NumPy's or JAX's."""

    def converted(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) or not hasattr(leaf, "__array__"):
            return leaf
        if isinstance(leaf, np.ma.MaskedArray) and leaf.dtype.kind == "f":
            leaf = leaf.filled(np.nan)
        array = np.asarray(leaf)
        if array.dtype.kind not in "biufc" and not np.can_cast(array.dtype, np.float32):
            return leaf
        # JAX's bfloat16 is no type of NumPy's own, and PyTorch takes none such.
        dtype = array.dtype.newbyteorder("=") if array.dtype.isbuiltin != 2 else np.float32
        return torch.from_numpy(np.array(array, dtype, order="C")).to(device)

    return tree_map(converted, tree)


def as_arrays(tree: Any) -> Any:
    """With a NumPy array of its own for each tensor in it."""

    def converted(tensor: Tensor) -> np.ndarray:
        dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
        own = tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
        return own.numpy()

    return tree_map_only(Tensor, converted, tree)


def has_tensors(tree: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in tree_leaves(tree))


def _on_arrays(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    first = next((x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)), None)
    if first is None:
        return function(*args, **kwargs)
    args, kwargs = as_arrays((args, kwargs))
    with _one_call:
        try:
            return as_tensors(function(*args, **kwargs), first.device)
        except (TypeError, AttributeError) as error:
            error.add_note(
                "A model that is no torch.nn.Module is given NumPy arrays. If this one needs "
                "tensors, wrap its module instead."
            )
            raise
