"""Splits the spread and the error by spatial scale, with Haar wavelets that are weighted by area.

A field's part at the scale ``s`` is its mean over blocks of ``s`` points a side, less its mean over
blocks of ``2s``. The last part is the domain's mean. The parts are orthogonal for any weights, so
their mean squares add up to the field's, on the globe, in a box and beside a mask alike.
"""

from collections.abc import Iterable

import numpy as np

from sciuq.verification.lattice import Lattice

SCALE = "spatial_scale"
_ROUNDING = 1e-12
"""A part that holds less than this share of the mean square is the rounding of 0."""


def scales_of(lattice: Lattice) -> np.ndarray:
    """The blocks' widths, in points. The last block is the whole domain."""
    return 2 ** np.arange(max(lattice.shape).bit_length())


def scale_sums(
    lattice: Lattice,
    members: Iterable[np.ndarray],
    mean: np.ndarray,
    truth: np.ndarray,
    area: np.ndarray,
) -> dict[str, np.ndarray]:
    """``(case, scale)``: the weighted sums of the mean's squared error and the members' variance.

    Args:
        members: In groups, each ``(case, member, point)``. With none, there is no variance.
        mean: ``(case, point)``, as the truth is.
    """
    known = np.isfinite(truth)[:, None]
    areas = [lattice.arranged(known * area)]
    for _ in scales_of(lattice)[1:]:
        areas.append(_merged(areas[-1]))
    inverses = [1 / np.where(block > 0, block, np.inf) for block in areas]

    def parts(fields: np.ndarray) -> np.ndarray:
        """``Σ (block's total)² / block's area`` is the mean square of the blocks' means."""
        totals = lattice.arranged(fields if known.all() else np.where(known, fields, 0)) * areas[0]
        squares = []
        for inverse in inverses:
            flat = totals.reshape(*totals.shape[:2], -1)
            by_block = np.einsum("cmb,cmb->cb", flat, flat)
            squares.append(np.vecdot(by_block, inverse.reshape(by_block.shape)))
            totals = _merged(totals)
        lost = -np.diff(np.column_stack(squares), append=0)
        return np.where(lost <= _ROUNDING * squares[0][:, None], 0, lost)

    sums = {"scale_square": parts((mean - truth)[:, None])}
    total, count = np.zeros_like(sums["scale_square"]), 0
    for group in members:
        total += parts(group - mean[:, None])
        count += group.shape[1]
    return sums | ({"scale_variance": total / (count - 1)} if count else {})


def _merged(totals: np.ndarray) -> np.ndarray:
    """Adds up pairs along each axis after the first two. One that is left over joins the last."""
    for axis in range(2, totals.ndim):
        along = np.moveaxis(totals, axis, 0)
        if len(along) > 1:
            pairs = along[:-1:2] + along[1::2]
            if len(along) % 2:
                pairs[-1] += along[-1]
            totals = np.moveaxis(pairs, 0, axis)
    return totals
