"""Calls a frozen model, with noise or without."""

import copy
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import nn

from sciuq.noise._attention import Attention
from sciuq.noise._fields import Initial
from sciuq.noise._intercept import Interceptor
from sciuq.noise._source import Draws, Noise, NotCaseMajor, Site
from sciuq.noise._weights import Weights

T = TypeVar("T")

_FALLBACKS = (Attention(), Weights(), Initial())


class Unreached(ValueError):
    """A noise source found nowhere to act."""


class Runner:
    """One model and its noise, for the length of one job.

    Args:
        noise: The sources; ``None`` takes the first of attention, weight and initial noise that
            can act on the model.
        sites: Receives the sites met, as its keys.
    """

    def __init__(
        self, model: nn.Module, noise: Sequence[Noise] | None, sites: dict[Site, None]
    ) -> None:
        self.model, self.sites = model, sites
        self._choices = [(source,) for source in _FALLBACKS] if noise is None else [tuple(noise)]

    @property
    def noise(self) -> tuple[Noise, ...]:
        return self._choices[0]

    @property
    def device(self) -> torch.device:
        tensors = itertools.chain(self.model.parameters(), self.model.buffers())
        return next((tensor.device for tensor in tensors), torch.device("cpu"))

    def using(self, noise: Sequence[Noise]) -> "Runner":
        return Runner(self.model, noise, self.sites)

    def choosing(self, job: Callable[["Runner"], T]) -> T:
        """Runs ``job`` with the first choice of noise that reaches the model, and keeps to it."""
        *earlier, last = choices = self._choices
        for index, noise in enumerate(earlier):
            try:
                return job(self.using(noise))
            except Unreached:
                self._choices = choices[index + 1 :]
        return job(self.using(last))

    def call(self, forward: Callable[[nn.Module], T], draws: Draws) -> T:
        """``forward(model)``, with the noise that acts inside the model.

        Raises:
            NotCaseMajor: The rows must be run one at a time.
            Unreached: A source had no site.
        """
        inner = [s for s in self.noise if not any(map(s.accepts, (Site("input"), Site("output"))))]
        if not inner:
            with torch.no_grad():
                return forward(self.model)
        if len(draws) > 1 and any(isinstance(source, Weights) for source in inner):
            raise NotCaseMajor  # Cases that shared one draw of the weights would err together.
        modules = {id(module): path for path, module in self.model.named_modules()}
        mode = Interceptor(inner, draws, modules, self._weights(inner))
        with torch.no_grad(), mode:
            result = forward(self.model)
        self.sites.update(dict.fromkeys(mode.sites))
        for source in inner:
            if not any(map(source.accepts, mode.sites)):
                raise Unreached(self._why_unreached(source))
        return result

    def _weights(self, noise: Sequence[Noise]) -> dict[int, str]:
        if not any(isinstance(source, Weights) for source in noise):
            return {}
        return {
            id(weight): path
            for path, weight in weight_matrices(self.model).items()
            if any(source.accepts(Site("weight", path)) for source in noise)
        }

    def _why_unreached(self, source: Noise) -> str:
        if any(isinstance(module, torch.jit.ScriptModule) for module in self.model.modules()):
            cause = "TorchScript hides its operations. Wrap the model from before it was scripted"
        elif isinstance(source, Weights):
            paths = ", ".join(list(weight_matrices(self.model))[:8]) or "none"
            cause = f"it used no weight that matches. Name layers among its weights ({paths})"
        else:
            cause = (
                "it called no scaled_dot_product_attention, no nn.MultiheadAttention and no "
                "softmax that multiplies values. Use noise.Weights"
            )
        return (
            f"{source} reaches no site in the model: {cause}, or leave noise out to have it chosen."
        )


def weight_matrices(model: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that weight noise acts on: not biases and gains, unless there is no other."""
    weights = {
        path: weight
        for path, weight in model.named_parameters()
        if weight.is_floating_point() or weight.is_complex()
    }
    return {path: weight for path, weight in weights.items() if weight.ndim > 1} or weights


def frozen(model: nn.Module) -> nn.Module:
    """The model or, if it is in training mode, a twin in evaluation mode that shares its tensors."""
    if not any(module.training for module in model.modules()):
        return model
    warnings.warn(
        "The model is in training mode, where dropout is random and batch normalisation changes "
        "it, so sciuq runs a copy in evaluation mode. Call model.eval() first.",
        stacklevel=4,
    )
    shared = {id(x): x for x in itertools.chain(model.parameters(), model.buffers())}
    twin = copy.deepcopy(model, shared)
    for module in twin.modules():  # Not eval(), which a model may override to edit its weights.
        module.training = False
    return twin
