"""Named datasets: those of ``data_catalog.yaml``, and the user's own."""

import os
from pathlib import Path
from string import Template
from typing import Annotated, Any

from pydantic import BeforeValidator, PrivateAttr

from sciuq.data.yaml_files import NamedAxes, Names, Section, read_yaml, shipped

_ENVIRONMENT_VARIABLE = "SCIUQ_CATALOG"
"""It lists the user's catalogs, as ``PATH`` lists folders."""


class Entry(Section):
    """One named dataset."""

    path: str
    description: str = ""
    licence: str = ""
    variables: Names = []
    download: str | None = None
    """Where to get files that cannot be opened from afar."""
    rename: dict[str, str] = {}
    dims: NamedAxes | None = None
    storage_options: dict[str, Any] | None = None


def _path_as_entry(given: Any) -> Any:
    return {"path": given} if isinstance(given, str) else given


_EntryOrPath = Annotated[Entry, BeforeValidator(_path_as_entry)]


class Catalog(Section):
    """The named datasets of one or more files."""

    environment: dict[str, str] = {}
    """Values for the variables in paths, where the environment has none."""
    datasets: dict[str, _EntryOrPath]
    _folders: dict[str, Path] = PrivateAttr({})

    def folder_of(self, name: str) -> Path:
        """Where its path starts: at a user's catalog, or else at the working folder."""
        return self._folders.get(name, Path())

    def expanded(self, path: str | os.PathLike[str]) -> str:
        """The path, with the values of its environment variables."""
        if Path(path).exists():  # A dollar sign may be part of a name.
            return os.fspath(path)
        return Template(os.fspath(path)).safe_substitute(self.environment | dict(os.environ))


def read_catalog(own: str | os.PathLike[str] | None = None) -> Catalog:
    """The shipped entries, then those that the environment names, then ``own``. The last wins."""
    catalog = read_yaml(shipped("data_catalog.yaml"), Catalog)
    listed = os.environ.get(_ENVIRONMENT_VARIABLE, "").split(os.pathsep)
    for path in [*listed, own]:
        if not path:
            continue
        file = Path(path).expanduser()
        added = read_yaml(file, Catalog)
        catalog.environment.update(added.environment)
        catalog.datasets.update(added.datasets)
        catalog._folders.update(dict.fromkeys(added.datasets, file.parent))
    return catalog
