"""Tokens for what a run's stages are made from: the values of its data, and its model's code."""

import ast
import hashlib
import importlib.util
import math
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from sciuq.data import Needs, forcing_to_read, lookup, source_token

_MOST_BYTES = 2**30
"""How much of a part of the data is read to name it."""
_BLOCK_BYTES = 2**26
"""How much of that is read at a time."""


def data_token(data: xr.Dataset, needs: Needs, growing: bool) -> str:
    """Names the variables that a model reads or predicts, by their values if they are few enough.

    More count by the files that hold them. But a daily cycle's files change as they grow, so there
    they count by their values at evenly spaced times.
    """
    names = dict.fromkeys([*needs.inputs, *needs.outputs, *needs.static, *forcing_to_read(needs)])
    found = {name: lookup(data, name) for name in names}
    variables = {name: array.variable for name, array in found.items() if array is not None}
    for name, coordinate in data.coords.items():
        if name in data.dims or coordinate.dtype.kind == "f":
            variables[str(name)] = coordinate.variable
    every = math.ceil(sum(variable.nbytes for variable in variables.values()) / _MOST_BYTES)
    if every > 1 and not growing:
        return source_token(data[[array.name for array in found.values() if array is not None]])
    digest = hashlib.sha256()
    for name, variable in sorted(variables.items()):
        digest.update(repr((name, dict(variable.sizes), variable.attrs.get("units"))).encode())
        sampled = variable.isel(time=slice(None, None, every), missing_dims="ignore")
        for block in _blocks(sampled):
            is_text_or_date = block.dtype.kind in "OUT"
            digest.update(repr(block.tolist()).encode() if is_text_or_date else block.tobytes())
    return digest.hexdigest()


def code_token(module_names: Iterable[str]) -> str:
    """Names the code of these modules, and of those that they import. Comments do not count.

    Nor do installed packages, so that an upgrade stops no run.
    """
    pending = list(module_names)
    code: dict[str, str] = {}
    while pending:
        name = pending.pop()
        module = sys.modules.get(name)
        file = _own_file(module)
        if name in code or module is None or file is None:
            continue
        tree = ast.parse(file.read_bytes())
        code[name] = ast.unparse(tree)
        pending += _imports(tree, module)
    return tokenize(sorted(code.items()))


def _blocks(variable: xr.Variable) -> Iterator[np.ndarray]:
    """Its values in order, a few rows at a time."""
    if variable.nbytes <= _BLOCK_BYTES:
        yield variable.values
        return
    rows = max(1, _BLOCK_BYTES * len(variable) // variable.nbytes)
    for first in range(0, len(variable), rows):
        yield variable[first : first + rows].values


def _own_file(module: ModuleType | None) -> Path | None:
    """A module's source, unless it is Python's, sciuq's or an installed package's."""
    file = Path(getattr(module, "__file__", None) or "").resolve()
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    installed.append(str(Path(__file__).parents[1]))
    folders = [Path(folder).resolve() for folder in installed]
    is_own = not any(file.is_relative_to(folder) for folder in folders)
    return file if is_own and file.suffix == ".py" and file.is_file() else None


def _imports(tree: ast.Module, module: ModuleType) -> Iterator[str]:
    """The names that a module's top level imports, any of which may be a module."""
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            relative = "." * statement.level + (statement.module or "")
            parent = importlib.util.resolve_name(relative, module.__package__)
            yield parent
            yield from (f"{parent}.{alias.name}" for alias in statement.names)
