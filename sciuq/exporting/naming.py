"""Names for the slices of a variable, along the dimensions that a format has no axis for."""

import datetime
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import in_hours
from sciuq.store import MEMBER

Index = dict[Hashable, int]


def labels_of(ens: xr.Dataset, dim: Hashable) -> list[Any]:
    """Those of a dimension or a scalar coordinate. A dimension that has none counts from 0."""
    values = np.atleast_1d(ens[dim].values)
    return list(pd.Index(values) if values.dtype.kind in "mM" else values)


def label_text(labels: Sequence[Any]) -> list[str]:
    """Short texts. Whole numbers have leading zeros, so that they sort."""
    if all(isinstance(label, int | np.integer) for label in labels):
        width = len(str(max(labels)))
        return [f"{label:0{width}d}" for label in labels]
    return [_text(label) for label in labels]


def _text(label: Any) -> str:
    if isinstance(label, datetime.timedelta):
        return in_hours(pd.Timedelta(label))
    if hasattr(label, "strftime"):
        return str(label.strftime("%Y%m%dT%H%M%S" if label.second else "%Y%m%dT%H%M"))
    if isinstance(label, float | np.floating):
        return np.format_float_positional(label, precision=12, fractional=False, trim="-")
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def slices(
    ens: xr.Dataset, name: Hashable, dims: Sequence[Hashable]
) -> Iterator[tuple[str, Index]]:
    """The name and the index of each slice along these dimensions, such as ``t_500hPa``."""
    words = [_words(ens, dim) for dim in dims]
    for index in np.ndindex(*map(len, words)):
        parts = (own[place] for own, place in zip(words, index, strict=True))
        yield "_".join([str(name), *parts]), dict(zip(dims, index, strict=True))


def _words(ens: xr.Dataset, dim: Hashable) -> list[str]:
    """In letters, digits and underscores, as CF and the calculators of CDO and ParaView ask."""
    labels = labels_of(ens, dim)
    texts = label_text(labels) if dim == MEMBER else [_text(label) for label in labels]
    if ens[dim].dtype.kind in "fi":
        texts = [text.replace(".", "p").replace("-", "minus") for text in texts]
    if dim == MEMBER:
        texts = [f"member{text}" for text in texts]
    elif dim == "level" and ens[dim].dtype.kind in "fiu":
        units = str(ens[dim].attrs.get("units", ""))
        texts = [text + units if units.isalpha() else f"level{text}" for text in texts]
    return [re.sub(r"\W", "_", text) for text in texts]


def check_unique(names: Iterable[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(
            f"The export would hold two arrays called {repeated[0]!r}, since it adds labels such as "
            "members, levels and components to a variable's name. Rename one with ens.rename, or "
            "give its dimensions distinct labels."
        )
