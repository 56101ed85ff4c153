"""Injects noise into one model call, on this thread alone, without touching the model.

Hooks and ``functional_call`` both edit the shared module. A function mode does not.
"""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function

from sciuq.noise._softmax import COPIES, PRODUCTS, SOFTMAX, SoftmaxTracker, overloads
from sciuq.noise._source import Draws, Noise, Site

_FUSED = overloads("scaled_dot_product_attention")


class Interceptor(TorchFunctionMode):
    """While entered, offers each attention call and each weight to the noise sources.

    Args:
        modules: The model's module paths, by ``id``.
        weights: The paths of the weights to perturb, by ``id``.
    """

    def __init__(
        self,
        noise: Sequence[Noise],
        draws: Draws,
        modules: Mapping[int, str],
        weights: Mapping[int, str],
    ) -> None:
        super().__init__()
        self.sites: list[Site] = []
        self._noise, self._draws = noise, draws
        self._modules, self._weights = modules, weights
        self._stand_ins: dict[int, Tensor] = {}
        self._calls: Counter[str] = Counter()
        self._softmaxes = SoftmaxTracker()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._weights:
            args = self._substitute(args)
            kwargs = {name: self._substitute(value) for name, value in kwargs.items()}
        if func is F.multi_head_attention_forward:
            with self:  # Its attention is an inner call, seen only by entering the mode again.
                return redispatch_function(func, types, args, kwargs)
        if func in _FUSED:
            site = self._attention_site("attention")
            if source := self._source(site):
                return source.apply(site, self._draws.at(site, source), *args, **kwargs)
        elif func in PRODUCTS and args:
            args = self._softmaxes.product(func, args, self._redraw)
        result = func(*args, **kwargs)
        if func in SOFTMAX:
            self._softmaxes.softmax(result, args, kwargs)
        elif func in COPIES and args:
            self._softmaxes.copied(result, args[0])
        return result

    def _redraw(self, weights: Tensor) -> Tensor:
        site = self._attention_site("softmax")
        source = self._source(site)
        return source.apply(site, self._draws.at(site, source), weights) if source else weights

    def _source(self, site: Site) -> Noise | None:
        return next((source for source in self._noise if source.accepts(site)), None)

    def _attention_site(self, kind: Any) -> Site:
        """Names the site after the innermost of the model's modules on the call stack."""
        frame, path = inspect.currentframe(), None
        while frame is not None and path is None:
            if frame.f_code.co_varnames[:1] == ("self",):
                path = self._modules.get(id(frame.f_locals.get("self")))
            frame = frame.f_back
        site = Site(kind, path or "", self._calls[path or ""])
        self._calls[site.path] += 1
        self.sites.append(site)
        return site

    def _substitute(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._substitute(item) for item in value)
        if id(value) not in self._weights:
            return value
        if id(value) not in self._stand_ins:
            site = Site("weight", self._weights[id(value)])
            self.sites.append(site)
            self._stand_ins[id(value)] = perturb(self._noise, site, self._draws, value)
        return self._stand_ins[id(value)]


def perturb(
    noise: Sequence[Noise], site: Site, draws: Draws, value: Tensor, **context: Any
) -> Tensor:
    """Passes a tensor through every source that accepts its site."""
    for source in noise:
        if source.accepts(site):
            value = source.apply(site, draws.at(site, source), value, **context)
    return value
