"""Values and attributes in the types of classic netCDF, which every CF tool reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.exporting.naming import label_text
from sciuq.exporting.steps import are_dates, as_hours, origin_of
from sciuq.store import VERSION_KEY

_LEFT_OUT = {
    # These describe the file that the data came from. A valid range would hide a spread as missing.
    *("_FillValue", "missing_value", "scale_factor", "add_offset", "dtype"),
    *("valid_range", "valid_min", "valid_max", "actual_range"),
    *("bounds", "coordinates", "cell_measures", "ancillary_variables", "formula_terms"),
    *(VERSION_KEY, "pointwise_along"),  # These describe a store, which an export is not.
}


def as_numbers(variable: xr.Variable, name: str, origin: Any = None) -> xr.Variable:
    """Dates and durations become hours. Booleans and text become CF flags (CF section 3.5).

    Args:
        origin: What dates are counted from, if not from their first.
    """
    attrs = dict(variable.attrs)
    kind = variable.dtype.kind
    if kind == "f":
        data = variable.data if variable.dtype.itemsize >= 4 else variable.data.astype(np.float32)
    elif kind in "iu":
        data = variable.data.astype(_type_for(variable))
    elif kind == "b":
        data = variable.data.astype(np.int8)
        attrs = _flags([f"not_{name}", name]) | attrs
    elif kind == "m":
        data = as_hours(variable.values)
        attrs["units"] = "hours"
    elif are_dates(variable.values):
        origin = origin_of(variable.values) if origin is None else origin
        data = as_hours(variable.values, origin)
        attrs |= _date_units(origin)
    else:
        codes, labels = pd.factorize(variable.values.ravel(), use_na_sentinel=False)
        data = codes.reshape(variable.shape).astype(np.int32)
        attrs |= _flags(label_text(list(labels)))
    if "flag_values" in attrs:  # CF wants them in the variable's own type.
        attrs["flag_values"] = np.asarray(attrs["flag_values"], data.dtype)
    return xr.Variable(variable.dims, data, attrs)


def plain_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Each as text or as numbers."""
    plain: dict[str, Any] = {}
    for key, value in attrs.items():
        if key in _LEFT_OUT or value is None:
            continue
        values = np.asarray(value, None if _is_numeric(value) else object)
        if values.dtype.kind == "O":
            plain[str(key)] = " ".join(
                map(str, values.ravel())
            ).encode()  # Bytes are never NC_STRING.
        else:
            plain[str(key)] = as_numbers(xr.Variable("value", values.ravel()), str(key)).values
    return plain


def _is_numeric(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else np.ravel(value)
    return len(items) > 0 and all(
        np.isscalar(item) and np.asarray(item).dtype.kind in "fiub" for item in items
    )


def _type_for(integers: xr.Variable) -> Any:
    """There are no unsigned integers, and none of 64 bits."""
    if np.can_cast(integers.dtype, np.int32):
        return np.promote_types(integers.dtype, np.int8)
    fits = integers.chunks is None and (integers.values.astype(np.int32) == integers.values).all()
    return np.int32 if fits else np.float64


def _flags(meanings: list[str]) -> dict[str, Any]:
    words = ("_".join(meaning.split()) or "_" for meaning in meanings)
    return {"flag_values": np.arange(len(meanings)), "flag_meanings": " ".join(words)}


def _date_units(origin: Any) -> dict[str, str]:
    calendar = getattr(origin, "calendar", "proleptic_gregorian")
    date = origin if hasattr(origin, "calendar") else pd.Timestamp(origin)
    return {"units": f"hours since {date.isoformat(' ')}", "calendar": calendar}
