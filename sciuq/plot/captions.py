"""The words that say what a picture shows: which variable, and which case at which lead."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import level_of
from sciuq.plot.quantities import Quantity
from sciuq.store import LEAD, MEMBER
from sciuq.verification import marked_lead_labels

_NAMED_APART = ("time", "valid_time", "sample", "level", LEAD, MEMBER)
_PRESSURE_UNITS = ("hpa", "pa", "mb", "mbar", "millibar", "millibars")
_MOST_CONSTANTS = 4


def subject(field: xr.DataArray, quantity: Quantity) -> str:
    """As in "Temperature at 850 hPa"."""
    title = str(field.attrs.get("long_name") or field.name)
    if quantity.title and quantity.title.lower() not in title.lower():
        # It was converted. Words such as "simulated" or "anomaly" still hold.
        stem, _, rest = quantity.title.partition(" ")
        title, found = re.subn(rf"\b{stem}\b", rf"\g<0> {rest}", title, count=1, flags=re.I)
        title = title if found else quantity.title
    if re.match("[a-z]{3,} ", title):  # Words are capitalised, and a symbol keeps its case.
        title = title[0].upper() + title[1:]
    level = level_of(field)
    if level is None:
        return title
    units = str(field["level"].attrs.get("units", "")) if "level" in field.coords else "hPa"
    if units.lower() in _PRESSURE_UNITS:
        units = "hPa"
    return f"{title} at {level:g} {units}" if units else f"{title} at level {level:g}"


def occasion(field: xr.DataArray) -> list[str]:
    """Phrases for the samples and the starts; for a single lead; and for one start's valid time."""
    phrases = []
    for dim, noun in (("sample", "sample"), ("time", "start")):
        if dim in field.dims:
            labels = field.indexes[dim]
            first, last = case_label(labels[0]), case_label(labels[-1])
            several = f"{len(labels)} {noun}s from {first} to {last}"
            phrases.append(f"{noun} {first}" if len(labels) == 1 else several)
    if field.sizes.get(LEAD) == 1:
        phrases.append(f"lead +{marked_lead_labels(field[LEAD])[0]}")
        if field.sizes["time"] == 1:
            phrases.append(f"valid {case_label(field.indexes['time'][0] + field.indexes[LEAD][0])}")
    return phrases


def constants(field: xr.DataArray) -> list[str]:
    """Phrases for the coordinates with one value: a slice that was selected, or a PDE's parameters."""
    phrases = []
    for name, coord in field.coords.items():
        is_apart = name in _NAMED_APART or str(name).endswith("_count")
        if coord.size == 1 and coord.dtype.kind == "f" and not is_apart:
            phrases.append(f"{name} = {coord.values.item():.4g}")
    return phrases[:_MOST_CONSTANTS]


def case_label(label: Any) -> str:
    if isinstance(label, pd.Timedelta):
        return f"{label / pd.Timedelta('1h'):g} h"
    if hasattr(label, "strftime"):  # of any calendar
        return str(label.strftime("%Y-%m-%d %H:%M:%S")).removesuffix(":00")
    return f"{label:g}" if isinstance(label, float | np.floating) else str(label)
