"""`write`: chooses the format, takes the lock, and touches nothing that sciuq did not write."""

import errno
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from sciuq.data import without_valid_time
from sciuq.store.appending import Append, check_appendable, holds_a_forecast, whole_again
from sciuq.store.candidate import Candidate
from sciuq.store.content import Content
from sciuq.store.folder import Folder, Location, Remote
from sciuq.store.job import Job, first_difference
from sciuq.store.journal import Journal
from sciuq.store.lock import FOLDER_LOCK, exclusive, locked
from sciuq.store.manifest import PLANNED, TOKEN, Damaged, Manifest
from sciuq.store.mending import mend_appended
from sciuq.store.names import FLAG, REASON
from sciuq.store.naming import check_netcdf_names, check_zarr_names
from sciuq.store.netcdf import asks_for_netcdf, check_fits_netcdf, copy_to_netcdf, netcdf_attrs
from sciuq.store.planned import (
    places_in,
    planned_starts,
    ready_for_plan,
    without_lead_flags,
)
from sciuq.store.reading import open_as_laid_out
from sciuq.store.replacement import Replacement
from sciuq.store.summaries import with_true_summaries
from sciuq.streaming import messages


def write(
    ens: xr.Dataset,
    path: Location,
    *,
    overwrite: bool = False,
    append: bool = False,
    planned: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Computes a forecast, chunk by chunk, into Zarr or netCDF. If it is interrupted, call it again.

    It writes the values it is given, so the forecast may be edited or subset first. The work runs
    on the active Dask client, if there is one. Given the forecast that the store was begun with, it
    computes only what is missing or damaged. It refuses any other.

    Args:
        ens: An ensemble dataset, lazy or loaded.
        path: A folder or an fsspec URL, for Zarr. A path that ends in ``.nc`` gives a netCDF file.
        overwrite: Replace what sciuq wrote there: the whole store or, in a planned one, these
            starts. The old values stay until the new ones are whole.
        append: Add the starts, the samples and the member numbers that the store lacks. What it has
            already must agree, and is not computed again. With more members, each mean and spread
            becomes that of all. A reader sees the store as it was, until all of it is added.
        planned: Lays the store out for these starts, which this call and later ones fill. A
            longer list extends the store. The starts that it has issued always stay.
        storage_options: Passed to fsspec, for a URL.
    """
    if not isinstance(ens, xr.Dataset):
        raise TypeError(
            f"write takes a Dataset, not a {type(ens).__name__}. Select as in ens[['z']]."
        )
    if append and overwrite:
        raise ValueError(
            "append=True keeps what the store holds, and overwrite=True replaces it. Pass one of them."
        )
    given = without_valid_time(ens)
    ens = with_true_summaries(given)
    store = Manifest(Folder.at(path, storage_options))
    check_zarr_names(ens.variables)
    if not _is_store(store) and asks_for_netcdf(path):
        if append:
            raise ValueError(
                f"{store.folder} names a netCDF file, which is written all at once and cannot be "
                "appended to. End the path in .zarr."
            )
        if planned is not None or isinstance(store.folder, Remote):
            raise ValueError(
                f"{store.folder} names a netCDF file, which is written all at once and to a disk. For "
                "planned starts or a URL, end the path in .zarr."
            )
        _write_netcdf(ens, Path(store.folder.address), overwrite)
        return
    check_ours(store)
    if append:
        check_appendable(store)
    job = cache(partial(_job, store, ens, planned, overwrite, append))
    if not append or not store.internal.exists():
        job()  # What is wrong with the arguments is said before anything is made.
    with _writing_to(store) as check:
        if append:
            Replacement(store, "").finish()
        mended = not overwrite and mend_appended(store)
        Journal(store).settle()
        if append and holds_a_forecast(store, ens):
            Append(Candidate.of(store, given, ens, planned), check).run(mended)
        elif not overwrite and planned is None and (whole := whole_again(store, given, ens)):
            Append(whole, check).run(mended)
        else:
            job().run(store, check)


def _job(store: Manifest, ens: xr.Dataset, planned: Any, overwrite: bool, append: bool) -> Job:
    """The write of a whole store, or of some starts of a planned one."""
    if append and "time" in ens.coords and not ens.time.ndim:  # It is the first of many.
        ens = ens.expand_dims("time")
    lead_flags = None
    if planned is not None or (_is_planned(store) and "time" in ens.coords):
        ens, lead_flags = without_lead_flags(ready_for_plan(ens))
        if REASON in ens and _lacks_reasons(store):
            ens = ens.drop_vars(REASON)
    starts = None if planned is None else planned_starts(planned, ens.time)
    job = Job(Content.of(ens), starts, overwrite, lead_flags)
    if starts is not None:
        places_in(starts.to_index(), ens.indexes["time"])  # It refuses an unplanned start.
    return job


def check_ours(store: Manifest) -> None:
    """Raises if the folder holds anything but a forecast store, which is never touched."""
    if not store.has_lost_root() and not store.is_blank() and not store.checked_attrs():
        raise FileExistsError(
            f"{store.folder} exists and is not a sciuq forecast store. Choose another path."
        )


def clear(store: Manifest) -> None:
    """Deletes the forecast in a store, and nothing else that lies there."""
    check_ours(store)
    with _writing_to(store):
        Replacement(store, "").finish()
        store.clear()


def plan_of(store: Manifest) -> pd.Index | None:
    """The starts that a store is laid out for, if any, once any interrupted change is finished."""
    if not store.internal.exists():
        return None
    with _writing_to(store):
        Replacement(store, "").finish()
        Journal(store).settle()
        if not store.attrs().get(PLANNED):
            return None
        return open_as_laid_out(store).indexes["time"].sort_values()


def _is_store(store: Manifest) -> bool:
    """Whether a Zarr store has been begun here, whatever the path's suffix."""
    return store.internal.exists() or (not store.is_blank() and bool(store.checked_attrs()))


def _is_planned(store: Manifest) -> bool:
    if store.has_lost_root():
        return any("attrs" in record for record in store.records(sorted(store.markers())[:1]))
    return bool(store.attrs().get(PLANNED))


def _lacks_reasons(store: Manifest) -> bool:
    """Whether it was planned by a release whose flags had none. It takes new starts all the same."""
    if not _is_planned(store):
        return False
    try:
        stored = open_as_laid_out(store)
    except Damaged:  # The job will mend it, or say what is wrong.
        return False
    return FLAG in stored and REASON not in stored


@contextmanager
def _writing_to(store: Manifest) -> Iterator[Callable[[], None]]:
    """Holds the store's lock. It gives a check that it is still held."""
    with _explaining_full_disk(store.folder):
        store.claim()
        with locked(store.folder, store.internal) as check:
            yield check
            store.remove_partial_files()


def _write_netcdf(ens: xr.Dataset, file: Path, overwrite: bool) -> None:
    """By way of a hidden store beside the file, which many workers can fill, and which resumes."""
    check_netcdf_names([*ens.variables, *ens.dims])
    content = Content.of(ens)
    store = Manifest(Folder.at(file.with_name(f".{file.name}.sciuq")))
    scratch = Path(store.internal.address, "forecast.nc")
    with exclusive(file, file.with_name(f".{file.name}{FOLDER_LOCK}")):
        check_ours(store)
        if _holds_already(file, content, overwrite):
            _discard(store)
            messages().print(f"{file} holds this forecast already: nothing to compute")
            return
        if store.has_lost_root() or store.attrs().get(TOKEN) != content.token:
            _discard(store)
        try:
            with _writing_to(store) as check:
                check_fits_netcdf(content, scratch)
                scratch.unlink()
                Job(content, None, False, None).run(store, check)
                copy_to_netcdf(content, store, scratch)
        except Exception:
            if not store.markers():  # There is nothing to resume.
                _discard(store)
            raise
        _holds_already(file, content, overwrite)  # It refuses a file that has come meanwhile.
        scratch.replace(file)
        _discard(store)


def _discard(store: Manifest) -> None:
    """Deletes a hidden store. It is cleared first, so that the next write knows what a kill leaves."""
    if store.folder.exists():
        store.clear()
        store.folder.remove()


def _holds_already(file: Path, content: Content, overwrite: bool) -> bool:
    """Whether a netCDF file can stay as it is. It raises if that is there and may not be replaced."""
    if not file.exists():
        return False
    attrs = netcdf_attrs(file)
    if TOKEN not in attrs:
        raise FileExistsError(
            f"{file} exists, and is not a netCDF file from sciuq.write, or is damaged. Delete it, or "
            "choose another path."
        )
    if not overwrite and attrs[TOKEN] != content.token:
        raise FileExistsError(
            f"{file} exists, and holds another forecast: "
            f"{first_difference(attrs, content.data.attrs)}. Choose another path, or pass "
            "overwrite=True."
        )
    return not overwrite


@contextmanager
def _explaining_full_disk(folder: Folder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(
            error.errno,
            f"The disk is full, or its quota is, at {folder}. What was written is kept: free some "
            "space, and write again to resume",
        ) from error
