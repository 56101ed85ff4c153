"""Injects noise into one model call, on this thread alone, without touching the model.

Hooks and ``functional_call`` both edit the shared module. A function mode does not.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import redispatch_function

from sciuq.nn import (
    FlashCall,
    Unfollowed,
    attend_through,
    flex,
    flex_through,
    is_flex,
    levy_attention,
    variates,
)
from sciuq.noise.attention import Attention
from sciuq.noise.integrals import MULTIPLICATIONS, TRANSFORMS, NeighbourTracker, spectral
from sciuq.noise.levy import Levy
from sciuq.noise.softmax import COPIES, PRODUCTS, SOFTMAX, SoftmaxTracker, overloads
from sciuq.noise.source import Draws, Kind, Noise, NotCaseMajor, Site, draws_at
from sciuq.noise.watching import EagerMode

FUSED = overloads("scaled_dot_product_attention")


class Interceptor(EagerMode):
    """While entered, offers each attention call, kernel integral and weight to the noise sources.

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
        self.unfollowed: dict[str, str] = {}
        """By a module's path, an attention operator of its own that could not be sampled."""
        self._noise = noise
        self._draws = draws
        self._modules = modules
        self._weights = weights
        self._stand_ins: dict[int, Tensor] = {}
        self._calls: Counter[tuple[Kind, str]] = Counter()
        self._softmaxes = SoftmaxTracker()
        self._neighbours = NeighbourTracker()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._weights:
            args = self._substitute(args)
            kwargs = {name: self._substitute(value) for name, value in kwargs.items()}
        if func in (F.multi_head_attention_forward, levy_attention):
            with self:  # Its attention is an inner call, seen only by entering the mode again.
                return redispatch_function(func, types, args, kwargs)
        if func is variates:
            return self._variates(*args)
        if func in FUSED:
            return self._fused(func, args, kwargs)
        if func is flex or is_flex(func):
            return self._flex(*args)
        if flash := self._flash_call(func, args, kwargs):
            return self._flash(flash, func(*args, **kwargs))
        if func in PRODUCTS and args:
            args = self._softmaxes.product(func, args, lambda weights, _: self._redraw(weights))
        elif func in TRANSFORMS:
            args = spectral(func, args, kwargs, next(_callers(), None), self._reweight)
        elif func in MULTIPLICATIONS and args:
            args = self._neighbours.product(args, self._reweight)
        result = func(*args, **kwargs)
        if func in SOFTMAX:
            self._softmaxes.softmax(result, args, kwargs)
        elif func in COPIES and args:
            self._softmaxes.copied(result, args[0])
        elif func is Tensor.__getitem__:
            self._neighbours.indexed(result, args[0], args[1], lambda: next(_callers(), None))
        return result

    def _fused(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        attend, _ = self._attention()
        return (attend or func)(*args, **kwargs)

    def _flex(self, q: Tensor, k: Tensor, v: Tensor, score_mod: Any, *rest: Any) -> Any:
        if self._weights:
            score_mod = partial(
                self._within, score_mod
            )  # It may read one, such as a table of biases.
        attend, tiled = self._attention()
        if attend is None:
            return flex(q, k, v, score_mod, *rest)
        return flex_through(attend, tiled, q, k, v, score_mod, *rest)

    def _within(self, function: Any, *args: Any) -> Any:
        with self:
            return function(*args)

    def _flash_call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> FlashCall | None:
        try:
            return FlashCall.of(func, args, kwargs)
        except Unfollowed as error:
            self.unfollowed[running_module(self._modules)] = str(error)
            return None

    def _flash(self, call: FlashCall, results: Any) -> Any:
        """The operator's own results, such as its log-sum-exp, with the first of them sampled."""
        attend, tiled = self._attention()
        if attend is not None:
            if len(self._draws) > 1 and call.is_ragged():
                raise NotCaseMajor
            sampled = call.through(attend, tiled).flatten(0, -3)
            out = results[0]
            # Packed tokens may be followed by some that belong to no sequence.
            whole = torch.cat([sampled.to(out.dtype), out.flatten(0, -3)[len(sampled) :]])
            out.copy_(whole.view(out.shape))
        return results

    def _attention(self) -> tuple[Callable[..., Tensor] | None, bool]:
        """What stands in for fused attention at one more site, if any source acts there.

        And whether it may be given a few queries at a time, as it may if they share their draws.
        """
        site = self._site("attention")
        sources = [source for source in self._noise if source.accepts(site)]
        if not sources:
            return None, True
        if len(sources) == 1 and _has_fused_attention(sources[0]):
            source: Any = sources[0]
            shared = type(source) is Levy or (type(source) is Attention and source.coherent)
            return partial(source.fused_attention, draws_at(self._draws, site, source)), shared
        return partial(attend_through, lambda weights: self._redraw(weights, site)), False

    def _variates(self, like: Tensor, size: int) -> Tensor:
        zeros = torch.zeros(len(like), size, device=like.device)
        return perturb(self._noise, self._site("diffusion"), self._draws, zeros)

    def _redraw(self, weights: Tensor, site: Site | None = None) -> Tensor:
        if weights.ndim < 3 and len(self._draws) > 1:
            raise NotCaseMajor
        return perturb(self._noise, site or self._site("attention"), self._draws, weights)

    def _reweight(self, area: Tensor) -> Tensor:
        return perturb(self._noise, self._site("integral"), self._draws, area)

    def _site(self, kind: Kind) -> Site:
        """Notes one more site of the module that is running."""
        path = running_module(self._modules)
        self.sites.append(Site(kind, path, self._calls[kind, path]))
        self._calls[kind, path] += 1
        return self.sites[-1]

    def _substitute(self, value: Any) -> Any:
        """An argument, with each weight in it replaced by its one noisy copy of this call."""
        if type(value) in (list, tuple):
            return type(value)(self._substitute(item) for item in value)
        if id(value) not in self._weights:
            return value
        if id(value) not in self._stand_ins:
            site = Site("weight", self._weights[id(value)])
            self.sites.append(site)
            self._stand_ins[id(value)] = perturb(self._noise, site, self._draws, value)
        return self._stand_ins[id(value)]


def _has_fused_attention(source: Noise) -> bool:
    """An inherited method does not count: it knows nothing of the subclass's ``apply``."""
    return "fused_attention" in vars(type(source))


def running_module(modules: Mapping[int, str]) -> str:
    """The path of the innermost of a model's modules that is running, from their paths by ``id``."""
    return next((modules[id(module)] for module in _callers() if id(module) in modules), "")


def _callers() -> Iterator[nn.Module]:
    """The modules on this thread's call stack, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        owner = frame.f_locals.get("self") if is_method else None
        if isinstance(owner, nn.Module):
            yield owner
        frame = frame.f_back


def perturb(noise: Sequence[Noise], site: Site, draws: Draws, value: Tensor) -> Tensor:
    """Passes a tensor through every source that accepts its site."""
    for source in noise:
        if source.accepts(site):
            value = source.apply(site, value, draws_at(draws, site, source))
    return value
