"""Goes through an ensemble of any size, reading as much at a time as fits in memory."""

from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import xarray as xr

Data = TypeVar("Data", xr.Dataset, xr.Variable)

BLOCK_BYTES = 2**27
"""How much is read at a time. It spans many of a store's chunks, so few are read twice."""


def fits_in_memory(data: xr.Dataset | xr.Variable) -> bool:
    return data.nbytes <= BLOCK_BYTES


def blocks(data: Data, dims: Sequence[Hashable]) -> Iterator[Data]:
    """Consecutive parts along these dimensions, of which the last runs fastest.

    Each is loaded, unless it is a single item of all of them and still too large.
    """
    longer = [dim for dim in dims if data.sizes[dim] > 1]
    if fits_in_memory(data):
        yield data.compute()
    elif not longer:
        yield data
    else:
        half = data.sizes[longer[0]] // 2
        for part in (slice(half), slice(half, None)):
            yield from blocks(data.isel({longer[0]: part}), dims)


def each(ens: xr.Dataset, dims: Sequence[Hashable]) -> Iterator[xr.Dataset]:
    """The ensemble at every combination of these dimensions' labels, in the order of `blocks`."""
    for block in blocks(ens, dims):
        for index in np.ndindex(*(block.sizes[dim] for dim in dims)):
            yield block.isel(dict(zip(dims, index, strict=True)))
