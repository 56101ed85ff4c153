"""Steady heat flow in plates of random outline, each on a triangular mesh of its own."""

import numpy as np
import xarray as xr
from matplotlib.path import Path
from scipy.spatial import Delaunay, KDTree

from sciuq.examples.fields import generators, random_field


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
        spacing: The distance between points. A seed gives the same plates at any spacing.
        lobes: The fewest and the most waves round the outline, which lies in the unit square.
        depth: Their root mean square height, over the radius.
        aspect: The plates are squeezed along ``y`` by this factor.

    Returns:
        For each plate ``f``, ``distance`` (to the outline) and ``u`` along ``point``, with the
        coordinates ``x`` and ``y``.
    """
    plates = []
    for sample, rng in enumerate(generators(samples, seed)):
        outline = _outline(rng, lobes, depth, aspect)
        points, triangles = _mesh(outline, spacing)
        f = 1 + 0.4 * random_field(rng, points[:, 0], points[:, 1], length=0.25)
        fields = {"f": f, "distance": KDTree(outline).query(points)[0]}
        fields["u"] = _temperature(points, triangles, f)
        plates.append(
            xr.Dataset(
                {name: ("point", values.astype(np.float32)) for name, values in fields.items()},
                {"sample": sample, "x": ("point", points[:, 0]), "y": ("point", points[:, 1])},
                {"title": "Simulated heat flow"},
            )
        )
    return plates


def _outline(
    rng: np.random.Generator, lobes: tuple[int, int], depth: float, aspect: float
) -> np.ndarray:
    angle, counts = np.linspace(0, 2 * np.pi, 720), np.arange(lobes[0], lobes[1] + 1)
    heights = rng.normal(size=len(counts))
    heights *= np.sqrt(2) * depth * rng.uniform(0.5, 1.3) / np.linalg.norm(heights)
    phases = rng.uniform(0, 2 * np.pi, len(counts))
    radius = np.exp(np.cos(np.outer(angle, counts) + phases) @ heights)
    radius *= rng.uniform(0.42, 0.48) / radius.max()
    return 0.5 + radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle) / aspect])


def _mesh(outline: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Points along the outline and on a hexagonal lattice within it, and their triangles."""
    walked = np.cumsum(np.linalg.norm(np.diff(outline, axis=0, prepend=outline[:1]), axis=1))
    stops = np.arange(0, 1, 1 / round(walked[-1] / spacing))[: round(walked[-1] / spacing)]
    edge, inside = outline[np.searchsorted(walked, stops * walked[-1])], Path(outline)
    row, column = np.mgrid[: 1.2 / spacing, : 1 / spacing].reshape(2, -1)
    lattice = spacing * np.column_stack([column + row % 2 / 2, row * np.sqrt(3) / 2])
    clear = inside.contains_points(lattice) & (KDTree(outline).query(lattice)[0] > spacing / 2)
    points = np.concatenate([edge, lattice[clear]])
    triangles = Delaunay(points).simplices
    return points, triangles[Path(edge).contains_points(points[triangles].mean(1))]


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
