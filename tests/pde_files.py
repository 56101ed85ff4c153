"""Writes simulated values in the layouts of PDEBench, The Well, MATLAB and VTK.

The layouts follow the makers' own generators. The values are waves that fade, and solve none of the
equations. Each writer returns the path.
"""

import h5py
import meshio
import numpy as np


def waves(samples, times, *space, seed=0):
    """Float32 ``(sample, time, *space)``: a wave with a random phase that fades, and a little noise."""
    rng = np.random.default_rng(seed)
    across = sum(np.meshgrid(*(np.arange(n) / n for n in space), indexing="ij"))
    phase = rng.uniform(size=(samples, 1, *(1 for _ in space)))
    fading = 0.9 ** np.arange(times).reshape(-1, *(1 for _ in space))
    values = fading * np.sin(2 * np.pi * (across + phase))
    return (values + rng.normal(0, 0.02, values.shape)).astype(np.float32)


def centres(count):
    return ((np.arange(count) + 0.5) / count).astype(np.float32)


def _write_coordinates(file, space, times=None, step=0.01):
    for axis, count in zip("xyz", space, strict=False):
        file[f"{axis}-coordinate"] = centres(count)
    if times:  # The generators write one time too many.
        file["t-coordinate"] = np.arange(times + 1, dtype=np.float32) * np.float32(step)


def pdebench_1d(path, samples=12, times=6, points=16, seed=0, step=0.01, **parameters):
    """Advection (``beta``), Burgers (``Nu``, the default) or reaction-diffusion (``Nu``, ``rho``)."""
    with h5py.File(path, "w") as file:
        file["tensor"] = waves(samples, times, points, seed=seed)
        _write_coordinates(file, [points], times, step)
        file.attrs.update(parameters or {"Nu": 0.01})
    return path


def pdebench_cfd(path, space=(6, 4), samples=12, times=4, seed=0):
    names = ["density", "pressure", *("Vx", "Vy", "Vz")[: len(space)]]
    with h5py.File(path, "w") as file:
        for number, name in enumerate(names):
            file[name] = waves(samples, times, *space, seed=seed + number)
        _write_coordinates(file, space, times, 0.05)
        file.attrs.update({"eta": 0.01, "zeta": 0.1} | ({"M": 1.0} if len(space) > 1 else {}))
    return path


def pdebench_darcy(path, space=(6, 4), samples=12, beta=1.0, seed=0):
    values = waves(samples, 2, *space, seed=seed)
    with h5py.File(path, "w") as file:
        file["nu"], file["tensor"] = values[:, 0], values[:, 1:]
        _write_coordinates(file, space)
        file.attrs["beta"] = beta
    return path


_SETTINGS = {
    "diff-sorp": "  D: 0.0005\n  por: 0.29\n  rho_s: 2880\n  k_f: 0.00035\n  n_f: 0.874\n  sol: 1.0\n",
    "diff-react": "  Du: 0.001\n  Dv: 0.005\n  k: 0.005\n  t: 5\n",
    "rdb": "  T_end: 1.0\n  gravity: 1.0\n  dam_radius: {radius}\n",
}


def pdebench_groups(path, kind="rdb", space=(6, 4), samples=12, times=4, seed=0):
    """``diff-sorp`` (in one dimension), ``diff-react`` or ``rdb`` (shallow water): a group a run."""
    reacts = kind == "diff-react"
    shape = space[::-1] if reacts else space  # That generator has y first.
    channels = [waves(samples, times, *shape, seed=seed + i) for i in range(1 + reacts)]
    with h5py.File(path, "w") as file:
        for number, run in enumerate(np.stack(channels, -1)):
            group = file.create_group(f"{number:04}")
            group.create_dataset("data", data=run, compression="lzf")
            for axis, count in zip("xy", space, strict=False):
                group[f"grid/{axis}"] = centres(count)
            group["grid/t"] = (0.05 * np.arange(times)).astype(np.float32)
            settings = _SETTINGS[kind].format(radius=0.25 + number / 64)
            group.attrs["config"] = f"name: {kind}\nsim:\n{settings}  seed: {number}\n"
    return path


def pdebench_incompressible(path, space=(6, 4), samples=4, times=5, seed=0):
    fields = np.stack([waves(samples, times, *space, seed=seed + i) for i in range(3)], -1)
    arrays = {
        "velocity": fields[..., :2],
        "particles": fields[..., 2:],
        "force": fields[:, 0, ..., 1:],
        "t": np.tile(0.005 * np.arange(times), (samples, 1)),
    }
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, dtype="f4", data=values, compression="lzf", shuffle=True)
        file.attrs["config"] = "sim_name: ns_sim_2d\nNU: 0.01\nDT: 5.0e-05\nframe_int: 100\n"
        file.attrs["latestIndex"] = times - 1
    return path


def well_item(file, place, values, sample=True, time=True, **attrs):
    """Adds a field or a scalar, or replaces it."""
    group, name = place.split("/")
    file.pop(place, None)
    file[place] = values
    file[place].attrs.update(sample_varying=sample, time_varying=time, **attrs)
    if group != "dimensions":
        file[group].attrs["field_names"] = list(file[group])
    return file[group][name]


def well(path, space=(6, 4), samples=12, times=5, seed=0, reynolds=100.0, step=0.25):
    """``pressure``, ``velocity``, ``stress``, the static ``density``, and the parameter ``Reynolds``."""
    axes = list("xyz"[: len(space)])
    count = len(axes)
    drawn = [waves(samples, times, *space, seed=seed + i) for i in range(count**2 + count + 1)]
    values = np.stack(drawn, -1)
    varying = {"dim_varying": [True] * count}
    with h5py.File(path, "w") as file:
        file.attrs.update(dataset_name="simulated", grid_type="cartesian", n_spatial_dims=count)
        file.attrs.update(n_trajectories=samples, simulation_parameters=["Reynolds"])
        file.attrs["Reynolds"] = reynolds
        well_item(file, "dimensions/time", np.arange(times, dtype="f4") * step, sample=False)
        for axis, size in zip(axes, space, strict=True):
            well_item(file, f"dimensions/{axis}", centres(size), False, False)
            boundary = file.create_group(f"boundary_conditions/{axis}_periodic")
            boundary.attrs.update(associated_dims=[axis], associated_fields=[], bc_type="PERIODIC")
            boundary.attrs.update(sample_varying=False, time_varying=False)
            boundary["mask"] = np.isin(np.arange(size), [0, size - 1])
        file["dimensions"].attrs["spatial_dims"] = axes
        well_item(file, "scalars/Reynolds", np.float32(reynolds), False, False)
        well_item(file, "t0_fields/pressure", values[..., 0], **varying)
        well_item(file, "t0_fields/density", 2 + values[:, 0, ..., 0], time=False, **varying)
        well_item(file, "t1_fields/velocity", values[..., 1 : 1 + count], **varying)
        stress = values[..., 1 + count :].reshape(*values.shape[:-1], count, count)
        well_item(file, "t2_fields/stress", stress, symmetric=False, antisymmetric=False, **varying)
    return path


def matlab_73(path, **arrays):
    """HDF5 behind MATLAB's header, with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=np.atleast_2d(values).T, compression="gzip")
            file[name].attrs["MATLAB_class"] = np.bytes_("single")
    with open(path, "r+b") as file:  # noqa: PTH123
        file.write(b"MATLAB 7.3 MAT-file, simulated".ljust(124) + b"\x00\x02IM")
    return path


def plate(columns=4, rows=3, seed=0):
    """A flat mesh of a column of quadrilaterals, and triangles.

    On its points are the load ``f``, the response ``u`` and the vector ``velocity``; on its cells,
    ``stress``.
    """
    x, y = np.meshgrid(np.linspace(0, 2, columns), np.linspace(0, 1, rows), indexing="ij")
    points = np.stack([x.ravel(), y.ravel(), 0 * x.ravel()], 1)
    corners = np.arange(columns * rows).reshape(columns, rows)[:-1, :-1].ravel()
    squares = corners[:, None] + [0, rows, rows + 1, 1]
    quads, others = squares[: rows - 1], squares[rows - 1 :]
    triangles = np.concatenate([others[:, :3], others[:, [0, 2, 3]]])
    f, u = waves(1, 2, columns, rows, seed=seed).reshape(2, -1)
    return meshio.Mesh(
        points,
        [("quad", quads), ("triangle", triangles)],
        {"f": f, "u": u, "velocity": np.stack([u, -f, 0 * f], 1)},
        {"stress": [u[quads].mean(1), u[triangles].mean(1)]},
    )


def vtu(path, columns=4, rows=3, seed=0):
    """A `plate`, in the format of the path's suffix."""
    plate(columns, rows, seed).write(path)
    return path


def vtu_cases(folder, count=12, differing=False):
    """``case0.vtu`` and so on, on one mesh or on meshes of three sizes. It returns the folder."""
    folder.mkdir(exist_ok=True)
    for number in range(count):
        vtu(folder / f"case{number}.vtu", 4 + differing * (number % 3), seed=number)
    return folder
