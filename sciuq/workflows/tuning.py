"""Chooses the noise sources and their amplitudes, in a few small evaluations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sciuq.inference import Collector
from sciuq.noise import (
    Attention,
    Initial,
    Levy,
    Noise,
    Quadrature,
    Residual,
    Unreached,
    Weights,
    describe_noise,
    tag_of,
)
from sciuq.postprocess import CalibrationSet
from sciuq.stats import nonzero_variance, stratified_rows
from sciuq.workflows.libraries import with_library
from sciuq.workflows.racing import Drawn, Race


@dataclass(frozen=True)
class Constants:
    """A spread here is over the control's error."""

    first_spread: float = 0.9
    """Of the first mix."""
    spread_step: float = 1.4
    """The factor by which more and less of everything is tried."""
    # The size of a whole evaluation.
    case_calls: int = 384
    most_calls: int = 8
    most_members: int = 4
    # The measurement of a source's amplitude response.
    probe_cases: int = 24
    probe_spread: float = 0.5
    most_probes: int = 5
    tolerance: float = 0.2
    """In log amplitude."""
    slope_range: tuple[float, float] = (0.5, 2.0)


CONSTANTS = Constants()
_LOSING_EVALUATIONS = 2.5  # what the probes and the dropped mixes usually come to, in whole ones


@dataclass(frozen=True)
class AmplitudeResponse:
    """A source, and the power law ``spread ∝ amplitude^slope`` through its measured spread."""

    source: Noise
    spread: float = math.nan
    """NaN if the amplitude is fixed, or gave no spread."""
    slope: float = 1.0
    largest_amplitude: float = math.inf

    def at(self, spread: float) -> Noise:
        if math.isnan(self.spread):
            return self.source
        amplitude = self.source.strength * (spread / self.spread) ** (1 / self.slope)
        return self.source.with_amplitude(min(amplitude, self.largest_amplitude))

    def through(self, probe: Noise, spread: float) -> "AmplitudeResponse":
        """A secant step in logarithms, from this measurement to another."""
        run = math.log(probe.strength / self.source.strength)
        if math.isnan(self.spread) or not run:
            return AmplitudeResponse(probe, spread, self.slope)
        least, greatest = CONSTANTS.slope_range
        slope = math.log(spread / self.spread) / run
        return AmplitudeResponse(probe, spread, min(max(slope, least), greatest))


Change = Callable[[], None]
"""Tries one change to the best mix so far, if it still applies."""


class Tuner:
    """Starts from an even mix of sources, and tries a few changes to it, in a `Race`.

    Mixes are scored by the fair CRPS of their post-processed members on held-out cases. A change
    stays only if it wins by more than chance would.

    Args:
        calls: With their errors at the typical scale.
        weights: The paths of the model's weight matrices.
        progress: Is told how many changes have been tried, and of how many.
    """

    def __init__(
        self,
        collector: Collector,
        calls: Sequence[CalibrationSet],
        members: int,
        weights: Sequence[str],
        report: Callable[[str], None],
        progress: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        self.unused: dict[str, str] = {}
        """By its tag, why a source that was considered was not chosen."""
        self._collector, self._weights = collector, weights
        self._report, self._progress = report, progress
        self._calls = calls[: CONSTANTS.most_calls]
        members = min(members, CONSTANTS.most_members)
        run = partial(collector.members, members=members, calls=len(self._calls))
        self._race = Race(run, self._calls, _raced_rows(self._calls), not collector.moving)
        self._unreached: list[Unreached] = []
        self._turn = ""
        # The best mix so far.
        self._mix: list[AmplitudeResponse] = []
        self._spread = CONSTANTS.first_spread

    @property
    def drawn(self) -> Drawn | None:
        """The members that the chosen noise has run, if there was a choice."""
        return self._race.best

    def tune(self, given: Sequence[Noise] | None) -> tuple[Noise, ...]:
        """The best mix of all sources or, of those given, the best that keeps every one."""
        if given is not None and _settled(given):
            return tuple(map(self._with_library, given))
        if given is None:
            changes = self._start()
        else:
            self._try([self._response(source) for source in given])
            changes = self._variants(given)
        step = CONSTANTS.spread_step
        changes += [partial(self._try_spread, factor) for factor in (step, 1 / step)]
        for done, change in enumerate(changes):
            self._progress(done, len(changes))
            self._turn = f"change {done + 1} of {len(changes)}, "
            change()

        noise = _in_equal_shares(self._mix, self._spread)
        for error in self._unreached:
            error.explain(describe_noise(noise))
        for source in noise:
            self.unused.pop(tag_of(source), None)
        return noise

    def _start(self) -> list[Change]:
        """Runs the first mix, and gives the changes of its sources."""
        candidates: list[Noise] = [Attention(), Quadrature(), Initial(), Residual()]
        if self._collector.moving:
            candidates.remove(Residual())
            self.unused[tag_of(Residual())] = "one mesh's errors mean nothing on another"
        useful = [x for x in map(self._useful_response, candidates) if x is not None]
        kinds = {type(response.source) for response in useful}
        # Weight noise forbids batching. So it starts in the mix only of a model that never batches,
        # and is otherwise tried only if no other noise acts within the model.
        batched = self._collector.batched
        if not (Attention in kinds or batched) and (weights := self._useful_response(Weights())):
            useful.append(weights)
        self._try(useful or [self._response(Residual(1.0))])

        changes: list[Change] = [partial(self._try_without, x) for x in useful]
        if Attention in kinds:
            changes.append(partial(self._try_with, Levy(), instead_of=Attention))
        if kinds & {Attention, Quadrature}:
            return changes + self._variants([Initial()])
        if batched:
            changes.append(partial(self._try_with, Weights()))
        return changes + self._variants([Initial(), Weights()])

    def _variants(self, open_to_change: Sequence[Noise]) -> list[Change]:
        """White initial noise for fields, and each third of the layers for all of them."""
        variants: list[Noise] = []
        if Initial() in open_to_change and not self._collector.moving:
            variants.append(Initial(kind="white"))
        layers = list(dict.fromkeys(path.rpartition(".")[0] or path for path in self._weights))
        if Weights() in open_to_change and len(layers) >= 3:
            variants += [Weights(layers=third.tolist()) for third in np.array_split(layers, 3)]
        return [partial(self._try_variant, variant) for variant in variants]

    def _try_without(self, dropped: AmplitudeResponse) -> None:
        if len(self._mix) > 1:
            self._try([other for other in self._mix if other is not dropped])

    def _try_with(self, source: Noise, instead_of: type | None = None) -> None:
        if response := self._useful_response(source):
            self._try([response, *(x for x in self._mix if type(x.source) is not instead_of)])

    def _try_variant(self, variant: Noise) -> None:
        alike = [x for x in self._mix if type(x.source) is type(variant)]
        if len(alike) == 1 and (response := self._useful_response(variant)):
            self._try([response if x is alike[0] else x for x in self._mix])

    def _try_spread(self, factor: float) -> None:
        if self._spread == CONSTANTS.first_spread:
            self._try(self._mix, self._spread * factor)

    def _try(self, mix: list[AmplitudeResponse], spread: float | None = None) -> None:
        """Keeps the mix if it is better than the best so far."""
        spread = spread or self._spread
        noise = _in_equal_shares(mix, spread)
        won, cases, score, to_beat = self._race.enter(noise)
        against = f" against {to_beat:.3f}" if self._mix else ""
        outcome = "kept" if won else "dropped" if score >= to_beat else "dropped for no clear gain"
        self._report(
            f"{self._turn}{outcome} at {score:.3f}{against} on {cases} cases: "
            f"{describe_noise(noise)}"
        )
        if won:
            self._mix, self._spread = mix, spread

    def _useful_response(self, source: Noise) -> AmplitudeResponse | None:
        """``None`` unless the source spreads the members."""
        try:
            response = self._response(source)
        except Unreached as error:
            self._unreached.append(error)
            self.unused[tag_of(source)] = error.obstacle or "it reaches no site in the model"
            return None
        if math.isnan(response.spread):
            self.unused[tag_of(source)] = "it gave no spread"
            return None
        self.unused[tag_of(source)] = "the held-out CRPS did not favour it"
        return response

    def _response(self, source: Noise) -> AmplitudeResponse:
        """Measures a tunable source near half the control's error, by the secant method in logs."""
        if source == Initial() and not self._collector.moving:
            source = Initial(kind="field")
        response = AmplitudeResponse(self._with_library(source))
        if not source.tunable:
            return response
        probe = response.source
        for _ in range(CONSTANTS.most_probes):
            spread = self._raw_spread(probe)
            if not math.isfinite(spread) and math.isfinite(response.spread):
                # Any more blows the model up.
                return replace(response, largest_amplitude=response.source.strength)
            if not 0 < spread < math.inf:  # Too weak to show in float32, or blown up.
                probe = probe.with_amplitude(probe.strength * (100 if spread == 0 else 0.1))
                continue
            response = response.through(probe, spread)
            probe = response.at(CONSTANTS.probe_spread)
            if abs(math.log(probe.strength / response.source.strength)) < CONSTANTS.tolerance:
                break
        return response

    def _raw_spread(self, source: Noise) -> float:
        """Over the control's error, as a root mean square over channels and calls."""
        cases, area = len(self._calls[0]), self._calls[0].design.area
        rows = stratified_rows(cases, min(CONSTANTS.probe_cases, cases // 3))
        members = self._collector.members([source], rows, 2, len(self._calls)).astype(float)
        members[np.isinf(members)] = np.nan
        errors = np.stack([data.errors[rows] for data in self._calls], axis=1).astype(float)
        known = np.isfinite(errors)
        variance = np.where(known, members.var(1, ddof=1), 0).mean(0) @ area
        squared_error = np.where(known, errors**2, 0).mean(0) @ area
        return float(np.sqrt(np.mean(variance / nonzero_variance(squared_error))))

    def _with_library(self, source: Noise) -> Noise:
        return with_library(source, self._collector, self._calls[0])


def expected_runs(
    given: Sequence[Noise] | None, calls: Sequence[CalibrationSet], members: int
) -> float:
    """Roughly what the search adds, in runs of all the cases. It is only for telling the time left."""
    if given is not None and _settled(given):
        return 0
    tuned = calls[: CONSTANTS.most_calls]
    share = len(_raced_rows(tuned)) / len(calls[0]) * len(tuned) / len(calls)
    return _LOSING_EVALUATIONS * share * min(members, CONSTANTS.most_members)


def _settled(given: Sequence[Noise]) -> bool:
    return not any(source.tunable for source in given)


def _raced_rows(calls: Sequence[CalibrationSet]) -> np.ndarray:
    return stratified_rows(len(calls[0]), CONSTANTS.case_calls // len(calls))


def _in_equal_shares(mix: Sequence[AmplitudeResponse], spread: float) -> tuple[Noise, ...]:
    """Variances add, so each of ``n`` sources gets ``spread / √n``."""
    return tuple(response.at(spread / math.sqrt(len(mix))) for response in mix)
