"""Scores, maps and the report. Nothing here imports torch."""

__all__: list[str] = []
