"""Names a model's weights and its noise, alike in every process."""

import hashlib
from collections.abc import Container, Sequence

from dask.tokenize import tokenize
from torch import Tensor, nn

from sciuq.inference.attributes import tensor_bytes
from sciuq.noise import Noise, is_built_in, library_of, resampled_by


def fingerprint(model: nn.Module, only: Container[str] | None = None) -> str:
    """A digest of the names, shapes and values of the weights. Saved calibrations hold it."""
    digest = hashlib.sha256()
    for name, value in sorted(model.state_dict().items()):
        if isinstance(value, Tensor) and (only is None or name in only):
            digest.update(f"{name}{tuple(value.shape)}".encode())
            digest.update(tensor_bytes(value))
    return digest.hexdigest()[:32]


def noise_token(noise: Sequence[Noise]) -> str:
    """The same for sources that were tuned just now as for those that were saved and loaded."""

    def described(source: Noise) -> object:
        if not is_built_in(source):
            return source
        return repr(source), bool(resampled_by(source)) and library_of(source).digest

    return tokenize([described(source) for source in noise])
