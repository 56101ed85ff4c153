"""One variable's scores, from its sums over the cases. `formulas` has the scoring rules."""

import xarray as xr

from sciuq.data import is_component
from sciuq.stats import masked_like
from sciuq.store import MEMBER, PROBABILITY, SIMULTANEOUS_KEY, coverage_of, threshold_dim
from sciuq.verification.align import case_dims
from sciuq.verification.calibration import counted, has_mass
from sciuq.verification.notes import spectrum_dim
from sciuq.verification.regions import REGION
from sciuq.verification.scales import SCALE
from sciuq.verification.stated import (
    Basis,
    basis_of,
    caveat,
    chances_of,
    is_simultaneous,
    labels_along,
)

_NEGLIGIBLE_TIES = 0.002
"""The share of the points that may tie with a quantile by accident, with no mass to estimate."""
_ACC = "anomaly correlation of the ensemble mean"


def scores_of(name: str, totals: xr.Dataset, ens: xr.Dataset) -> dict[str, xr.DataArray]:
    """Each under the variable's name, with its units."""
    members = ens.sizes[MEMBER] if name in ens else 0
    units = ens[name if members else f"{name}_mean"].attrs.get("units")
    basis = basis_of(ens, name)
    if "brier" in totals:
        totals = totals.rename(threshold=threshold_dim(name))
        totals[threshold_dim(name)].attrs = {"units": units} if units else {}
    mean = totals / totals["area"]
    counts = counted(totals)
    shares = counts / counts["counted"]

    scores = {
        "crps": _described(mean["crps"], units, scored_from=basis),
        "rmse": _described(mean["square"] ** 0.5, units),
        "bias": _described(mean["error"], units),
        "spread_skill": _spread_skill(mean["variance"], mean["square"], members),
        "fixed_share": _described((1 - counts["counted"] / totals["area"]).clip(min=0)),
    }
    doubt = caveat_from(name, totals, ens)
    if doubt:
        scores["crps"].attrs["comment"] = doubt
    if "acc" in totals:
        scores["acc"] = _described(totals["acc"] / totals["acc_cases"], long_name=_ACC)
    if members:
        of_area = mean["area_variance"], mean["area_square"]
        scores["area_spread_skill"] = _spread_skill(*of_area, members)
        scores["rank_histogram"] = _described(shares["ranks"])
        scores["energy"] = _described(mean["energy"], units)
    if "fields" in totals:
        scores |= _field_coverage(totals, shares["bounds"], coverage_of(ens, name))
    elif "bounds" in totals:
        scores |= _point_coverage(shares["bounds"], basis, coverage_of(ens, name))
        scores["interval_score"] = _described(mean["interval"], units)
    if "quantiles" in totals:
        below = _side(shares["quantiles"], "below")
        scores["quantile_score"] = _described(mean["pinball"], units)
        scores["quantile_share"] = _described(_split(shares["quantiles"], basis))
        scores["share_below"] = _described(below)
        scores["share_at_or_below"] = _described(below + _side(shares["quantiles"], "tied"))
    if "brier" in totals:
        source = _source_of_chances(ens, name, totals.sizes[threshold_dim(name)])
        scores["brier"] = _described(mean["brier"], scored_from=source)
        scores["brier_skill"] = _brier_skill(totals, counts)
        scores["tw_crps"] = _described(mean["tw_crps"], units, scored_from=basis)
        scores["sharpness"] = _described(shares["issued"])
        scores["chance"] = _described(counts["chance"] / counts["issued"])
        scores["reliability"] = _described(counts["happened"] / counts["issued"])
    if "variogram" in totals:
        scores["variogram"] = _described(totals["variogram"] / totals["pairs"], units)
    if "power" in totals:
        squared_units = f"({units})2" if units else None
        power = totals["power"] / totals["lines"]
        scores["spectrum"] = _described(power, squared_units, along=spectrum_dim(ens, name))
    if "scale_square" in totals:
        scores |= _by_scale(mean, members, units)
    return {f"{name}_{key}": score for key, score in scores.items()}


def _by_scale(mean: xr.Dataset, members: int, units: str | None) -> dict[str, xr.DataArray]:
    mean[SCALE].attrs = {"long_name": "width in grid points; the last is the whole domain"}
    scores = {"rmse_by_scale": _described(mean["scale_square"] ** 0.5, units)}
    if members:
        variance = mean["scale_variance"]
        scores["spread_by_scale"] = _described(variance**0.5, units)
        scores["spread_skill_by_scale"] = _spread_skill(variance, mean["scale_square"], members)
    return scores


def caveat_from(name: str, sums: xr.Dataset, ens: xr.Dataset) -> str:
    """Any `caveat`, given the sums of all the cases, leads and levels."""
    overall = sums[["on_a_mass", "uncertain"]].sum()
    return caveat(ens, name, bool(has_mass(overall)))


def correlation_sums(cases: xr.Dataset) -> dict[str, xr.DataArray]:
    """For each case and lead, its anomaly correlation, and 1 if it has one.

    It is ``Σ w f'y' / √(Σ w f'² Σ w y'²)`` over the points, as in WeatherBench 2 (Rasp et al. 2024).
    A field has none if either has no anomaly, or if it is of one point, where that would be ±1.
    """
    norms = (cases["forecast_anomaly"] * cases["truth_anomaly"]) ** 0.5
    has_one = (norms != 0) & (cases["known"] > 1)
    return {"acc": (cases["anomaly_product"] / norms).where(has_one, 0), "acc_cases": has_one}


def whole_field_sums(cases: xr.Dataset) -> dict[str, xr.DataArray]:
    """For each case and lead, 1 if it has truth, and 1 if that is inside, or anywhere outside."""
    levels = [dim for dim in cases.dims if dim == "level" or is_component(dim)]
    below, above = _misses(cases["bounds"].sel(points="all", drop=True).sum(levels, skipna=False))
    has_truth = cases["area"].sum(levels) > 0
    outside = below + above
    return {
        "fields": has_truth,
        "fields_inside": masked_like(has_truth & (outside == 0), outside),
        "fields_below": masked_like(below > 0, below),
        "fields_above": masked_like(above > 0, above),
    }


def coverage_sums(name: str, cases: xr.Dataset, ens: xr.Dataset) -> dict[str, xr.DataArray]:
    """For each case, what its bounds cover, with ties split, and of how much.

    Simultaneous bounds promise nothing of a part, so of any regions only the first has these.
    """
    if is_simultaneous(ens, name):
        fields = whole_field_sums(cases)
        covered = fields["fields_inside"]
        if REGION in cases.dims:
            covered = covered.where(cases[REGION] == cases[REGION].values[0])
        return {"covered": covered, "counted": fields["fields"]}
    along = case_dims(cases)
    counts = counted(cases, along)
    total = counts["counted"].sum(along)
    is_told = _split(counts["bounds"].sum(along) / total, basis_of(ens, name)).notnull()
    split = _side(counts["bounds"], "split").where(is_told)
    between = split.sel(bound="upper", drop=True) - split.sel(bound="lower", drop=True)
    return {"covered": between, "counted": counts["counted"]}


def _field_coverage(
    totals: xr.Dataset, sides: xr.DataArray, stated: float | None
) -> dict[str, xr.DataArray]:
    """Of simultaneous bounds. They are no quantiles at a point, so they have no interval score."""
    below, above = _misses(sides)
    inside = _described(
        totals["fields_inside"] / totals["fields"],
        long_name="share of whole fields inside the bounds",
        coverage=stated,
    )
    return {
        "coverage": inside.assign_attrs({SIMULTANEOUS_KEY: 1}),
        "miss_below": _described(totals["fields_below"] / totals["fields"]),
        "miss_above": _described(totals["fields_above"] / totals["fields"]),
        "point_coverage": _described((1 - below - above).clip(min=0)),
    }


def _point_coverage(
    sides: xr.DataArray, basis: Basis, stated: float | None
) -> dict[str, xr.DataArray]:
    below, above = _misses(sides)
    split = _split(sides, basis)
    between = split.sel(bound="upper", drop=True) - split.sel(bound="lower", drop=True)
    return {
        "coverage": _described((1 - below - above).clip(min=0), coverage=stated),
        "miss_below": _described(below),
        "miss_above": _described(above),
        "pit_coverage": _described(between.clip(min=0), coverage=stated),
    }


def _misses(sides: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """What is below the lower bound, and what is above the upper one."""
    below = _side(sides, "below").sel(bound="lower", drop=True)
    above = _side(sides, "above").sel(bound="upper", drop=True)
    return below, above


def _split(sides: xr.DataArray, basis: Basis) -> xr.DataArray:
    """The share below a quantile, with its part of the ties. It is NaN if nothing tells the mass."""
    below = _side(sides, "below")
    tied = _side(sides, "tied")
    split = _side(sides, "split").clip(below, below + tied)
    return split.where(tied <= _NEGLIGIBLE_TIES) if basis == "a Gaussian" else split


def _side(sides: xr.DataArray, side: str) -> xr.DataArray:
    return sides.sel(side=side, drop=True)


def _brier_skill(totals: xr.Dataset, counts: xr.Dataset) -> xr.DataArray:
    """``1 − Brier / Brier of the reference``. It is NaN where the reference is never wrong.

    To forecast the base rate ``o`` scores ``o (1 − o)``. Fixed points are left out of that rate, since
    to know them is no skill.
    """
    if "usual_brier" in totals:
        reference = "the climatology"
        theirs = totals["usual_brier"]
    else:
        reference = "the sample's base rate"
        happened = counts["happened"].sum("probability", skipna=False)
        base_rate = happened / counts["issued"].sum("probability", skipna=False)
        theirs = counts["counted"] * base_rate * (1 - base_rate)
    return _described(1 - totals["brier"] / theirs.where(theirs > 0), reference=reference)


def _source_of_chances(ens: xr.Dataset, name: str, thresholds: int) -> str:
    stated = labels_along(chances_of(ens, name), threshold_dim(name))
    if not stated:
        return basis_of(ens, name)
    if len(stated) == thresholds:
        return f"{name}_{PROBABILITY}"
    return f"{name}_{PROBABILITY} at {list(stated)}, and else {basis_of(ens, name)}"


def _spread_skill(variance: xr.DataArray, square: xr.DataArray, members: int) -> xr.DataArray:
    """``sqrt((M + 1) / M · mean variance / mean squared error)`` (Fortin et al. 2014).

    The factor allows for the sampling error in the mean of ``M`` members. Without members there is none.
    """
    factor = 1 + 1 / members if members else 1
    return _described((factor * variance / square) ** 0.5)


def _described(score: xr.DataArray, units: str | None = "1", **attrs: object) -> xr.DataArray:
    if units:
        attrs["units"] = units
    return score.drop_attrs(deep=False).assign_attrs(attrs)
