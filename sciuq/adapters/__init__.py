"""Calling conventions: one file a model family."""

__all__: list[str] = []
