"""Runs Dask graphs of any size, a few cases at a time. Nothing here imports torch or xarray."""

__all__: list[str] = []
