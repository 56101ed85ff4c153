"""A grid too large for each point to have its own fit is calibrated in cells."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from toys import Function, globe

import sciuq
from sciuq.data.cases import solved_cases
from sciuq.data.layout import Layout
from sciuq.inference import budget
from sciuq.stats import Coarsening


def simulated(seed):
    """``x' = 0.8 x + 1 + σ ε``. σ triples from south to north, and the first meridians are masked."""
    data = globe(121, ["a"], latitudes=24, longitudes=48, step="1D").drop_vars("level")
    x = np.random.default_rng(seed).normal(size=data.a.shape) * np.linspace(1, 3, 24)[:, None]
    x[0] = 5 + x[0] / 0.6
    for day in range(1, len(x)):
        x[day] += 0.8 * x[day - 1] + 1
    x[..., :3] = np.nan
    return data.assign(a=data.a.copy(data=x.astype("f4")))


@pytest.fixture(scope="module")
def uq():
    model = Function(lambda x: 0.8 * x)
    with pytest.MonkeyPatch.context() as patch:
        small = replace(budget.BUDGET, most_points=100, cell_counts=(16, 72))
        patch.setattr(budget, "BUDGET", small)
        noise = sciuq.noise.Residual(0.3)
        return sciuq.wrap(model, sciuq.Channels(["a"], step="1D"), noise=noise).calibrate(
            simulated(1), steps=2, members=3
        )


def test_spread_and_bounds_are_those_of_points(uq, tmp_path):
    assert "in 6 × 12 cells" in repr(uq)
    uq.save(tmp_path)
    future = simulated(2)
    ens = sciuq.load(tmp_path, uq._wrapped.model).forecast(
        future, steps=2, times=future.time[:60], members=6, coverage=0.9
    )
    ens = ens.compute()
    assert (ens.a_upper.isnull() == future.a[0].isnull()).all()
    # Each half is fitted on 119 cases of 36 cells: four standard errors of a deviation are 4.3%.
    for half in (slice(12), slice(12, None)):
        scores = sciuq.verify(ens.isel(latitude=half), future)
        np.testing.assert_allclose(scores.a_spread_skill, 1, atol=0.08)
        np.testing.assert_allclose(scores.a_coverage, 0.91, atol=0.03)
        np.testing.assert_allclose(scores.a_bias / scores.a_rmse, 0, atol=0.06)


def test_simultaneous_bounds_hold_every_point_and_not_one_of_each_cell(uq):
    future = simulated(2)
    ens = uq.forecast(
        future, steps=1, times=future.time[:-1], members=0, coverage=0.8, simultaneous=True
    )
    truth = future.a[1:].values[:, None]
    held = ~((truth < ens.a_lower.values) | (truth > ens.a_upper.values)).any((-2, -1))
    # The share of 120 fields, fitted on 60, has a standard error of 0.063. The bounds of one
    # point in each cell would hold 0.8 ** 16.
    assert held.mean() == pytest.approx(0.8, abs=3 * 0.063)


def test_each_point_of_a_cell_gets_its_own_bias_and_spread(monkeypatch):
    """No cell can tell them: they alternate from point to point."""
    small = replace(budget.BUDGET, most_points=100, cell_counts=(16, 18), coarse_cases=70)
    monkeypatch.setattr(budget, "BUDGET", small)
    bias, size = np.resize([2.0, -2.0], 24), np.resize([1.0, 3.0], (12, 1))

    def samples(seed):
        a, noise = np.random.default_rng(seed).normal(size=(2, 200, 12, 24))
        fields = {"a": a, "u": a + bias + size * noise}
        return xr.Dataset(
            {name: (("sample", "y", "x"), x.astype("f4")) for name, x in fields.items()}
        )

    wrapped = sciuq.wrap(
        Function(lambda x: 1 * x), sciuq.Channels(["a"], ["u"]), noise=sciuq.noise.Residual(1.0)
    )
    uq, test = wrapped.calibrate(samples(0), members=3), samples(1)
    assert "a bias and a spread for each point" in repr(uq)
    for one in (uq, uq.update(samples(2).isel(sample=slice(100)))):
        ens = one.predict(test, members=4, coverage=0.9).compute()
        for rows in (slice(0, None, 2), slice(1, None, 2)):
            scores = sciuq.verify(ens.isel(y=rows), test.isel(y=rows))
            # A point's fit to 200 cases errs by 7% of a deviation in its mean, and 5% in its scale.
            assert scores.u_rmse == pytest.approx(size[rows][0, 0] * np.sqrt(1 + 1 / 4), rel=0.05)
            assert scores.u_spread_skill == pytest.approx(1, abs=0.05)
            assert scores.u_coverage == pytest.approx(0.91, abs=0.02)


def test_a_refit_works_in_cells_too(uq):
    wild = simulated(3).isel(time=slice(40))
    wild = 5 + 3 * (wild - 5)
    ens = uq.update(wild).forecast(wild, steps=1, times=wild.time[:20], members=2, coverage=0.9)
    assert 0.88 < sciuq.verify(ens, wild).a_coverage < 0.96


def test_a_quarter_degree_grid_is_held_in_bounded_memory():
    data = xr.Dataset({"a": (("latitude", "longitude"), np.zeros((721, 1440), "f4"))})
    data = data.expand_dims(time=xr.date_range("2001", periods=3000))
    needs = sciuq.Channels(["a"], step="1D")._needs
    cases = solved_cases(data, Layout.of(data, needs), needs, 40)
    cases, cells = budget.within_budget(cases, 40, 6, all_asked=False)
    assert len(cases) == 256
    assert 2**26 < 4 * len(cases) * 40 * 6 * np.prod(cells.counts) <= 2**28


@given(st.integers(1, 5), st.integers(2, 6), st.integers(2, 6))
def test_a_plane_comes_back_between_the_cells_centres(side, rows, columns):
    plane = np.add.outer(2.0 * np.arange(side * rows), np.arange(side * columns))
    cells, inner = Coarsening((rows, columns)), (slice(side // 2, -(side // 2) or None),) * 2
    again = cells.interpolated(cells.means(plane), plane.shape)
    np.testing.assert_allclose(again[inner], plane[inner], atol=1e-4)
