"""Ensembles of random numbers in each of sciuq's layouts, and the programs that read their exports."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import xarray as xr

LEAD = "prediction_timedelta"
DAYS = pd.to_timedelta([1, 2], "D")
STARTS = pd.date_range("2001-02-27", periods=2)
GLOBE = {"latitude": np.arange(80.0, -81, -10), "longitude": np.arange(0.0, 360, 10)}


def drawn(name="u", attrs=None, seed=0, **axes):
    """Members, their mean and their spread. An axis is given by its labels, or by its size."""
    shape = [x if isinstance(x, int) else len(x) for x in axes.values()]
    values = np.random.default_rng(seed).normal(size=shape).astype(np.float32).astype(float)
    coords = {dim: x for dim, x in axes.items() if not isinstance(x, int)}
    members = xr.DataArray(values, coords, list(axes), attrs=attrs)
    parts = {"": members, "_mean": members.mean("number"), "_spread": members.std("number", ddof=1)}
    ens = xr.Dataset({name + key: x.assign_attrs(attrs or {}) for key, x in parts.items()})
    return ens.astype(np.float32)


def weather(starts=STARTS):
    """Temperature on levels and daily rain, with all that a calibrated forecast can hold."""
    cases = {"time": starts, "number": [0, 1, 2], LEAD: DAYS}
    total = {"units": "mm", "accumulation_period": "24h", "cell_methods": "time: sum"}
    ens = drawn("t", {"units": "K"}, **cases, level=[500, 850], **GLOBE)
    ens = ens.merge(drawn("tp", total, 1, **cases, **GLOBE))
    ens["t_quantile"] = ens.t.quantile([0.1, 0.9], "number").transpose("time", ...)
    thresholds = xr.DataArray([-0.5, 1.0], dims="tp_threshold")
    chances = (ens.tp >= thresholds).mean("number").transpose("time", "tp_threshold", ...)
    ens["tp_probability"] = chances.drop_attrs().assign_coords(tp_threshold=thresholds)
    ens["novelty"] = "time", np.float32([0.5, 7])[: len(starts)]
    ens["out_of_distribution"] = ens.novelty > 1
    ens.level.attrs["units"] = "hPa"
    ens.attrs = {"seed": 2**40, "calibrated": True, "noise": ["Attention", "Initial"]}
    return ens.assign_coords(beyond_calibration=(LEAD, [False, True]))


def stations():
    ens = drawn(time=STARTS, number=[0, 1, 2], **{LEAD: DAYS}, station=["FNL", "Côte d'Or", "007"])
    places = {
        "latitude": [40.4, 47.3, -3],
        "longitude": [-105, 4.8, 37],
        "elevation": [1529, 220, 9],
    }
    return ens.assign_coords({name: ("station", x) for name, x in places.items()})


def plate(samples=(0, 1)):
    """A unit square and a triangle beside it, with a vector on the points and a tensor on the cells."""
    cases = {"sample": list(samples), "number": [0, 1]}
    ens = drawn(**cases, component=["x", "y"], point=5)
    ens = ens.merge(drawn("stress", seed=1, **cases, component=["x", "y"], component_2=2, cell=2))
    return ens.assign_coords(
        x=("point", [0.0, 1, 1, 0, 2]),
        y=("point", [0.0, 0, 1, 1, 0]),
        cell_points=(("cell", "vertex"), [[0, 1, 2, 3], [1, 4, 2, -1]]),
        cell_type=("cell", [9, 5]),
    )


def cdo(*arguments):
    """What it prints. The test fails if it skips or cannot place any variable."""
    if not shutil.which("cdo"):
        pytest.skip("needs the Climate Data Operators: put cdo on the PATH")
    done = subprocess.run(["cdo", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # Stations have no areas, so CDO weights them equally. Its means take the names x and y for axes.
    harmless = "cell area weights|Changed double entry of variable name '[xy]'"
    warned = [line for line in done.stderr.splitlines() if "arning" in line]
    assert all(re.search(harmless, line) for line in warned), done.stderr
    return done.stdout


def read(path):
    """With ParaView's own reader for the suffix."""
    xml = pytest.importorskip("vtkmodules.vtkIOXML", reason="needs the vtk package")
    from vtkmodules.vtkIOLegacy import vtkUnstructuredGridReader

    reader = {
        ".vtk": vtkUnstructuredGridReader,
        ".vtu": xml.vtkXMLUnstructuredGridReader,
        ".vts": xml.vtkXMLStructuredGridReader,
        ".vtr": xml.vtkXMLRectilinearGridReader,
        ".vti": xml.vtkXMLImageDataReader,
    }[path.suffix]()
    faults = []
    for event in ("ErrorEvent", "WarningEvent"):
        reader.AddObserver(event, lambda *_: faults.append(path))
    reader.SetFileName(str(path))
    reader.Update()
    assert not faults
    return reader.GetOutput()


def arrays(data):
    """Those of VTK's point, cell or field data, by name."""
    from vtkmodules.util.numpy_support import vtk_to_numpy

    held = [data.GetArray(place) for place in range(data.GetNumberOfArrays())]
    return {array.GetName(): vtk_to_numpy(array).copy() for array in held}


def points(grid):
    return np.array([grid.GetPoint(place) for place in range(grid.GetNumberOfPoints())])
