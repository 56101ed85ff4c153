"""The steps of `Forecaster.calibrate`, and of its refit in `Forecaster.update`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sciuq.calibration._calibration import Calibration
from sciuq.calibration._fit import fit_lead
from sciuq.calibration._novelty import Novelty
from sciuq.calibration._predictors import Evidence
from sciuq.calibration._rescale import UNIT_COVERAGE, Refit
from sciuq.calibration._setting import harmonics
from sciuq.calibration._trials import Trials
from sciuq.calibration._tuning import Tuner, describe
from sciuq.calibration._widening import Widening
from sciuq.data import Layout
from sciuq.inference import warn_of_faults
from sciuq.noise import Noise
from sciuq.streaming import bars, messages

_PARTS = 12  # in which the members are run, for the progress bar


def calibrate(
    gather: Callable[[], Trials],
    noise: Sequence[Noise] | None,
    members: int,
    weights: Sequence[str],
    fingerprint: str,
    layout: Layout | None,
    steps: int,
) -> Calibration:
    """Learns the errors' size, tunes the noise on some cases, runs it on all, and fits each lead."""
    with bars(console := messages()) as progress:
        bar = progress.add_task("", total=None)

        def stage(text: str, total: int | None = None) -> None:
            console.print(text)
            progress.update(bar, description="Calibrating", total=total, completed=0)

        stage("Running the model without noise")
        trials = gather()
        _check_finite(trials, trials.control[:, None], "Without any noise, the")
        stage("Learning how large each case's error is, and where")
        rows = np.arange(len(trials))
        setting, signs = trials.setting(rows), trials.signs
        novelty, tracks = Novelty.fit(signs, setting, trials.runs)
        widening, sizes = Widening.fit(signs, tracks, trials.truth, setting, trials.runs)
        if widening is not None:  # All the rest is fitted to errors in units of their size.
            trials = replace(trials, truth=trials.control + (trials.truth - trials.control) / sizes)

        stage("Choosing the noise, by held-out CRPS over the bare model's absolute error")
        noise = Tuner(trials, members, weights, lambda line: console.print(f"  {line}")).tune(noise)

        stage(
            f"Running {members} members on {len(trials)} cases, with {describe(noise)}", len(trials)
        )
        ensemble = np.empty((len(trials), members, *trials.truth.shape[1:]), np.float32)
        for part in np.array_split(rows, min(_PARTS, len(rows) // 5)):
            ensemble[part] = trials.run(noise, part, members, trials.calls)
            progress.advance(bar, len(part))
        _check_finite(trials, ensemble, f"With {describe(noise)}, the")
        warn_of_faults(ensemble[:, :, 0], np.isnan(trials.control[:, 0]), trials.channels)

        stage("Fitting the correction and the bounds", trials.calls)
        fits = []
        for lead in range(trials.calls):
            evidence = Evidence(
                trials.recent, trials.control[:, lead], setting.seasons, sizes[:, lead]
            )
            truth, drawn = trials.truth[:, lead], ensemble[:, :, lead]
            heard = trials.heard[lead] if trials.heard else None
            fits.append(fit_lead(evidence, truth, drawn, setting, not trials.moving, heard))
            progress.advance(bar)
    local, pooled = zip(*fits, strict=True)
    return Calibration(
        noise,
        local,
        pooled,
        trials.cycles,
        trials.independent,
        trials.recent.shape[2],
        trials.output_shape,
        fingerprint,
        layout,
        steps,
        trials.typical_spread,
        novelty,
        widening,
        reads_residual=signs[0].residual is not None,
        moving=trials.moving,
        cells=trials.cells,
        listened=trials.heard[0].sites if any(x.readout for x in (*local, *pooled)) else (),
    )


def refit(fitted: Calibration, trials: Trials, members: int, pooled: bool) -> Calibration:
    """The calibration with the scale of its spread and bounds taken from these trials alone."""
    base, track = replace(fitted, refit=None, online=None), None
    _check_finite(trials, trials.control[:, None], "Without any noise, the")
    drawn = trials.run(base.noise, np.arange(len(trials)), members, trials.calls)
    _check_finite(trials, drawn, f"With {describe(base.noise)}, the")
    seasons = harmonics(trials.clock, base.cycles, len(trials))
    corrected, bounds, single = [], [], []
    for call, signs in enumerate(trials.signs):
        track = base.follow(track, signs)
        evidence = base.widened(
            Evidence(trials.recent, trials.control[:, call], seasons), track, signs
        )
        guide = base.guide(call, pooled, evidence, trials.shape, trials.area)
        corrected.append(guide.correct(drawn[:, :, call], trials.area))
        bounds.append(base.bounds(call, pooled, evidence, trials.shape, UNIT_COVERAGE))
        if trials.heard:
            evidence = evidence._replace(heard=trials.heard[call].features)
            single.append(base.bounds(call, pooled, evidence, trials.shape, UNIT_COVERAGE))

    def scale_of(bounds: Sequence[np.ndarray]) -> Refit:
        by_call = np.stack(corrected, axis=2), np.stack(bounds, axis=2)
        return Refit.fit(*by_call, trials.truth, trials.area, trials.independent)

    online = fitted.online and replace(fitted.online, logarithms=0 * fitted.online.logarithms)
    scale = replace(scale_of(bounds), single=scale_of(single).quantiles if single else None)
    return replace(base, refit=scale, online=online)


def _check_finite(trials: Trials, members: np.ndarray, subject: str) -> None:
    """NaN is in order only at masked points, and so never fills a whole field."""
    broken = np.isinf(members).any(-1) | np.isnan(members).all(-1)
    if broken.any():
        _, _, lead, channel = np.argwhere(broken)[0]
        raise ValueError(
            f"{subject} model's {trials.channels[channel]} became NaN or infinite at step {lead + 1}. "
            "Check the scaling of its inputs, or use fewer steps or weaker noise."
        )
