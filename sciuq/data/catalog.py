"""Named datasets: those of ``data_catalog.yaml``, and the user's own."""

import os
from pathlib import Path
from string import Template
from typing import Annotated, Any

from pydantic import BeforeValidator, PrivateAttr

from sciuq.data.yaml_files import Names, Section, read_yaml, shipped

_ENVIRONMENT_VARIABLE = "SCIUQ_CATALOG"


class Entry(Section):
    path: str
    description: str = ""
    licence: str = ""
    variables: Names = []
    download: str | None = None
    """Where to get files that cannot be opened from afar."""
    rename: dict[str, str] = {}
    storage_options: dict[str, Any] | None = None


_EntryOrPath = Annotated[Entry, BeforeValidator(lambda x: {"path": x} if isinstance(x, str) else x)]


class Catalog(Section):
    environment: dict[str, str] = {}
    """Values for the variables in paths, where the environment has none."""
    datasets: dict[str, _EntryOrPath]
    _folders: dict[str, Path] = PrivateAttr({})

    def folder_of(self, name: str) -> Path:
        """Where its path starts: at a user's catalog, or else at the working folder."""
        return self._folders.get(name, Path())

    def expanded(self, path: str | os.PathLike[str]) -> str:
        if Path(path).exists():  # A dollar sign may be part of a name.
            return os.fspath(path)
        return Template(os.fspath(path)).safe_substitute(self.environment | dict(os.environ))


def read_catalog(own: str | os.PathLike[str] | None = None) -> Catalog:
    """The shipped entries, then those that the environment names, then ``own``. The last wins."""
    catalog = read_yaml(shipped("data_catalog.yaml"), Catalog)
    for path in filter(None, [*os.environ.get(_ENVIRONMENT_VARIABLE, "").split(os.pathsep), own]):
        added = read_yaml(file := Path(path).expanduser(), Catalog)
        catalog.environment.update(added.environment)
        catalog.datasets.update(added.datasets)
        catalog._folders.update(dict.fromkeys(added.datasets, file.parent))
    return catalog
