"""Says where noise could not reach, and why."""

from collections.abc import Iterable

import torch
from torch import nn

from sciuq.exceptions import FallbackWarning, warn
from sciuq.nn import ArrayFunction, model_name
from sciuq.noise.quadrature import Quadrature
from sciuq.noise.source import Noise, Site
from sciuq.noise.weights import Weights, weight_matrices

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


def unreached(source: Noise, model: nn.Module) -> Unreached:
    """The error for a source that found no site, with the likeliest cause and its cure."""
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
        obstacle = hidden_attention(model, ())
        plain = (
            "it called no scaled_dot_product_attention, no nn.MultiheadAttention and no softmax "
            "that multiplies values"
        )
        cause = f"{obstacle or plain}. Use {other}"
    else:
        cause = "it accepted none of those that were met. Check its accepts method"
    error = Unreached(
        f"{source} reaches no site in the model: {cause}, or leave noise out to have it chosen."
    )
    error.obstacle = obstacle if source.accepts(Site("attention")) else None
    return error


def hidden_attention(model: nn.Module, sites: Iterable[Site]) -> str | None:
    """Describes the modules that are named for attention, but showed none."""
    seen = [f"{site.path}." for site in sites if site.kind == "attention"]

    def attended(path: str) -> bool:
        if not path:
            return bool(seen)
        # A layer may lend its weights to a parent that does the attending.
        return any(site.startswith(f"{path}.") or path.startswith(site) for site in seen)

    hidden = {
        path or "the model": type(module).__name__
        for path, module in model.named_modules()
        if type(module).__name__.endswith(("Attention", "Attn")) and not attended(path)
    }
    if not hidden:
        return None
    path, kind = next(iter(hidden.items()))
    more = f" and {len(hidden) - 1} more" if len(hidden) > 1 else ""
    return (
        f"{kind} at {path}{more} made no attention call that sciuq can see, as happens with "
        "third-party fused kernels (xformers, flash_attn, flex_attention)"
    )
