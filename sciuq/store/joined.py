"""The summaries of forecasts that were joined along their members."""

import numpy as np
import xarray as xr

from sciuq.exceptions import DataWarning, warn
from sciuq.store.edits import ROUNDING
from sciuq.store.names import MEMBER, OF_CASES, SUMMARIES, online_factor
from sciuq.store.pointwise import quantiles_and_chances


def unjoined(ens: xr.Dataset) -> xr.Dataset:
    """`xr.concat` along the members gives that dimension to every variable. This takes it off again.

    A mean and a spread become those of the first part.
    """
    joined = [str(key) for key, array in ens.items() if MEMBER in array.dims]
    single: dict[str, xr.Variable] = {}
    for name in joined:
        for kind, meaning in SUMMARIES.items():
            key = f"{name}_{kind}"
            if key not in joined:
                continue
            variable = ens[key].variable
            # A user's own ensemble of daily means may have such a name too.
            is_described = str(variable.attrs.get("long_name")).endswith(meaning)
            if not (is_described or "coverage" in variable.attrs or f"{name}_spread" in joined):
                continue
            if kind in ("lower", "upper"):
                single[key] = _shared(variable, key)
            else:
                single[key] = variable.isel({MEMBER: 0})
        for key in quantiles_and_chances(ens, name):
            if key in joined:
                single[key] = _shared(ens[key].variable, key)
    if single:
        for key in {*OF_CASES, *map(online_factor, joined)} & set(joined):
            single[key] = ens[key].variable.max(MEMBER, skipna=False, keep_attrs=True)
    return ens.assign(single)


def _shared(summary: xr.Variable, key: str) -> xr.Variable:
    """The values that all the joined parts have, or NaN if they differ."""
    first = summary.isel({MEMBER: 0})
    least = summary.min(MEMBER, skipna=False)
    greatest = summary.max(MEMBER, skipna=False)
    shared = xr.apply_ufunc(
        _if_alike,
        least,
        greatest,
        kwargs={"key": key},
        dask="parallelized",
        output_dtypes=[summary.dtype],
    )
    return first.copy(data=shared.data)


def _if_alike(least: np.ndarray, greatest: np.ndarray, key: str) -> np.ndarray:
    if np.allclose(least, greatest, rtol=ROUNDING, atol=0, equal_nan=True):
        return least
    warn(
        f"The forecasts that were joined along {MEMBER!r} differ in {key}, so it is now NaN. Join "
        "forecasts of one calibration and the same settings, or drop that variable.",
        DataWarning,
    )
    return np.full_like(least, np.nan)
