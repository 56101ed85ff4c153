"""Finds the few runs of a calibration that blew up, yet stayed finite.

The fits are least squares, so one run a thousand times too large would set every coefficient. A
run's size is its largest value, in each channel and at each model call. It is held against the upper
quartile of the others, so a quarter of the runs would have to blow up to go unnoticed. A heavy tail is
no blow-up: a large run counts only if a gap parts it from the rest, or if it is larger still.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sciuq.postprocess.protocols import CalibrationSet
from sciuq.stats import known_mean


@dataclass(frozen=True)
class Constants:
    usual_quantile: float = 0.75
    member_limit: float = 10.0
    """Of a perturbation over the usual one. A case with a large error is allowed that much more."""
    case_limit: float = 30.0
    """Of the control's error over the usual one. Real errors have heavy tails, so it is high."""
    gap: float = 4.0
    """The factor by which a run past its limit must exceed the largest sound one."""
    certain: float = 10.0
    """Times its limit, past which it needs no gap."""


CONSTANTS = Constants()


def blown_up_cases(calls: Sequence[CalibrationSet], trust_truth: bool) -> np.ndarray:
    """``(case,)``: true where the control run has blown up or, unless it is trusted, the truth."""
    found = []
    for data in calls:
        control = data.inputs.control
        outlying = _outlying(_over_usual(_sizes(data.truth - control)), CONSTANTS.case_limit)
        if trust_truth:
            centre = np.median(known_mean(data.truth), axis=0)[:, None]
            outlying &= _sizes(control - centre) > _sizes(data.truth - centre)
        found.append(outlying)
    return np.asarray(np.any(found, axis=(0, 2)))


def blown_up_members(calls: Sequence[CalibrationSet]) -> np.ndarray:
    """``(case, member)``: true where a member has blown up, at any call."""
    found = []
    for data in calls:
        channels = range(data.truth.shape[1])
        sizes = np.stack([_sizes(data.perturbations(channel)) for channel in channels], axis=-1)
        difficulty = np.maximum(_over_usual(_sizes(data.truth - data.inputs.control)), 1)
        found.append(_outlying(_over_usual(sizes) / difficulty[:, None], CONSTANTS.member_limit))
    return np.asarray(np.any(found, axis=(0, 3)))


def replace_members(calls: Sequence[CalibrationSet], blown_up: np.ndarray) -> None:
    """Gives each such member, in place, the perturbation of the nearest sound one of another case.

    One of its own case would make two members alike, and so narrow the ensemble.
    """
    sound = np.argwhere(~blown_up)
    for case, member in np.argwhere(blown_up):
        donor = tuple(sound[np.lexsort(_remoteness(sound, case, member))[0]])
        for data in calls:
            assert data.members is not None
            perturbation = np.nan_to_num(data.members[donor] - data.inputs.control[donor[0]])
            data.members[case, member] = data.inputs.control[case] + perturbation


def _remoteness(runs: np.ndarray, case: int, member: int) -> tuple[np.ndarray, ...]:
    """The keys that sort ``(case, member)`` pairs, with the last key first."""
    cases, members = runs.T
    return np.abs(cases - case), members != member, cases == case


def _outlying(ratios: np.ndarray, limit: float) -> np.ndarray:
    """Of ``(..., channel)``: those from the first gap that ends past the limit."""
    ranked = np.sort(ratios.reshape(-1, ratios.shape[-1]), axis=0)
    below, above = ranked[:-1], ranked[1:]
    parted = (above > limit) & (above > CONSTANTS.gap * below)
    least = np.where(parted, above, np.inf).min(0, initial=CONSTANTS.certain * limit)
    return np.asarray(ratios >= least)


def _sizes(values: np.ndarray) -> np.ndarray:
    """The largest absolute value along the last axis; 0 if all are NaN."""
    return np.asarray(np.fmax.reduce(np.abs(values), axis=-1, initial=0), float)


def _over_usual(sizes: np.ndarray) -> np.ndarray:
    """Of ``(..., channel)``. Runs of no size, as on a dry day, do not count towards the usual."""
    ratios = np.zeros(sizes.shape)
    for channel in range(sizes.shape[-1]):
        own = sizes[..., channel]
        if own.any():
            ratios[..., channel] = own / np.quantile(own[own > 0], CONSTANTS.usual_quantile)
    return ratios
