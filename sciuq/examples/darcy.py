"""Steady Darcy flow through a square of random rock, drained at its edges and at round holes."""

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.sparse.linalg import spsolve

from sciuq.examples.fields import generators, random_field
from sciuq.stats import nonzero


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
        samples: How many cases.
        size: Cells along each side. A seed gives the same rock and holes at any size.
        contrast: The standard deviation of ``log_k``.
        length: Its correlation length; shorter is rougher.
        holes: How many round holes each case has.
        radius: The range of the holes' radii.
        margin: The least distance from a hole's centre to an edge.
        seed: Fixes the random cases.

    Returns:
        ``log_k``, ``mask`` (1 in a hole) and ``u``, each ``(sample, x, y)``.
    """
    centres = (np.arange(size) + 0.5) / size
    x, y = np.meshgrid(centres, centres, indexing="ij")
    cases = []
    for rng in generators(samples, seed):
        log_k = contrast * random_field(rng, x, y, length)
        mask = np.zeros(x.shape, bool)
        for _ in range(holes):
            hole_x, hole_y = rng.uniform(margin, 1 - margin, 2)
            mask |= np.hypot(x - hole_x, y - hole_y) < rng.uniform(*radius)
        cases.append((log_k, mask, _pressure(np.exp(log_k), mask)))
    by_variable = np.array(cases, np.float32).swapaxes(0, 1)
    fields = zip(("log_k", "mask", "u"), by_variable, strict=True)
    return xr.Dataset(
        {name: (("sample", "x", "y"), values) for name, values in fields},
        {"sample": np.arange(samples), "x": centres, "y": centres},
        {"title": "Simulated Darcy flow"},
    )


def solve_darcy(cases: xr.Dataset) -> xr.Dataset:
    """Solves cases of Darcy flow, as `simulate_darcy` does.

    Args:
        cases: ``log_k`` and ``mask``, each along ``sample``, ``x`` and ``y``.

    Returns:
        The same cases, with the pressure ``u``.
    """
    log_k, mask = (cases[name].transpose("sample", "x", "y") for name in ("log_k", "mask"))
    k, drained = np.exp(log_k.values.astype(float)), mask.values > 0.5
    return cases.assign(u=(log_k.dims, np.array(list(map(_pressure, k, drained)), np.float32)))


def _pressure(k: np.ndarray, drained: np.ndarray) -> np.ndarray:
    """A face conducts as two half cells in series. A drained cell, or the outside, has no half."""
    size = len(k)
    free = ~drained.ravel()
    # `faces` takes the free cells' pressures to the drop across each face, along x and then y.
    difference = sparse.eye(size + 1, size) - sparse.eye(size + 1, size, -1)
    along_x = sparse.kron(difference, sparse.eye(size))
    along_y = sparse.kron(sparse.eye(size), difference)
    faces = sparse.vstack([along_x, along_y]).tocsc()[:, free]
    resistance = abs(faces) @ (0.5 / k.ravel()[free])
    system = faces.T @ sparse.diags(1 / nonzero(resistance)) @ faces
    source = np.full(free.sum(), size**-2)
    u = np.zeros(k.size)
    u[free] = spsolve(system, source)
    return u.reshape(k.shape)
