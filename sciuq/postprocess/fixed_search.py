"""Finds the fixed points. A rule is kept only if the truth obeyed it in every case, to rounding."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sciuq.postprocess.fixed import CONTROL, Fields, FixedPoints, Points, Region
from sciuq.stats import known_mean, root_mean_square, stratified_rows


@dataclass(frozen=True)
class Constants:
    rounding: float = 1e-6
    """Of a channel's standard deviation: values this near are the same."""
    fewest_cases: int = 5
    glance: int = 64
    """Points of a region, on which it is tried first."""
    coincidence: float = 0.01
    """The greatest chance that a value which is common elsewhere obeys some rule by luck."""
    release: float = 3.0
    """Times the furthest that the control was from a point's fixed value. Past it, the point is free."""


CONSTANTS = Constants()
_TINY = float(np.finfo(np.float32).tiny)
_SIGNS = ((None, -_TINY), (None, 0.0), (_TINY, None), (0.0, None), (0.0, 0.0))


def find_fixed_points(
    solved: Callable[[], Iterable[tuple[Fields, np.ndarray]]], cases: int, by_point: bool
) -> FixedPoints | None:
    """``None`` if there are none.

    Args:
        solved: Gives batches of these cases, each with its truth ``(case, channel, point)``.
        by_point: Whether a point is the same in every case.
    """
    regions: list[_RegionSearch] = []
    for index, (fields, truth) in enumerate(solved()):
        if not index:
            tolerances = CONSTANTS.rounding * _deviations(truth)
            regions = list(_regions_to_try(fields, truth, tolerances))
        regions = [search for search in regions if search.survives(fields, truth)]
        if not regions:
            break
    found = FixedPoints(_distinct([x for x in regions if x.is_convincing(cases, len(regions))]), ())

    points: list[_PointSearch] = []
    for index, (fields, truth) in enumerate(solved() if by_point else ()):
        free = np.isnan(found.values(fields))
        if not index:
            points = list(_points_to_try(fields, truth, tolerances))
        points = [search for search in points if search.survives(fields, truth, free)]
        if not points:
            break
    found = replace(found, points=_first_come(points, cases))
    return found if found.regions or found.points else None


class _RegionSearch:
    """A region that the truth has obeyed so far."""

    def __init__(self, region: Region, tolerance: float) -> None:
        self.region, self._tolerance = region, tolerance
        self.size = self._cases = self._seen = self._outside = self._alike_outside = 0

    def survives(self, fields: Fields, truth: np.ndarray) -> bool:
        own = truth[:, self.region.channel]
        known = np.isfinite(own)
        inside = self.region.inside(fields) & known
        is_alike = np.abs(own - self.region.value) <= self._tolerance
        self.size += inside.sum()
        self._cases += inside.any(1).sum()
        self._seen += len(inside)
        self._outside += (known & ~inside).sum()
        self._alike_outside += (is_alike & ~inside).sum()
        return bool(is_alike[inside].all())

    def is_convincing(self, cases: int, tries: int) -> bool:
        share = self._alike_outside / max(1, self._outside)
        return _is_no_luck(share, self._cases * cases / self._seen, tries)


class _PointSearch:
    """The points at which the truth has obeyed a rule so far."""

    def __init__(self, rule: Points, tolerance: float) -> None:
        self.rule, self._tolerance = rule, tolerance
        self._counts = np.zeros(len(rule.points))
        self._seen = self._tries = 0
        self._share = 0.0
        """Of the truth at the other points, that has the rule's usual value."""

    def survives(self, fields: Fields, truth: np.ndarray, free: np.ndarray) -> bool:
        rule = self.rule
        distances = np.abs(truth[:, rule.channel, rule.points] - rule.values(fields))
        kept = ~(distances > self._tolerance).any(0)
        rule = rule.where(kept)
        if not kept.any():
            return False
        own = np.where(free[:, rule.channel], truth[:, rule.channel], np.nan)
        values, counted = rule.values(fields), np.isfinite(own[:, rule.points])
        departures = np.abs(fields.field(CONTROL, rule.channel)[:, rule.points] - values)
        departure = CONSTANTS.release * float(np.fmax.reduce(departures[counted], initial=0))
        self.rule = replace(rule, departure=max(rule.departure, departure, self._tolerance))
        self._counts = self._counts[kept] + counted.sum(0)
        self._seen += len(truth)

        own[:, rule.points] = np.nan
        usual = (
            np.median(values) if rule.source is None else fields.field(rule.source, rule.channel)
        )
        alike = (np.abs(own - usual) <= self._tolerance).sum() / max(1, np.isfinite(own).sum())
        self._share += (alike - self._share) * len(truth) / self._seen
        self._tries = own.shape[1]
        return True

    def convincing(self, cases: int) -> Points:
        return self.rule.where(
            _is_no_luck(self._share, self._counts * cases / self._seen, self._tries)
        )


def _is_no_luck(share: float, cases: np.ndarray | float, tries: int) -> Any:
    return (cases >= CONSTANTS.fewest_cases) & (tries * share**cases < CONSTANTS.coincidence)


def _regions_to_try(
    fields: Fields, truth: np.ndarray, tolerances: np.ndarray
) -> Iterator[_RegionSearch]:
    """Those that pass a glance at a few of their points."""
    channels = range(len(tolerances))
    readers = [(source, list(channels)) for source in fields.readable]
    for source, some in (*readers, *((CONTROL, [channel]) for channel in channels)):
        for limits in _ranges(fields.field(source, some[0])):
            region = Region(some[0], source, limits, 0.0)
            inside = np.flatnonzero(region.inside(fields))
            cases, points = np.divmod(
                inside[stratified_rows(len(inside), CONSTANTS.glance)], truth.shape[2]
            )
            for channel in some:
                values = truth[cases, channel, points]
                values, tolerance = values[np.isfinite(values)], tolerances[channel]
                if len(values) >= CONSTANTS.fewest_cases and np.ptp(values) <= tolerance:
                    value = float(_snapped(values[0], tolerance))
                    yield _RegionSearch(replace(region, channel=channel, value=value), tolerance)


def _ranges(values: np.ndarray) -> list[tuple[float | None, float | None]]:
    """Where a field has its least value, its greatest, zero, or one sign."""
    least, greatest = float(np.nanmin(values)), float(np.nanmax(values))
    if least == greatest:
        return []
    return [(least, least), (greatest, greatest), *(_SIGNS if least < 0 < greatest else ())]


def _points_to_try(
    fields: Fields, truth: np.ndarray, tolerances: np.ndarray
) -> Iterator[_PointSearch]:
    """Constants come first. A field that happens to equal one may not go on doing so."""
    first = Fields(*(x[:1] for x in fields))
    for channel, tolerance in enumerate(tolerances):
        values = truth[0, channel]
        points = np.flatnonzero(np.isfinite(values))
        yield _PointSearch(
            Points(channel, points, None, _snapped(values[points], tolerance)), tolerance
        )
        for source in (*fields.readable, CONTROL):
            points = np.flatnonzero(np.abs(first.field(source, channel)[0] - values) <= tolerance)
            if (
                len(points) < np.isfinite(values).sum()
            ):  # A whole field's copy is no boundary value.
                copied = Points(channel, points, source, np.empty(0, np.float32))
                yield _PointSearch(copied, tolerance)


def _distinct(searches: list[_RegionSearch]) -> tuple[Region, ...]:
    """Of those that cover as much of one channel with one value, the first."""
    first: dict[tuple[int, int, float], Region] = {}
    for search in searches:
        region = search.region
        first.setdefault((region.channel, search.size, region.value), region)
    return tuple(first.values())


def _first_come(searches: list[_PointSearch], cases: int) -> tuple[Points, ...]:
    """A point goes to the first rule that fits it, or to none if that may be luck."""
    rules = []
    taken: dict[int, np.ndarray] = {}
    for search in searches:
        rule, channel = search.convincing(cases), search.rule.channel
        earlier = taken.get(channel, np.empty(0, int))
        rule = rule.where(~np.isin(rule.points, earlier))
        taken[channel] = np.union1d(earlier, search.rule.points)
        if len(rule.points):
            rules.append(rule)
    return tuple(rules)


def _deviations(truth: np.ndarray) -> np.ndarray:
    """By channel, over all its cases and points."""
    values = truth.swapaxes(0, 1).reshape(truth.shape[1], -1)
    return root_mean_square(values - known_mean(values)[:, None])


def _snapped(values: Any, tolerance: float) -> Any:
    """A solver's zero is seldom exact."""
    return np.where(np.abs(values) <= tolerance, np.float32(0), values)
