"""`sciuq.calibrate`: fits each variable, level and lead in turn, at every place."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from dask.tokenize import tokenize

from sciuq import __version__
from sciuq.archive.channels import Channel
from sciuq.archive.collect import Collected, Wanted, collect
from sciuq.archive.fitted import Fitted, LeadFit, as_numbers, digests, seasons_of
from sciuq.archive.places import places_of
from sciuq.archive.series import Archive
from sciuq.data import FEWEST_CASES, HEIGHT_NAMES, Grid, Timeline, require_variable, source_token
from sciuq.exceptions import DataWarning, warn
from sciuq.postprocess import (
    DistributionalRegression,
    Idr,
    LocalData,
    NotFitted,
    Shrinkage,
    fit_marginal,
    rows_to_keep,
)
from sciuq.stats import Design, cycles_spanned, harmonics, stratified_rows
from sciuq.store import LEAD, Checkpoint, check_output_names, checkpoint_at
from sciuq.streaming import progress

METHODS = ("default", "emos", "idr")
SAMPLE_VALUES = 2**18
"""Of one channel and lead, to which the pooled statistics are fitted."""
SAMPLE_POINTS = 256
"""The fewest that the sample has, if there are so many."""
_NAMED = 3  # leads, in a message


def fitted(
    forecasts: xr.Dataset,
    truth: xr.Dataset,
    method: str | None,
    predictors: Sequence[str] | None,
    checkpoint: str | os.PathLike[str] | None,
) -> Fitted:
    method = method or METHODS[0]
    if method not in METHODS:
        raise ValueError(f"There is no method {method!r}. Choose among {list(METHODS)}.")
    channels = Channel.all_of(forecasts, truth, predictors)
    check_output_names([x.field.name for x in channels])
    archive = Archive.of(forecasts, channels, truths_places(truth, channels))
    leads = forecasts.indexes[LEAD]
    jobs = [(channel, lead) for channel in channels for lead in range(len(leads))]
    starts = [archive.with_truth(channel, lead, truth) for channel, lead in jobs]
    used = np.unique(np.concatenate(starts))
    check_overlap(archive, truth, len(used))

    clock = None if archive.clock is None else archive.clock[used]
    fitter = _Fitter(
        archive,
        truth,
        method,
        heights=archive.placement.heights(forecasts, archive.places.coords),
        cycles=cycles_spanned(clock),
        kept=used[rows_to_keep(len(used), archive.points)],
    )
    token = checkpoint and tokenize(
        source_token(forecasts), source_token(truth), method, predictors, __version__
    )
    fits, reasons = [], []
    with (
        checkpoint_at(checkpoint, token or "") as saved,
        progress("Calibrating", len(jobs)) as advance,
    ):
        for index, ((channel, lead), own) in enumerate(zip(jobs, starts, strict=True)):
            try:
                fits.append(fitter.resumed(channel, lead, own, saved, str(index)))
            except NotFitted as reason:
                reasons.append(f"{channel.field} at the lead {leads[lead]} has {reason}")
            advance()
    _report_left_out(reasons, is_all=not fits)
    return Fitted(
        method=method,
        places=archive.places,
        heights=fitter.heights,
        cycles=fitter.cycles,
        seasons=tuple(sorted(seasons_of(clock))),
        fits=tuple(fits),
    )


def truths_places(truth: xr.Dataset, channels: Sequence[Channel]) -> Grid:
    """A height that is a variable of the truth's becomes a coordinate."""
    heights = [x for x in truth if x in HEIGHT_NAMES and "time" not in truth[x].dims]
    return places_of(require_variable(truth.set_coords(heights), channels[0].field.name))


def check_overlap(archive: Archive, truth: xr.Dataset, shared: int) -> None:
    if not shared:
        times, starts, leads = Timeline.of(truth).index, archive.starts, archive.data.indexes[LEAD]
        raise ValueError(
            f"The forecasts and the truth have no times in common. The forecasts start from "
            f"{starts[0]} to {starts[-1]}, with leads from {leads.min()} to {leads.max()}, and the "
            f"truth runs from {times[0]} to {times[-1]}. A forecast's 'time' is its start, and the "
            "truth's is start plus lead, in UTC; for a total that is the end of its period."
        )


def _report_left_out(reasons: list[str], is_all: bool) -> None:
    shown = "; ".join(reasons[:_NAMED]) + ("; and more" if len(reasons) > _NAMED else "")
    if is_all:
        raise ValueError(f"There is too little to calibrate on: {shown}. Give a longer record.")
    if reasons:
        warn(
            f"Some leads are not calibrated: {shown}. Give more truth, or leave them out.",
            DataWarning,
        )


@dataclass(frozen=True, eq=False)
class _Fitter:
    archive: Archive
    truth: xr.Dataset
    method: str
    heights: np.ndarray
    cycles: tuple[int, ...]
    kept: np.ndarray
    """The starts whose whole fields of errors are kept."""

    @cached_property
    def seasons(self) -> np.ndarray:
        return harmonics(self.archive.clock, self.cycles, len(self.archive.starts))

    @cached_property
    def area(self) -> np.ndarray:
        places = self.archive.places
        return places.area().transpose(*places.sizes).values.ravel()

    def resumed(
        self, channel: Channel, lead: int, starts: np.ndarray, checkpoint: Checkpoint, part: str
    ) -> LeadFit:
        """The part holds what has been collected, and then the fit in its place."""
        saved = checkpoint.read(part)
        if saved and "fit" in saved:
            return LeadFit.from_state(saved["fit"])
        del saved
        fit = self._fit(channel, lead, starts, (checkpoint, part))
        if checkpoint:
            checkpoint.write(part, {"fit": fit.state()})
        return fit

    def _fit(
        self, channel: Channel, lead: int, starts: np.ndarray, checkpoint: tuple[Checkpoint, str]
    ) -> LeadFit:
        _check_enough(len(starts))
        points = self.archive.points
        rows = stratified_rows(len(starts), SAMPLE_VALUES // min(points, SAMPLE_POINTS))
        wanted = Wanted(rows, stratified_rows(points, SAMPLE_VALUES // len(rows)))
        weighted_seasons = self.seasons[starts], np.ones(len(starts))
        collected = self._collected(channel, lead, starts, wanted, weighted_seasons, checkpoint)
        moments = collected.all_moments.astype(np.float32)
        collected.moments.clear()

        sample = self._local(channel, collected, starts[rows], wanted.points)
        usable = np.flatnonzero(np.isfinite(sample.truth + sample.summary.mean).any(1))
        _check_enough(len(usable))
        self._check_units(channel, sample)
        design = self._design(lead, starts[rows][usable], wanted.points)
        shrinkage = Shrinkage.chosen(
            sample.summary.mean[usable], sample.truth[usable], sample.heights, design
        )
        marginal = fit_marginal(self.method, sample.take(usable), shrinkage, design)

        kept = np.intersect1d(self.kept, starts)
        if len(wanted.points) == points and len(rows) == len(starts):
            fields = sample.take(np.searchsorted(starts, kept))
        else:
            whole = Wanted(np.arange(len(kept)), np.arange(points), marginal.reads_quantiles)
            collected = self._collected(channel, lead, kept, whole, None, (Checkpoint(), ""))
            fields = self._local(channel, collected, kept, whole.points)
        slots = np.searchsorted(self.kept, kept)
        past, extremes = fields.past_errors(marginal, moments, shrinkage, slots, len(self.kept))

        is_empty = np.isin(np.arange(len(starts)), np.delete(rows, usable)) & (
            len(wanted.points) == points
        )
        return LeadFit(
            channel=channel,
            lead=as_numbers(self.archive.data.indexes[LEAD])[lead],
            moments=moments,
            shrinkage=shrinkage,
            regression=marginal if isinstance(marginal, DistributionalRegression) else None,
            idr=marginal if isinstance(marginal, Idr) else None,
            past=past,
            extremes=extremes,
            window=int((~is_empty).sum()),
            seen=digests(self.archive.labels[x] for x in starts[~is_empty]),
        )

    def _collected(
        self,
        channel: Channel,
        lead: int,
        starts: np.ndarray,
        wanted: Wanted,
        weighted_seasons: tuple[np.ndarray, np.ndarray] | None,
        checkpoint: tuple[Checkpoint, str],
    ) -> Collected:
        series = self.archive.series(channel, lead, starts)
        truth = self.archive.truth(channel, lead, starts, self.truth)
        return collect(series, truth, channel.kinds, wanted, weighted_seasons, checkpoint)

    def _local(
        self, channel: Channel, collected: Collected, starts: np.ndarray, points: np.ndarray
    ) -> LocalData:
        seasons, heights = self.seasons[starts], self.heights[points]
        return LocalData(collected.summary, channel.kinds, collected.truth, seasons, heights)

    def _design(self, lead: int, starts: np.ndarray, points: np.ndarray) -> Design:
        """Starts that lie within the lead of each other share weather."""
        times = self.archive.starts[starts]
        spacing = pd.Series(times[1:] - times[:-1]).median()
        return Design(
            positions=np.arange(len(starts)),
            gap=int(abs(self.archive.data.indexes[LEAD][lead] / spacing)),
            runs=np.arange(len(starts)),
            seasons=self.seasons[starts],
            shape=(len(points),),
            area=self.area[points] / self.area[points].sum(),
        )

    def _check_units(self, channel: Channel, sample: LocalData) -> None:
        """Where one of the two states none, kelvin beside degrees Celsius or metres beside millimetres."""
        pair = (require_variable(x, channel.field.name) for x in (self.archive.data, self.truth))
        if all(array.attrs.get("units") for array in pair):
            return
        known = np.isfinite(sample.truth + sample.summary.mean)
        forecast, truth = (x[known].astype(float) for x in (sample.summary.mean, sample.truth))
        if not (forecast.std() and truth.std()) or np.corrcoef(forecast, truth)[0, 1] < 0.2:
            return
        offset = abs(np.mean(truth - forecast))
        is_shifted = abs(offset - 273.15) < 20 and offset > 5 * truth.std()
        if is_shifted or not 1 / 50 < truth.std() / forecast.std() < 50:
            raise ValueError(
                f"The forecasts of {channel.field} seem to be in other units than the truth. Their means "
                f"are {forecast.mean():.4g} and {truth.mean():.4g}, and their deviations "
                f"{forecast.std():.3g} and {truth.std():.3g}. State the units of both, in the attribute "
                f"'units' or in a table's column name, as in '{channel.field.name} (degC)'."
            )


def _check_enough(starts: int) -> None:
    if starts < FEWEST_CASES:
        raise NotFitted(f"{starts} starts with truth, and it takes {FEWEST_CASES}")
