"""Which names a Zarr store, a file system and a netCDF file can hold."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable

from sciuq.store.folder import Folder, is_partial
from sciuq.store.manifest import INTERNAL, ROOT

_LONGEST = 255
"""The bytes in the name of a file, and in a name of netCDF's."""
_NETCDF_NAME = re.compile(r"[\w\x80-\U0010ffff][^/\x00-\x1f\x7f]*(?<! )")


def check_zarr_names(names: Iterable[Hashable]) -> None:
    """Raises unless each can name an array, which is a folder."""
    _check(names, "a Zarr store", _zarr_fault)


def check_netcdf_names(names: Iterable[Hashable]) -> None:
    """Raises unless each can name a variable or a dimension."""
    _check(names, "a netCDF file", _netcdf_fault)


def check_distinct(names: Iterable[Hashable], folder: Folder) -> None:
    """Raises if two arrays would share a folder, as where the file system ignores case.

    Args:
        folder: A store that has its internal group.
    """
    seen = {ROOT: ROOT, INTERNAL: INTERNAL}
    for name in map(str, names):
        other = seen.setdefault(unicodedata.normalize("NFC", name).casefold(), name)
        if other != name and _ignores_case(folder):
            raise ValueError(
                f"The file system at {folder} cannot tell the name {name!r} from {other!r}. Rename "
                f"one, as in ens.rename({{{name!r}: 'other'}})."
            )


def _ignores_case(folder: Folder) -> bool:
    return (folder / INTERNAL.upper()).exists()


def _check(names: Iterable[Hashable], where: str, fault_of: Callable[[str], str | None]) -> None:
    for name in names:
        if not isinstance(name, str):
            fault: str | None = "it is not text"
        elif len(name.encode(errors="replace")) > _LONGEST:
            fault = f"it is longer than {_LONGEST} bytes"
        else:
            fault = fault_of(name)
        if fault:
            raise ValueError(
                f"{name!r} cannot be a name in {where}: {fault}. Rename it, with ens.rename or, in a "
                "recipe, data.rename."
            )


def _zarr_fault(name: str) -> str | None:
    if re.search(r"[/\\\x00]", name):
        return "it has a slash, a backslash or a NUL"
    if name in ("", ".", ".."):
        return "no folder can be called that"
    if name in (ROOT, INTERNAL) or is_partial(name):
        return "the store uses that name itself"
    return None


def _netcdf_fault(name: str) -> str | None:
    if not _NETCDF_NAME.fullmatch(name):
        return (
            "it must begin with a letter, a digit or an underscore, have no slash or control "
            "character, and not end in a space"
        )
    if not unicodedata.is_normalized("NFC", name):
        return "netCDF would join its accents to their letters"
    return None
