"""Named datasets, from ``data_catalog.yaml``."""

import os
from string import Template
from typing import Any

from sciuq.data._yaml import Section, read_yaml, shipped


class Entry(Section):
    path: str
    description: str
    licence: str
    variables: list[str]
    storage_options: dict[str, Any] | None = None


class Catalog(Section):
    environment: dict[str, str]
    """Values for the variables in paths, where the environment has none."""
    datasets: dict[str, Entry]

    def path(self, name: str) -> str:
        return self.expanded(self.datasets[name].path)

    def expanded(self, path: str | os.PathLike[str]) -> str:
        return Template(os.fspath(path)).safe_substitute(self.environment | dict(os.environ))


def read_catalog() -> Catalog:
    return read_yaml(shipped("data_catalog.yaml"), Catalog)
