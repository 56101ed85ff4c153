"""Names an ONNX Runtime session by its files, and lets it be copied and sent to workers."""

import copyreg
import functools
import hashlib
import importlib
import re
import sys
import uuid
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sciuq.nn.upstream import session_source

_EXTERNAL_DATA = re.compile(
    rb"\x6a[\x80-\xff]?.\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])", re.DOTALL
)
"""In onnx.proto's encoding: a tensor's ``external_data``, its key ``location``, and the value's length.

The ``onnx`` package could read it too, but ONNX Runtime is mostly installed without that.
"""
_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_OPTIONS = (
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "execution_mode",
    "execution_order",
    "graph_optimization_level",
    "inter_op_num_threads",
    "intra_op_num_threads",
    "log_severity_level",
    "use_deterministic_compute",
)


@dataclass(frozen=True)
class _Origin:
    """What a session was made from, as that was when sciuq first met it."""

    model: Path | bytes
    folder: Path
    """Of its external data."""
    digest: str
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


_origins: weakref.WeakKeyDictionary[Any, _Origin] = weakref.WeakKeyDictionary()
_open: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def is_session(value: object) -> bool:
    runtime = sys.modules.get("onnxruntime")
    return runtime is not None and isinstance(value, runtime.InferenceSession)


def session_digest(session: Any) -> str:
    """Of its graph and its external data, wherever they lie."""
    return _origin(session).digest


def onnx_file_digest(value: object) -> str | None:
    """That of a session of this file, if the value is the path of an ONNX model."""
    if not (isinstance(value, str | Path) and str(value).endswith(".onnx")):
        return None
    path = Path(value).absolute()
    return _digest(path, path.parent) if path.is_file() else None


def let_sessions_pickle() -> None:
    """Wherever they are held. In this process a copy is the session itself, which never changes."""
    if runtime := sys.modules.get("onnxruntime"):
        copyreg.pickle(runtime.InferenceSession, _reduced)


def _origin(session: Any) -> _Origin:
    if session not in _origins:
        source = session_source(session)
        model = source if isinstance(source, bytes) else Path(source).absolute()
        folder = model.parent if isinstance(model, Path) else Path.cwd()
        with suppress(RuntimeError):  # It has no such entry.
            folder = Path(session.get_session_options().get_session_config_entry(_FOLDER_ENTRY))
        _note(session, _Origin(model, folder.absolute(), _digest(model, folder)))
    return _origins[session]


def _note(session: Any, origin: _Origin) -> None:
    _origins[session], _open[origin.key] = origin, session


def _digest(model: Path | bytes, folder: Path) -> str:
    try:
        own, external = _of_graph(model) if isinstance(model, bytes) else _of_file(*_stamp(model))
        digests = [own, *(_of_data(*_stamp(folder / name)) for name in external)]
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"An ONNX model is known by its files, and workers open them, but {error.filename} is "
            "not there. Keep the files, where every worker sees them, or make the session from the "
            "bytes of a model that has no external data."
        ) from None
    return hashlib.sha256(repr(digests).encode()).hexdigest()


def _of_graph(graph: bytes) -> tuple[str, list[str]]:
    """Its digest, and the files that it names."""
    names = set()
    for match in _EXTERNAL_DATA.finditer(graph):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
        names.add(graph[match.end() : match.end() + length].decode())
    return hashlib.sha256(graph).hexdigest(), sorted(names)


def _stamp(path: Path) -> tuple[Path, tuple[int, ...]]:
    status = path.stat()
    return path, (status.st_ino, status.st_size, status.st_ctime_ns)


@functools.cache
def _of_file(path: Path, stamp: tuple[int, ...]) -> tuple[str, list[str]]:
    return _of_graph(path.read_bytes())


@functools.cache
def _of_data(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _reduced(session: Any) -> tuple[Any, ...]:
    options = {name: getattr(session.get_session_options(), name) for name in _OPTIONS}
    by_provider = session.get_provider_options()
    providers = [(name, by_provider.get(name, {})) for name in session.get_providers()]
    return _reopened, (_origin(session), options, providers)


def _reopened(origin: _Origin, options: dict[str, Any], providers: list[Any]) -> Any:
    if (session := _open.get(origin.key)) is not None:
        return session
    onnxruntime = importlib.import_module("onnxruntime")

    if _digest(origin.model, origin.folder) != origin.digest:
        raise ValueError(
            f"The ONNX model's files in {origin.folder} have changed since its session was wrapped, "
            "so a worker would run another model. Make the session again, and wrap that."
        )
    settings = onnxruntime.SessionOptions()
    for name, value in options.items():
        setattr(settings, name, value)
    if isinstance(origin.model, bytes):
        settings.add_session_config_entry(_FOLDER_ENTRY, str(origin.folder))
    session = onnxruntime.InferenceSession(origin.model, settings, providers)
    _note(session, origin)
    let_sessions_pickle()
    return session
