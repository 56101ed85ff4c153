"""Files for other programs: CF netCDF for CDO and ncview, VTK for ParaView. Nothing here imports torch."""

from sciuq.exporting.writing import export

__all__ = ["export"]
