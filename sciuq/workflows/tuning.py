"""Chooses the noise sources and their amplitudes, in a few small evaluations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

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
from sciuq.postprocess import CalibrationSet, HeldOutCrps
from sciuq.stats import nonzero_variance, stratified_rows
from sciuq.workflows.libraries import with_library


@dataclass(frozen=True)
class Constants:
    """A spread here is over the control's error."""

    first_spread: float = 0.9
    """Of the first mix."""
    spread_step: float = 1.4
    """The factor by which more and less of everything is tried."""
    wild_gain: float = 3.0
    """In mean absolute gains. A mix also wins if it does so with each case's gain cut to this."""
    margin: float = 2.0
    """In standard errors, by which a change must win."""
    # The size of one evaluation.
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


class Tuner:
    """Starts from an even mix of sources, and tries a few changes to it.

    Mixes are scored by the fair CRPS of their post-processed members on held-out cases, with the
    same random numbers. A change stays only if it wins by more than chance would.

    Args:
        calls: With their errors at the typical scale.
        weights: The paths of the model's weight matrices.
    """

    def __init__(
        self,
        collector: Collector,
        calls: Sequence[CalibrationSet],
        members: int,
        weights: Sequence[str],
        report: Callable[[str], None],
    ) -> None:
        self.unused: dict[str, str] = {}
        """By its tag, why a source that was considered was not chosen."""
        self._collector, self._weights, self._report = collector, weights, report
        self._calls = calls[: CONSTANTS.most_calls]
        self._members = min(members, CONSTANTS.most_members)
        self._rows = stratified_rows(len(calls[0]), CONSTANTS.case_calls // len(self._calls))
        self._unreached: list[Unreached] = []
        # The best mix so far.
        self._mix: list[AmplitudeResponse] = []
        self._spread = CONSTANTS.first_spread
        self._scores = np.full(len(self._rows), np.inf)

    def tune(self, given: Sequence[Noise] | None) -> tuple[Noise, ...]:
        """The best mix of all sources or, of those given, the best that keeps every one."""
        if given is not None and not any(source.tunable for source in given):
            return tuple(map(self._with_library, given))
        if given is None:
            self._choose_sources()
        else:
            self._try([self._response(source) for source in given])
        self._try_variants(given or [Initial(), Weights()])
        if not self._try(self._mix, self._spread * CONSTANTS.spread_step):
            self._try(self._mix, self._spread / CONSTANTS.spread_step)

        noise = _in_equal_shares(self._mix, self._spread)
        for error in self._unreached:
            error.explain(describe_noise(noise))
        for source in noise:
            self.unused.pop(tag_of(source), None)
        return noise

    def _choose_sources(self) -> None:
        candidates: list[Noise] = [Attention(), Quadrature(), Initial(), Residual()]
        if self._collector.moving:
            candidates.remove(Residual())
            self.unused[tag_of(Residual())] = "one mesh's errors mean nothing on another"
        useful = [x for x in map(self._useful_response, candidates) if x is not None]
        self._try(useful or [self._response(Residual(1.0))])
        for dropped in useful:
            if len(self._mix) > 1:
                self._try([other for other in self._mix if other is not dropped])

        if any(isinstance(response.source, Attention) for response in useful):
            if levy := self._useful_response(Levy()):
                others = [x for x in self._mix if not isinstance(x.source, Attention)]
                self._try([levy, *others])
        # Weight noise forbids batching, so it only stands in where there is no attention.
        elif weights := self._useful_response(Weights()):
            self._try([*self._mix, weights])

    def _try_variants(self, open_to_change: Sequence[Noise]) -> None:
        """Tries white initial noise for fields, and each third of the layers for all of them."""
        variants: list[Noise] = []
        if Initial() in open_to_change and not self._collector.moving:
            variants.append(Initial(kind="white"))
        layers = list(dict.fromkeys(path.rpartition(".")[0] or path for path in self._weights))
        if Weights() in open_to_change and len(layers) >= 3:
            variants += [Weights(layers=third.tolist()) for third in np.array_split(layers, 3)]
        for variant in variants:
            alike = [x for x in self._mix if type(x.source) is type(variant)]
            if len(alike) == 1 and (response := self._useful_response(variant)):
                self._try([response if x is alike[0] else x for x in self._mix])

    def _try(self, mix: list[AmplitudeResponse], spread: float | None = None) -> bool:
        """Keeps the mix if it is better than the best so far, and tells whether it was."""
        spread = spread or self._spread
        noise = _in_equal_shares(mix, spread)
        members = self._collector.members(noise, self._rows, self._members, len(self._calls))
        scores = self._score(members)
        if np.isfinite([self._scores, scores]).all():
            gains = self._scores - scores
            # One wild member of the old mix would widen the standard error, and so shield that mix.
            capped = np.minimum(gains, np.abs(gains).mean() * CONSTANTS.wild_gain)
            better = any(
                x.mean() > CONSTANTS.margin * x.std() / len(x) ** 0.5 for x in (gains, capped)
            )
        else:
            better = not self._mix or bool(np.isfinite(scores).all())
        verdict = "kept " if better else "tried"
        self._report(f"{verdict} {scores.mean():.3f}  {describe_noise(noise)}")
        if better:
            self._mix, self._spread, self._scores = mix, spread, scores
        return better

    @cached_property
    def _score(self) -> HeldOutCrps:
        return HeldOutCrps(self._calls, self._rows)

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


def _in_equal_shares(mix: Sequence[AmplitudeResponse], spread: float) -> tuple[Noise, ...]:
    """Variances add, so each of ``n`` sources gets ``spread / √n``."""
    return tuple(response.at(spread / math.sqrt(len(mix))) for response in mix)
