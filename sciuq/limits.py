"""Sizes far beyond any real use. Past them a request is a mistake, and is refused before any work."""

COUNTS = {"members": 100_000, "steps": 200_000}
YAML_BYTES, YAML_DEPTH, YAML_VALUES = 2**20, 32, 200_000
UNZIPPED_BYTES, UNZIPPED_FILES = 2**38, 1_000_000
