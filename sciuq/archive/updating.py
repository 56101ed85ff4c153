"""`Calibration.update`: adds new starts to each place's moments, and lets the old ones fade."""

from dataclasses import replace

import dask.array as da
import numpy as np
import xarray as xr

from sciuq.archive.collect import Wanted, collect
from sciuq.archive.fitted import Fitted, LeadFit, as_numbers, digests, seasons_of
from sciuq.archive.fitting import truths_places
from sciuq.archive.places import donors, positions_in, taken
from sciuq.archive.series import Archive
from sciuq.data import Grid, lookup, station_dim
from sciuq.exceptions import DataWarning, warn
from sciuq.stats import harmonics
from sciuq.store import LEAD

_NO_SAMPLE = Wanted(np.arange(0), np.arange(0), quantiles=False)


def updated(fitted: Fitted, forecasts: xr.Dataset, truth: xr.Dataset) -> Fitted:
    channels = [
        channel
        for channel in fitted.channels
        if all(lookup(data, channel.field.name) is not None for data in (forecasts, truth))
    ]
    if not channels:
        names = sorted({channel.field.name for channel in fitted.channels})
        raise ValueError(f"The forecasts and the truth must both have one of {names}. Add it.")
    archive = Archive.of(forecasts, channels, truths_places(truth, channels))
    fitted = _with_new_stations(fitted, archive, forecasts)
    positions = positions_in(archive.places, fitted.places)
    leads = as_numbers(forecasts.indexes[LEAD])

    fits, used = [], []
    for fit in fitted.fits:
        if fit.channel in channels and fit.lead in leads:
            lead = leads.index(fit.lead)
            starts = _new_starts(fit, archive, lead, truth)
            if len(starts):
                fit = _with_starts(fit, archive, lead, starts, truth, fitted.cycles, positions)
                used += starts.tolist()
        fits.append(fit)
    if not used:
        warn(
            "The truth holds no time of these forecasts that has not been counted, so nothing was "
            "updated. Call update again when their truth has come.",
            DataWarning,
        )
    seasons = seasons_of(None if archive.clock is None else archive.clock[used])
    return replace(fitted, fits=tuple(fits), seasons=tuple(sorted({*fitted.seasons, *seasons})))


def _new_starts(fit: LeadFit, archive: Archive, lead: int, truth: xr.Dataset) -> np.ndarray:
    """Those that have not been counted, and for which some truth has come."""
    starts = archive.with_truth(fit.channel, lead, truth)
    starts = starts[~np.isin(digests(archive.labels[x] for x in starts), fit.seen)]
    if not len(starts):
        return starts
    values = archive.truth(fit.channel, lead, starts, truth)
    return np.asarray(starts[da.isfinite(values).any(tuple(range(1, values.ndim))).compute()])


def _with_starts(
    fit: LeadFit,
    archive: Archive,
    lead: int,
    starts: np.ndarray,
    truth: xr.Dataset,
    cycles: tuple[int, ...],
    positions: np.ndarray,
) -> LeadFit:
    """Each start shrinks the weights of those before it, so a batch is the same as one a day."""
    retention = 1 - 1 / fit.window
    weights = retention ** np.arange(len(starts))[::-1]
    seasons = harmonics(archive.clock, cycles, len(archive.starts))[starts]
    series, channel = archive.series(fit.channel, lead, starts), fit.channel
    values = archive.truth(channel, lead, starts, truth)
    new = collect(series, values, channel.kinds, _NO_SAMPLE, (seasons, weights)).all_moments
    moments = fit.moments.times(retention ** len(starts)) + new.at(positions)
    seen = np.concatenate([fit.seen, digests(archive.labels[x] for x in starts)])
    return replace(fit, moments=moments.astype(np.float32), seen=seen)


def _with_new_stations(fitted: Fitted, archive: Archive, forecasts: xr.Dataset) -> Fitted:
    """They begin with no cases, and with the past errors of their nearest neighbour."""
    old, places = fitted.places, archive.places
    new = np.flatnonzero(positions_in(old, places) < 0)
    if not len(new):
        return fitted
    ours, theirs = station_dim(old), station_dim(places)
    if not (ours and theirs):
        raise ValueError(
            f"The truth is on {places}, and the calibration on {old}. Give truth at the calibration's "
            "places, or calibrate again."
        )
    added = taken(places, {theirs: new})
    nearest = donors(old, added, np.full(len(new), -1))
    coords = old.coords.pad({ours: (0, len(new))})
    for name, coord in old.coords.coords.items():
        given = added.coords.coords.get(theirs if name == ours else name)
        if coord.dims and given is not None:
            values = np.concatenate([coord.values, given.values])
            coords = coords.assign_coords({name: (ours, values, coord.attrs)})
    known = np.arange(old.sizes[ours])
    fits = [
        replace(
            fit,
            moments=fit.moments.at(np.append(known, np.full(len(new), -1))),
            past=np.ascontiguousarray(fit.past[:, np.append(known, nearest)]),
        )
        for fit in fitted.fits
    ]
    heights = np.append(fitted.heights, archive.placement.heights(forecasts, places.coords)[new])
    return replace(
        fitted, places=Grid({ours: len(heights)}, coords), heights=heights, fits=tuple(fits)
    )
