"""Tells one model from another, and names what else sets a forecast, alike in every process."""

import hashlib
import inspect
from collections.abc import Sequence
from types import FunctionType

import torch
from dask.tokenize import tokenize
from torch import Tensor, nn

from sciuq.noise import Noise, is_built_in, library_of, resampled_by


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
    """What else sets a model's results: its modules' code, and their plain settings."""
    kinds = list(dict.fromkeys(map(type, model.modules())))
    modules = [(kinds.index(type(m)), m.extra_repr(), _settings(m)) for m in model.modules()]
    return [*modules, *map(_code, kinds)]


def noise_token(noise: Sequence[Noise]) -> str:
    """The same for sources that were tuned just now as for those that were saved and loaded."""

    def described(source: Noise) -> object:
        if not is_built_in(source):
            return source
        return repr(source), bool(resampled_by(source)) and library_of(source).digest

    return tokenize([described(source) for source in noise])


def _settings(module: nn.Module) -> dict[str, object]:
    kinds = float | str | FunctionType
    return {name: value for name, value in vars(module).items() if isinstance(value, kinds)}


def _code(kind: type[nn.Module]) -> object:
    code = getattr(inspect.getattr_static(kind, "forward"), "__code__", None)
    if code is None:
        return None
    numbers = [value for value in code.co_consts if isinstance(value, int | float)]
    return code.co_code, code.co_names, numbers
