"""The cells of a mesh, which travel beside its fields as coordinates.

A mesh's positions are the coordinates ``x``, ``y`` and perhaps ``z`` along ``point``. Its fields lie
along ``point``, or along ``cell``. Where meshes differ from case to case, all have ``sample`` first.
"""

POINT = "point"
CELL = "cell"
VERTEX = "vertex"
POSITIONS = ("x", "y", "z")
CELL_POINTS = "cell_points"
"""Integers along ``(cell, vertex)``: each cell's points, from 0 and in VTK's order, padded with -1."""
CELL_TYPE = "cell_type"
"""Integers along ``cell``: VTK's number for its kind, such as 5 for a triangle. Padding has 0."""
