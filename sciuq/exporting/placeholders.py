"""Paths such as ``forecast_{number}.nc``, which give a file for each label of a dimension."""

import itertools
import re
from collections import Counter
from pathlib import Path
from string import Formatter
from typing import Any

import xarray as xr

from sciuq.exporting.naming import label_text, labels_of

_NOT_IN_A_NAME = re.compile(r"[^\w+=.-]|^\.")
"""What a label may not bring into a path: it names no other folder, and needs no quotes in a shell."""


class Template:
    """A path, whose placeholders are those of `str.format`."""

    def __init__(self, path: str, ens: xr.Dataset) -> None:
        self._path, self._ens = path, ens
        braces = "For a brace in a file's name, write it twice."
        try:
            self._parts = list(Formatter().parse(path))
        except ValueError as error:
            raise ValueError(f"The path {path!r} cannot be read: {error}. {braces}") from None
        self._names = list(dict.fromkeys(x for _, x, _, _ in self._parts if x is not None))
        known = [*ens.dims, *(name for name, coord in ens.coords.items() if not coord.ndim)]
        for name in self._names:
            if name not in known:
                raise ValueError(
                    f"The path has the placeholder {{{name}}}, but the ensemble has no such "
                    f"dimension. It has {list(ens.dims)}. {braces}"
                )
        self.dims = [name for name in self._names if name in ens.dims]
        """Those along which the ensemble is split."""

    def paths(self) -> list[Path]:
        """One for each combination of labels. The last of `dims` runs fastest."""
        labels = {name: labels_of(self._ens, name) for name in self._names}
        columns = []
        for literal, name, spec, _ in self._parts:
            texts = [] if name is None else _texts(name, labels[name], spec)
            columns.append((literal, name, texts))
        paths = []
        for index in itertools.product(*(range(len(x)) for x in labels.values())):
            places = dict(zip(labels, index, strict=True))
            filled = (text + (texts[places[name]] if name else "") for text, name, texts in columns)
            paths.append(Path("".join(filled)).expanduser())
        ((commonest, count),) = Counter(str(path).casefold() for path in paths).most_common(1)
        if count > 1:
            raise ValueError(
                f"The path {self._path!r} gives {count} files the name {commonest!r}. Use a format "
                "that tells their labels apart, or give them other labels."
            )
        return paths


def _texts(name: str, labels: list[Any], spec: str | None) -> list[str]:
    try:
        texts = [format(x, spec) for x in labels] if spec else label_text(labels)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The format in {{{name}:{spec}}} does not suit the label {labels[0]}: {error}. Leave "
            f"it out, as in {{{name}}}."
        ) from None
    return [_NOT_IN_A_NAME.sub("_", text) or "_" for text in texts]
