"""Tuning the noise, correcting the members, and conformal bounds. See docs/calibration.md."""

__all__: list[str] = []
