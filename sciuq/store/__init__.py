"""The ensemble dataset and its Zarr store. Nothing here imports torch."""

__all__: list[str] = []
