"""Sizes far beyond any real use. Past them a request is a mistake, and is refused before any work."""

import numbers

COUNTS = {"members": 100_000, "steps": 200_000, "history": 100_000, "leads": 200_000}
"""The greatest value of each of these arguments."""

YAML_BYTES = 2**20
"""The size of a recipe or a catalog."""
YAML_DEPTH = 32
"""Its levels of nesting, with its aliases written out."""
YAML_VALUES = 200_000
"""Its number of values, with its aliases written out."""
FAULTS_SHOWN = 10
"""How many of its faults an error lists."""
PATH_LENGTH = 4096
"""The characters in the path of a file."""
NAME_LENGTH = 255
"""Those in one name within it."""

UNZIPPED_BYTES = 2**38
"""The size of what a zip holds."""
UNZIPPED_FILES = 1_000_000
"""The number of files in a zip."""


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, numbers.Integral) or count < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}.")
        if name in COUNTS and count > COUNTS[name]:
            raise ValueError(
                f"{name} is {count:,}, and the limit is {COUNTS[name]:,}. Ask for fewer."
            )


def checked_seed(seed: int) -> int:
    if not isinstance(seed, numbers.Integral):
        raise ValueError(f"seed must be a whole number, not {seed!r}.")
    return int(seed)
