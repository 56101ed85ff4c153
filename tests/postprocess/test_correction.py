"""One lead's correction, fitted to simulated errors and members."""

import numpy as np
import pytest

from sciuq.calibration._fit import fit_lead
from sciuq.calibration._predictors import Evidence
from sciuq.calibration._setting import Folds, Setting

CASES, MEMBERS, PLACES = 300, 8, 64


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("by_place", [True, False])
def test_members_held_to_a_size_keep_their_spread_when_noise_moves_their_mean(offset, by_place):
    rng, area = np.random.default_rng(0), np.full(PLACES, 1 / PLACES)
    size = np.exp(0.6 * rng.normal(size=(CASES, 1, 1)))
    control, errors = rng.normal(size=(2, CASES, 1, PLACES))
    members = control[:, None] + offset + rng.normal(size=(CASES, MEMBERS, 1, PLACES))
    seasons = np.empty((CASES, 0))
    evidence = Evidence(rng.normal(size=(CASES, 1, PLACES)), control, seasons, size)
    setting = Setting(Folds.of(np.arange(CASES), 0), (PLACES,), area, seasons)

    fitted, _ = fit_lead(evidence, control + errors, members, setting, by_place, None)
    corrected = fitted.guide(evidence, (PLACES,), area).correct(members, area)

    departures = (corrected - control[:, None]) / size[:, None]
    assert fitted.anchor.grip == 1
    # The errors' mean and deviation, from 19,200 values, are each known to within 0.01.
    assert departures.mean() == pytest.approx(0, abs=0.04)
    assert departures.std() == pytest.approx(1, abs=0.04)
