"""Opening files, and finding cases in them. Nothing here imports torch."""

__all__: list[str] = []
