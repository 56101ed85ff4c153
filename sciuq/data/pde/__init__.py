"""The files of simulations: HDF5, NumPy, MATLAB and PyTorch arrays, and meshes."""

from sciuq.data.pde.dims import Dims
from sciuq.data.pde.files import is_simulation, read_simulations, simulations_among
from sciuq.data.pde.joining import joined
from sciuq.data.pde.mesh_files import VTK_TYPES

__all__ = [
    "VTK_TYPES",
    "Dims",
    "is_simulation",
    "joined",
    "read_simulations",
    "simulations_among",
]
