"""A finished calibration, and the procedure that makes one."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from rich.console import Console
from rich.progress import Progress

from sciuq.calibration._correction import Correction
from sciuq.calibration._fit import fit_lead
from sciuq.calibration._predictors import Evidence
from sciuq.calibration._trials import Trials
from sciuq.calibration._tuning import Tuner, describe
from sciuq.data._layout import Layout
from sciuq.noise._source import Noise
from sciuq.rollout import warn_of_faults

_PARTS = 12  # in which the members are run, for the progress bar


@dataclass(frozen=True, eq=False)
class Calibration:
    noise: tuple[Noise, ...]
    local: Sequence[Correction]
    """By model call, for the calibration's own grid."""
    pooled: Sequence[Correction]
    """By model call, for any other."""
    cycles: tuple[int, ...]
    cases: int
    input_size: int
    output_shape: tuple[int, ...]
    fingerprint: str
    layout: Layout | None
    """``None`` if it was fitted on plain tensors."""
    steps: int
    typical_spread: np.ndarray | None = None

    @property
    def leads(self) -> int:
        """How many leads one model call gave."""
        return 1 if self.layout is None else self.output_shape[1]

    def correction(self, call: int, pooled: bool) -> Correction:
        fitted = self.pooled if pooled else self.local
        return fitted[min(call, len(fitted) - 1)]

    def warn_of_stand_ins(self, steps: int, new_grid: str | None) -> None:
        if new_grid:
            warnings.warn(
                f"{new_grid}, so statistics pooled over all places stand in for each place's own, "
                "and coverage is not guaranteed. Calibrate on data like this.",
                stacklevel=4,
            )
        if steps > self.steps:
            warnings.warn(
                f"Leads {self.steps + 1} to {steps} are beyond the calibration. They reuse the "
                "correction of earlier leads, and their bounds will be too narrow. Calibrate with "
                f"steps={steps}.",
                stacklevel=4,
            )


def calibrate(
    gather: Callable[[], Trials],
    noise: Sequence[Noise] | None,
    members: int,
    weights: Sequence[str],
    fingerprint: str,
    layout: Layout | None,
    steps: int,
) -> Calibration:
    """Tunes the noise on some of the cases, runs it on all, and fits each lead."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    with Progress(
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_interactive,
    ) as progress:
        bar = progress.add_task("", total=None)

        def stage(text: str, total: int | None = None) -> None:
            console.print(text)
            progress.update(bar, description="Calibrating", total=total, completed=0)

        stage("Running the model without noise")
        trials = gather()
        _check_finite(trials, trials.control[:, None], "Without any noise, the")
        stage("Choosing the noise, by held-out CRPS over the bare model's absolute error")
        noise = Tuner(trials, members, weights, lambda line: console.print(f"  {line}")).tune(noise)

        stage(
            f"Running {members} members on {len(trials)} cases, with {describe(noise)}", len(trials)
        )
        rows = np.arange(len(trials))
        ensemble = np.empty((len(trials), members, *trials.truth.shape[1:]), np.float32)
        for part in np.array_split(rows, min(_PARTS, len(rows) // 5)):
            ensemble[part] = trials.run(noise, part, members, trials.calls)
            progress.advance(bar, len(part))
        _check_finite(trials, ensemble, f"With {describe(noise)}, the")
        warn_of_faults(ensemble[:, :, 0], np.isnan(trials.control[:, 0]), trials.channels)

        stage("Fitting the correction and the bounds", trials.calls)
        setting, fits = trials.setting(rows), []
        for lead in range(trials.calls):
            evidence = Evidence(trials.recent, trials.control[:, lead], setting.seasons)
            fits.append(fit_lead(evidence, trials.truth[:, lead], ensemble[:, :, lead], setting))
            progress.advance(bar)
    local, pooled = zip(*fits, strict=True)
    return Calibration(
        noise,
        local,
        pooled,
        trials.cycles,
        len(trials),
        trials.recent.shape[2],
        trials.output_shape,
        fingerprint,
        layout,
        steps,
        trials.typical_spread,
    )


def _check_finite(trials: Trials, members: np.ndarray, subject: str) -> None:
    """NaN is in order only at masked points, and so never fills a whole field."""
    broken = np.isinf(members).any(-1) | np.isnan(members).all(-1)
    if broken.any():
        _, _, lead, channel = np.argwhere(broken)[0]
        raise ValueError(
            f"{subject} model's {trials.channels[channel]} became NaN or infinite at step {lead + 1}. "
            "Check the scaling of its inputs, or use fewer steps or weaker noise."
        )
