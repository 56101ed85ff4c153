"""Names a model's weights and its noise, alike in every process."""

import hashlib
from collections.abc import Container, Iterator, Sequence

from dask.tokenize import tokenize
from torch import Tensor, nn

from sciuq.inference.attributes import foreign_parts, held_by
from sciuq.inference.function_digest import function_digest, is_from_jax, tensor_bytes
from sciuq.nn import ArrayFunction, is_session, onnx_file_digest, session_digest
from sciuq.noise import Noise, is_built_in, library_of, resampled_by


def fingerprint(model: nn.Module, only: Container[str] | None = None) -> str:
    """A digest of the names, shapes and values of the weights. Saved calibrations hold it."""
    digest = hashlib.sha256()
    for name, value in sorted(model.state_dict().items()):
        if isinstance(value, Tensor) and (only is None or name in only):
            digest.update(f"{name}{tuple(value.shape)}".encode())
            digest.update(tensor_bytes(value))
    for part in _other_weights(model):
        digest.update(part.encode())
    return digest.hexdigest()[:32]


def _other_weights(model: nn.Module) -> Iterator[str]:
    """Digests of those that no state dict holds. A model of PyTorch alone has none."""
    if isinstance(model, ArrayFunction):
        yield function_digest(model.function)
        return
    for module, parts in foreign_parts(model):
        held = held_by(module)
        if any(map(is_from_jax, parts)):  # Its weights may be anywhere, and NumPy's arrays.
            yield function_digest(held)
        else:  # A set, since it may open a session for any of its files as it runs.
            digests = {*map(session_digest, filter(is_session, parts))}
            yield from sorted(digests.union(filter(None, map(onnx_file_digest, held.values()))))


def noise_token(noise: Sequence[Noise]) -> str:
    """The same for sources that were tuned just now as for those that were saved and loaded."""

    def described(source: Noise) -> object:
        if not is_built_in(source):
            return source
        return repr(source), bool(resampled_by(source)) and library_of(source).digest

    return tokenize([described(source) for source in noise])
