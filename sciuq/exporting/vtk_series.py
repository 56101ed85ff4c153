"""Writes a VTK file for each case and lead, and the collection that ParaView plays them from."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from sciuq.exporting import vtk_legacy, vtk_xml
from sciuq.exporting.blocks import each
from sciuq.exporting.naming import label_text
from sciuq.exporting.steps import Steps, as_hours
from sciuq.exporting.vtk_arrays import Frame

_LEGACY = ".vtk"
_COLLECTION = ".pvd"
SUFFIXES = (*vtk_xml.TYPES, _LEGACY, _COLLECTION)


def check(ens: xr.Dataset, path: Path) -> None:
    """Lays out the first file, so that what VTK cannot hold is refused before any work."""
    geometry = Frame.of(ens.isel(dict.fromkeys(Steps.of(ens).sizes, 0)), 0).geometry
    if geometry.has_cells:
        geometry.cells()
    possible = vtk_xml.suffixes_for(geometry)
    suffix = path.suffix.lower()
    if suffix in vtk_xml.TYPES and suffix not in possible:
        needs = {".vts": "a", ".vtr": "a rectilinear", ".vti": "an evenly spaced"}[suffix]
        raise ValueError(
            f"A {suffix} file holds {needs} grid, which the ensemble's points are not. End the path "
            f"in {possible[-1]}."
        )


def files(ens: xr.Dataset, path: Path) -> list[Path]:
    """The collection, if there is one, and then a file for each step."""
    count = Steps.of(ens).count
    numbers = label_text(range(count))
    suffix = path.suffix.lower()
    if suffix == _COLLECTION:
        folder = path.with_suffix("")
        return [path, *(folder / f"{path.stem}_{number}.vtu" for number in numbers)]
    if count == 1:
        return [path]
    collection = path.with_suffix(f"{path.suffix}.series" if suffix == _LEGACY else _COLLECTION)
    return [collection, *(path.with_stem(f"{path.stem}_{number}") for number in numbers)]


def save(ens: xr.Dataset, path: Path, staged: Mapping[Path, Path]) -> Iterator[Path]:
    """Writes to the staged paths, and yields each file's own once that is done."""
    steps = Steps.of(ens)
    times = _times(steps)
    paths = files(ens, path)
    frames = paths[-steps.count :]
    suffix = frames[0].suffix.lower()
    for file, time, case in zip(frames, times, each(ens, list(steps.sizes)), strict=True):
        if suffix == _LEGACY:
            vtk_legacy.write_frame(Frame.of(case, time), staged[file])
        else:
            vtk_xml.write_frame(Frame.of(case, time), suffix, staged[file])
        yield file
    if len(paths) > len(frames):
        names = [file.relative_to(path.parent).as_posix() for file in frames]
        form = vtk_legacy if suffix == _LEGACY else vtk_xml
        form.write_collection(zip(times, names, strict=True), staged[paths[0]])
        yield paths[0]


def _times(steps: Steps) -> list[float]:
    """The valid times, if they rise from each step to the next. Otherwise the steps are counted."""
    times = steps.valid
    if times is not None and (steps.origin is not None or times.dtype.kind == "m"):
        times = as_hours(times, steps.origin)
    if (
        times is None
        or times.dtype.kind not in "fiu"
        or not (np.diff(times.astype(float)) > 0).all()
    ):
        times = np.arange(steps.count)
    return [float(time) for time in times]
