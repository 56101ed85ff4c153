"""Steady Darcy flow through a square of random rock, drained at its edges and at round holes."""

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.sparse.linalg import spsolve

from sciuq.examples.fields import generators, random_field


def simulate_darcy(
    samples: int,
    *,
    size: int = 24,
    contrast: float = 0.6,
    length: float = 0.2,
    holes: int = 1,
    radius: tuple[float, float] = (0.08, 0.15),
    margin: float = 0.3,
    seed: int = 0,
) -> xr.Dataset:
    """Solves ``−∇·(k ∇u) = 1`` by finite volumes, with ``u = 0`` at the edges and in the holes.

    Args:
        size: Cells along each side. A seed gives the same rock and holes at any size.
        contrast: The standard deviation of ``log_k``.
        length: Its correlation length; shorter is rougher.
        radius: The range of the holes' radii.
        margin: The least distance from a hole's centre to an edge.

    Returns:
        ``log_k``, ``mask`` (1 in a hole) and ``u``, each ``(sample, x, y)``.
    """
    centres = (np.arange(size) + 0.5) / size
    x, y = np.meshgrid(centres, centres, indexing="ij")
    cases = []
    for rng in generators(samples, seed):
        log_k, mask = contrast * random_field(rng, x, y, length), np.zeros(x.shape, bool)
        for _ in range(holes):
            at = rng.uniform(margin, 1 - margin, 2)
            mask |= np.hypot(x - at[0], y - at[1]) < rng.uniform(*radius)
        cases.append((log_k, mask, _pressure(np.exp(log_k), mask)))
    fields = zip(("log_k", "mask", "u"), np.array(cases, np.float32).swapaxes(0, 1), strict=True)
    return xr.Dataset(
        {name: (("sample", "x", "y"), values) for name, values in fields},
        {"sample": np.arange(samples), "x": centres, "y": centres},
        {"title": "Simulated Darcy flow"},
    )


def _pressure(k: np.ndarray, drained: np.ndarray) -> np.ndarray:
    """A face conducts as two half cells in series. A drained cell, or the outside, has no half."""
    size, free = len(k), ~drained.ravel()
    across = sparse.eye(size + 1, size) - sparse.eye(size + 1, size, -1)
    faces = sparse.vstack(
        [sparse.kron(across, sparse.eye(size)), sparse.kron(sparse.eye(size), across)]
    ).tocsc()[:, free]
    resistance = np.maximum(abs(faces) @ (0.5 / k.ravel()[free]), 1e-30)
    u = np.zeros(k.size)
    u[free] = spsolve(faces.T @ sparse.diags(1 / resistance) @ faces, np.full(free.sum(), size**-2))
    return u.reshape(k.shape)
