"""Makes a module of whatever `wrap` is given."""

import inspect
from typing import Any

from torch import nn

from sciuq.adapters.earth2studio import let_checkpoints_pickle
from sciuq.nn import ArrayFunction, is_session, let_sessions_pickle, session_digest, uncompiled


def as_module(model: Any) -> nn.Module:
    let_sessions_pickle()
    let_checkpoints_pickle()
    if isinstance(model, nn.Module):
        return uncompiled(model)
    if is_session(model):
        session_digest(model)  # Now, before its files can change.
        return ArrayFunction(model)
    if isinstance(model, type):
        raise TypeError(f"wrap takes a model, not the class {model.__name__}. Make one first.")
    if _needs_tensors(model):
        raise TypeError(
            f"{model.__name__} needs tensors, and only a torch.nn.Module is given those. Wrap the "
            "module itself, or one whose forward calls this."
        )
    if not callable(model):
        raise TypeError(
            "wrap takes a torch.nn.Module, a function of NumPy arrays or an "
            f"onnxruntime.InferenceSession, not a {type(model).__name__}. Load the model, and wrap "
            "it or the method that predicts."
        )
    return ArrayFunction(model)


def _needs_tensors(function: Any) -> bool:
    """Whether it is one of PyTorch's own functions, or a module's ``forward``."""
    if not inspect.isroutine(function):
        return False
    owner = getattr(function, "__self__", None)
    is_forward = isinstance(owner, nn.Module) and function == owner.forward
    return is_forward or str(getattr(function, "__module__", "")).partition(".")[0] == "torch"
