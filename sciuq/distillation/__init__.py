"""DIRECTOR: trains a small diffusion kernel in place of a model's blocks. See docs/distilling.md."""

__all__: list[str] = []
