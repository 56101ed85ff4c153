"""Tells one model from another, and names what else sets a forecast, alike in every process."""

import hashlib
from collections.abc import Sequence
from types import FunctionType

import torch
from dask.tokenize import tokenize
from torch import Tensor, nn

from sciuq.noise._fields import bank_of, needs_bank
from sciuq.noise._source import Noise


def fingerprint(model: nn.Module) -> str:
    """A digest of the names, shapes and values of the weights. Saved calibrations hold it."""
    digest = hashlib.sha256()
    for name, value in sorted(model.state_dict().items()):
        if isinstance(value, Tensor):
            dense = value.detach().cpu().to_dense().resolve_conj().contiguous()
            digest.update(f"{name}{tuple(dense.shape)}".encode())
            digest.update(dense.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def structure(model: nn.Module) -> list[object]:
    """What else sets a model's results: its modules' classes and code, and their plain settings."""
    kinds = dict.fromkeys(map(type, model.modules()))
    modules = [(type(m).__qualname__, m.extra_repr(), _settings(m)) for m in model.modules()]
    return [*modules, *map(_code, kinds)]


def noise_token(noise: Sequence[Noise]) -> str:
    """The same for sources that were tuned just now as for those that were saved and loaded."""

    def described(source: Noise) -> object:
        if not type(source).__module__.startswith("sciuq."):
            return source
        return repr(source), needs_bank(source) and bank_of(source).digest

    return tokenize([described(source) for source in noise])


def _settings(module: nn.Module) -> dict[str, object]:
    kinds = float | str | FunctionType
    return {name: value for name, value in vars(module).items() if isinstance(value, kinds)}


def _code(kind: type) -> object:
    code = getattr(vars(kind).get("forward"), "__code__", None)
    if code is None:
        return kind.__module__
    numbers = [value for value in code.co_consts if isinstance(value, int | float)]
    return kind.__module__, code.co_code, code.co_names, numbers
