"""Steady heat flow in plates of random outline, each on a triangular mesh of its own."""

import numpy as np
import xarray as xr
from matplotlib.path import Path
from scipy.spatial import Delaunay, KDTree

from sciuq.examples.fields import generators, random_field

_OUTLINE_POINTS = 720
_DEPTH_FACTORS = (0.5, 1.3)  # the range of one plate's depth, over that asked for
_RADII = (0.42, 0.48)  # the range of a plate's largest radius
_SOURCE_DEVIATION = 0.4  # of f, about 1
_SOURCE_LENGTH = 0.25  # its correlation length


def simulate_plates(
    samples: int,
    *,
    spacing: float = 0.055,
    lobes: tuple[int, int] = (2, 4),
    depth: float = 0.15,
    aspect: float = 1.0,
    seed: int = 0,
) -> list[xr.Dataset]:
    """Solves ``−∇²u = f``, with ``u = 0`` on the outline, by linear elements. It needs scikit-fem.

    Args:
        samples: How many plates.
        spacing: The distance between points. A seed gives the same plates at any spacing.
        lobes: The fewest and the most waves round the outline, which lies in the unit square.
        depth: Their root mean square height, over the radius.
        aspect: The plates are squeezed along ``y`` by this factor.
        seed: Fixes the outlines and the sources.

    Returns:
        For each plate ``f``, ``distance`` (to the outline) and ``u`` along ``point``, with the
        coordinates ``x`` and ``y``.
    """
    plates = []
    for sample, rng in enumerate(generators(samples, seed)):
        outline = _outline(rng, lobes, depth, aspect)
        points, triangles = _mesh(outline, spacing)
        x, y = points.T
        f = 1 + _SOURCE_DEVIATION * random_field(rng, x, y, _SOURCE_LENGTH)
        distance, _ = KDTree(outline).query(points)
        fields = {"f": f, "distance": distance, "u": _temperature(points, triangles, f)}
        plates.append(
            xr.Dataset(
                {name: ("point", values.astype(np.float32)) for name, values in fields.items()},
                {"sample": sample, "x": ("point", x), "y": ("point", y)},
                {"title": "Simulated heat flow"},
            )
        )
    return plates


def _outline(
    rng: np.random.Generator, lobes: tuple[int, int], depth: float, aspect: float
) -> np.ndarray:
    """``(point, 2)``: a closed curve, the logarithm of whose radius is a sum of random waves."""
    angle = np.linspace(0, 2 * np.pi, _OUTLINE_POINTS)
    counts = np.arange(lobes[0], lobes[1] + 1)
    heights = rng.normal(size=len(counts))
    heights *= np.sqrt(2) * depth * rng.uniform(*_DEPTH_FACTORS) / np.linalg.norm(heights)
    phases = rng.uniform(0, 2 * np.pi, len(counts))
    waves = np.cos(np.outer(angle, counts) + phases)
    radius = np.exp(waves @ heights)
    radius *= rng.uniform(*_RADII) / radius.max()
    direction = np.column_stack([np.cos(angle), np.sin(angle) / aspect])
    return 0.5 + radius[:, None] * direction


def _mesh(outline: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Points along the outline and on a hexagonal lattice within it, and their triangles."""
    edge = _edge_points(outline, spacing)
    points = np.concatenate([edge, _inner_points(outline, spacing)])
    triangles = Delaunay(points).simplices
    centroids = points[triangles].mean(1)
    return points, triangles[Path(edge).contains_points(centroids)]


def _edge_points(outline: np.ndarray, spacing: float) -> np.ndarray:
    """Evenly spaced along the outline."""
    segments = np.diff(outline, axis=0, prepend=outline[:1])
    walked = np.cumsum(np.linalg.norm(segments, axis=1))
    perimeter = walked[-1]
    count = round(perimeter / spacing)
    shares = np.arange(0, 1, 1 / count)[:count]
    return np.asarray(outline[np.searchsorted(walked, shares * perimeter)])


def _inner_points(outline: np.ndarray, spacing: float) -> np.ndarray:
    """Those of a hexagonal lattice that lie over half a spacing inside the outline."""
    # Rows lie √3/2 of a spacing apart, so it takes more of them than of columns to fill the square.
    row, column = np.mgrid[: 1.2 / spacing, : 1 / spacing].reshape(2, -1)
    lattice = spacing * np.column_stack([column + row % 2 / 2, row * np.sqrt(3) / 2])
    inside = Path(outline).contains_points(lattice)
    distance, _ = KDTree(outline).query(lattice)
    return np.asarray(lattice[inside & (distance > spacing / 2)])


def _temperature(points: np.ndarray, triangles: np.ndarray, f: np.ndarray) -> np.ndarray:
    try:
        import skfem
        from skfem.models.poisson import laplace, mass
    except ImportError as error:
        raise ImportError(
            "simulate_plates needs scikit-fem. Install sciuq's mesh extra."
        ) from error

    mesh = skfem.MeshTri(points.T.copy(), triangles.T.copy())
    basis = skfem.Basis(mesh, skfem.ElementTriP1())
    inner = np.setdiff1d(triangles, mesh.boundary_nodes())
    system = skfem.condense(laplace.assemble(basis), mass.assemble(basis) @ f, I=inner)
    return np.asarray(skfem.solve(*system))
