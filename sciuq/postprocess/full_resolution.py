"""What a calibration in cells learns when its cases stream past once more, at every point.

Each point gets a bias and a factor on its scale, and its members are standardised likewise. All are
shrunk as far as the points differ by no more than noise (James and Stein 1961). The later half of the
cases is scored by what the cases before had shown. That gives the score's table, and the extremes of
whole fields.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sciuq.postprocess.conformal import score_tables
from sciuq.postprocess.distribution import Distribution, Scores
from sciuq.postprocess.prediction import Prediction
from sciuq.stats import (
    TAIL_LEVELS,
    Design,
    Stateful,
    known_mean,
    masked_like,
    nonzero,
    quantile_function,
)

FEWEST_CASES = 24
"""For each point to have a fit of its own."""
_REFITS = 8  # while the cases stream past
_SAMPLE_VALUES = 2**17  # of a channel, from which its table is taken
_CENTRAL = np.array([0.05, 0.95])


@dataclass(frozen=True, eq=False)
class Standardisation(Stateful):
    """``location + bias`` and ``scale · factor``, as ``(channel, point)``."""

    bias: np.ndarray
    factor: np.ndarray

    def scores(self, scores: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return np.asarray((scores - self.bias / nonzero(scale)) / self.factor)


@dataclass(frozen=True, eq=False, kw_only=True)
class FullResolution(Stateful):
    """Of one model call. With too few cases, or too many points, it has only the extremes."""

    extremes: np.ndarray
    fields: int
    """Both are as in `Distribution`."""
    truth: Standardisation | None = None
    members: Standardisation | None = None
    quantiles: np.ndarray | None = None
    member_quantiles: np.ndarray | None = None
    """As in `Distribution` and in `Coupling`."""

    def apply(self, prediction: Prediction) -> Prediction:
        """To what `Prediction.at_points` gives."""
        distribution, coupling = prediction.required_distribution(), prediction.coupling
        distribution = replace(distribution, extremes=self.extremes, fields=self.fields)
        if self.truth and self.quantiles is not None:
            distribution = replace(
                distribution,
                location=distribution.location + self.truth.bias,
                scale=distribution.scale * self.truth.factor,
                quantiles=self.quantiles,
            )
        if coupling and self.members and self.member_quantiles is not None:
            coupling = replace(
                coupling,
                location=coupling.location + self.members.bias,
                scale=coupling.scale * self.members.factor,
                quantiles=self.member_quantiles,
            )
        return replace(prediction, distribution=distribution, coupling=coupling)


class Scored(NamedTuple):
    """What the tables and the extremes need of some cases. It is small."""

    distribution: Distribution
    """It has no fields."""
    member_quantiles: np.ndarray | None
    samples: list[np.ndarray]
    """At a few points: the scores before and after a `Standardisation`, the censoring, and any member."""
    ranges: np.ndarray
    """``(field, channel, 2)``: the least and the greatest score."""


class Solved(NamedTuple):
    """One case at every point, before any `FullResolution`. Fields are ``(1, channel, point)``."""

    distribution: Distribution
    scores: Scores
    member: tuple[np.ndarray, np.ndarray, np.ndarray] | None
    """One standardised member, the scale of that, and the coupling's quantiles."""

    @classmethod
    def each_of(
        cls, prediction: Prediction, truth: np.ndarray, raw: np.ndarray | None, area: np.ndarray
    ) -> list[Self]:
        distribution, coupling = prediction.required_distribution(), prediction.coupling
        (scores, censoring), solved = distribution.scores(truth), []
        if raw is not None and coupling is not None:
            standard = coupling.standardised(prediction.required_transform()(raw, area))[:, 0]
        for at in ([case] for case in range(len(truth))):
            member = None
            if raw is not None and coupling is not None:
                member = (
                    masked_like(standard[at], truth[at]),
                    coupling.scale[at],
                    coupling.quantiles,
                )
            lean = replace(
                distribution, location=np.empty(0), scale=distribution.scale[at], fixed=None
            )
            solved.append(cls(lean, Scores(scores[at].astype(np.float32), censoring[at]), member))
        return solved

    def scored(
        self,
        truth: Standardisation | None,
        members: Standardisation | None,
        points: np.ndarray,
        leads: int,
    ) -> Scored:
        (before, censoring), distribution = self.scores, self.distribution
        after = truth.scores(before, distribution.scale) if truth else before
        fields = [before, after, censoring]
        if self.member and members:
            fields.append(members.scores(*self.member[:2]))
        # A censored score counts as the nearest to the median that it may be.
        median = distribution.sides()[0][:, None].astype(np.float32)
        by_lead = np.where((after - median) * censoring < 0, median, after)
        by_lead = by_lead.reshape(after.shape[1], leads, -1).swapaxes(0, 1)
        return Scored(
            replace(distribution, scale=np.empty(0)),
            self.member and self.member[2],
            [values[..., points] for values in fields],
            np.stack([extreme.reduce(by_lead, -1) for extreme in (np.fmin, np.fmax)], -1),
        )


def sampled_points(area: np.ndarray, cases: int, seed: int) -> np.ndarray:
    """Those of one case that go into the tables. They are drawn by area."""
    count = max(1, _SAMPLE_VALUES // cases)
    return np.random.default_rng(seed).choice(len(area), count, p=area / area.sum())


class _Sums:
    """Of scores at each point, weighted so that they give a bias in the variable's own units."""

    def __init__(self, scale: np.ndarray) -> None:
        self._unit = nonzero(known_mean(scale[0]))[:, None].astype(np.float32)
        self._sums = np.zeros((4, *scale.shape[1:]), np.float32)

    def add(self, scores: np.ndarray, scale: np.ndarray) -> None:
        known = np.isfinite(scores) & (scale > 1e-6 * self._unit)
        scores, precision = (
            np.where(known, scores, 0),
            np.where(known, self._unit / nonzero(scale), 0),
        )
        for total, values in zip(
            self._sums, (known, precision**2, scores * precision, scores**2), strict=True
        ):
            total += values.sum(0)

    def fitted(self, skipped: list[int]) -> Standardisation:
        """The channels that are skipped stay as they are."""
        count, weight, moment, squares = self._sums
        count = np.where(count > 2, count, np.nan)
        explained = masked_like(moment**2 / nonzero(weight), count)
        variance = nonzero(np.maximum(squares - explained, 0) / (count - 1))
        share = 1 - known_mean(variance) / nonzero(known_mean(explained))
        bias = share.clip(0, 1)[:, None] * self._unit * moment / nonzero(weight)

        logarithm = np.log(variance)
        logarithm -= known_mean(logarithm)[:, None]
        share = 1 - known_mean(2 / (count - 1)) / nonzero(known_mean(logarithm**2))
        factor = np.exp(np.nan_to_num(share.clip(0, 1)[:, None] * logarithm / 2).clip(-5, 5))
        bias[skipped], factor[skipped] = 0, 1
        return Standardisation(np.nan_to_num(bias).astype(np.float32), factor.astype(np.float16))


class PointFit:
    """Takes the cases of one model call in turn, in an order that mixes the seasons."""

    def __init__(self, cases: int, leads: int, area: np.ndarray) -> None:
        self._cases, self._leads, self._area = cases, leads, area
        self._sums: list[_Sums] = []
        self._scored: list[Scored] = []
        self._seen = 0

    def add(self, solved: Solved) -> None:
        assert solved.member is not None
        if self._seen >= self._cases // 2:
            if len(self._scored) % (self._cases // _REFITS) == 0:
                self._so_far = self._fitted(solved.distribution)
            points = sampled_points(self._area, self._cases, self._seen)
            self._scored.append(solved.scored(*self._so_far, points, self._leads))
        pairs = (solved.scores.values, solved.distribution.scale), solved.member[:2]
        self._sums = self._sums or [_Sums(scale) for _, scale in pairs]
        for sums, pair in zip(self._sums, pairs, strict=True):
            sums.add(*pair)
        self._seen += 1

    def finished(self) -> FullResolution:
        truth, members = self._fitted(self._scored[0].distribution)
        return from_scores(self._scored, truth, members, None)

    def _fitted(self, distribution: Distribution) -> tuple[Standardisation, Standardisation]:
        truth, members = (sums.fitted(list(distribution.responses)) for sums in self._sums)
        return truth, members


def from_scores(
    scored: Sequence[Scored],
    truth: Standardisation | None,
    members: Standardisation | None,
    member_quantiles: np.ndarray | None,
) -> FullResolution:
    """The members' quantiles are taken anew if the cases had a member."""
    distribution, by_kind = scored[0].distribution, zip(*(x.samples for x in scored), strict=True)
    before, after, censoring, *member = map(np.concatenate, by_kind)
    # The cells' own fit has seen these cases. Its held-out table tells how much that flatters them.
    design = Design.independent(len(before), before.shape[2:])
    pairs = zip(
        distribution.quantiles, score_tables(Scores(before, censoring), design), strict=True
    )
    widths = np.array([[np.ptp(quantile_function(x, _CENTRAL)) for x in pair] for pair in pairs])
    inflation = widths[:, :1] / nonzero(widths[:, 1:])

    if truth:
        quantiles = score_tables(Scores(after * inflation, censoring), design)
        distribution = replace(distribution, quantiles=quantiles)
    if member and scored[0].member_quantiles is not None:
        member_quantiles = scored[0].member_quantiles.copy()
        for channel in set(range(len(inflation))) - set(distribution.responses):
            member_quantiles[channel] = np.nanquantile(member[0][:, channel], TAIL_LEVELS)
    ranges = np.concatenate([x.ranges for x in scored]) * inflation
    return FullResolution(
        extremes=np.fmax.reduce(distribution.extremity(ranges), -1).astype(np.float32),
        fields=len(scored),
        truth=truth,
        members=members,
        quantiles=distribution.quantiles if truth else None,
        member_quantiles=member_quantiles,
    )
