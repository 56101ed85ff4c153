"""The axes of vector and tensor fields. Like ``level`` they give a model channels, and are not space."""

from collections.abc import Hashable

import xarray as xr

COMPONENT = "component"


def is_component(dim: Hashable) -> bool:
    """Whether it is ``component``, or a name such as ``component_2`` for a tensor's other axis."""
    return isinstance(dim, str) and dim.partition("_")[0] == COMPONENT


def components_of(array: xr.DataArray | xr.Variable) -> list[str]:
    """An array's component dimensions, in its order. A scalar field has none."""
    return [str(dim) for dim in array.dims if is_component(dim)]
