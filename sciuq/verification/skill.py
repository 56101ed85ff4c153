"""The CRPS against climatology's, and the lead at which it is no longer better."""

import xarray as xr

from sciuq.store import LEAD, Checkpoint, forecast_variables
from sciuq.verification.align import mean_of
from sciuq.verification.bootstrap import CONFIDENCE, ratios_by_lead
from sciuq.verification.climatology import DESCRIPTION, OUT_OF_SEASON
from sciuq.verification.groups import Groups, for_each_group
from sciuq.verification.sums import Wanted, case_sums

_OUT_OF_SEASON = (
    "The climatology is not of the forecast's seasons, so it cannot tell where skill ends. Give "
    "one that has every month that is scored."
)
_SEASONS_IN_ANOMALIES = (
    "The climatology is not of the forecast's seasons, so the anomalies hold the seasonal cycle, and "
    "their correlation is too high."
)
_UNDESCRIBED = "the baseline with that label"


def skill_scores(
    sums: dict[str, xr.Dataset], climatology: xr.Dataset, truth: xr.Dataset, groups: Groups
) -> xr.Dataset:
    """`skill_from`, for each of the groups, for a climatology that is not yet scored."""
    wanted = Wanted(regions=groups.regions(climatology))
    theirs = case_sums(climatology, truth, wanted, Checkpoint())

    def skill(*pair: dict[str, xr.Dataset]) -> xr.Dataset:
        return skill_from(ratios_by_lead(pair[0], pair[1]), climatology)

    return for_each_group(skill, groups.cases, sums, theirs)


def skill_from(ratios: xr.Dataset, climatology: xr.Dataset) -> xr.Dataset:
    """``1 − CRPS / climatology's`` with its interval, and the skill horizon."""
    result = xr.Dataset()
    for name in forecast_variables(climatology):
        made = mean_of(climatology, name).attrs
        reference = made.get(DESCRIPTION, _UNDESCRIBED)
        attrs = {"units": "1", "reference": reference}
        skill, lower, upper = (
            (1 - ratios[f"{name}_crps_ratio{end}"]).drop_attrs(deep=False).assign_attrs(attrs)
            for end in ("", "_upper", "_lower")
        )
        result[f"{name}_crps_skill"] = skill
        result[f"{name}_crps_skill_lower"] = lower.assign_attrs(confidence=CONFIDENCE)
        result[f"{name}_crps_skill_upper"] = upper.assign_attrs(confidence=CONFIDENCE)
        if made.get(OUT_OF_SEASON):
            result[f"{name}_crps_skill"].attrs["comment"] = _OUT_OF_SEASON
        elif LEAD in skill.dims:
            result[f"{name}_skill_horizon"] = _horizon(skill, lower).assign_attrs(
                long_name="first lead with no skill over climatology", reference=reference
            )
    return result


def with_acc_described(scores: xr.Dataset, climatology: xr.Dataset) -> xr.Dataset:
    """With each anomaly correlation's climatology named."""
    described = {}
    for name in forecast_variables(climatology):
        made = mean_of(climatology, name).attrs
        attrs = {"reference": made.get(DESCRIPTION, _UNDESCRIBED)}
        if made.get(OUT_OF_SEASON):
            attrs["comment"] = _SEASONS_IN_ANOMALIES
        described[f"{name}_acc"] = scores[f"{name}_acc"].assign_attrs(attrs)
    return scores.assign(described)


def _horizon(skill: xr.DataArray, lower: xr.DataArray) -> xr.DataArray:
    """The first lead whose interval reaches 0. It is missing if none does, or one before has none."""
    skill, lower = skill.sortby(LEAD), lower.sortby(LEAD)
    is_unproven = ~(lower > 0)
    is_first = is_unproven & (is_unproven.cumsum(LEAD) == 1)
    ends = is_first & ((lower <= 0) | (skill <= 0))
    lead = skill[LEAD].variable.to_base_variable()[ends.argmax(LEAD).variable]
    found = ends.any(LEAD)
    return found.copy(data=lead.values).where(found).drop_attrs(deep=False)


def is_horizon_unknown(scores: xr.Dataset, name: str) -> xr.DataArray:
    """Where a missing horizon is for want of an interval, and does not mean that skill lasts."""
    lasts = (scores[f"{name}_crps_skill_lower"] > 0).all(LEAD)
    return scores[f"{name}_skill_horizon"].isnull() & ~lasts
