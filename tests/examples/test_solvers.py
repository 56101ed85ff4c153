"""The example solvers against solutions known in closed form."""

import numpy as np
import pytest

from sciuq.examples import simulate_burgers, simulate_darcy, simulate_plates


def test_uniform_rock_has_the_torsion_function_of_a_square():
    u = simulate_darcy(1, size=41, contrast=0, holes=0).u[0]
    assert u.max() == pytest.approx(0.073671, rel=1e-3)


def test_darcy_is_drained_in_its_holes_and_the_same_at_any_resolution():
    coarse, fine = (simulate_darcy(3, size=size) for size in (24, 48))
    assert (coarse.u.where(coarse["mask"] == 1, 0) == 0).all()
    halved = fine.u.coarsen(x=2, y=2).mean().values
    assert np.linalg.norm(coarse.u - halved) < 0.1 * np.linalg.norm(halved)


def test_burgers_follows_the_cole_hopf_solution():
    run = simulate_burgers(1, size=256, viscosity=(0.02, 0.02)).isel(sample=0)
    waves, k = np.fft.rfft(run.u[0].values.astype(float)), 2j * np.pi * np.arange(129)
    phi = np.exp(-np.fft.irfft(np.append(0, waves[1:] / k[1:])) / 0.04)
    heat = np.fft.rfft(phi) * np.exp(0.02 * k**2 * 0.5)
    np.testing.assert_allclose(
        run.u[-1], -0.04 * np.fft.irfft(k * heat) / np.fft.irfft(heat), atol=1e-4
    )


def test_a_round_plate_has_the_mean_value_at_its_centre():
    """On a disc, u(0) is the integral of f · log(R / r) / 2π."""
    (plate,) = simulate_plates(1, depth=0, spacing=0.015)
    r = np.hypot(plate.x - 0.5, plate.y - 0.5)
    weights = np.log(r.max() / r.clip(min=0.005))
    expected = r.max() ** 2 / 4 * (plate.f * weights).sum() / weights.sum()
    assert plate.u[r.argmin("point")] == pytest.approx(expected.item(), rel=0.02)
