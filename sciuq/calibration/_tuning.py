"""Chooses the noise sources and their amplitudes, in a few small evaluations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sciuq.calibration._fit import channel_fits
from sciuq.calibration._predictors import Evidence, Predictors
from sciuq.calibration._trials import Trials, spaced
from sciuq.noise import (
    Attention,
    Draws,
    Initial,
    Levy,
    Noise,
    PerturbationLibrary,
    Quadrature,
    Resampling,
    Residual,
    Unreached,
    Weights,
)

_SPREAD = 0.9  # of the first mix, over the control's error
_CASE_STEPS, _MOST_STEPS, _MEMBERS = 384, 8, 4  # the size of one evaluation
_MARGIN = 2  # standard errors by which a change must win
_PROBE_CASES = 24
_MOST_CHANNELS, _MOST_PLACES = 8, 512  # that an evaluation scores
_BANK_FIELDS, _BANK_BYTES = 512, 2**26


@dataclass(frozen=True)
class _Dial:
    """A source, and the power law from its amplitude to its spread over the control's error."""

    source: Noise
    spread: float = math.nan
    slope: float = 1.0
    most: float = math.inf

    def at(self, spread: float) -> Noise:
        if math.isnan(self.spread):
            return self.source
        amplitude = self.source.strength * (spread / self.spread) ** (1 / self.slope)
        return self.source.with_amplitude(min(amplitude, self.most))


class Tuner:
    """Starts from an even mix of sources, and tries a few changes to it.

    Mixes are scored by the fair CRPS of their corrected members on held-out cases, with the same
    random numbers. A change stays only if it wins by more than chance would.
    """

    def __init__(
        self, trials: Trials, members: int, weights: Sequence[str], report: Callable[[str], None]
    ) -> None:
        self._trials, self._weights, self._report = trials, weights, report
        self._members = min(members, _MEMBERS)
        self._steps = min(trials.calls, _MOST_STEPS)
        self._rows = spaced(len(trials), _CASE_STEPS // self._steps)
        self._scorer: _Scorer | None = None
        self._dials: list[_Dial] = []
        self._unreached: list[Unreached] = []
        self._spread, self._scores = _SPREAD, np.full(len(self._rows), np.inf)

    def tune(self, given: Sequence[Noise] | None) -> tuple[Noise, ...]:
        """The best mix of all sources or, of those given, the best that keeps every one."""
        if given is not None and not any(source.tunable for source in given):
            return tuple(map(self._banked, given))
        self._scorer = _Scorer(self._trials, self._rows, self._steps)
        if given is None:
            self._choose()
        else:
            self._try([self._dial(source) for source in given])
        self._vary(given or [Initial(), Weights()])
        if not self._try(self._dials, 1.4 * self._spread):
            self._try(self._dials, self._spread / 1.4)
        noise = self._mix(self._dials, self._spread)
        for error in self._unreached:
            error.explain(describe(noise))
        return noise

    def _choose(self) -> None:
        first: list[Noise] = [Attention(), Quadrature(), Initial(), Residual()]
        if self._trials.moving:  # One mesh's field means nothing on another.
            first.remove(Residual())
        dials = [dial for source in first if (dial := self._useful(source))]
        self._try(dials or [self._dial(Residual(1.0))])
        for dial in dials:
            if len(self._dials) > 1:
                self._try([other for other in self._dials if other is not dial])
        # Weight noise forbids batching, so it only stands in where there is no attention.
        attends = any(isinstance(dial.source, Attention) for dial in dials)
        if not attends and (weights := self._useful(Weights())):
            self._try([*self._dials, weights])
        if attends and (levy := self._useful(Levy())):
            self._try([levy, *(d for d in self._dials if not isinstance(d.source, Attention))])

    def _vary(self, open_to_change: Sequence[Noise]) -> None:
        """Tries white initial noise for fields, and each third of the layers for all of them."""
        variants: list[Noise] = []
        if Initial() in open_to_change and not self._trials.moving:
            variants.append(Initial(kind="white"))
        layers = list(dict.fromkeys(path.rpartition(".")[0] or path for path in self._weights))
        if Weights() in open_to_change and len(layers) >= 3:
            variants += [Weights(layers=third.tolist()) for third in np.array_split(layers, 3)]
        for variant in variants:
            kinds = [type(dial.source) for dial in self._dials]
            if kinds.count(type(variant)) == 1 and (new := self._useful(variant)):
                self._try(
                    [new if type(old.source) is type(variant) else old for old in self._dials]
                )

    def _try(self, dials: list[_Dial], spread: float | None = None) -> bool:
        assert self._scorer is not None
        spread = spread or self._spread
        noise = self._mix(dials, spread)
        scores = self._scorer(self._trials.run(noise, self._rows, self._members, self._steps))
        if np.isfinite([self._scores, scores]).all():
            gains = self._scores - scores
            better = bool(gains.mean() > _MARGIN * gains.std() / math.sqrt(len(gains)))
        else:
            better = not self._dials or bool(np.isfinite(scores).all())
        self._report(f"{'kept ' if better else 'tried'} {scores.mean():.3f}  {describe(noise)}")
        if better:
            self._dials, self._spread, self._scores = dials, spread, scores
        return better

    @staticmethod
    def _mix(dials: Sequence[_Dial], spread: float) -> tuple[Noise, ...]:
        return tuple(dial.at(spread / math.sqrt(len(dials))) for dial in dials)

    def _useful(self, source: Noise) -> _Dial | None:
        try:
            dial = self._dial(source)
        except Unreached as error:
            self._unreached.append(error)
            return None
        return None if math.isnan(dial.spread) else dial

    def _dial(self, source: Noise) -> _Dial:
        """Measures a tunable source near half the control's error, by the secant method in logs."""
        if source == Initial() and not self._trials.moving:
            source = Initial(kind="field")
        dial = _Dial(self._banked(source))
        probe, target = dial.source, 0.5
        for _ in range(5 if source.tunable else 0):
            spread = self._raw_spread(probe)
            if not math.isfinite(spread) and math.isfinite(dial.spread):
                return replace(dial, most=dial.source.strength)  # Any more blows the model up.
            if not 0 < spread < math.inf:  # Too weak to show in float32, or blown up.
                probe = probe.with_amplitude(probe.strength * (100 if spread == 0 else 0.1))
                continue
            slope = math.log(spread / dial.spread) / (
                math.log(probe.strength / dial.source.strength) or math.nan
            )
            dial = _Dial(
                probe, spread, dial.slope if math.isnan(slope) else min(max(slope, 0.5), 2)
            )
            probe = dial.at(target)
            if abs(math.log(probe.strength / dial.source.strength)) < 0.2:
                break
        return dial

    def _raw_spread(self, source: Noise) -> float:
        trials = self._trials
        rows = spaced(len(trials), min(_PROBE_CASES, len(trials) // 3))
        members = trials.run([source], rows, 2, self._steps).astype(float)
        members[np.isinf(members)] = np.nan
        errors = (trials.truth[rows] - trials.control[rows])[:, : self._steps].astype(float)
        known = np.isfinite(errors)
        variance, squares = (
            np.where(known, x, 0).mean(0) @ trials.area for x in (members.var(1, ddof=1), errors**2)
        )
        return float(np.sqrt(np.mean(variance / (squares + 1e-60))))

    def _banked(self, source: Noise) -> Noise:
        trials = self._trials
        if not isinstance(source, Resampling):
            return source
        if source.resamples == "errors":
            rows = self._bank_rows(4 * math.prod(trials.output_shape))
            errors = np.ma.masked_invalid(trials.first_errors(rows))
            fields = (errors - errors.mean(0)).filled(0).reshape(-1, *trials.output_shape)
            return source.with_library(self._bank(fields, rows))
        if source.resamples == "inputs":
            if trials.states is None:
                raise Unreached(
                    f"{source} reaches no site: no input is floating-point. Use another source."
                )
            rows = self._bank_rows(trials.states(np.arange(1)).nbytes)
            bank = self._bank(trials.states(rows), rows)
            draws = Draws(0, [*map(str, rows)], [0] * len(rows), clock=bank.clock)
            pairs = bank.draw(draws, (len(rows), *bank.fields.shape[1:]), paired=True)
            size = pairs.square().mean().sqrt().item() or 1
            fields = (bank.fields - bank.fields.mean(0)) / size
            return source.with_library(self._bank(fields, rows))
        return source

    def _bank_rows(self, field_bytes: int) -> np.ndarray:
        return spaced(len(self._trials), min(_BANK_FIELDS, max(10, _BANK_BYTES // field_bytes)))

    def _bank(self, fields: np.ndarray, rows: np.ndarray) -> PerturbationLibrary:
        clock = self._trials.clock
        return PerturbationLibrary(
            fields.astype(np.float32), None if clock is None else clock[rows]
        )


class _Scorer:
    """Each case's CRPS after correction, over the control's mean absolute error."""

    def __init__(self, trials: Trials, rows: np.ndarray, steps: int) -> None:
        known = np.isfinite(trials.truth[rows, :steps] - trials.control[rows, :steps])
        self._channels = spaced(known.shape[2], _MOST_CHANNELS)
        usable = np.flatnonzero(known.any((0, 1, 2)))
        self._places = usable[spaced(len(usable), _MOST_PLACES)]
        self._area = trials.area[self._places] / trials.area[self._places].sum()
        shape = trials.shape if len(self._places) == len(trials.area) else (len(self._places),)
        setting = replace(trials.setting(rows), shape=shape, area=self._area)
        self._control, self._truth = (
            self._part(x[rows, :steps]) for x in (trials.control, trials.truth)
        )
        self._fits = []
        for lead in range(steps):
            evidence = Evidence(trials.recent[rows, :, :0], self._control[:, lead], setting.seasons)
            features = Predictors.fit(evidence, setting, whole_field=False)(evidence, shape)
            self._fits.append(list(channel_fits(evidence, features, self._truth[:, lead], setting)))

    def __call__(self, members: np.ndarray) -> np.ndarray:
        departures = self._part(members) - self._control[:, None]
        scores = []
        for lead, channel in np.ndindex(self._truth.shape[1:3]):
            fit, of_channel = self._fits[lead][channel], departures[:, :, lead, channel]
            if not np.isfinite(of_channel.swapaxes(0, 1)[:, fit.valid]).all():
                return np.full(len(members), np.inf)
            errors = fit.members(of_channel, rounds=2)[1]
            plain = np.nan_to_num(np.abs(self._truth - self._control)[:, lead, channel])
            scores.append(_fair_crps(errors) @ self._area / (plain.mean(0) @ self._area + 1e-30))
        return np.asarray(np.mean(scores, axis=0))

    def _part(self, values: np.ndarray) -> np.ndarray:
        return values[..., self._channels, :][..., self._places]


def _fair_crps(errors: np.ndarray) -> np.ndarray:
    count = errors.shape[1]
    ranks = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    return np.asarray(np.abs(errors).mean(1) - np.tensordot(np.sort(errors, axis=1), ranks, (1, 0)))


def describe(noise: Sequence[Noise]) -> str:
    return " + ".join(map(repr, noise)) or "none"
