"""The cells of a mesh, which travel beside its fields as coordinates.

A mesh's positions are the coordinates ``x``, ``y`` and perhaps ``z`` along ``point``. Its fields lie
along ``point``, or along ``cell``. Where meshes differ from case to case, all have ``sample`` first.
"""

import xarray as xr

POINT = "point"
CELL = "cell"
VERTEX = "vertex"
POSITIONS = ("x", "y", "z")
CELL_POINTS = "cell_points"
"""Integers along ``(cell, vertex)``: each cell's points, from 0 and in VTK's order, padded with -1."""
CELL_TYPE = "cell_type"
"""Integers along ``cell``: VTK's number for its kind, such as 5 for a triangle. Padding has 0."""


def shared_cells(data: xr.Dataset) -> dict[str, xr.Variable]:
    """The coordinates that make a mesh of the data's points, as far as all its cases share them."""
    held = data.coords.variables
    names = (*POSITIONS, CELL_POINTS, CELL_TYPE) if CELL_POINTS in held else ()
    return {
        name: held[name].compute()
        for name in names
        if name in held and {*held[name].dims} <= {POINT, CELL, VERTEX}
    }
