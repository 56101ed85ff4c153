"""Finds the files and stores that a path, a glob or a catalog name stands for."""

import difflib
import glob
from pathlib import Path

from sciuq.data.catalog import Catalog, Entry
from sciuq.data.pde import simulations_among
from sciuq.data.yaml_files import shortened
from sciuq.limits import NAME_LENGTH, PATH_LENGTH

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
"""Those of the files and stores that are taken from a folder."""
_MOST_NAMED = 20
"""How many of the catalog's entries an error names, the likeliest first."""


def found(source: str, catalog: Catalog, folder: Path) -> dict[str, Entry | None]:
    """Each path or URL, with the catalog's entry if it came from one.

    Args:
        folder: Where a relative path starts.
    """
    _check_length(source)
    paths = matches(source, folder) or matches(catalog.expanded(source), folder)
    if paths:
        return dict.fromkeys(paths)
    entry = catalog.datasets.get(source)
    if entry is None:
        names = difflib.get_close_matches(source, catalog.datasets, n=_MOST_NAMED, cutoff=0)
        raise FileNotFoundError(
            f"No file or store of data matches {source!r} in {folder.resolve()}. Check "
            f"the path, or name a catalog entry: {', '.join(names)}."
        )
    _check_length(entry.path)
    paths = matches(catalog.expanded(entry.path), catalog.folder_of(source))
    if paths:
        return dict.fromkeys(paths, entry)
    cure = f"Download it from {entry.download}" if entry.download else "Put the files there"
    raise FileNotFoundError(
        f"The catalog looks for {source!r} at {entry.path}, and nothing matches "
        f"{catalog.folder_of(source) / catalog.expanded(entry.path)}. {cure}, set any environment "
        "variable in that path, or give the files' own path."
    )


def _check_length(source: str) -> None:
    longest_name = max(map(len, Path(source).parts), default=0)
    if "://" not in source and (len(source) > PATH_LENGTH or longest_name > NAME_LENGTH):
        raise ValueError(
            f"The path {shortened(source)} has {len(source):,} characters, and the limit is "
            f"{PATH_LENGTH:,}, with {NAME_LENGTH} in one name. Correct it."
        )


def matches(source: str, folder: Path) -> list[str]:
    """The files and stores that a URL, a path or a glob names, in order."""
    if "://" in source:
        return [source]
    given = Path(source).expanduser()
    path = folder / given
    if path.exists():
        paths = [path]
    else:
        # A folder that exists is taken as it is written, brackets and all.
        root = next(parent for parent in path.absolute().parents if parent.exists())
        pattern = str(path.absolute().relative_to(root)) if given.parts else ""
        paths = [root / name for name in glob.glob(pattern, root_dir=root, recursive=True)]
        paths = [path for path in paths if path.suffix != ".idx"]  # cfgrib leaves these.
    data = [inner for path in paths for inner in data_in(path)]
    data = data or [inner for path in paths for inner in simulations_in(path)]
    return sorted(str(inner.resolve()) for inner in data)


def simulations_in(folder: Path, deep: bool = False) -> list[Path]:
    """The files of arrays or meshes in a folder or, if ``deep``, anywhere below it."""
    inside = sorted(folder.rglob("*") if deep else folder.iterdir())
    return simulations_among([item for item in inside if not item.name.startswith(".")])


def data_in(path: Path, deep: bool = False) -> list[Path]:
    """A file or a store itself; or else those in the folder or, if ``deep``, anywhere below it."""
    if not path.is_dir() or is_store(path):
        return [path]
    inside = sorted(item for item in path.iterdir() if not item.name.startswith((".", "__MACOSX")))
    data = []
    for item in inside:
        if item.suffix.lower() in _SUFFIXES or (deep and item.is_dir()):
            data += data_in(item, deep)
    if data or deep:  # A zip that lies beside other files has most likely been unpacked into them.
        return data
    return [item for item in inside if item.suffix.lower() == ".zip"]


def is_store(path: Path) -> bool:
    """Whether a folder is a Zarr store, of format 3 or 2."""
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()
