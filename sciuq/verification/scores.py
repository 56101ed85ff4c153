"""Scores of an ensemble."""

import math
import os
from typing import TypeAlias

import xarray as xr
from dask.tokenize import tokenize

from sciuq import __version__
from sciuq.data import Data, Source, opened_data, require_variable, source_token
from sciuq.exceptions import DataWarning, warn
from sciuq.store import MEMBER, Checkpoint, checkpoint_at, forecast_variables, open_forecast
from sciuq.verification.align import (
    as_it_stands,
    case_dims,
    exact_truth_for,
    mean_of,
    with_marked_leads,
)
from sciuq.verification.climatology import climatology_of, required_climatology
from sciuq.verification.events import Thresholds, checked_thresholds
from sciuq.verification.groups import By, Groups
from sciuq.verification.notes import why_no_horizon, why_no_region, why_no_spectrum
from sciuq.verification.regions import REGION
from sciuq.verification.results import caveat_from, correlation_sums, scores_of, whole_field_sums
from sciuq.verification.skill import skill_scores, with_acc_described
from sciuq.verification.stated import chances_of, is_simultaneous
from sciuq.verification.stations import at_truths_stations
from sciuq.verification.sums import Wanted, case_sums, read_in_blocks

Forecast: TypeAlias = xr.Dataset | str | os.PathLike[str]

_STATED_SUMS = {"bounds": "bounds", "quantiles": "quantiles", "brier": "chances"}
"""The sums that are NaN if something that a forecast states is, and what that is."""


def verify(
    ens: Forecast,
    truth: Data | Source,
    *,
    by: By = None,
    thresholds: Thresholds = None,
    spectra: bool = False,
    climatology: Data | Source | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> xr.Dataset:
    """Scores a forecast against the truth at each start plus lead, weighting by area.

    For each variable ``z`` it gives, by lead, level and component:

    - ``z_crps``: the fair CRPS, ``E|X − y| − E|X − X'| / 2`` over distinct members.
    - ``z_rmse``, ``z_bias``: of the ensemble mean.
    - ``z_spread_skill``: ``sqrt((M + 1) / M · mean variance / mean squared error)``; 1 is right.
    - ``z_area_spread_skill``: the same, for the mean over the whole domain.
    - ``z_energy``: the fair energy score: the CRPS's formula, with the root mean square over the domain.
    - ``z_variogram``: the fair variogram score of order 0.5, over pairs of near points. It needs a
      grid, or the points' positions.
    - ``z_rank_histogram``: the truth's rank among the members, with ties split.
    - ``z_fixed_share``: the share of the area that the problem fixes. It counts toward no rank,
      coverage, share or reliability.

    If there are bounds:

    - ``z_coverage``, ``z_miss_below``, ``z_miss_above``: the share inside the closed bounds, and on
      either side. For simultaneous bounds they are shares of whole fields.
    - ``z_pit_coverage``: with a truth that equals a bound counted in part. For a variable with a
      mass, as rain has at 0, this is the one to compare with the stated coverage.
    - ``z_interval_score``; or, for simultaneous bounds, ``z_point_coverage``.

    If there are quantiles:

    - ``z_quantile_score``: the pinball loss.
    - ``z_quantile_share``: the share of the truth at or below each, with ties counted in part, which
      should be its level. It lies between ``z_share_below`` and ``z_share_at_or_below``.

    For each threshold of ``z_probability`` and of ``thresholds``, of a value at or above it:

    - ``z_brier``, ``z_brier_skill``: of the stated chance, or else the members' fair score.
    - ``z_tw_crps``: the threshold-weighted CRPS, over the values above it.
    - For each bin of the forecast chance: that chance's mean, ``z_chance``; how often the event came,
      ``z_reliability``; and the bin's share, ``z_sharpness``.

    With ``spectra``, on a grid:

    - ``z_spectrum``: the variance of the members, their mean and the truth at each wavenumber along
      longitude, or else along the last evenly spaced axis.
    - ``z_spread_by_scale``, ``z_rmse_by_scale``, ``z_spread_skill_by_scale``: of the fields' parts at
      each ``spatial_scale``, from one point to the whole domain. The ratio should be 1 at each.

    With a ``climatology``:

    - ``z_acc``: the anomaly correlation of the ensemble mean, as WeatherBench 2 has it: each field's
      uncentred correlation over its area, averaged over the cases.
    - ``z_crps_skill``: ``1 − CRPS / the seasonal climatology's``. ``z_crps_skill_lower`` and
      ``z_crps_skill_upper`` are its 95% interval.
    - ``z_skill_horizon``: the first lead at which that interval reaches 0. It is missing if skill
      lasts through the leads, or if the starts are too few for an interval.

    With no members there are no area means, energy, variogram score, spread by scale or ranks. The
    distribution is then taken from the quantiles, if there are three or more that span 0.25 to 0.75,
    and else is a Gaussian of ``z_mean`` and ``z_spread``. It warns if that is too little for a
    forecast that is not Gaussian.
    Points with no truth are left out. A forecast of NaN where there is truth scores NaN.

    Args:
        ens: A lazy forecast, an opened store, or a store's path. It may be cut to a region, or to points.
        truth: A Dataset, a list with one for each mesh, a table of stations, or a path for
            `open_dataset`. A gridded forecast is scored against stations at its nearest points.
        by: Groups the cases, as in ``"time.season"``, ``"out_of_distribution"`` or a coordinate of
            the samples. Or it groups the points: by ``"latitude_band"``; by one of WeatherBench 2's
            regions, such as ``"tropics"`` or ``"europe"``, or by ``"region"`` for all of those; by a
            DataArray of booleans or labels; or by a dict of boxes and masks, as in
            ``{"alps": {"latitude": (45, 48), "longitude": (5, 16)}, "land": mask}``. A list may hold
            several regions, and one grouping of the cases.
        thresholds: By variable, as in ``{"t": [273.15]}``, or for all. The forecast's own need
            not be named.
        spectra: Adds the spectra and the scores by scale. It warns if there can be none.
        climatology: Observations at other times, laid out as the truth is. ``z_brier_skill`` is then
            against how often each point reached the threshold in those, by month if they allow it.
            Left out, it is against the one base rate of all the points and cases that are scored.
        checkpoint: A folder for the finished cases. After a kill, the same call goes on from there.

    Returns:
        The scores above, computed, with an axis for each grouping in ``by``.
    """
    truth = opened_data(truth)
    ens = at_truths_stations(scorable(ens), truth)
    groups = Groups.of(ens, by)
    regions = groups.regions(ens)
    past = None if climatology is None else opened_data(climatology)
    has_chances = any(chances_of(ens, name) is not None for name in forecast_variables(ens))
    # A past that serves the Brier skill score may be too short for a skill horizon.
    is_for_skill = thresholds is None and not has_chances
    make = required_climatology if is_for_skill else climatology_of
    reference = None if past is None else make(ens, truth, past)
    named = checked_thresholds(thresholds, forecast_variables(ens))
    token = checkpoint and tokenize(_inputs(ens, truth, past), named, spectra, regions, __version__)
    with checkpoint_at(checkpoint, token or "") as saved:
        wanted = Wanted(named, spectra, past, reference, regions)
        scores = grouped_scores(ens, truth, wanted, groups, saved)
    names = forecast_variables(ens)
    doubts = [why_no_spectrum(ens, scores, name) for name in names if spectra]
    if reference is not None and is_for_skill:
        doubts += [why_no_horizon(scores, name) for name in names]
    _warn_of(doubts)
    return scores


def grouped_scores(
    ens: xr.Dataset,
    truth: xr.Dataset,
    wanted: Wanted,
    groups: Groups,
    checkpoint: Checkpoint | None = None,
) -> xr.Dataset:
    """With the skill and the anomaly correlation, if a climatology is wanted."""
    sums = summed(ens, truth, wanted, checkpoint)
    scores = scores_from(sums, ens, groups.cases)
    if wanted.climatology is not None:
        scores = with_acc_described(scores, wanted.climatology)
        scores = scores.assign(skill_scores(sums, wanted.climatology, truth, groups))
    _warn_of([why_no_region(name, cases) for name, cases in sums.items()])
    return groups.named(scores)


def _warn_of(doubts: list[str]) -> None:
    for doubt in dict.fromkeys(filter(None, doubts)):
        warn(doubt, DataWarning)


def _inputs(ens: xr.Dataset, truth: xr.Dataset, past: xr.Dataset | None) -> list[str]:
    """Names for what is read. The truth may hold far more variables and times than that."""
    names = forecast_variables(ens)
    tokens = [exact_truth_for(mean_of(ens, name), truth)[0].data.name for name in names]
    if past is not None:
        tokens.append(source_token(past[[require_variable(past, name).name for name in names]]))
    return [source_token(ens), *tokens]


def opened(ens: Forecast) -> xr.Dataset:
    """Without its valid times. Scores go by the start and the lead, which an edit may have changed."""
    ens = ens if isinstance(ens, xr.Dataset) else open_forecast(ens)
    return ens if "valid_time" in ens.dims else ens.drop_vars("valid_time", errors="ignore")


def scorable(ens: Forecast) -> xr.Dataset:
    """The forecast, opened and with all its axes, if it has a spread to score."""
    ens = as_it_stands(read_in_blocks(opened(ens)))
    names = forecast_variables(ens)
    if not names or any(name in ens and ens.sizes[MEMBER] < 2 for name in names):
        raise ValueError(
            f"verify needs 2 or more members, along {MEMBER!r}, or else a mean and a spread. "
            "Forecast with more."
        )
    return ens


def summed(
    ens: xr.Dataset,
    truth: xr.Dataset,
    wanted: Wanted | None = None,
    checkpoint: Checkpoint | None = None,
) -> dict[str, xr.Dataset]:
    """Each variable's area-weighted sums, by case, lead and level. It warns of missing values."""
    sums = case_sums(ens, truth, wanted or Wanted(), checkpoint or Checkpoint())
    for name, cases in sums.items():
        _warn_of_holes(name, cases)
        doubt = caveat_from(name, cases, ens)
        if doubt:
            warn(doubt, DataWarning)
    return sums


def scores_from(
    sums: dict[str, xr.Dataset], ens: xr.Dataset, groups: xr.DataArray | None = None
) -> xr.Dataset:
    """The scores of all the cases together, or of each group."""
    along = case_dims(ens)
    count = math.prod(ens.sizes[dim] for dim in along)
    if groups is not None:
        groups = xr.DataArray(groups.values.ravel(), dims="case", name=groups.name)
    result = xr.Dataset(attrs={"members": ens.sizes.get(MEMBER, 0), "cases": count})
    for name, cases in sums.items():
        if "bounds" in cases and is_simultaneous(ens, name):
            cases = cases.assign(whole_field_sums(cases))
        if "anomaly_product" in cases:
            cases = cases.assign(correlation_sums(cases))
        cases = cases.drop_vars(along).stack(case=along, create_index=False)
        grouped = cases if groups is None else cases.groupby(groups)
        totals = grouped.sum("case", skipna=False)
        result = result.assign(scores_of(name, totals, ens))
    return with_marked_leads(result, ens)


def _warn_of_holes(name: str, cases: xr.Dataset) -> None:
    area = cases["area"].sum(REGION) if REGION in cases.dims else cases["area"]
    absent = int((area == 0).sum())
    if absent:
        warn(
            f"The truth for {name!r} is all NaN in {absent} fields, which are left out. Check it for "
            "missing times.",
            DataWarning,
        )
    if cases["crps"].isnull().any():
        warn(
            f"The forecast of {name!r} is NaN where there is truth, so its scores are NaN. If those "
            "points are masked, mask the truth too.",
            DataWarning,
        )
        return
    for key, what in _STATED_SUMS.items():
        if key in cases and cases[key].isnull().any():
            warn(
                f"The {what} of {name!r} are NaN where there is truth, so their scores are NaN. If "
                "they no longer fit an edited forecast, drop them.",
                DataWarning,
            )
    if "usual_brier" in cases and cases["usual_brier"].isnull().any():
        warn(
            f"The climatology has no {name!r} at some points that have truth, so the Brier skill "
            "score is NaN. Mask the truth there too.",
            DataWarning,
        )
