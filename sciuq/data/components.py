"""The axes of vector and tensor fields. Like ``level`` they give a model channels, and are not space."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import xarray as xr

COMPONENT = "component"


def is_component(dim: Hashable) -> bool:
    """Whether it is ``component``, or a name such as ``component_2`` for a tensor's other axis."""
    return isinstance(dim, str) and dim.partition("_")[0] == COMPONENT


def components_of(array: xr.DataArray | xr.Variable) -> list[str]:
    """An array's component dimensions, in its order. A scalar field has none."""
    return [str(dim) for dim in array.dims if is_component(dim)]


def component_name(name: str, labels: Iterable[object]) -> str:
    """One component of a variable, for messages, as in ``stress[x, y]``."""
    listed = ", ".join(map(str, labels))
    return f"{name}[{listed}]" if listed else name


def component_positions(data: xr.Dataset, dim: str, wanted: list[Any]) -> np.ndarray:
    """Where the data has each of these labels. An axis with none is taken in its order."""
    held = data.get_index(dim)
    if dim not in data.indexes and len(held) == len(wanted):
        return np.arange(len(held))
    if dim not in data.indexes or held.has_duplicates or not set(wanted) <= set(held):
        has = held.tolist() if dim in data.indexes else f"{len(held)} with no labels"
        raise ValueError(
            f"The components {wanted} are needed along {dim!r}, and the data has {has}. Label them "
            f"so, as in data.assign_coords({dim}={wanted}), or add those that it lacks."
        )
    return np.asarray(held.get_indexer(wanted))
