"""Whether the spread, the bounds and the mean are right, as far as the cases can show.

Each statistic is a ratio of sums over the cases. Its standard error comes from the means of blocks of
consecutive starts, and its interval from Student's t: the method of batch means.
The points of a field are never taken to be independent.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri, stdtrit

from sciuq.store import FLAG, LEAD, MEMBER, coverage_of
from sciuq.verification.bootstrap import FEWEST_BLOCKS, block_length, independent_dim
from sciuq.verification.leads import lead_labels
from sciuq.verification.regions import REGION
from sciuq.verification.results import coverage_sums
from sciuq.verification.seasons import has_dates

Statistic: TypeAlias = Literal["spread", "coverage", "bias"]
Kind: TypeAlias = Literal["whole", "lead", "region", "season", "flag"]

TOLERANCE = 0.1
"""The share by which the spread, or the width of Gaussian bounds, may be off and count as right."""
_BIAS_TOLERANCE = 0.2  # of the RMSE. Such a bias adds 2% to it.
_WIDE = 2.5
"""To pass, a statistic's interval must lie within so many times the tolerance."""
_RISK = 0.05
"""Of finding any fault in a forecast that is within the tolerances."""
_AXES = ("sample", "time", LEAD, REGION)
_SEASONS = {
    "DJF": "December to February",
    "MAM": "March to May",
    "JJA": "June to August",
    "SON": "September to November",
}


class Part(NamedTuple):
    """Some of a forecast's cases, leads and points."""

    kind: Kind
    label: str
    cases: np.ndarray
    """``(sample, time)``: whether each is in it."""
    leads: np.ndarray
    region: int


class Estimate(NamedTuple):
    """One statistic of one channel, in one part."""

    statistic: Statistic
    part: Part
    value: float
    error: float
    """The standard error: of the logarithm, for the spread. NaN if the blocks are too few."""
    blocks: int
    ideal: float

    def limits(self, times: float = 1) -> tuple[float, float]:
        """Between which it counts as right, with so many times the tolerance."""
        if self.statistic == "bias":
            return -times * _BIAS_TOLERANCE, times * _BIAS_TOLERANCE
        factors = 1 + times * TOLERANCE * np.array([-1, 1])
        if self.statistic == "coverage":
            factors = 2 * ndtr(factors * ndtri((1 + self.ideal) / 2)) - 1
        return float(factors[0]), float(factors[1])

    def interval(self, risk: float) -> tuple[float, float]:
        margin = float(stdtrit(max(1, self.blocks - 1), 1 - risk / 2)) * self.error
        if self.statistic == "spread":
            factor = math.exp(min(margin, 100))
            return self.value / factor, self.value * factor
        return self.value - margin, self.value + margin

    @property
    def seems_right(self) -> bool:
        least, most = self.limits()
        return least <= self.value <= most

    @property
    def is_right(self) -> bool:
        """Whether it seems right, and the cases are enough to rule out a gross fault."""
        (least, most), (lower, upper) = self.limits(_WIDE), self.interval(_RISK)
        return self.seems_right and least <= lower and upper <= most

    def is_wrong(self, risk: float) -> bool:
        (least, most), (lower, upper) = self.limits(), self.interval(risk)
        return upper < least or lower > most


def faults_among(by_channel: Sequence[Sequence[Estimate]]) -> list[list[Estimate]]:
    """Those whose intervals lie wholly outside their limits.

    The wholes share half of the risk, and the parts the other half (Bonferroni's correction). So to
    look in many places raises no more false alarms.
    """
    is_whole = [x.part.kind == "whole" for estimates in by_channel for x in estimates]
    risks = {key: _RISK / 2 / max(1, is_whole.count(key)) for key in (True, False)}
    return [[x for x in xs if x.is_wrong(risks[x.part.kind == "whole"])] for xs in by_channel]


def parts_of_forecast(ens: xr.Dataset, regions: Sequence[str]) -> list[Part]:
    """The whole; then each lead, region and season, and the flagged cases. The lead 0 is in none.

    Args:
        regions: Their labels. The first is the whole domain.
    """
    shape = ens.sizes.get("sample", 1), ens.sizes.get("time", 1)
    leads = np.flatnonzero(ens[LEAD].values.astype(bool)) if LEAD in ens.dims else np.zeros(1, int)
    if not leads.size:
        return []
    whole = Part("whole", "", np.ones(shape, bool), leads, 0)
    parts = [whole]
    if leads.size > 1:
        labels = lead_labels(ens[LEAD])
        for lead in leads[np.argsort(ens[LEAD].values[leads])]:
            parts.append(whole._replace(kind="lead", label=labels[lead], leads=np.array([lead])))
    for region, label in list(enumerate(regions))[1:]:
        parts.append(whole._replace(kind="region", label=label, region=region))

    subsets: list[tuple[Kind, str, xr.DataArray]] = []
    if has_dates(ens):
        season = ens["time"].dt.season
        subsets += [("season", months, season == key) for key, months in _SEASONS.items()]
    if FLAG in ens and set(ens[FLAG].dims) <= {"sample", "time"}:
        flag = ens[FLAG].compute().fillna(False).astype(bool)
        subsets += [("flag", "flagged", flag), ("flag", "not flagged", ~flag)]
    for kind, label, chosen in subsets:
        cases = np.broadcast_to(_arranged(chosen)[:, :, 0, 0], shape)
        if cases.any() and not cases.all():
            parts.append(whole._replace(kind=kind, label=label, cases=cases))
    return parts


def terms_of(ens: xr.Dataset, name: str, sums: xr.Dataset) -> xr.Dataset:
    """The few of a variable's sums that its statistics are ratios of."""
    factor = 1 + 1 / ens.sizes[MEMBER] if name in ens else 1
    terms = sums[["area", "error", "square"]].assign(variance=factor * sums["variance"])
    return terms.assign(coverage_sums(name, sums, ens)) if "bounds" in sums else terms


def estimates_of(
    ens: xr.Dataset, name: str, terms: xr.Dataset, parts: Sequence[Part]
) -> Iterator[Estimate]:
    """Of one channel. A statistic that has no value, as where there is no truth, is left out."""
    arrays = {str(key): _arranged(array) for key, array in terms.items()}
    dim = independent_dim(terms)
    order = np.argsort(ens.indexes[dim]) if dim == "time" else np.arange(ens.sizes[dim])
    for part in parts:
        by_case = {}
        for key, values in arrays.items():
            chosen = np.where(part.cases, values[..., part.region][..., part.leads].sum(-1), 0)
            by_case[key] = chosen.sum(int(dim == "sample"))[order]
        is_scored = by_case["area"] > 0
        count = int(is_scored.sum())
        if not count:
            continue
        length = 1
        if dim == "time":  # Forecasts that overlap share their errors.
            starts = ens.indexes[dim][order[is_scored]]
            length = block_length(starts, pd.Index(ens[LEAD].values[part.leads]), spanned=1)
        blocks = max(1, count // length)
        block_of = np.arange(count) * blocks // count
        totals = {key: np.bincount(block_of, x[is_scored]) for key, x in by_case.items()}
        for statistic, value, error, ideal in _statistics(totals, coverage_of(ens, name), count):
            if np.isfinite(value):
                error = error if blocks >= FEWEST_BLOCKS else np.nan
                yield Estimate(statistic, part, float(value), float(error), blocks, ideal)


@np.errstate(invalid="ignore", divide="ignore")
def _statistics(
    totals: dict[str, np.ndarray], coverage: float | None, cases: int
) -> list[tuple[Statistic, float, float, float]]:
    """From the blocks' sums: each statistic, its standard error, and its ideal value."""
    variance, square = totals["variance"], totals["square"]
    spread = (variance.sum() / square.sum()) ** 0.5
    share_of_variance = variance / variance.sum() if variance.any() else square / square.sum()
    spread_error = _error_of_sum(share_of_variance - square / square.sum()) / 2
    rmse = (square.sum() / totals["area"].sum()) ** 0.5
    bias, bias_error = _ratio(totals["error"] / rmse, totals["area"])
    found: list[tuple[Statistic, float, float, float]] = [("spread", spread, spread_error, 1)]
    if coverage:
        covered, error = _ratio(totals["covered"], totals["counted"])
        if np.isclose(covered, 1):  # With no miss, the blocks do not tell how often one comes.
            error = (coverage * (1 - coverage) / cases) ** 0.5
        found.append(("coverage", covered, error, coverage))
    return [*found, ("bias", bias, bias_error, 0)]


def _ratio(above: np.ndarray, below: np.ndarray) -> tuple[float, float]:
    """Of two sums, with its standard error by the delta method."""
    ratio = above.sum() / below.sum()
    return ratio, _error_of_sum((above - ratio * below) / below.sum())


def _error_of_sum(residuals: np.ndarray) -> float:
    count = len(residuals)
    return float(np.sqrt((residuals**2).sum() * count / max(1, count - 1)))


def _arranged(array: xr.DataArray) -> np.ndarray:
    """Along `_AXES`, with a length of 1 for any that it lacks."""
    variable = array.variable.to_base_variable()
    sizes = {dim: variable.sizes.get(dim, 1) for dim in _AXES}
    return variable.set_dims(sizes).transpose(*_AXES).values
