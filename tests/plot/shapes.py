"""Small simulated forecasts on grids and meshes, whose right pictures are known."""

import itertools

import numpy as np
import xarray as xr

START = np.datetime64("2020-01-01T00", "ns")
DAY = np.timedelta64(1, "D").astype("m8[ns]")


def steady(field, offsets=(1, 3), **coords):
    """A forecast of sample 7 whose members lie so far above the truth, and that truth."""
    truth = field.expand_dims(sample=[7]).to_dataset().assign_coords(coords)
    above = xr.DataArray(list(offsets), {"number": np.arange(len(offsets))})
    members = (truth[field.name] + above).assign_attrs(field.attrs)
    return truth.assign({field.name: members.transpose("sample", "number", ...)}), truth


def dated(field, offsets=(1, 3)):
    """The same from one start, one and two days ahead."""
    truth = field.expand_dims(time=START + DAY * np.arange(3)).to_dataset()
    above = xr.DataArray(list(offsets), {"number": np.arange(len(offsets))})
    members = (field + above).expand_dims(time=[START], prediction_timedelta=[DAY, 2 * DAY])
    members = members.transpose("time", "number", ...).assign_attrs(field.attrs)
    return members.to_dataset(name=field.name), truth


def chart(name, units, middle, size, latitude=None, longitude=None, **attrs):
    """Waves about a middle value, over the North Atlantic unless told otherwise."""
    latitude = np.arange(70.0, 29, -5) if latitude is None else latitude
    longitude = np.arange(-40.0, 21, 5) if longitude is None else longitude
    waves = np.outer(np.cos(np.deg2rad(6 * latitude)), np.sin(np.deg2rad(5 * longitude)))
    coords = {"latitude": latitude, "longitude": longitude}
    return xr.DataArray(middle + size * waves, coords, name=name, attrs={"units": units} | attrs)


def ramp(**axes):
    """``u`` on a grid: x + 10 y + 100 z."""
    grid = xr.Dataset(coords=axes)
    weights = {"x": 1, "y": 10, "z": 100}
    return sum(weights[dim] * grid[dim] for dim in axes).rename("u")


def on_mesh(points, cells, kinds, on="point"):
    """`steady`, for x + 10 y + 100 z at the points, or for each cell's number."""
    points, width = np.asarray(points, float), max(map(len, cells))
    padded = [[*cell, *[-1] * (width - len(cell))] for cell in cells]
    coords = {name: ("point", axis) for name, axis in zip("xyz", points.T, strict=False)}
    coords["cell_points"] = ("cell", "vertex"), padded
    coords["cell_type"] = "cell", np.broadcast_to(kinds, len(cells))
    values = points @ [1, 10, 100][: points.shape[1]] if on == "point" else np.arange(len(cells))
    return steady(xr.DataArray(values.astype(float), dims=on, name="u"), **coords)


def holed_block(dimensions):
    """The points and the unit cells, in VTK's order, of a block 4 by 3 (by 2) with a hole through it."""
    shape = (5, 4, 3)[:dimensions]
    ring = [(0, 0), (1, 0), (1, 1), (0, 1)]
    corners = ring if dimensions == 2 else [(*corner, k) for k in (0, 1) for corner in ring]
    origins = itertools.product(*(range(size - 1) for size in shape))
    cells = [
        np.ravel_multi_index(np.add(origin, corners).T, shape).tolist()
        for origin in origins
        if origin[:2] != (1, 1)
    ]
    return np.indices(shape).reshape(dimensions, -1).T, cells
