"""The area that each point of a grid stands for."""

from collections.abc import Mapping

import numpy as np
import xarray as xr


def area_shares(sizes: Mapping[str, int], coords: xr.Dataset) -> xr.DataArray:
    """Each point's share of the area: by latitude on a sphere, and equal elsewhere."""
    weights = xr.DataArray(np.ones(tuple(sizes.values())), dims=tuple(sizes))
    latitude = coords.coords.get("latitude")
    if latitude is not None and latitude.ndim > 1:
        weights = weights * np.cos(np.deg2rad(latitude.variable))
    elif latitude is not None and latitude.dims == ("latitude",) and latitude.size > 1:
        weights = weights * xr.Variable("latitude", _band_areas(latitude.values))
    return weights / weights.sum()


def _band_areas(latitude: np.ndarray) -> np.ndarray:
    """Areas of the bands between midpoints. Unlike the cosine, this gives the poles their caps."""
    order = np.argsort(latitude)
    rising = latitude[order].astype(float)
    padded = np.pad(rising, 1, mode="reflect", reflect_type="odd")
    edges = ((padded[:-1] + padded[1:]) / 2).clip(-90, 90)
    return np.diff(np.sin(np.deg2rad(edges)))[np.argsort(order)]
