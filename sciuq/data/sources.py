"""Finds the files and stores that a path, a glob or a catalog name stands for."""

import difflib
import glob
from pathlib import Path

from sciuq.data.catalog import Catalog, Entry

_SUFFIXES = (
    ".nc",
    ".nc4",
    ".cdf",
    ".netcdf",
    ".zarr",
    ".grib",
    ".grib1",
    ".grib2",
    ".grb",
    ".grb2",
)


def found(source: str, catalog: Catalog, folder: Path) -> dict[str, Entry | None]:
    """Each path or URL, with the catalog's entry if it came from one.

    Args:
        folder: Where a relative path starts.
    """
    if paths := matches(source, folder) or matches(catalog.expanded(source), folder):
        return dict.fromkeys(paths)
    if (entry := catalog.datasets.get(source)) is None:
        names = difflib.get_close_matches(source, catalog.datasets, len(catalog.datasets), 0)
        raise FileNotFoundError(
            f"No netCDF file, GRIB file or Zarr store matches {source!r} in {folder.resolve()}. Check "
            f"the path, or name a catalog entry: {', '.join(names)}."
        )
    if paths := matches(catalog.expanded(entry.path), catalog.folder_of(source)):
        return dict.fromkeys(paths, entry)
    cure = f"Download it from {entry.download}" if entry.download else "Put the files there"
    raise FileNotFoundError(
        f"The catalog looks for {source!r} at {entry.path}, and nothing matches "
        f"{catalog.folder_of(source) / catalog.expanded(entry.path)}. {cure}, set any environment "
        "variable in that path, or give the files' own path."
    )


def matches(source: str, folder: Path) -> list[str]:
    if "://" in source:
        return [source]
    if (path := folder / (given := Path(source).expanduser())).exists():
        paths = [path]
    else:
        # A folder that exists is taken as it is written, brackets and all.
        root = next(parent for parent in path.absolute().parents if parent.exists())
        pattern = str(path.absolute().relative_to(root)) if given.parts else ""
        paths = [root / name for name in glob.glob(pattern, root_dir=root, recursive=True)]
        paths = [path for path in paths if path.suffix != ".idx"]  # cfgrib leaves these.
    return sorted(str(inner.resolve()) for path in paths for inner in data_in(path))


def data_in(path: Path, deep: bool = False) -> list[Path]:
    """A file or a store itself; or else those in the folder or, if ``deep``, anywhere below it."""
    if not path.is_dir() or is_store(path):
        return [path]
    inside = sorted(p for p in path.iterdir() if not p.name.startswith((".", "__MACOSX")))
    named = [p for p in inside if p.suffix.lower() in _SUFFIXES or (deep and p.is_dir())]
    # A zip that lies beside other files has most likely been unpacked into them.
    zips = [p for p in inside if p.suffix.lower() == ".zip" and not deep]
    return [inner for p in named for inner in data_in(p, deep)] or zips


def is_store(path: Path) -> bool:
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()
