"""Whether the spread, the bounds and the mean are right, as far as the cases can show.

Each statistic is a ratio of sums over the cases. Its interval is Fieller's, from the sums of blocks of
consecutive starts. The delta method's would be far too narrow where a few storms make most of a sum.
The points of a field are never taken to be independent.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Self, TypeAlias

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
Kind: TypeAlias = Literal["whole", "lead", "region", "season", "flag", "area"]

TOLERANCE = 0.1
"""The share by which the spread, or the width of Gaussian bounds, may be off and count as right."""
_BIAS_TOLERANCE = 0.2  # of the RMSE. Such a bias adds 2% to it.
_WIDE = 2.5
"""To pass, a statistic's interval must lie within so many times the tolerance."""
_RISK = 0.05
"""Of finding any fault in a forecast that is within the tolerances."""
_LEAST_OF_AREA = 0.01
"""Of the RMSE at points. Below it an area mean's error and spread may be rounding, as if it is conserved."""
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


class Ratio(NamedTuple):
    """Of two sums over blocks, ``A / B``. The variances are of sums, and are divided by ``B²``."""

    value: float
    variance: float
    """Of ``A − value · B``."""
    covariance: float
    """Of that with ``B``."""
    variance_below: float
    """Of ``B``."""
    blocks: int

    @classmethod
    def of(cls, above: np.ndarray, below: np.ndarray) -> Self:
        count, value = len(below), float(above.sum() / below.sum())
        terms = np.stack([above - value * below, below - below.mean()]) / below.sum()
        moments = terms @ terms.T * count / max(1, count - 1)
        return cls(value, moments[0, 0], moments[0, 1], moments[1, 1], count)

    def side_of(self, limit: float, risk: float) -> int:
        """1 if it is surely above a limit, −1 if surely below, and 0 if the limit is in its interval.

        This is Student's test of whether ``A − limit · B`` is 0.
        """
        excess = self.value - limit
        variance = self.variance + 2 * excess * self.covariance + excess**2 * self.variance_below
        if self.blocks < FEWEST_BLOCKS:
            return 0
        is_sure = excess**2 > stdtrit(self.blocks - 1, 1 - risk / 2) ** 2 * variance
        return int(np.sign(excess)) if is_sure else 0


class Estimate(NamedTuple):
    """One statistic of one channel, in one part."""

    statistic: Statistic
    part: Part
    ratio: Ratio
    """For the spread, it is of the squares."""
    ideal: float

    @property
    def value(self) -> float:
        return self.ratio.value ** (0.5 if self.statistic == "spread" else 1)

    def limits(self, times: float = 1) -> tuple[float, float]:
        """Between which it counts as right, with so many times the tolerance."""
        if self.statistic == "bias":
            return -times * _BIAS_TOLERANCE, times * _BIAS_TOLERANCE
        factors = 1 + times * TOLERANCE * np.array([-1, 1])
        if self.statistic == "coverage":
            factors = 2 * ndtr(factors * ndtri((1 + self.ideal) / 2)) - 1
        return float(factors[0]), float(factors[1])

    def _sides(self, times: float, risk: float) -> list[int]:
        power = 2 if self.statistic == "spread" else 1
        return [self.ratio.side_of(limit**power, risk) for limit in self.limits(times)]

    @property
    def seems_right(self) -> bool:
        least, most = self.limits()
        return least <= self.value <= most

    @property
    def is_right(self) -> bool:
        """Whether it seems right, and the cases are enough to rule out a gross fault."""
        return self.seems_right and self._sides(_WIDE, _RISK) == [1, -1]

    def is_wrong(self, risk: float) -> bool:
        least, most = self._sides(1, risk)
        return least < 0 or most > 0


def faults_among(by_channel: Sequence[Sequence[Estimate]]) -> list[list[Estimate]]:
    """Those whose intervals lie wholly outside their limits.

    The wholes share half of the risk, and the parts the other half (Bonferroni's correction). So to
    look in many places raises no more false alarms.
    """
    is_whole = [x.part.kind == "whole" for estimates in by_channel for x in estimates]
    risks = {key: _RISK / 2 / max(1, is_whole.count(key)) for key in (True, False)}
    return [[x for x in xs if x.is_wrong(risks[x.part.kind == "whole"])] for xs in by_channel]


def parts_of_forecast(ens: xr.Dataset, regions: Sequence[str]) -> list[Part]:
    """The whole; each lead, region and season; the flagged cases; and each lead's area mean.

    The lead 0 is in none.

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
    by_lead = [part for part in parts if part.kind == "lead"] or [whole]
    return parts + [part._replace(kind="area") for part in by_lead]


def terms_of(ens: xr.Dataset, name: str, sums: xr.Dataset) -> xr.Dataset:
    """The few of a variable's sums that its statistics are ratios of."""
    factor = 1 + 1 / ens.sizes[MEMBER] if name in ens else 1
    terms = sums[["area", "error", "square"]].assign(variance=factor * sums["variance"])
    if name in ens:
        terms["area_square"] = sums["area_square"]
        terms["area_variance"] = factor * sums["area_variance"]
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
        if part.kind == "area":
            statistics = _of_area_means(totals)
        else:
            statistics = _statistics(totals, coverage_of(ens, name), count)
        for statistic, ratio, ideal in statistics:
            if np.isfinite(ratio.value):
                yield Estimate(statistic, part, ratio, ideal)


@np.errstate(invalid="ignore", divide="ignore")
def _statistics(
    totals: dict[str, np.ndarray], coverage: float | None, cases: int
) -> list[tuple[Statistic, Ratio, float]]:
    """From the blocks' sums: each statistic, its ratio, and its ideal value."""
    spread = Ratio.of(totals["variance"], totals["square"])
    found: list[tuple[Statistic, Ratio, float]] = [("spread", spread, 1)]
    if coverage:
        covered = Ratio.of(totals["covered"], totals["counted"])
        if np.isclose(covered.value, 1):  # With no miss, blocks do not tell how often one comes.
            covered = covered._replace(variance=coverage * (1 - coverage) / cases)
        found.append(("coverage", covered, coverage))
    rmse = (totals["square"].sum() / totals["area"].sum()) ** 0.5
    return [*found, ("bias", Ratio.of(totals["error"] / rmse, totals["area"]), 0)]


@np.errstate(invalid="ignore", divide="ignore")
def _of_area_means(totals: dict[str, np.ndarray]) -> list[tuple[Statistic, Ratio, float]]:
    """The spread alone, since their bias is the whole's and they have no bounds."""
    if "area_square" not in totals:
        return []
    variance, square = totals["area_variance"], totals["area_square"]
    at_points = totals["square"].sum()
    is_one_point = np.isclose(square.sum(), at_points, atol=0)
    if is_one_point or max(variance.sum(), square.sum()) < _LEAST_OF_AREA**2 * at_points:
        return []
    return [("spread", Ratio.of(variance, square), 1)]


def _arranged(array: xr.DataArray) -> np.ndarray:
    """Along `_AXES`, with a length of 1 for any that it lacks."""
    variable = array.variable.to_base_variable()
    sizes = {dim: variable.sizes.get(dim, 1) for dim in _AXES}
    return variable.set_dims(sizes).transpose(*_AXES).values
