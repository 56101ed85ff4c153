"""Names a model's weights and its noise, alike in every process."""

import hashlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from dask.tokenize import tokenize
from torch import Tensor, nn

from sciuq.adapters import is_a
from sciuq.inference.attributes import foreign_parts, held_by
from sciuq.inference.function_digest import function_digest, is_from_jax, tensor_bytes
from sciuq.nn import ArrayFunction, is_session, onnx_file_digest, session_digest
from sciuq.noise import Noise, is_built_in, library_of, resampled_by


def fingerprint(model: nn.Module, only: Container[str] | None = None) -> str:
    """A digest of the names, shapes and values of the weights. Saved calibrations hold it."""
    state, rounded = model.state_dict(), _rounded_as_it_runs(model)
    names = [name for name in state if (only is None or name in only) and name not in rounded]
    return _digest({name: state[name] for name in names}, _other_weights(model))


def earlier_fingerprint(model: nn.Module) -> str | None:
    """That of releases which read the whole state dict and nothing else. They took only modules."""
    return None if isinstance(model, ArrayFunction) else _digest(model.state_dict(), ())


def _digest(state: Mapping[str, object], others: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for name, value in sorted(state.items()):
        if isinstance(value, Tensor):
            digest.update(f"{name}{tuple(value.shape)}".encode())
            digest.update(tensor_bytes(value))
    for part in others:
        digest.update(part.encode())
    return digest.hexdigest()[:32]


def _rounded_as_it_runs(model: nn.Module) -> set[str]:
    """earth2studio's Aurora replaces its static fields with their round trip through its scaling."""
    if not (is_a(model, "Aurora") and is_a(model, "PrognosticMixin")):
        return set()
    return {name for name, _ in model.named_buffers(recurse=False)}


def _other_weights(model: nn.Module) -> Iterator[str]:
    """Digests of those that no state dict holds. A model of PyTorch alone has none."""
    if isinstance(model, ArrayFunction):
        yield function_digest(model.function)
        return
    for module, parts in foreign_parts(model):
        held = held_by(module)
        if any(map(is_from_jax, parts)):  # Its weights may be anywhere, and NumPy's arrays.
            yield function_digest(held)
        else:  # As it runs, it may open a session for any of the files that it names.
            files = list(filter(None, map(onnx_file_digest, held.values())))
            sessions = map(session_digest, filter(is_session, parts))
            yield from files + [digest for digest in sessions if digest not in files]


def noise_token(noise: Sequence[Noise]) -> str:
    """The same for sources that were tuned just now as for those that were saved and loaded."""

    def described(source: Noise) -> object:
        if not is_built_in(source):
            return source
        return repr(source), bool(resampled_by(source)) and library_of(source).digest

    return tokenize([described(source) for source in noise])
