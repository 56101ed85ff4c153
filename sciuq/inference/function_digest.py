"""Names a function by its code and by all that the code reads, alike in every process.

A function has no list of its weights. They may be in its closure, its defaults, its module's
variables or the attributes of an object. What it changes as it runs is left out.
"""

import dis
import enum
import hashlib
import inspect
import logging
import numbers
import random
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from sciuq.inference.bytecode import GROWN, Target, globals_read, is_changed, names_used, targets
from sciuq.nn import is_session, onnx_file_digest, session_digest

_Changed: TypeAlias = frozenset[Target]
"""The targets within a value."""

_PLAIN = (type(None), type(...), numbers.Number, str, bytes, range, slice, enum.Enum, np.dtype)
_STATEFUL = (logging.Logger, np.random.Generator, np.random.RandomState, random.Random)
_OF_DATACLASSES = ("__repr__", "__eq__", "__hash__")
"""They keep records of their own, and predict nothing."""
_NO_CHANGE: _Changed = frozenset()


def function_digest(function: Any) -> str:
    return _Digester().of(function)


def tensor_bytes(tensor: Tensor) -> memoryview:
    dense = tensor.detach().cpu().to_dense().resolve_conj().contiguous()
    return dense.reshape(-1).view(torch.uint8).numpy().data


def is_from_jax(value: object) -> bool:
    """Whether it is an array or a compiled function of JAX's."""
    return type(value).__module__.partition(".")[0] in ("jax", "jaxlib")


class _Digester:
    def __init__(self) -> None:
        self._done: dict[tuple[int, _Changed], tuple[object, str]] = {}
        self._open: list[int] = []

    def of(self, value: Any, changed: _Changed = _NO_CHANGE) -> str:
        if onnx := onnx_file_digest(value):
            return onnx
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) in self._open:
            return f"{self._open[::-1].index(id(value))} up"
        if (id(value), changed) not in self._done:
            self._open.append(id(value))
            digest = hashlib.sha256(repr(list(self._parts(value, changed))).encode()).hexdigest()
            self._open.pop()
            self._done[id(value), changed] = value, digest  # While it is held, its id is its own.
        return self._done[id(value), changed][1]

    def _parts(self, value: Any, changed: _Changed) -> Iterable[object]:
        kind = type(value)
        if is_session(value):
            return [session_digest(value)]
        if isinstance(value, Tensor):
            return _array(value.dtype, value.shape, tensor_bytes(value))
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return _array(value.dtype, value.shape, np.ravel(value).view(np.uint8).data)
        if isinstance(value, xr.Dataset | xr.DataArray):
            return self._labelled(value)
        if isinstance(value, _STATEFUL):
            return [kind.__name__]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            changed = _changed_by(value.__self__, value.__name__)
            return [self.of(value.__func__), self.of(value.__self__, changed)]
        if isinstance(value, partial):
            return self._partial(value)
        if kind in (list, tuple, deque):
            return ["sequence", *self._items(enumerate(value), changed)]
        if kind in (set, frozenset):
            return sorted(map(self.of, value))
        if kind is dict:
            return self._items(value.items(), changed)
        return self._object(value, changed | _changed_by(value, "__call__"))

    def _items(self, items: Iterable[tuple[Any, Any]], changed: _Changed) -> Iterator[object]:
        for key, value in list(items):
            within = _within(changed, key)
            if not is_changed(value, within):
                yield self.of(key), self.of(value, within)

    def _labelled(self, data: xr.Dataset | xr.DataArray) -> Iterator[object]:
        """By its values, since it fills caches as it is read. A Dask array counts by its name."""
        arrays = data.data_vars if isinstance(data, xr.Dataset) else {None: data}
        for name, array in [*arrays.items(), *data.coords.items()]:
            yield name, array.dims, array.data.name if array.chunks else self.of(array.values)

    def _code(self, code: CodeType) -> Iterator[object]:
        """Comments, docstrings, lines and the names of local variables do not count."""
        for step in dis.get_instructions(code):
            is_named = step.opcode in dis.hasname or step.opcode in dis.hasconst
            value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            yield step.opname, self.of(value) if is_named else step.arg

    def _function(self, function: FunctionType) -> Iterator[object]:
        code = function.__code__
        read = _enclosed(function)
        if _is_installed(code.co_filename):
            yield function.__globals__.get("__name__"), code.co_qualname
            if _is_importable(function):
                return
        else:
            yield self.of(code)
            known = globals_read(code) & function.__globals__.keys()
            read |= {name: function.__globals__[name] for name in sorted(known)}
            read["its attributes"] = vars(function) | dict.fromkeys(["__wrapped__"])
        parameters = code.co_varnames[: code.co_argcount]
        read |= dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
        read |= function.__kwdefaults__ or {}
        changed = frozenset(targets(code))
        changed |= {("its attributes", *x) for x in _within(changed, function.__name__)}
        used = sorted(names_used(code))
        for name, value in read.items():
            changed |= {(name, *target) for target in _changed_by(value, *used)}
        yield from self._items(((k, _opened(v, used)) for k, v in read.items()), changed)

    def _partial(self, function: partial[Any]) -> Iterator[object]:
        yield self.of(function.func)
        code = getattr(function.func, "__code__", None)
        names = list(code.co_varnames[: code.co_argcount]) if code else []
        names = names[inspect.ismethod(function.func) :] + list(range(len(function.args)))
        bound = [*zip(names, function.args, strict=False), *function.keywords.items()]
        yield from self._items(bound, frozenset(targets(code) if code else ()))

    def _class(self, kind: type) -> Iterator[object]:
        for base in kind.__mro__:
            if _is_from_a_package(base):
                yield base.__module__, base.__qualname__
                continue
            changed = _changed_in(base)
            for name, member in sorted(vars(base).items()):
                member = _function_of(member)
                is_pythons = name.startswith(("__", "_abc_")) and not callable(member)
                if not is_pythons and name not in _OF_DATACLASSES:
                    yield from self._items([(name, member)], changed)

    def _object(self, value: Any, changed: _Changed) -> Iterator[object]:
        """By what pickle would keep of it, which is how a compiled class shows its state."""
        kind = type(value)
        yield self.of(kind)
        if _is_from_a_package(kind) and "__wrapped__" in getattr(value, "__dict__", ()):
            yield self.of(value.__wrapped__)  # A jit or a cache computes what its function does.
            return
        if isinstance(value, np.vectorize):  # It keeps the ufuncs that it makes as it runs.
            yield self.of([value.pyfunc, value.otypes, value.signature])
            return
        if isinstance(value, np.ufunc):  # In NumPy 2.0 it cannot reduce itself.
            yield value.__name__
            return
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # A lock or an open file, in whatever way its class refuses.
            reduced = (None, (), getattr(value, "__dict__", None))
        if isinstance(reduced, str):
            yield getattr(value, "__module__", None), reduced
            return
        _, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        cached = [x for x in dir(kind) if isinstance(getattr(kind, x, None), cached_property)]
        changed |= {(name,) for name in cached}
        yield self.of(arguments)
        for part in state if type(state) is tuple else [state]:  # Its dictionary, and its slots.
            yield self.of(part or None, changed) if type(part) is dict else self.of(part)
        yield self.of(list(items or ()), changed), self.of(dict(pairs or ()), changed)


def _array(dtype: object, shape: Iterable[int], data: memoryview) -> list[object]:
    return [str(dtype), tuple(shape), hashlib.sha256(data).hexdigest()]


def _within(changed: Iterable[Target], key: Hashable) -> _Changed:
    is_name = isinstance(key, str | int)
    return frozenset(target[1:] for target in changed if is_name and target[:1] == (key,))


def _enclosed(function: FunctionType) -> dict[str, Any]:
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            enclosed[name] = cell.cell_contents
        except ValueError:  # Its variable has not been assigned.
            continue
    return enclosed


def _opened(value: Any, names: list[str], outer: tuple[object, ...] = ()) -> Any:
    """Of a module of the user's own, the members that have these names."""
    if not isinstance(value, ModuleType) or value in outer or _is_from_a_package(value):
        return value
    members = vars(value)
    return {x: _opened(members[x], names, (*outer, value)) for x in names if x in members}


def _function_of(member: Any) -> Any:
    """The function within a property, a static method or a class method."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, cached_property):
        return member.func
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _changed_by(owner: object, *methods: str) -> _Changed:
    """What these methods, and those that they name, change in their object.

    A package's classes are passed over: by their names, their methods reach those that set them up.
    """
    bases = [base for base in type(owner).__mro__ if not _is_from_a_package(base)]
    changed: set[Target] = set()
    pending, seen = {*methods}, {"__init__"}
    while bases and pending:
        seen.add(name := pending.pop())
        for base in bases:
            function = _function_of(vars(base).get(name))
            if isinstance(function, FunctionType):
                code = inspect.unwrap(function).__code__
                changed |= _within(targets(code), (*code.co_varnames, "")[0])
                pending |= names_used(code) - seen
    return frozenset(changed)


def _changed_in(kind: type) -> _Changed:
    """The attributes of a class that its methods change, through its name or an instance."""
    codes = [x.__code__ for x in map(_function_of, vars(kind).values()) if inspect.isfunction(x)]
    changed = {target for code in codes for target in targets(code)}
    return _within(changed, kind.__name__) | {x for x in _within(changed, "self") if GROWN in x}


def _is_importable(function: FunctionType) -> bool:
    """Whether an installed module has it under its name, unlike one that was made of the user's."""
    module = sys.modules.get(function.__module__)
    is_there = getattr(module, function.__name__, None) is function
    return module is not None and is_there and _is_from_a_package(module)


def _is_from_a_package(value: type | ModuleType) -> bool:
    """Installed code counts by its name alone, so that an upgrade refuses no calibration."""
    name = value.__module__ if isinstance(value, type) else value.__name__
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names and not getattr(sys.modules.get(name), "__file__", None):
        return True
    module = sys.modules.get(package)
    paths = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    return name != "__main__" and any(map(_is_installed, filter(None, paths)))


@cache
def _is_installed(file: str) -> bool:
    homes = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return file.startswith("<frozen") or any(map(Path(file).is_relative_to, homes))
