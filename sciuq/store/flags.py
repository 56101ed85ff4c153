"""Booleans, which netCDF and CF lack: a file holds each as a CF flag of bytes (CF section 3.5)."""

import re
from typing import Any

import numpy as np
import xarray as xr


def with_flags(data: xr.Dataset) -> xr.Dataset:
    """Ready for a file. The attribute ``dtype`` is xarray's own, and has it read a boolean back."""
    flags = {}
    for name, variable in data.variables.items():
        if variable.dtype == bool:
            attrs = _flag_attrs(name) | variable.attrs | {"dtype": "bool"}
            flags[name] = xr.Variable(variable.dims, variable.data.astype(np.int8), attrs)
        elif "flag_values" in variable.attrs and variable.dtype.kind in "iu":
            flags[name] = variable.copy(deep=False)
    for flag in flags.values():  # CF wants the values in the variable's own type.
        flag.attrs["flag_values"] = np.asarray(flag.attrs["flag_values"], flag.dtype)
    return data.assign(flags)


def without_flags(ens: xr.Dataset) -> xr.Dataset:
    """Takes from an opened file's booleans the attributes that `with_flags` gave them."""
    for name, variable in ens.variables.items():
        if variable.dtype == bool:
            for key, value in _flag_attrs(name).items():
                if np.array_equal(variable.attrs.get(key), value):  # type: ignore[arg-type]
                    del variable.attrs[key]
            variable.encoding.pop("dtype", None)
    return ens


def _flag_attrs(name: object) -> dict[str, Any]:
    word = re.sub(r"[^A-Za-z0-9_.+@-]", "_", str(name))
    return {"flag_values": [0, 1], "flag_meanings": f"not_{word} {word}"}
