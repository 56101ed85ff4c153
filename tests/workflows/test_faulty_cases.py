"""A calibration survives its data: blow-ups, points that are always missing, and other units."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import Function, globe

import sciuq
from sciuq.exceptions import DataWarning, ModelWarning
from sciuq.inference import budget
from sciuq.noise import Initial, Residual
from sciuq.postprocess import outliers

ADAPTER = sciuq.Channels(["a"], step="1D")


def simulated(days, seed):
    """``x' = 0.8 x + 2 ε`` at each of 8 × 16 points."""
    data = globe(days, ["a"], latitudes=8, longitudes=16, step="1D").drop_vars("level")
    x = 2 * np.random.default_rng(seed).normal(size=data.a.shape)
    x[0] /= 0.6
    for day in range(1, days):
        x[day] += 0.8 * x[day - 1]
    return data.assign(a=data.a.copy(data=x.astype("f4")))


PAST, FUTURE = simulated(101, 0), simulated(21, 1)
# Four standard errors of a deviation, which is known to 1 / √(2n) from n values. Three add up: the
# errors of 100 cases of 128 points (7/6 as large with six members), those members, and the forecast's.
ERROR, TOLERANCE = 2.0, 4 * np.sqrt(((7 / 6) ** 2 / 12_800 + 1 / 64_000 + 1 / 74_240) / 2)


def spread(uq, members=30):
    ens = uq.forecast(FUTURE, steps=1, times=FUTURE.time[:-1], members=members)
    return np.sqrt((ens.a_spread**2).mean(["time", "prediction_timedelta"])).compute()


def typical(field):
    return float(np.sqrt((field**2).mean()))


def test_members_that_blow_up_are_left_out():
    starts = torch.from_numpy(PAST.a.values[[10, 40, 70]])

    def unstable(x):
        """It blows up near three of the starts, for some perturbations, but not at them."""
        offsets = x - starts
        near = offsets.abs().amax((2, 3)) < 3
        return 0.8 * x + 1e3 * (near & (offsets[..., 0, 0] > 0)).any(1)[:, None, None, None]

    with pytest.warns(ModelWarning, match="members blew up"):
        uq = sciuq.wrap(Function(unstable), ADAPTER, noise=Initial(0.5)).calibrate(PAST)
    assert "members blew up" in repr(uq)
    assert typical(spread(uq)) == pytest.approx(ERROR, rel=TOLERANCE)


def test_cases_whose_control_blows_up_are_left_out():
    starts = torch.from_numpy(PAST.a.values[[10, 40, 70]])

    def unstable(x):
        return 0.8 * x + 1e3 * ((x - starts).abs().amax((2, 3)) < 3).any(1)[:, None, None, None]

    with pytest.warns(DataWarning, match="3 of 100 cases are left out.*2020-06-11"):
        uq = sciuq.wrap(Function(unstable), ADAPTER, noise=Initial(0.5)).calibrate(PAST)
    for members in (0, 30):
        assert typical(spread(uq, members)) == pytest.approx(ERROR, rel=TOLERANCE)


def test_a_heavy_tail_is_no_blow_up():
    """Sizes that rise evenly in logarithm, to 60 times the usual, and then one that stands apart."""
    ratios = np.geomspace(0.1, 60, 40)[:, None]
    assert not outliers._outlying(ratios, limit=10).any()
    assert outliers._outlying(np.vstack([ratios[:25], [25]]), limit=10).sum() == 1
    assert outliers._outlying(10 * ratios, limit=10).sum() == (ratios >= 10).sum()


@pytest.mark.parametrize("in_cells", [False, True])
@pytest.mark.parametrize("noise", [Residual(1), Initial(0.5, "field")], ids=repr)
def test_points_missing_throughout_take_the_others_spread(noise, in_cells, monkeypatch, tmp_path):
    if in_cells:
        small = replace(budget.BUDGET, most_points=100, cell_counts=(16, 32))
        monkeypatch.setattr(budget, "BUDGET", small)
    missing = (abs(PAST.latitude) < 40) & (PAST.longitude > 30) & (PAST.longitude < 100)
    model = Function(lambda x: 0.8 * x)
    sciuq.wrap(model, ADAPTER, noise=noise).calibrate(PAST.where(~missing)).save(tmp_path)
    uq = sciuq.load(tmp_path, model)
    assert "12 points had no truth" in repr(uq)
    assert ("cells" in repr(uq)) == in_cells
    for members in (0, 30):
        # They copy 8 or more neighbours, each fitted on 100 cases.
        tolerance = np.hypot(TOLERANCE, 4 / np.sqrt(2 * 8 * 100))
        assert typical(spread(uq, members).where(missing)) == pytest.approx(ERROR, rel=tolerance)
    still = uq.forecast(FUTURE.where(~missing), steps=1, members=2)
    assert (still.a.isnull() == missing).all()


@pytest.mark.parametrize("scaling", [{}, {"mean": {"a": 280}, "std": {"a": 3}}], ids=str)
def test_celsius_without_units_warns(scaling):
    adapter = sciuq.Channels(["a"], step="1D", **scaling)
    kelvin = PAST.isel(time=slice(20)) + 280
    uq = sciuq.wrap(Function(lambda x: x), adapter, noise=Initial(0.5)).calibrate(kelvin)
    uq.forecast(FUTURE + 284, steps=1).compute()
    with pytest.warns(DataWarning, match="'a' .*lies far from.*units"):
        uq.forecast(FUTURE + 280 - 273.15, steps=1).compute()
