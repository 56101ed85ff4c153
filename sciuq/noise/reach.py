"""Says where noise could not reach, and why."""

import inspect
import re
from collections.abc import Iterable, Mapping

import torch
from torch import nn

from sciuq.exceptions import FallbackWarning, warn
from sciuq.nn import ArrayFunction, model_name
from sciuq.noise.mode import own_members
from sciuq.noise.quadrature import Quadrature
from sciuq.noise.source import Noise, Site
from sciuq.noise.weights import Weights, weight_matrices

_FUSED_ENTRIES = re.compile(r"flash_attn_\w*(func|kvcache)|memory_efficient_attention\w*")
_OUTER = "noise.Initial or noise.Residual"


class Unreached(ValueError):
    """A noise source found nowhere to act."""

    obstacle: str | None = None
    """What hides the model's attention from sciuq, if it is not that it has none."""

    def explain(self, instead: str) -> None:
        """Warns, where sciuq is about to use other noise than the model would suggest."""
        if self.obstacle:
            warn(
                f"The model's attention cannot be sampled: {self.obstacle}. sciuq uses {instead} "
                "instead.",
                FallbackWarning,
            )


def unreached(source: Noise, model: nn.Module, unfollowed: Mapping[str, str]) -> Unreached:
    """The error for a source that found no site, with the likeliest cause and its cure.

    Args:
        unfollowed: By a module's path, an attention operator that was seen but not sampled.
    """
    obstacle = None
    other = "noise.Weights" if weight_matrices(model) else _OUTER
    if isinstance(model, ArrayFunction):
        cause = (
            f"{model_name(model)} is no torch.nn.Module, so sciuq sees only its input and its "
            f"output. Use {_OUTER}"
        )
    elif any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        obstacle = "TorchScript hides its operations and weights"
        cause = f"{obstacle}. Wrap the model from before it was scripted"
    elif isinstance(source, Weights) and not weight_matrices(model):
        cause = f"it has no weights in PyTorch. Use {_OUTER}"
    elif isinstance(source, Weights):
        paths = ", ".join(list(weight_matrices(model))[:8])
        cause = f"it used no weight that matches. Name layers among its weights ({paths})"
    elif isinstance(source, Quadrature):
        cause = f"it has no spectral convolution and no neighbour integral. Use {other}"
    elif source.accepts(Site("attention")):
        obstacle = hidden_attention(model, (), unfollowed)
        plain = (
            "it called no scaled_dot_product_attention, no nn.MultiheadAttention, no other fused "
            "attention and no softmax that multiplies values"
        )
        cause = f"{obstacle or plain}. Use {other}"
    else:
        cause = "it accepted none of those that were met. Check its accepts method"
    error = Unreached(
        f"{source} reaches no site in the model: {cause}, or leave noise out to have it chosen."
    )
    error.obstacle = obstacle if source.accepts(Site("attention")) else None
    return error


def hidden_attention(
    model: nn.Module, sites: Iterable[Site], unfollowed: Mapping[str, str]
) -> str | None:
    """Describes the modules that attend, by their operators, their code or their name, but showed none."""
    seen = [f"{site.path}." for site in sites if site.kind == "attention"]

    def attended(path: str) -> bool:
        if not path:
            return bool(seen)
        # A layer may lend its weights to a parent that does the attending.
        return any(site.startswith(f"{path}.") or path.startswith(site) for site in seen)

    hidden = {}
    for path, module in model.named_modules():
        kind = type(module)
        if path in unfollowed:
            hidden[path] = f"calls {unfollowed[path]}, which sciuq cannot sample"
        elif attended(path):
            continue
        elif entry := _fused_entry(kind):
            hidden[path] = (
                f"calls {entry}, in a version or on a device whose kernel sciuq cannot see"
            )
        elif kind.__name__.endswith(("Attention", "Attn")):
            hidden[path] = (
                "made no attention call that sciuq can see, as happens with a kernel of its own, or "
                "one that xformers or flash_attn calls past torch.ops"
            )
    if not hidden:
        return None
    path = next((path for path in unfollowed if path in hidden), next(iter(hidden)))
    more = f" and {len(hidden) - 1} more" if len(hidden) > 1 else ""
    return (
        f"{type(model.get_submodule(path)).__name__} at {path or 'the model'}{more} {hidden[path]}"
    )


def _fused_entry(kind: type) -> str | None:
    """A function of flash-attn or xformers that the class's methods name."""
    methods = filter(inspect.isfunction, own_members(kind))
    names = (name for method in methods for name in inspect.unwrap(method).__code__.co_names)
    return next(filter(_FUSED_ENTRIES.fullmatch, names), None)
