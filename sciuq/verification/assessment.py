"""All that the report and the command line tell of a forecast: its scores, beside baselines'."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import xarray as xr

from sciuq.store import forecast_variables
from sciuq.verification.align import case_dims, field_of, with_marked_leads
from sciuq.verification.baselines import plain_baselines
from sciuq.verification.bootstrap import ratios_by_lead
from sciuq.verification.climatology import CLIMATOLOGY, required_climatology
from sciuq.verification.comparison import like
from sciuq.verification.events import Thresholds, checked_thresholds
from sciuq.verification.groups import Groups
from sciuq.verification.regions import REGION, whole_and_parts
from sciuq.verification.scores import Forecast, grouped_scores, scores_from, summed
from sciuq.verification.skill import skill_from, with_acc_described
from sciuq.verification.sums import Wanted
from sciuq.verification.tables import VERDICT
from sciuq.verification.verdict import Answer, verdict_as_text, verdict_of


class Assessment(NamedTuple):
    scores: xr.Dataset
    baselines: dict[str, xr.Dataset]
    """Their scores."""
    compared: dict[str, xr.Dataset]
    """The forecast's CRPS over each baseline's."""
    verdict: list[Answer]


def assessed(
    ens: xr.Dataset,
    truth: xr.Dataset,
    thresholds: Thresholds,
    baselines: Mapping[str, Forecast] | None,
    past: xr.Dataset | None,
    persistence: bool = True,
) -> Assessment:
    """Skill is against the baseline that is labelled as the climatology, if there is one.

    Args:
        baselines: Left out: persistence, and the climatology of any truth before the first start.
        past: Observations for the climatology, in place of that truth.
        persistence: Whether it is wanted among the baselines that were left out.
    """
    if baselines is None:
        earlier = _earlier(ens, truth) if past is None else None
        baselines = plain_baselines(ens, truth, earlier, persistence)
    if past is not None:
        baselines = {**baselines, CLIMATOLOGY: required_climatology(ens, truth, past)}
    others = {label: like(ens, other, truth) for label, other in baselines.items()}
    names = forecast_variables(ens)
    wanted = Wanted(
        checked_thresholds(thresholds, names),
        spectra=True,
        past=past,
        climatology=others.get(CLIMATOLOGY),
        regions={name: whole_and_parts(field_of(ens, name)) for name in names},
        spectra_by_region=False,
    )
    by_region = summed(ens, truth, wanted)
    sums = {
        name: cases.isel({REGION: 0}, drop=True, missing_dims="ignore")
        for name, cases in by_region.items()
    }
    scores = scores_from(sums, ens)
    their_scores, compared = {}, {}
    for label, other in others.items():
        theirs = summed(other, truth)
        their_scores[label] = scores_from(theirs, other)
        compared[label] = with_marked_leads(ratios_by_lead(sums, theirs), ens)
    if CLIMATOLOGY in others:
        scores = with_acc_described(scores, others[CLIMATOLOGY])
        scores = scores.assign(skill_from(compared[CLIMATOLOGY], others[CLIMATOLOGY]))
    verdict = verdict_of(ens, by_region, scores, compared)
    scores.attrs[VERDICT] = verdict_as_text(verdict)
    return Assessment(scores, their_scores, compared, verdict)


def regional_scores(
    ens: xr.Dataset,
    truth: xr.Dataset,
    regions: Sequence[str],
    thresholds: Thresholds,
    past: xr.Dataset | None,
) -> xr.Dataset:
    """Along ``region``, against the same references as the whole domain's scores from `assessed`."""
    groups = Groups.of(ens, {name: name for name in regions})
    named = checked_thresholds(thresholds, forecast_variables(ens))
    wanted = Wanted(named, past=past, regions=groups.regions(ens))
    if past is None:
        climatology = plain_baselines(ens, truth, _earlier(ens, truth), False).get(CLIMATOLOGY)
    else:
        climatology = required_climatology(ens, truth, past)
    return grouped_scores(ens, truth, wanted._replace(climatology=climatology), groups)


def _earlier(ens: xr.Dataset, truth: xr.Dataset) -> xr.Dataset | None:
    """The truth before the first start."""
    return truth.isel(time=truth.time < ens.time.min()) if case_dims(ens) == ["time"] else None
