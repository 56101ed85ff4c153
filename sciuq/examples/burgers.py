"""The viscous Burgers equation on a ring."""

import math

import numpy as np
import xarray as xr

from sciuq.examples.fields import generators

_FINE = 256  # points that the solver works on
_MODES = 24  # waves in the initial state


def simulate_burgers(
    samples: int,
    *,
    size: int = 64,
    viscosity: tuple[float, float] = (0.01, 0.03),
    amplitude: float = 0.5,
    decay: float = 2.0,
    drift: float = 0.0,
    steps: int = 5,
    step: float = 0.1,
    seed: int = 0,
) -> xr.Dataset:
    """Solves ``∂u/∂t + u ∂u/∂x = ν ∂²u/∂x²`` on [0, 1), by Fourier modes and Runge-Kutta steps.

    Args:
        samples: How many runs.
        size: The points kept, which must divide 256.
        viscosity: The range of ν, which is drawn evenly in its logarithm.
        amplitude: The initial state's expected root mean square.
        decay: Its waves fall off as wavenumber to the minus this; less is rougher.
        drift: A uniform velocity added to it.
        steps: How many times are kept after the first.
        step: The interval between them.
        seed: Fixes the initial states and the viscosities.

    Returns:
        ``u`` as ``(sample, time, x)``, and one ``log_nu`` for each sample.
    """
    if size < 1 or _FINE % size:
        raise ValueError(f"size must divide {_FINE}, as 64 and 128 do, but is {size}.")
    rngs = generators(samples, seed)
    log_nu = np.array([rng.uniform(*np.log(viscosity)) for rng in rngs])
    sizes = np.arange(1.0, _MODES + 1) ** -decay
    sizes *= amplitude / np.linalg.norm(sizes) / 2
    waves = np.zeros((samples, _FINE // 2 + 1), complex)
    waves[:, 0] = drift
    for sample, rng in enumerate(rngs):
        real, imaginary = rng.normal(size=(2, _MODES))
        waves[sample, 1 : _MODES + 1] = sizes * (real + 1j * imaginary)

    # In a substep, the fastest flow that is likely crosses at most one of the solver's cells.
    speed = max(1, 3 * amplitude + abs(drift))
    substeps = math.ceil(step * _FINE * speed)
    nu = np.exp(log_nu)[:, None]
    states = [waves]
    for _ in range(steps):
        states.append(_advanced(states[-1], nu, step / substeps, substeps))
    fine = np.fft.irfft(np.stack(states, 1), norm="forward")
    u = fine[..., :: _FINE // size]
    return xr.Dataset(
        {"u": (("sample", "time", "x"), u.astype(np.float32)), "log_nu": ("sample", log_nu)},
        {
            "sample": np.arange(samples),
            "time": (step * np.arange(steps + 1)).round(12),
            "x": np.arange(size) / size,
        },
        {"title": "Simulated Burgers flow"},
    )


def _advanced(waves: np.ndarray, nu: np.ndarray, dt: float, count: int) -> np.ndarray:
    """Fourth-order steps, with the diffusion integrated exactly."""
    modes = np.arange(waves.shape[1])
    half = np.exp(-nu * (2 * np.pi * modes) ** 2 * dt / 2)  # What diffusion leaves in half a step.
    slope = -1j * np.pi * modes * dt * (modes < _FINE / 3)  # Squares alias into the top third.

    def advection(waves: np.ndarray) -> np.ndarray:
        """``−dt ∂(u² / 2)/∂x``."""
        return np.asarray(slope * np.fft.rfft(np.fft.irfft(waves) ** 2) * _FINE)

    for _ in range(count):
        a = advection(waves)
        b = advection(half * (waves + a / 2))
        c = advection(half * waves + b / 2)
        d = advection(half * (half * waves + c))
        waves = half * (half * (waves + a / 6) + (b + c) / 3) + d / 6
    return waves
